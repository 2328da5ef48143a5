import { h } from "../../dom.js";
import { GROUP_OF, duration, moment, plain, words } from "../../format.js";
import { empty } from "../../widgets.js";

/** @typedef {import("../../api.js").Schemas["Envelope"]} Envelope */

/** An item only passes through these. */
const BOUNDARIES = ["WorkComplete", "AuditPassed", "PlanApproved", "Merged"];

/** @type {Record<string, (details: any) => string | false>} */
const REMARKS = {
  "work_item.audit_iteration": ({ passed, failedAuditors }) => !passed && `Failed: ${failedAuditors.join(", ")}`,
  "work_item.question_answered": () => "Answered",
  "work_item.question_dismissed": () => "Question dismissed",
  "work_item.retried": () => "Retried",
  "work_item.cancel_requested": ({ reason }) => `Cancel requested${reason ? ` (${reason})` : ""}`,
  "work_item.recovered": () => "Recovered after a crash",
  "work_item.agent_stuck": () => "The agent was stuck",
  "work_item.network_refused": ({ host }) => `Refused ${host}`,
  "work_item.pull_request_opened": ({ number }) => `Opened pull request #${number}`,
  "agent.fallback": ({ toAgent, reason }) => `Passed to ${toAgent} (${reason})`,
  "agent_turn.checkpointed": () => "Edits saved",
  "merge.resolution_rejected": () => "Resolution rejected",
};

/** @param {Envelope[]} events Newest first. */
export function timeline(events) {
  /** @type {{state: import("../../format.js").State, at: string, remarks: string[]}[]} */
  const phases = [];
  for (const { eventType, workItem, emittedAt, details, actor } of [...events].reverse()) {
    const state = workItem?.state;
    const remark = REMARKS[eventType]?.(details);
    if (remark) phases.at(-1)?.remarks.push(plain(remark) + (actor ? `, by ${actor}` : ""));
    const isEntry = state && eventType.replaceAll("_", "") === `workitem.${state.toLowerCase()}`;
    if (isEntry && !BOUNDARIES.includes(state)) phases.push({ state, at: emittedAt, remarks: [] });
  }
  if (phases.length === 0) return empty("No events", "They are older than Retention.Events.");
  const steps = phases.map(({ state, at, remarks }, index) => {
    const [next, group] = [phases[index + 1], GROUP_OF[state]];
    const hasEnded = !next && ["done", "failed", "cancelled"].includes(group);
    const took = !hasEnded && duration((next ? Date.parse(next.at) : Date.now()) - Date.parse(at));
    return h(
      `li.${next && group !== "failed" ? "past" : group}`,
      { title: moment(at) },
      h("div", {}, h("span", {}, words(state)), h("span.muted", {}, took)),
      remarks.map((remark) => h("small.muted", {}, remark)),
    );
  });
  return h("ol.timeline", {}, steps);
}
