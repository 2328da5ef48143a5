// Values, as people read them.

/** @typedef {import("./api.js").Schemas["State"]} State */
/** @typedef {"queued" | "running" | "waiting" | "done" | "failed" | "cancelled"} Group */

/** @type {Record<State, Group>} */
export const GROUP_OF = {
  Queued: "queued",
  Planning: "running",
  PlanReview: "running",
  PlanApproved: "running",
  Working: "running",
  WorkComplete: "running",
  Auditing: "running",
  Reworking: "running",
  AuditPassed: "running",
  Merging: "running",
  ReworkingForConflict: "running",
  Merged: "running",
  UpstreamPushing: "running",
  NeedsOperatorInput: "waiting",
  WaitingForQuotaReset: "waiting",
  WaitingForAgentResume: "waiting",
  WaitingForTransientRetry: "waiting",
  Done: "done",
  NoActionRequired: "done",
  Cancelled: "cancelled",
  Failed: "failed",
  AuditFailed: "failed",
  AbandonedAfterRecoveryAttempts: "failed",
  MergeConflictResolutionFailed: "failed",
};

/** @type {Record<string, string>} */
const SHORT_NAMES = {
  NeedsOperatorInput: "Needs you",
  WaitingForQuotaReset: "Out of quota",
  WaitingForAgentResume: "Agent is out",
  WaitingForTransientRetry: "Retrying soon",
  ReworkingForConflict: "Resolving",
  UpstreamPushing: "Pushing",
  NoActionRequired: "Nothing to do",
  AbandonedAfterRecoveryAttempts: "Abandoned",
  MergeConflictResolutionFailed: "Conflict",
};

/** @param {string} name Such as `AuditPassed` or `plan_review`. */
export function words(name) {
  const spaced = name.replace(/(?<=[a-z])(?=[A-Z])|_/g, " ").toLowerCase();
  return SHORT_NAMES[name] ?? spaced.charAt(0).toUpperCase() + spaced.slice(1);
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.round(Math.abs(milliseconds) / 1000);
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 48 * 3600 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} days`;
}

/** @param {string} time */
export function relative(time) {
  const ahead = Date.parse(time) - Date.now();
  if (Math.abs(ahead) < 5000) return "just now";
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(ahead)} ago`;
}

/** @param {string} time */
export const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

/** @param {number} usd */
export const dollars = (usd) => `$${usd.toFixed(usd > 0 && usd < 0.01 ? 4 : 2)}`;

/** @param {{estimatedUsd: number | null, pricedUsd: number}} sum */
export function cost({ estimatedUsd, pricedUsd }) {
  if (estimatedUsd !== null) return dollars(estimatedUsd);
  return pricedUsd > 0 ? `over ${dollars(pricedUsd)}` : "unknown";
}

/** @param {number} number */
export const count = (number) => number.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {{agent?: string, agentInstanceId?: string | null}} of */
export const route = ({ agent = "", agentInstanceId }) => (agentInstanceId ? `${agent}/${agentInstanceId}` : agent);

/**
 * Drops a terminal's colour codes, and makes visible the characters that reorder or hide text.
 * @param {string} text
 */
export function plain(text) {
  // eslint-disable-next-line no-control-regex
  const uncoloured = text.replace(/\x1b\[[0-9;?]*[A-Za-z]|\r(?=\n)/g, "");
  return uncoloured.replace(/[^\P{Cc}\n\t]|[\u202a-\u202e\u2066-\u2069]/gu, "\ufffd");
}
