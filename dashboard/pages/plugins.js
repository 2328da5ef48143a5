import { get } from "../api.js";
import { h } from "../dom.js";
import { plain, words } from "../format.js";
import { code, facts, heading, pill } from "../widgets.js";

/** @typedef {import("../api.js").Schemas} Schemas */

/** @type {Record<string, string>} */
const TONES = { enabled: "done", disabled: "cancelled", refused: "failed" };

/** @returns {import("../widgets.js").Page} */
export const open = () => ({ load });

async function load() {
  const plugins = await get("/plugins");
  /** @type {(title: string, kind: string | null) => import("../dom.js").Child[]} */
  const group = (title, kind) => {
    const cards = plugins.filter((plugin) => plugin.kind === kind).map(describe);
    return cards.length > 0 ? [h("h2", {}, title), h("div.tiles", { "data-key": title }, cards)] : [];
  };
  return [
    heading("Plugins"),
    h("p.muted", {}, "Add one with ", code("codeybox plugin install FILE"), ", which shows what it asks for first."),
    ...group("Unreadable", null),
    ...group("Sandbox providers", "provider"),
    ...group("Agents", "agent"),
  ];
}

/** @param {Schemas["PluginRecord"]} plugin */
function describe({ id, version, bundled, state, error, description, grants, inUse, sha256, path }) {
  const asked = grants.map(({ meaning, granted }) =>
    h("li", {}, !granted && [pill("failed", "Not granted"), " "], meaning),
  );
  return h(
    "section.card",
    { "data-key": id },
    h("div.heading", {}, h("h3", {}, id), pill(TONES[state] ?? "", inUse.length > 0 ? "In use" : words(state))),
    h("small.muted", {}, [version, bundled ? "bundled" : "installed"].filter(Boolean).join(" · ")),
    description && h("p", {}, description),
    error && h("p.problem", {}, plain(error)),
    inUse.map(health),
    !bundled &&
      facts([
        ["File", path],
        ["SHA-256", sha256 && code(sha256)],
      ]),
    asked.length > 0 && h("details", {}, h("summary", {}, `What it may do (${asked.length})`), h("ul", {}, asked)),
  );
}

/** @param {Schemas["ProviderUse"]} use */
function health({ hostId, healthy, error, description, enforces, warnings }) {
  const found = [hostId, description, ...enforces, error].filter(Boolean).join("; ");
  const notes = warnings.map((warning) => h("small.muted", {}, plain(warning)));
  return h("div", {}, h(`span.dot.${healthy ? "done" : "failed"}`, {}, plain(found)), notes);
}
