import { post } from "../../api.js";
import { h } from "../../dom.js";
import { plain, words } from "../../format.js";
import { button, card, code, field, form, pill, when } from "../../widgets.js";

/** @typedef {import("../../api.js").Schemas} Schemas */

const TONES = { passed: "done", failed: "failed", noVerdict: "waiting", skipped: "cancelled" };

/**
 * @param {Schemas["Record"]} item
 * @param {Schemas["Question"][]} asked
 */
export function questions({ id, state }, asked) {
  const shown = asked.map(({ questionId, questionText, state: standing, answerText, answeredBy, dismissReason }) => {
    const answer = form(
      ({ answer }) => post("/workitems/{id}/answer", { id }, { questionId, answer }),
      field("Your answer", h("textarea", { name: "answer", rows: 2, required: true, maxlength: 4000 })),
      h(
        "div.actions",
        {},
        button("Dismiss", () => post("/workitems/{id}/dismiss-question", { id }, { questionId })),
        h("button.primary", {}, "Answer"),
      ),
    );
    const closed = answerText ? `${answeredBy} answered: ${answerText}` : `Dismissed. ${dismissReason ?? ""}`;
    const open =
      state === "NeedsOperatorInput" ? answer : h("p.muted", {}, "It can be answered once the task waits for you.");
    const reply = standing === "open" ? open : h("p.muted.prose", {}, closed);
    return h("div.stack", { "data-key": questionId }, h("blockquote.prose", {}, plain(questionText)), reply);
  });
  return shown.length > 0 && card("Questions", shown);
}

/** @param {Schemas["Report"][]} reports Oldest first. */
export function findings(reports) {
  let [attempt, lastRound] = [1, 0];
  const rounds = reports.map(({ stage, iteration, passed, createdAt, auditors, findings }, index) => {
    // A retry counts its rounds from the start.
    if (stage === "work") [attempt, lastRound] = [attempt + Number(iteration <= lastRound), iteration];
    const what = stage === "work" ? `Round ${iteration}` : `${words(stage)} check`;
    const name = attempt > 1 ? `${what}, attempt ${attempt}` : what;
    const verdict = passed ? pill("done", "Passed") : pill("failed", "Failed");
    const ran = auditors.map(({ name, outcome }) =>
      h(`span.dot.${TONES[outcome]}`, {}, `${name}: ${words(outcome).toLowerCase()}`),
    );
    return h(
      "details.round",
      { open: findings.length > 0 && index >= reports.length - 2, "data-key": index },
      h("summary", {}, h("strong", {}, name), verdict, h("span.muted", {}, when(createdAt))),
      h("div.standing", {}, ran),
      findings.map(finding),
    );
  });
  return rounds.length > 0 && card("Audits", rounds.reverse());
}

/** @param {Schemas["Finding"]} finding */
function finding({ auditor, severity, title, description, location, blocking, failsOnBase }) {
  const labels = [
    pill(blocking ? "failed" : "waiting", words(severity)),
    h("strong", {}, plain(`${auditor}: ${title}`)),
  ];
  return h(
    "div.finding",
    {},
    h(
      "div.standing",
      {},
      labels,
      location && code(plain(location)),
      failsOnBase && pill("cancelled", "Also fails on the base"),
    ),
    description && h("pre.output", { tabindex: 0 }, plain(description)),
  );
}
