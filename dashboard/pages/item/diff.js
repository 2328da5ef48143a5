import { h } from "../../dom.js";
import { plain } from "../../format.js";
import { card, code } from "../../widgets.js";

const MAX_LINES = 3000;
/** @type {Record<string, string>} */
const KINDS = { "+": "added", "-": "removed", "@": "hunk", "\\": "hunk" };

/**
 * @param {string} id
 * @param {import("../../api.js").Schemas["Changes"] | Error | null} diff
 */
export function changes(id, diff) {
  if (diff instanceof Error) return card("Changes", h("p.problem", {}, diff.message));
  if (!diff?.filesChanged) return null;
  const lines = diff.diff.split("\n");
  const files = `\n${lines.slice(0, MAX_LINES).join("\n")}`.split("\ndiff --git ").slice(1);
  const counts = [h("span.added", {}, `+${diff.linesAdded}`), " ", h("span.removed", {}, `−${diff.linesRemoved}`)];
  const isCut = diff.truncated || lines.length > MAX_LINES;
  return card(
    "Changes",
    h("p.muted", {}, `${diff.filesChanged} file${diff.filesChanged === 1 ? "" : "s"}, `, counts),
    files.map(file),
    isCut &&
      h("p.muted", {}, "This is only the start. For the rest, run ", code(`codeybox queue diff ${id.slice(0, 8)}`)),
  );
}

/** @param {string} text One file's part of a patch, after `diff --git `. */
function file(text) {
  const [names = "", ...lines] = plain(text).replace(/\n$/, "").split("\n");
  const name = names.match(/^a\/(.*) b\/\1$/)?.[1] ?? names;
  const firstHunk = lines.findIndex((line) => line.startsWith("@@"));
  // The header also tells of a new mode, a rename or a binary file.
  const shown = lines.flatMap((line, index) => {
    if (firstHunk >= 0 && index >= firstHunk) return h(`div.${KINDS[line.charAt(0)] ?? ""}`, {}, line);
    return /^(index |--- |\+\+\+ )/.test(line) ? [] : h("div.hunk", {}, line);
  });
  const body = h("div.diff", { tabindex: 0, role: "group", "aria-label": name }, h("div", {}, shown));
  return h("details.file", { open: true, "data-key": names }, h("summary", {}, code(name)), body);
}
