// Every page of `codeybox demo --serve`. With SCREENSHOTS set to a directory, each is also saved there.

import assert from "node:assert/strict";
import axe from "axe-core";
import { url, withBrowser } from "./browser.js";

const VIEWS = {
  light: { viewport: { width: 1200, height: 720 } },
  dark: { viewport: { width: 1200, height: 720 }, colorScheme: "dark" },
  phone: { viewport: { width: 360, height: 740 } },
};
const base = url.split("#")[0];

await withBrowser(async (openPage) => {
  for (const [view, options] of Object.entries(VIEWS)) {
    const page = await openPage(options);
    async function check(name, ready) {
      await page.locator(ready).first().waitFor();
      await page.evaluate(axe.source);
      const { violations } = await page.evaluate(() => globalThis.axe.run());
      const found = violations.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`);
      assert.deepEqual(found, [], `${view} ${name}`);
      assert.ok(
        await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth),
        `${view} ${name} is too wide`,
      );
      if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/${view}-${name}.png` });
    }

    await page.goto(base);
    await check("login", "[name=key]");
    await page.goto(url);
    for (const [group, title, ready] of [
      ["done", "Add a discount code field", ".finding"],
      ["waiting", "Choose a date format for receipts", "[name=answer]"],
      ["failed", "Import exchange rates", "text=Refused hosts"],
    ]) {
      await page.locator("nav").waitFor();
      await page.goto(`${base}#/?group=${group}`);
      await page.locator(`.tabs [aria-current][href$=${group}]`).waitFor();
      await page.getByRole("link", { name: title }).last().click();
      await check(group, ready);
    }
    for (const [name, ready] of Object.entries({
      workers: "h2:text('Slots')",
      agents: "tr:has-text('careful')",
      costs: ".chart rect:last-of-type",
      plugins: "text=In use",
      webhooks: ".empty",
      new: "[name=prompt]",
      "": ".tabs",
    })) {
      await page.goto(`${base}#/${name}`);
      await check(name || "queue", ready);
    }
    await page.getByRole("button", { name: "Pause queue" }).click();
    await check("dialog", "dialog");
    await page.keyboard.press("Escape");

    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    assert.equal((await background()) === "rgb(16, 18, 22)", view === "dark");
    await page.getByRole("button", { name: "Theme" }).click();
    await page.reload();
    assert.equal((await background()) === "rgb(16, 18, 22)", view !== "dark");
    await page.close();
  }
});
