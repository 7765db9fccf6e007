// Draws outcomes over time as stacked bars. The legend gives the sums of the window, or of the bar under the pointer.

import { $, html, setText, svg } from "./dom.js";
import { clock, number } from "./format.js";

export const duplicates = ["replayed", "duplicate", "in-progress"];
export const total = (outcomes, names = Object.keys(outcomes)) => names.reduce((sum, name) => sum + (outcomes[name] ?? 0), 0);

const series = [
  { style: "ran", title: "Ran", outcomes: ["executed"] },
  { style: "stopped", title: "Duplicates stopped", outcomes: duplicates },
  { style: "unknown", title: "Outcome unknown", outcomes: ["outcome-unknown"] },
  { style: "refused", title: "Other refusals" },
];
const named = series.flatMap((one) => one.outcomes ?? []);
const valueOf = (one, outcomes) => (one.outcomes ? total(outcomes, one.outcomes) : total(outcomes) - total(outcomes, named));

const chart = $("chart");
const margin = { left: 40, top: 8, bottom: 22 };
const compact = new Intl.NumberFormat("en", { notation: "compact" });
const period = html("li", { class: "period" });
const sums = series.map(() => html("b"));
$("legend").append(...series.map((one, i) => html("li", {}, html("i", { class: one.style }), one.title, sums[i])), period);

let steps = [], since, pointed = -1;

export function drawChart(overview) {
  ({ history: steps, since } = overview);
  draw();
}

// Chooses the top of the scale so that both it and its half are round numbers.
function scaleTop(highest) {
  const power = 10 ** Math.floor(Math.log10(Math.max(highest, 1)));
  return [2, 4, 6, 8, 10].map((n) => n * power).find((top) => top >= highest);
}

const stepWidth = () => (chart.clientWidth - margin.left) / steps.length;

function draw() {
  const width = chart.clientWidth, base = chart.clientHeight - margin.bottom;
  if (!steps.length || width <= margin.left) return;
  const highest = Math.max(...steps.map((step) => total(step.outcomes))), top = scaleTop(highest), slot = stepWidth();
  const x = (i) => margin.left + i * slot, y = (value) => base - (value / top) * (base - margin.top);
  const text = (x, y, anchor, content) => svg("text", { x, y, "text-anchor": anchor }, content);
  const column = (style, i, span) => svg("rect", { class: style, x: x(i), y: y(top), width: span * slot, height: base - y(top) });
  const parts = [];

  const early = steps.filter((step) => Date.parse(step.from) < Date.parse(since)).length;
  if (early) parts.push(column("early", 0, early));
  if (pointed >= 0) parts.push(column("pointed", pointed, 1));
  for (const value of [0, top / 2, top]) {
    parts.push(svg("line", { x1: margin.left, x2: width, y1: y(value), y2: y(value) }), text(margin.left - 8, y(value) + 4, "end", compact.format(value)));
  }
  steps.forEach((step, i) => {
    let below = 0;
    for (const one of series) {
      const value = valueOf(one, step.outcomes), height = y(0) - y(value);
      if (value) parts.push(svg("rect", { class: one.style, x: x(i + 0.14), y: y((below += value)), width: slot * 0.72, height }));
    }
    if (i % (width < 520 ? 20 : 10) === 5) parts.push(text(x(i + 0.5), base + 17, "middle", clock(step.from)));
  });
  if (!highest) parts.push(text(x(steps.length / 2), y(top * 0.72), "middle", "No protected requests in this time"));
  else if (early * slot > 190) parts.push(text(x(early / 2), y(top * 0.72), "middle", "Before this instance started"));
  chart.replaceChildren(...parts);
  drawLegend();
}

function drawLegend() {
  const shown = pointed < 0 ? steps : [steps[pointed]];
  series.forEach((one, i) => setText(sums[i], number(shown.reduce((sum, step) => sum + valueOf(one, step.outcomes), 0))));
  const seconds = Math.round((Date.parse(steps[1].from) - Date.parse(steps[0].from)) / 1000);
  setText(period, pointed < 0 ? `Each bar is ${seconds} s` : `${seconds} s from ${clock(shown[0].from)}`);
}

function point(index) {
  const next = Math.max(-1, Math.min(steps.length - 1, index));
  if (next === pointed) return;
  pointed = next;
  draw();
}

chart.addEventListener("pointermove", (event) => point(Math.floor((event.clientX - chart.getBoundingClientRect().left - margin.left) / stepWidth())));
chart.addEventListener("pointerleave", () => point(-1));
chart.addEventListener("blur", () => point(-1));
chart.addEventListener("keydown", ({ key }) => {
  if (key === "ArrowLeft") point((pointed < 0 ? steps.length : pointed) - 1);
  if (key === "ArrowRight") point(pointed + 1);
});
new ResizeObserver(draw).observe(chart);
