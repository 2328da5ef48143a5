// An operator's day, through a proxy that puts the service under a path. It runs in the test's world.

import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import http from "node:http";
import { key, url, withBrowser } from "./browser.js";

const MARKUP = `<img src=x onerror="alert(1)"><b>bold</b>`;

let isDown = false;
const proxy = http.createServer((request, response) => {
  if (isDown || !request.url.startsWith("/box/")) return response.writeHead(isDown ? 502 : 404).end();
  const onward = http.request(url + request.url.slice("/box".length), {
    method: request.method,
    headers: request.headers,
  });
  onward.on("response", (reply) => reply.pipe(response.writeHead(reply.statusCode, reply.headers)));
  onward.on("error", () => response.destroy());
  response.on("close", () => onward.destroy());
  request.pipe(onward);
});
await once(proxy.listen(0, "127.0.0.1").unref(), "listening");
const base = `http://127.0.0.1:${proxy.address().port}/box/`;

async function api(path, body) {
  const headers = { authorization: `Bearer ${key}` };
  const reply = await fetch(url + path, { method: body ? "POST" : "GET", body: JSON.stringify(body), headers });
  assert.ok(reply.ok, path);
  return reply.json();
}
const add = (title, prompt, projectId = "app") => api("/workitems", { projectId, title, prompt });

await withBrowser(async (openPage) => {
  const page = await openPage();
  const shows = (text, within = "body") => page.locator(within).getByText(text).first().waitFor();
  const press = (name, role = "button") => page.getByRole(role, { name, exact: true }).last().click();
  const type = (text) => page.keyboard.type(text).then(() => page.keyboard.press("Enter"));
  const rows = async (count) => {
    await page.locator(`tbody tr:nth-child(${count}):last-child`).waitFor();
  };

  // Logging in, by keyboard.
  await page.goto(base);
  await page.locator("[name=key]:focus").waitFor();
  await type("wrong");
  await shows("that is not a key of this service");
  await page.keyboard.press("Control+A");
  await type(key);
  await shows("No tasks yet");
  const [cookie] = await page.context().cookies();
  assert.deepEqual([cookie.httpOnly, cookie.path, await page.evaluate(() => document.cookie)], [true, "/box", ""]);

  // A new task, whose text outlasts events and a refusal.
  await press("New task", "link");
  const ask = `echo '<codeybox-question id="q">${MARKUP}?</codeybox-question>'`;
  const work = `echo '${MARKUP}' >markup.txt; echo messy >note.txt; printf '\\033[31m%s\\n' '${MARKUP}'; await go; ${ask}`;
  const task = `do: ${work}\nfix: if [ -e answered ]; then echo neat >note.txt; else touch answered; fi`;
  await page.locator("[name=prompt]").fill(task);
  await page.locator("[name=title]").fill("-not a title");
  await Promise.all([page.waitForResponse(/quota/), api("/agents/script/pause", { reason: "a" })]);
  await api("/agents/script/resume", {});
  await press("Queue task");
  await shows("title", "output");
  assert.equal(await page.locator("[name=prompt]").inputValue(), task);
  await page.locator("[name=title]").fill(MARKUP);
  await press("Queue task");

  // Its page follows it live: output, a question, a failed round, the diff.
  await shows("awaiting go", ".log");
  writeFileSync("signals/go", "");
  await page.locator("[name=answer]").fill("Yes");
  await press("Answer");
  await shows("Done", ".timeline");
  await shows("api answered: Yes");
  await shows("tidy: exited with 1", ".finding");
  await shows("+neat", ".diff .added");
  for (const part of ["h1", ".log", "blockquote", ".diff"]) await shows(MARKUP, part);
  assert.equal(await page.locator("main img, main b").count(), 0);
  assert.ok(!(await page.locator(".log").innerText()).includes("[31m"));
  assert.equal(await page.title(), `${MARKUP} · CodeyBox`);
  await page.goto(page.url().replace(/(items\/.{8}).*/, "$1"));
  await shows("+neat", ".diff .added");

  // The pause dialog needs a reason, and Escape leaves it.
  await press("Queue", "link");
  await press("Pause queue");
  await page.keyboard.press("Enter");
  await page.locator("dialog input:invalid").waitFor();
  await page.keyboard.press("Escape");
  await page.locator("button:focus", { hasText: "Pause queue" }).waitFor();
  await page.keyboard.press("Enter");
  await type("Deploying");
  await shows(/QUEUE PAUSED — reason: Deploying — paused at /, ".banner");
  await page.locator("main:focus-within").waitFor();
  assert.equal(
    await page.locator(".banner").evaluate((it) => getComputedStyle(it).backgroundColor),
    "rgb(193, 39, 47)",
  );

  // Rows arrive live and the focus stays. Then filters and pages.
  await page.getByRole("link", { name: MARKUP }).focus();
  await add("Fails once", "do: [ -e tried ] || { touch tried; exit 1; }");
  await shows("it is paused: Deploying", "tbody");
  assert.equal(await page.locator(":focus").innerText(), MARKUP);
  for (let number = 0; number < 26; number++) await add(`Task ${number}`, "do: true", "other");
  await rows(25);
  await press("Older", "link");
  await rows(3);
  await press("Queued 27", "link");
  await rows(25);
  await page.getByLabel("Project").selectOption("app");
  await rows(1);

  // Cancel and retry.
  await press("Fails once", "link");
  await press("Cancel");
  await type("Not now");
  await shows("Cancel requested (Not now), by api", ".timeline");
  await api("/projects/other/queue/pause", { reason: "Enough" });
  await press("Retry");
  await shows("it is paused: Deploying");
  await press("Queue", "link");
  await shows("Project other is paused: Enough");
  await press("Resume queue");
  await page.getByLabel("Project").selectOption("app");
  await press("Fails once", "link");
  await shows("exited with 1", ".banner");
  await press("Retry");
  await shows("Done", ".timeline");

  await press("Agents", "link");
  await page.locator("tr", { hasText: "script" }).getByRole("button", { name: "Pause" }).click();
  await type("Resting");
  await shows("Resting", "tbody");
  await press("Resume");
  await page.getByText("Resting").waitFor({ state: "detached" });

  await press("Webhooks", "link");
  await shows("it answered 500");
  writeFileSync("hook.status", "200");
  await press("Send again");
  await page.locator("tbody").waitFor({ state: "detached" });

  // An outage leaves the page as it is, and says so.
  await press("Costs", "link");
  await shows("Costs", "h1");
  isDown = true;
  proxy.closeAllConnections();
  await shows("Reconnecting");
  await shows("Costs", "h1");
  isDown = false;
  await shows("Live");

  await page.goto(`${base}#/items/00000000000000000000000000000000`);
  await shows("there is no work item");
  await press("Log out");
  await shows("Log in", "h1");
  assert.deepEqual(await page.context().cookies(), []);
});
proxy.closeAllConnections();
