// Small pictures for the cells of tables.
import { el } from "./dom.js";

// bar draws parts, each [tone, amount], as shares of whole.
export function bar(parts, whole) {
  return el("div", "bar", ...parts.map(([tone, amount]) => {
    const part = el("i", tone);
    part.style.width = `${(100 * amount) / (whole || 1)}%`;
    return part;
  }));
}

function svg(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

// sparkline stacks layers, each [tone, values], over a period. The first is at the bottom.
export function sparkline(period, layers) {
  const tops = stack(layers.map(([, values]) => values));
  const height = Math.max(...tops.at(-1), 1);
  const xs = period.times.map((time) => (time - period.start).toFixed(1));
  const picture = svg("svg", { viewBox: `0 0 ${period.span} ${height}`, preserveAspectRatio: "none", "aria-hidden": true });
  layers.forEach(([tone], i) => {
    const points = tops[i].map((top, j) => `${xs[j]},${height - top}`).join(" ");
    picture.prepend(svg("polygon", { class: tone, points: `${xs[0] ?? 0},${height} ${points} ${xs.at(-1) ?? 0},${height}` }));
  });
  return picture;
}

// stack turns series into their running totals. A null is a gap, and stays one.
export function stack(series) {
  let below = [];
  return series.map((values) => (below = values.map((value, i) => (value === null ? null : value + (below[i] ?? 0)))));
}
