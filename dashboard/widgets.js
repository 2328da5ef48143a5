// The parts that pages are made of.

import { h } from "./dom.js";
import { GROUP_OF, moment, relative, words } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */
/**
 * What each module under `pages/` opens.
 * @typedef {object} Page
 * @property {() => Promise<Child[]>} load Called again on every event. Its `h1` is also the tab's title.
 * @property {() => boolean} [isMoving] Whether it changes without events, and so is also loaded every second.
 */

const TOAST_MS = 8000;
const sending = new WeakSet();

/** Has the page loaded again. */
export const refresh = () => dispatchEvent(new Event("refresh"));

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * @param {string} tone
 * @param {string} label
 */
export const pill = (tone, label) => h(`span.pill.${tone}`, {}, label);

/** @param {import("./format.js").State} state */
export const statePill = (state) => h(`span.pill.${GROUP_OF[state]}`, { title: state }, words(state));

/** @param {string} time */
export const when = (time) => h("time", { datetime: time, title: moment(time) }, relative(time));

/**
 * @param {string} id
 * @param {string} label
 */
export const itemLink = (id, label) => h("a", { href: `#/items/${id}` }, label);

/**
 * @param {string} title
 * @param {...Child} actions
 */
export const heading = (title, ...actions) => h("div.heading", {}, h("h1", {}, title), h("div.actions", {}, actions));

/**
 * @param {string} title
 * @param {...(Child | Child[])} content
 */
export const card = (title, ...content) => h("section.card", { "data-key": title }, h("h2", {}, title), ...content);

/**
 * @param {string} title
 * @param {...Child} advice
 */
export const empty = (title, ...advice) => h("div.empty", {}, h("strong", {}, title), h("p", {}, advice));

/** @param {string} text */
export const code = (text) => h("code", {}, text);

/**
 * @param {string} label
 * @param {Child} value
 * @param {...Child} more
 */
export const figure = (label, value, ...more) =>
  h("div.card.figure", {}, h("span.muted", {}, label), h("strong", {}, value), more);

/**
 * @param {string} label
 * @param {number} value
 * @param {number} max
 */
export const bar = (label, value, max) => h("progress", { value, max, "aria-label": label });

/** @param {[string, Child | Child[]][]} rows Those with no value are left out. */
export function facts(rows) {
  const shown = rows.filter(([, value]) => (Array.isArray(value) ? value.length > 0 : value));
  return h("dl.facts", {}, ...shown.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

/**
 * On a phone each row becomes a block, in which the cells are labelled.
 * @template T
 * @param {T[]} rows
 * @param {(row: T) => string} key
 * @param {Record<string, (row: T) => Child | Child[]>} columns By their headings, with any classes after dots.
 */
export function table(rows, key, columns) {
  const cells = Object.entries(columns).map(([name, content]) => {
    const [label = "", ...classes] = name.split(".");
    return { label, classes: classes.join("."), content };
  });
  /** @param {T} row */
  const line = (row) =>
    cells.map(({ label, classes, content }) => h(`td.${classes}`, { "data-label": label }, content(row)));
  const head = cells.map(({ label, classes }) => h(`th.${classes}`, { scope: "col" }, h("span", {}, label)));
  const body = rows.map((row) => h("tr", { "data-key": key(row) }, line(row)));
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}

/** @param {string} message */
function toast(message) {
  const note = h("div.toast", {}, message);
  document.getElementById("toasts")?.append(note);
  setTimeout(() => note.remove(), TOAST_MS);
}

/**
 * @param {string} label With any classes after dots.
 * @param {() => unknown} action
 */
export function button(label, action) {
  const [text, ...classes] = label.split(".");
  const onclick = () =>
    Promise.resolve()
      .then(action)
      .then(refresh, (error) => toast(messageOf(error)));
  return h(`button.${classes.join(".")}`, { type: "button", "data-key": label, onclick }, text);
}

/**
 * @param {string} label
 * @param {Element} control
 * @param {string} [hint]
 */
export const field = (label, control, hint) =>
  h("label.field", {}, h("span", {}, label), control, hint && h("small.muted", {}, hint));

/**
 * @param {import("./dom.js").Attributes} attributes
 * @param {[value: string, label: string][]} options
 * @param {string | null} [chosen]
 */
export const select = (attributes, options, chosen) =>
  h(
    "select",
    attributes,
    ...options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );

/**
 * A form that cannot be sent twice at once, and that shows why it was refused and keeps what was typed.
 * @param {(values: Record<string, string>) => Promise<unknown>} send
 * @param {...(Child | Child[])} content
 */
export function form(send, ...content) {
  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  async function onsubmit(event) {
    event.preventDefault();
    const element = event.currentTarget;
    if (sending.has(element)) return;
    sending.add(element);
    const values = Object.fromEntries([...new FormData(element)].map(([name, value]) => [name, String(value)]));
    const problem = await send(values).then(() => "", messageOf);
    sending.delete(element);
    const output = element.querySelector("output");
    if (output) output.value = problem;
    if (!problem) refresh();
  }
  return h("form", { onsubmit }, ...content, h("output.problem", { role: "alert" }));
}

/**
 * Asks for a reason in a dialog, and then acts.
 * @param {{title: string, text: string, verb: string, required: boolean}} question
 * @param {(reason: string) => Promise<unknown>} act
 */
export function askWhy({ title, text, verb, required }, act) {
  const dialog = document.createElement("dialog");
  const input = h("input", { name: "reason", required, maxlength: 500, autocomplete: "off", autofocus: true });
  const content = form(
    ({ reason = "" }) => act(reason).then(() => dialog.close()),
    h("h2", {}, title),
    h("p.muted", {}, text),
    field(required ? "Reason" : "Reason (optional)", input),
    h(
      "div.actions",
      {},
      button("Back", () => dialog.close()),
      h("button.danger", {}, verb),
    ),
  );
  dialog.append(content);
  dialog.ariaLabel = title;
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}
