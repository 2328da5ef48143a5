// Shows the page that the address names, and loads it again whenever the service logs an event.

import { ApiError, follow, get, post, request } from "./api.js";
import { h, patch } from "./dom.js";
import * as agents from "./pages/agents.js";
import * as costs from "./pages/costs.js";
import * as item from "./pages/item.js";
import * as login from "./pages/login.js";
import * as newTask from "./pages/new.js";
import * as plugins from "./pages/plugins.js";
import * as queue from "./pages/queue.js";
import * as webhooks from "./pages/webhooks.js";
import * as workers from "./pages/workers.js";
import { button, empty, heading, messageOf } from "./widgets.js";

/** @typedef {import("./widgets.js").Page} Page */

/** @type {Map<string, {label?: string, open: (id: string, query: URLSearchParams) => Page}>} */
const PAGES = new Map([
  ["", { label: "Queue", ...queue }],
  ["workers", { label: "Workers", ...workers }],
  ["agents", { label: "Agents", ...agents }],
  ["costs", { label: "Costs", ...costs }],
  ["plugins", { label: "Plugins", ...plugins }],
  ["webhooks", { label: "Webhooks", ...webhooks }],
  ["items", { label: "", ...item }],
  ["new", { label: "", ...newTask }],
]);
/** A burst of events costs one load in this time. */
const REST_MS = 300;
const MOVING_MS = 1000;

const bar = /** @type {HTMLElement} */ (document.getElementById("bar"));
const main = /** @type {HTMLElement} */ (document.getElementById("page"));

/** @type {string | null} Whose key is logged in. */
let user = null;
/** @type {Page} */
let page;
let section = "";
let isLive = true;
let isLoading = false;
let isStale = false;
let endRest = () => {};
/** @type {AbortController | undefined} */
let stream;

/** @param {string} problem */
const failed = (problem) => [heading("Not available"), empty(problem, h("a", { href: "#/" }, "Back to the queue"))];

function navigate() {
  const [path = "", query] = location.hash.slice("#/".length).split("?");
  const [name = "", id = ""] = path.split("/");
  const missing = { load: async () => failed("There is no such page.") };
  page = PAGES.get(name)?.open(id, new URLSearchParams(query)) ?? missing;
  section = name;
  main.dataset.path = path;
  endRest();
  refresh();
}

async function refresh() {
  isStale = true;
  if (isLoading || document.hidden) return;
  isLoading = true;
  while (isStale) {
    isStale = false;
    const loaded = page;
    await load(loaded);
    // The reader never waits for the rest.
    await new Promise((resolve) => {
      endRest = () => resolve(null);
      setTimeout(endRest, loaded === page ? REST_MS : 0);
    });
  }
  isLoading = false;
}

/** @param {Page} loading */
async function load(loading) {
  let content;
  try {
    user ??= (await get("/whoami")).name;
    content = await loading.load();
  } catch (error) {
    const status = error instanceof ApiError ? error.status : null;
    const isAway = status === 0 || (status !== null && status > 500);
    if (status === 401) user = null;
    // What is shown stays while the service restarts, and the bar says that it is not live.
    if (!(isAway && main.dataset.shown === main.dataset.path)) {
      content = status === 401 ? login.view() : failed(messageOf(error));
    }
  }
  if (content && loading === page) show(content);
  patch(bar, barContent());
  listen();
}

/** @param {import("./dom.js").Child[]} content */
function show(content) {
  const path = user ? main.dataset.path : "login";
  const isNew = main.dataset.shown !== path;
  main.dataset.shown = path;
  const hadFocus = main.contains(document.activeElement);
  if (isNew) main.replaceChildren();
  patch(main, content);
  document.title = `${main.querySelector("h1")?.textContent} · CodeyBox`;
  if (isNew) scrollTo(0, 0);
  // What had the focus may be gone, as a button that has done its job.
  if (isNew || (hadFocus && !main.contains(document.activeElement))) {
    /** @type {HTMLElement} */ (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
  }
}

/** A browser allows few connections to one service, so a tab that is hidden gives up its own. */
function listen() {
  const isWanted = user !== null && !document.hidden;
  if (isWanted === Boolean(stream)) return;
  stream?.abort();
  stream = isWanted ? new AbortController() : undefined;
  if (!stream) return;
  follow(stream.signal, (isConnected) => {
    isLive = isConnected;
    refresh();
  });
}

function barContent() {
  const brand = h("a.brand", { href: "#/" }, h("img", { src: "assets/icon.svg", alt: "" }), "CodeyBox");
  if (!user) return [brand];
  const links = [...PAGES].map(
    ([name, { label }]) => label && h("a", { href: `#/${name}`, "aria-current": name === section && "page" }, label),
  );
  const logOut = () => request("/session", {}, { method: "DELETE" }).then(() => (user = null));
  const status = h(`span.dot.${isLive ? "done" : "failed"}`, { role: "status" }, isLive ? "Live" : "Reconnecting");
  const tools = [status, button("Theme.quiet", switchTheme), button("Log out.quiet", logOut)];
  return [brand, h("nav", {}, links), h("div.actions", { title: `Logged in as ${user}` }, tools)];
}

function switchTheme() {
  const root = document.documentElement.dataset;
  const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (root.theme = isDark ? "light" : "dark"));
}

/** `codeybox demo --serve` prints an address with its key in the fragment, which no server is sent. */
async function start() {
  if (location.hash.startsWith("#key=")) {
    const key = location.hash.slice("#key=".length);
    history.replaceState(null, "", "#/");
    await post("/session", {}, { key }).catch(() => {});
  }
  navigate();
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
addEventListener("hashchange", start);
addEventListener("refresh", refresh);
document.addEventListener("visibilitychange", () => (document.hidden ? listen() : refresh()));
setInterval(() => user && page.isMoving?.() && refresh(), MOVING_MS);
start();
