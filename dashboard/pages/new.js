import { get, post, wholeId } from "../api.js";
import { h } from "../dom.js";
import { route } from "../format.js";
import { field, form, heading, select } from "../widgets.js";

/** @returns {import("../widgets.js").Page} */
export function open() {
  // With the request's content, it keeps a task whose reply was lost from being queued twice.
  const visit = crypto.getRandomValues(new Uint32Array(4)).join("-");
  let [lastBody, version] = ["", 0];

  /** @param {Record<string, string>} values */
  async function send({ projectId = "", prompt = "", title, agent = "", priority, baseBranch, plan, dependsOn = "" }) {
    const firstLine = prompt.trim().split("\n")[0] ?? "";
    const [kind, name] = agent.split(":");
    /** @type {Partial<import("../api.js").Schemas["NewItem"]>} */
    const body = {
      projectId,
      prompt,
      title: title || [...firstLine.replace(/^[#\s-]+/, "").replace(/\s/g, " ")].slice(0, 72).join("") || "Task",
      agent: kind === "agent" ? name : null,
      agentClassId: kind === "class" ? name : null,
      priority: priority ? Number(priority) : null,
      baseBranch: baseBranch || null,
      knobs: { plan: plan ? "on" : null },
      dependsOn: await Promise.all(
        dependsOn
          .split(/[\s,]+/)
          .filter(Boolean)
          .map(wholeId),
      ),
    };
    if (lastBody !== JSON.stringify(body)) [lastBody, version] = [JSON.stringify(body), version + 1];
    const response = await post("/workitems", {}, body, { "idempotency-key": `${visit}-${version}` });
    location.hash = `#/items/${(await response.json()).id}`;
  }

  async function load() {
    const [projects, { probes }] = await Promise.all([get("/projects"), get("/quota")]);
    const classes = probes.flatMap(({ classId }) => (classId ? [[`class:${classId}`, `Any of ${classId}`]] : []));
    const agents = probes.map(route).map((name) => [`agent:${name}`, name]);
    const choices = new Map(/** @type {[string, string][]} */ ([["", "The project's"], ...classes, ...agents]));
    const placeholder = "What should change, and how you would know that it works";
    const more = h(
      "details",
      {},
      h("summary", {}, "More options"),
      h(
        "div.columns",
        {},
        field(
          "Priority",
          h("input", { name: "priority", type: "number", min: -1000, max: 1000 }),
          "Higher goes first.",
        ),
        field("Base branch", h("input", { name: "baseBranch" }), "Default: the project's."),
        field("Depends on", h("input", { name: "dependsOn" }), "Ids, or external ids."),
      ),
      h("label.check", {}, h("input", { name: "plan", type: "checkbox" }), "Have a plan written and reviewed first"),
    );
    const content = form(
      send,
      field("Task", h("textarea", { name: "prompt", rows: 9, required: true, autofocus: true, placeholder })),
      field(
        "Title",
        h("input", { name: "title", maxlength: 200 }),
        "The commit's subject. Default: the task's first line.",
      ),
      h(
        "div.columns",
        {},
        field(
          "Project",
          select(
            { name: "projectId" },
            projects.map(({ id, displayName }) => [id, displayName]),
          ),
        ),
        field("Agent", select({ name: "agent" }, [...choices])),
      ),
      more,
      h("div.actions", {}, h("a.button", { href: "#/" }, "Back"), h("button.primary", {}, "Queue task")),
    );
    return [h("div.medium.stack", {}, heading("New task"), h("section.card", {}, content))];
  }
  return { load };
}
