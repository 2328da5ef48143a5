import { get, post, request, wholeId } from "../api.js";
import { h } from "../dom.js";
import { GROUP_OF, cost, count, moment, plain, route, words } from "../format.js";
import { askWhy, button, card, code, facts, heading, itemLink, statePill } from "../widgets.js";
import { Activity } from "./item/activity.js";
import { changes } from "./item/diff.js";
import { findings, questions } from "./item/review.js";
import { timeline } from "./item/timeline.js";

/** @typedef {import("../api.js").Schemas} Schemas */

const MAX_EVENTS = 500;
const MAX_PROMPT_CHARS = 20_000;

/** @param {string} id */
const loadDetails = (id) =>
  Promise.all([
    get("/events", { workItemId: id, limit: MAX_EVENTS }),
    get("/workitems/{id}/audit-reports", { id }),
    get("/workitems/{id}/questions", { id }),
    get("/workitems/{id}/costs", { id }),
    // The rest of the page is still of use if the repository is gone.
    get("/workitems/{id}/diff", { id }).catch((/** @type {Error} */ error) => error),
  ]);

/**
 * @param {string} id
 * @returns {import("../widgets.js").Page}
 */
export function open(id) {
  /** @type {Activity | undefined} */
  let activity;
  /** @type {{updatedAt: string, parts: Awaited<ReturnType<typeof loadDetails>>} | undefined} */
  let details;
  let isMoving = false;

  async function load() {
    const item = await get("/workitems/{id}", { id: await wholeId(id) });
    activity ??= new Activity(item.id);
    if (details?.updatedAt !== item.updatedAt)
      details = { updatedAt: item.updatedAt, parts: await loadDetails(item.id) };
    const [events, reports, asked, costs, diff] = details.parts;
    isMoving = GROUP_OF[item.state] === "running";
    await activity.catchUp();
    const wide = [
      questions(item, asked),
      refusals(item),
      card("Activity", activity.view()),
      findings(reports),
      changes(item.id, diff),
      item.planArtifact && card("Plan", h("pre.prose", {}, plain(item.planArtifact))),
      card("Task", h("pre.prose", {}, excerpt(item.prompt))),
    ];
    const narrow = [card("Timeline", timeline(events)), card("Details", summary(item)), spending(costs)];
    return [
      heading(plain(item.title), ...actions(item, asked)),
      h("div.stack", {}, standing(item)),
      h("div.split", {}, h("div.stack", {}, wide), h("div.stack", {}, narrow)),
    ];
  }
  return { load, isMoving: () => isMoving };
}

/** @param {string} text */
const excerpt = (text) => plain(text.slice(0, MAX_PROMPT_CHARS)) + (text.length > MAX_PROMPT_CHARS ? "\n…" : "");

/**
 * @param {Schemas["Record"]} item
 * @param {Schemas["Question"][]} asked
 */
function actions({ id, state }, asked) {
  const awaitsAnswer = state === "NeedsOperatorInput" && asked.some((question) => question.state === "open");
  const group = GROUP_OF[state];
  const text = "The agent is stopped. Its edits are kept, and you can retry later.";
  const question = { title: "Cancel this task", text, verb: "Cancel task", required: false };
  const cancel = () => askWhy(question, (reason) => request("/workitems/{id}", { id, reason }, { method: "DELETE" }));
  return [
    ["failed", "cancelled", "waiting"].includes(group) &&
      !awaitsAnswer &&
      button("Retry", () => post("/workitems/{id}/retry", { id })),
    ["queued", "running", "waiting"].includes(group) && button("Cancel", cancel),
  ];
}

/** @param {Schemas["Record"]} item */
function standing({ state, waitingFor, lastError, location }) {
  const group = GROUP_OF[state];
  const landed = group === "done" && location && location.charAt(0).toUpperCase() + location.slice(1);
  return [
    h(
      "div.standing",
      {},
      statePill(state),
      h("span.muted", {}, waitingFor ? `Waiting for ${plain(waitingFor)}` : landed),
    ),
    lastError && h(`pre.banner.prose.${group === "failed" ? "failed" : "waiting"}`, {}, plain(lastError)),
  ];
}

/** @param {Schemas["Record"]} item */
function summary(item) {
  const url = item.pullRequestUrl?.match(/^https?:\/\/.*/)?.[0];
  const fallbacks = item.fallbackHistory.map((step) =>
    h("div", {}, `${step.fromAgent} → ${step.toAgent} (${step.reason})`),
  );
  return facts([
    ["Id", code(item.id.slice(0, 12))],
    ["External id", item.externalId],
    ["Project", item.projectId],
    ["Agent", route(item) + (item.agentClassId ? `, of ${item.agentClassId}` : "")],
    ["Fallbacks", fallbacks],
    ["Base", item.baseBranch && code(item.baseBranch)],
    ["Branch", code(item.workBranch)],
    ["Merge", item.mergeSha && code(item.mergeSha.slice(0, 10))],
    ["Pull request", url && h("a", { href: url }, `#${item.pullRequestNumber}, ${item.pullRequestState}`)],
    ["Depends on", item.dependsOn.map((id) => h("div", {}, itemLink(id, id.slice(0, 8))))],
    ["Priority", item.priority],
    ["Recoveries", item.recoveryAttempts],
    ["Created", moment(item.createdAt)],
  ]);
}

/** @param {Schemas["ItemCosts"]} costs */
function spending({ totals, byPhase, byAgent }) {
  if (byAgent.length === 0) return null;
  const input = totals.inputTokens + totals.cachedInputTokens + totals.cacheWriteTokens;
  const phases = Object.entries(byPhase).map(
    ([phase, sum]) => /** @type {[string, string]} */ ([words(phase), cost(sum)]),
  );
  return card(
    "Cost",
    facts([
      ["Total", h("strong", {}, cost(totals))],
      ...phases,
      ["Tokens", input + totals.outputTokens > 0 && `${count(input)} in, ${count(totals.outputTokens)} out`],
      ["No price for", totals.unpricedModels.join(", ")],
    ]),
  );
}

/** @param {Schemas["Record"]} item */
function refusals({ refusedHosts }) {
  const rows = refusedHosts.map(({ host, allowWith }) =>
    h("p", {}, code(host), h("small.muted", {}, `To allow it, ${allowWith}.`)),
  );
  return rows.length > 0 && card("Refused hosts", rows);
}
