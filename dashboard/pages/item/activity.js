import { request } from "../../api.js";
import { h } from "../../dom.js";
import { plain } from "../../format.js";
import { code, empty } from "../../widgets.js";

const MAX_LINES = 1000;
const MAX_LINE_CHARS = 2000;
/** How the log marks a phase, a tool call, a tool's answer and a notice. */
const MARKS = [
  { mark: "== ", kind: "phase" },
  { mark: "> ", kind: "tool" },
  { mark: "  ", kind: "answer" },
  { mark: "! ", kind: "notice" },
];

/** The end of an item's log. */
export class Activity {
  /** @type {string[]} The last is not finished. */
  #lines = [""];
  #dropped = 0;
  #offset = "0";

  /** @param {string} id */
  constructor(id) {
    this.id = id;
  }

  async catchUp() {
    // A log holds at most 16 pieces. Without a bound, an agent that never stops talking would stall the page.
    for (let pieces = 0; pieces < 17; pieces++) {
      const response = await request("/workitems/{id}/log", { id: this.id, offset: this.#offset });
      const text = await response.text();
      if (!text) return;
      this.#offset = response.headers.get("x-next-offset") ?? "0";
      const unfinished = this.#lines.pop();
      const lines = this.#lines.concat((unfinished + text).split("\n"));
      this.#dropped += Math.max(0, lines.length - MAX_LINES);
      this.#lines = lines.slice(-MAX_LINES).map((line) => line.slice(0, MAX_LINE_CHARS));
    }
  }

  view() {
    if (!this.#lines.some(Boolean))
      return empty("Nothing yet", "What the agent and the gates write appears here as it comes.");
    const shown = this.#lines.map((line, index) => {
      const { mark = "", kind = "" } = MARKS.find(({ mark }) => line.startsWith(mark)) ?? {};
      return line && h(`div.${kind}`, { "data-key": this.#dropped + index }, plain(`${line.slice(mark.length)}\n`));
    });
    const rest =
      this.#dropped > 0 &&
      h("p.muted", {}, "For earlier lines, run ", code(`codeybox queue logs ${this.id.slice(0, 8)}`));
    return h("div.log", { tabindex: 0, role: "region", "aria-label": "Log" }, h("div", {}, rest, shown));
  }
}
