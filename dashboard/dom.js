// Building and updating elements. Text only ever becomes a text node, so nothing that an agent wrote can be markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

const SVG_TAGS = new Set(["svg", "g", "rect", "line", "text", "title"]);
const HANDLERS = /** @type {const} */ (["onclick", "onchange", "oninput", "onsubmit"]);

/** @param {(Child | Child[])[]} children */
function nodes(children) {
  const shown = children.flat().filter((child) => child || child === 0);
  return shown.map((child) => (child instanceof Node ? child : new Text(String(child))));
}

/**
 * @param {string} name A tag, with any classes after dots.
 * @param {Attributes} attributes
 * @param {...(Child | Child[])} children
 */
export function h(name, attributes = {}, ...children) {
  const [tag = "div", ...classes] = name.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [key]: value });
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/**
 * Gives `parent` these children, and reuses those that it has, so that focus, selection, scrolling and half-typed
 * text outlast a refresh. Children with a `data-key` are matched by it, and the others by their place.
 * @param {Element} parent
 * @param {(Child | Child[])[]} children
 */
export function patch(parent, children) {
  const wanted = nodes(children);
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  for (const node of [...parent.children].filter(keyOf)) {
    if (keys.has(keyOf(node))) keyed.set(keyOf(node), node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const node of wanted) {
    const fits = next && !keyOf(next) && next.nodeName === node.nodeName;
    const present = keyOf(node) ? keyed.get(keyOf(node)) : fits && next;
    if (present) update(present, node);
    if (present && present === next) next = present.nextSibling;
    else parent.insertBefore(present || node, next);
  }
  while (next) {
    const rest = next.nextSibling;
    next.remove();
    next = rest;
  }
}

/**
 * @param {Node} present
 * @param {Node} wanted
 */
function update(present, wanted) {
  if (!(present instanceof Element && wanted instanceof Element)) {
    if (present.nodeValue !== wanted.nodeValue) present.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of new Set([...present.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    // The reader decides what is unfolded.
    if (name === "open" || value === present.getAttribute(name)) continue;
    if (value === null) present.removeAttribute(name);
    else present.setAttribute(name, value);
  }
  if (present instanceof HTMLElement && wanted instanceof HTMLElement) {
    for (const name of HANDLERS) Object.assign(present, { [name]: wanted[name] });
  }
  // An output holds what its form was last told.
  if (!(present instanceof HTMLOutputElement)) patch(present, [...wanted.childNodes]);
}
