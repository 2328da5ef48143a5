import { get } from "../api.js";
import { h } from "../dom.js";
import { cost, count, dollars, route } from "../format.js";
import { bar, card, code, empty, figure, heading, table } from "../widgets.js";

/** @typedef {import("../api.js").Schemas} Schemas */

const DAY_MS = 86_400_000;
const CHART = { top: 22, height: 170 };

/** @returns {import("../widgets.js").Page} */
export const open = () => ({ load });

/** @param {Schemas["Sum"]} sum */
const tokens = (sum) => count(sum.inputTokens + sum.cachedInputTokens + sum.cacheWriteTokens + sum.outputTokens);

async function load() {
  const costs = await get("/costs");
  const { totals, byDay, byProject, byAgent } = costs;
  if (byAgent.length === 0) {
    const advice = "Costs appear once an agent reports its tokens. The command agent reports none.";
    return [heading("Costs"), h("section.card", {}, empty("No tokens in the last 30 days", advice))];
  }
  const today = byDay[costs.windowEnd.slice(0, 10)];
  const unpriced = totals.unpricedModels.join(", ");
  return [
    heading("Costs"),
    unpriced &&
      h(
        "div.banner.waiting",
        {},
        h("span", {}, `There is no price for ${unpriced}. Add it under `, code("Prices"), "."),
      ),
    h(
      "div.figures",
      {},
      figure("Last 30 days", cost(totals)),
      figure("Today, in UTC", today ? cost(today) : dollars(0)),
      figure("Tokens", tokens(totals)),
    ),
    card("By day", chart(costs)),
    h(
      "div.halves",
      {},
      card(
        "By project",
        table(byProject, (sum) => sum.projectId, {
          "Project.lead": (sum) => sum.projectId,
          Budget: ({ pricedUsd, monthlyBudgetUsd: budget }) =>
            budget > 0 && [dollars(budget), bar("Share of the budget", pricedUsd, budget)],
          "Cost.number": cost,
        }),
      ),
      card(
        "By agent",
        table(byAgent, (sum) => `${route(sum)} ${sum.modelId}`, {
          "Agent.lead": (sum) => [route(sum), h("small.muted", {}, sum.modelId)],
          "Tokens.number": tokens,
          "Cost.number": cost,
        }),
      ),
    ),
  ];
}

/** @param {Schemas["Costs"]} costs */
function chart({ byDay, windowEnd }) {
  const days = Array.from({ length: 31 }, (_, index) => {
    const date = new Date(Date.parse(windowEnd) - (30 - index) * DAY_MS);
    const label = date.toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" });
    return { label, usd: byDay[date.toISOString().slice(0, 10)]?.pricedUsd ?? 0 };
  });
  const most = Math.max(0.01, ...days.map(({ usd }) => usd));
  const power = 10 ** Math.floor(Math.log10(most));
  const top = Math.ceil(most / power) * power;
  /** @param {number} usd */
  const y = (usd) => CHART.top + CHART.height * (1 - usd / top);
  /** @param {number} place */
  const x = (place) => `${(100 * place) / days.length}%`;
  const grid = [0, top / 2, top].flatMap((usd) => [
    h("line", { x1: 0, x2: "100%", y1: y(usd), y2: y(usd) }),
    usd > 0 && h("text", { x: 0, y: y(usd) - 6 }, dollars(usd)),
  ]);
  const bars = days.map(({ label, usd }, index) =>
    h(
      "rect",
      { x: x(index + 0.15), width: x(0.7), y: y(usd), height: y(0) - y(usd), rx: 2 },
      h("title", {}, `${label}: ${dollars(usd)}`),
    ),
  );
  const dates = Object.entries({ start: 0, middle: 15, end: 30 }).map(([anchor, index]) =>
    h("text", { x: x(index + index / 30), y: y(0) + 20, "text-anchor": anchor }, days[index]?.label),
  );
  const spoken = days.filter(({ usd }) => usd > 0).map(({ label, usd }) => `${label}: ${dollars(usd)}`);
  return h(
    "svg.chart",
    { height: y(0) + 26, role: "img", "aria-label": `Cost by day. ${spoken.join(", ")}` },
    grid,
    bars,
    dates,
  );
}
