// A browser that can reach only loopback, and that fails the test on any error in a page.

import assert from "node:assert/strict";
import { chromium } from "playwright-core";

export const [url, key] = process.argv.slice(2);

export async function withBrowser(scenario) {
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM,
    args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });
  const problems = [];
  async function openPage(options) {
    const page = await browser.newPage(options);
    page.setDefaultTimeout(60_000);
    page.on("pageerror", (error) => problems.push(error.stack));
    page.on("dialog", (dialog) => problems.push(`a script ran: ${dialog.message()}`));
    // Refusals are shown on the page, and tested there.
    page.on("console", (message) => {
      if (message.type() === "error" && !message.text().includes("Failed to load resource"))
        problems.push(message.text());
    });
    return page;
  }
  try {
    await scenario(openPage);
  } finally {
    await browser.close();
    assert.deepEqual(problems, []);
  }
}
