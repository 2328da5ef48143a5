import { get, post } from "../api.js";
import { h } from "../dom.js";
import { plain, route } from "../format.js";
import { askWhy, button, code, empty, heading, pill, table, when } from "../widgets.js";

/** @typedef {import("../api.js").Schemas} Schemas */

/** @type {Record<Schemas["DispatchStatus"], [tone: string, label: string]>} */
const STATUSES = {
  available: ["done", "Available"],
  quota: ["waiting", "Out of quota"],
  paused: ["waiting", "Paused"],
  auth: ["failed", "Out of service"],
};

/** @returns {import("../widgets.js").Page} */
export const open = () => ({ load });

async function load() {
  const { probes, pausedAgents } = await get("/quota");
  const agents = table(probes, (probe) => [route(probe), probe.modelId, probe.classId].join(" "), {
    "Agent.lead": (probe) => [h("strong", {}, route(probe)), reason(probe)],
    Status: (probe) => pill(...STATUSES[probe.dispatchStatus]),
    ...(probes.some((probe) => probe.modelId) && { Model: (probe) => probe.modelId }),
    ...(probes.some((probe) => probe.classId) && { Class: (probe) => probe.classDisplayName ?? probe.classId }),
    "Running.number": ({ running, maxConcurrent }) => (maxConcurrent ? `${running} of ${maxConcurrent}` : running),
    "Limits hit in an hour.number": (probe) => probe.observedFailuresLast60m,
    "Action.number.unlabelled": (probe) => action(probe, pausedAgents),
  });
  const none = empty("No agent is set up", "Give the service a credential; ", code("codeybox doctor"), " says which.");
  const hint = h("p.muted", {}, "Whether each one's program is installed is for ", code("codeybox doctor"), " to say.");
  return [heading("Agents and quota"), h("section.card.flush", {}, probes.length > 0 ? agents : none), hint];
}

/** @param {Schemas["Probe"]} probe */
function reason({ dispatchReason, pauseExpiresAt, nextTryAt, paused }) {
  const until = paused ? pauseExpiresAt : nextTryAt;
  return dispatchReason && h("small.muted", {}, plain(dispatchReason), until && [" · back ", when(until)]);
}

/**
 * @param {Schemas["Probe"]} probe
 * @param {Schemas["PauseState"][]} pauses
 */
function action(probe, pauses) {
  const { agent, agentInstanceId: instance } = probe;
  if (probe.wouldAllow) {
    const text = "Its runs go on, and it starts no others. In a class, the other members take over.";
    const question = { title: `Pause ${route(probe)}`, text, verb: "Pause agent", required: true };
    const path = instance ? "/agents/{agent}/instances/{instance}/pause" : "/agents/{agent}/pause";
    return button("Pause", () => askWhy(question, (reason) => post(path, { agent, instance }, { reason })));
  }
  // An instance is also held by its agent's pause.
  const isOwn = instance && (!probe.paused || pauses.some((pause) => route(pause) === route(probe)));
  const resume = () =>
    isOwn
      ? post("/agents/{agent}/instances/{instance}/resume", { agent, instance })
      : post("/agents/{agent}/resume", { agent });
  return button(probe.dispatchStatus === "paused" ? "Resume" : "Try now", resume);
}
