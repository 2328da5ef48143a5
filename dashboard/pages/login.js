import { post } from "../api.js";
import { h } from "../dom.js";
import { code, field, form } from "../widgets.js";

export function view() {
  const key = h("input", {
    name: "key",
    type: "password",
    autocomplete: "current-password",
    required: true,
    autofocus: true,
  });
  const advice = h(
    "p.muted",
    {},
    ["It is ", code("CODEYBOX_API_KEY"), ", or the file ", code("api-key"), " in the state directory, "],
    ["or your own from ", code("codeybox keys add"), "."],
  );
  const logIn = form(
    (values) => post("/session", {}, values),
    field("API key", key),
    advice,
    h("button.primary", {}, "Log in"),
  );
  return [h("section.card.narrow", {}, h("h1", {}, "Log in"), logIn)];
}
