// The service's REST API. Addresses are relative, so the dashboard works under any path of a reverse proxy.

/** @typedef {import("./schema.js").paths} Paths */
/** @typedef {import("./schema.js").components["schemas"]} Schemas */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Values */
/**
 * @template {keyof Paths} P
 * @typedef {Paths[P] extends {get: {responses: {200: {content: {"application/json": infer T}}}}} ? T : never} Reply
 */

const RECONNECT_MS = 1000;

export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {keyof Paths} path
 * @param {Values} values Each fills its `{name}` in the path, or else goes into the query.
 */
export function address(path, values = {}) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
  const query = new URLSearchParams(given.filter(([name]) => !path.includes(`{${name}}`)).map(([k, v]) => [k, `${v}`]));
  return `.${path.replace(/{(\w+)}/g, (_, name) => encodeURIComponent(values[name] ?? ""))}?${query}`;
}

/**
 * @param {keyof Paths} path
 * @param {Values} values
 * @param {RequestInit} options
 */
export async function request(path, values = {}, options = {}) {
  const headers = { accept: "application/json", "content-type": "application/json", ...options.headers };
  const response = await fetch(address(path, values), { ...options, headers }).catch(() => {
    throw new ApiError(0, "The service does not answer.");
  });
  if (response.ok) return response;
  /** @type {Partial<Schemas["ApiError"]>} */
  const body = await response.json().catch(() => ({}));
  const parts = [body.error ?? `The service answered ${response.status}`, body.hint, body.available?.join(", ")];
  throw new ApiError(response.status, parts.filter(Boolean).join("; "));
}

/**
 * @template {keyof Paths} P
 * @param {P} path
 * @param {Values} values
 * @returns {Promise<Reply<P>>} Null for a reply with no content.
 */
export async function get(path, values = {}) {
  return JSON.parse((await (await request(path, values)).text()) || "null");
}

/**
 * @param {keyof Paths} path
 * @param {Values} values
 * @param {object} body
 * @param {Record<string, string>} headers
 */
export function post(path, values = {}, body = {}, headers = {}) {
  return request(path, values, { method: "POST", body: JSON.stringify(body), headers });
}

/**
 * The id that starts with `name`, if only one does. Any other name is for the service to judge.
 * @param {string} name
 */
export async function wholeId(name) {
  if (!/^[\da-f]{8,31}$/i.test(name)) return name;
  const [first, second] = await get("/workitems", { idPrefix: name, limit: 2, omitPrompt: "true" });
  return first && !second ? first.id : name;
}

/**
 * Follows the event stream until `signal` ends that. The events themselves are not read: a page loads itself again.
 * @param {AbortSignal} signal
 * @param {(isLive: boolean) => void} notify Called on each event, and when the connection comes or goes.
 */
export async function follow(signal, notify) {
  while (!signal.aborted) {
    try {
      const reader = (await request("/workitems/events", {}, { signal })).body?.getReader();
      while (reader && !(await reader.read()).done) notify(true);
    } catch {
      // Told below, like any other end of the stream.
    }
    if (!signal.aborted) notify(false);
    await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
  }
}
