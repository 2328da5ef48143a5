import { get, post } from "../api.js";
import { h } from "../dom.js";
import { plain } from "../format.js";
import { button, card, code, empty, facts, heading, table, when } from "../widgets.js";

const SHOWN_FAILURES = 25;

/** @returns {import("../widgets.js").Page} */
export const open = () => ({ load, isMoving: () => true });

async function load() {
  const endpoints = await Promise.all((await get("/endpoints")).map(describe));
  const none = empty(
    "No endpoint is set up",
    "List one under ",
    code("Webhooks"),
    " in the config, and it is sent every event, in order.",
  );
  return [heading("Webhooks"), ...(endpoints.length > 0 ? endpoints : [h("section.card", {}, none)])];
}

/** @param {import("../api.js").Schemas["Endpoint"]} endpoint */
async function describe({ name, origin, signed, eventFilter, backlog, failed }) {
  const failures = failed > 0 ? await get("/endpoints/{name}/failures", { name, limit: SHOWN_FAILURES }) : [];
  /** @param {string} [deliveryId] */
  const resend = (deliveryId) => post("/endpoints/{name}/resend", { name }, { deliveryId });
  const list = table(failures, (failure) => failure.deliveryId, {
    "Failed delivery.lead": ({ eventType, error }) => [code(eventType), h("small.muted", {}, plain(error))],
    "When.number": (failure) => when(failure.failedAt),
    "Action.number.unlabelled": ({ resending, deliveryId }) =>
      resending ? "Sending…" : button("Send again", () => resend(deliveryId)),
  });
  return card(
    name,
    facts([
      ["To", `${origin}, ${signed ? "signed" : "not signed"}`],
      ["Events", eventFilter.join(", ") || "all"],
      ["Backlog", `${backlog}`],
      ["Failed", `${failed}`],
    ]),
    failed > 0 && [
      h(
        "div.actions",
        {},
        button("Send all again", () => resend()),
      ),
      list,
    ],
  );
}
