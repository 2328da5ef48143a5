import { get, post, request } from "../api.js";
import { h } from "../dom.js";
import { GROUP_OF, dollars, moment, plain, route, words } from "../format.js";
import { askWhy, button, code, empty, heading, itemLink, select, statePill, table, when } from "../widgets.js";

/** @typedef {import("../api.js").Schemas} Schemas */

const PAGE_SIZE = 25;
const GROUPS = ["", "queued", "running", "waiting", "failed", "done", "cancelled"];

/** @param {string} group */
const statesIn = (group) => Object.entries(GROUP_OF).flatMap(([state, of]) => (!group || of === group ? [state] : []));

/**
 * @param {string} _
 * @param {URLSearchParams} query
 * @returns {import("../widgets.js").Page}
 */
export function open(_, query) {
  const { group = "", project = "", cursor = "" } = Object.fromEntries(query);
  /** @param {Record<string, string>} changes */
  function link(changes) {
    const values = Object.entries({ group, project, ...changes }).filter(([, value]) => value);
    return `#/?${new URLSearchParams(values)}`;
  }

  /**
   * @param {Schemas["QueueStatus"]} status
   * @param {Schemas["Project"][]} projects
   */
  function filters({ counts }, projects) {
    const tabs = GROUPS.map((name) => {
      const total = statesIn(name).reduce((sum, state) => sum + (counts[state] ?? 0), 0);
      // The counts are of all projects.
      const number = !project && h("span.muted", {}, total.toLocaleString("en"));
      return h(
        "a",
        { href: link({ group: name }), "aria-current": name === group && "true" },
        words(name || "all"),
        number,
      );
    });
    /** @param {{target: HTMLSelectElement}} event */
    const onchange = ({ target }) => (location.hash = link({ project: target.value }));
    const options = projects.map(({ id, displayName }) => /** @type {[string, string]} */ ([id, displayName]));
    const choice = select({ "aria-label": "Project", onchange }, [["", "All projects"], ...options], project);
    return h("div.filters", {}, h("div.tabs", {}, tabs), projects.length > 1 && choice);
  }

  async function load() {
    const state = group && statesIn(group).join(",");
    const [status, projects, response] = await Promise.all([
      get("/queue/status"),
      get("/projects"),
      request("/workitems", { state, projectId: project, cursor, limit: PAGE_SIZE, omitPrompt: true }),
    ]);
    /** @type {Schemas["Record"][]} */
    const items = await response.json();
    const next = response.headers.get("x-next-cursor");
    const pages = [
      cursor && h("a.button", { href: link({}) }, "Newest"),
      next && h("a.button", { href: link({ cursor: next }), "data-key": "older" }, "Older"),
    ];
    const list =
      items.length > 0 ? itemTable(items) : nothing(projects.length > 0, Boolean(group || project || cursor));
    return [
      heading("Queue", projects.length > 0 && h("a.button.primary", { href: "#/new" }, "New task")),
      h("div.stack", {}, banner(status), notices(status)),
      h("section.card.flush", {}, filters(status, projects), list),
      h("div.actions", {}, pages),
    ];
  }
  return { load };
}

/** @param {Schemas["QueueStatus"]} status */
function banner({ paused, pausedReason, pausedAt, pausedBy, expiresAt }) {
  if (paused) {
    const until = expiresAt ? `, until ${moment(expiresAt)}` : "";
    const why = ` — reason: ${pausedReason} — paused at ${moment(pausedAt ?? "")} by ${pausedBy}${until}`;
    const text = h("span", {}, h("strong", {}, "QUEUE PAUSED"), why);
    return h(
      "div.banner.paused",
      { role: "alert" },
      text,
      button("Resume queue", () => post("/queue/resume")),
    );
  }
  const text = "Running items go on, and no others start.";
  const question = { title: "Pause the queue", text, verb: "Pause queue", required: true };
  const pause = () => askWhy(question, (reason) => post("/queue/pause", {}, { reason }));
  return h("div.banner.quiet", {}, h("span.dot.done", {}, "The queue is running"), button("Pause queue", pause));
}

/** @param {Schemas["QueueStatus"]} status */
function notices({ configError, pausedProjects, refactorGates }) {
  /** @param {...import("../dom.js").Child} content */
  const notice = (...content) => h("div.banner.waiting", {}, content);
  return [
    configError && notice(`The last edit of the config was not applied: ${configError}`),
    ...pausedProjects.map(({ projectId: project, pausedReason }) =>
      notice(
        h("span", {}, `Project ${project} is paused: ${pausedReason}`),
        button("Resume project", () => post("/projects/{project}/queue/resume", { project })),
      ),
    ),
    ...refactorGates.map(({ projectId, reason, refactorWorkItemId }) =>
      notice(h("span", {}, `In project ${projectId}, ${reason}.`), itemLink(refactorWorkItemId, "See the refactor")),
    ),
  ];
}

/** @param {Schemas["Record"]} item */
function remark({ waitingFor, lastError }) {
  const text = waitingFor ? `Waiting for ${waitingFor}` : lastError;
  return text && h("small.muted.clamp", {}, plain(text.slice(0, 400)));
}

/** @param {Schemas["Record"][]} items */
function itemTable(items) {
  return table(items, (item) => item.id, {
    "Task.lead": (item) => [itemLink(item.id, plain(item.title)), remark(item)],
    State: (item) => statePill(item.state),
    Project: (item) => item.projectId,
    Agent: route,
    "Cost.number": ({ usageTotal }) => usageTotal?.costUsd != null && dollars(usageTotal.costUsd),
    "Updated.number": (item) => when(item.updatedAt),
  });
}

/**
 * @param {boolean} hasProjects
 * @param {boolean} isFiltered
 */
function nothing(hasProjects, isFiltered) {
  if (isFiltered) return empty("No task matches", h("a", { href: "#/" }, "Show all tasks"));
  if (!hasProjects)
    return empty("No project yet", "Run ", code("codeybox init"), " in a repository, and serve that config.");
  return empty(
    "No tasks yet",
    h("a", { href: "#/new" }, "Write the first one"),
    ", or run ",
    code('codeybox queue add "…"'),
    ".",
  );
}
