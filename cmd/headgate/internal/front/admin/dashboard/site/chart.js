// A chart over time, with its legend and the captions of its marks.
import { byId, el } from "./dom.js";
import { clock, number } from "./format.js";
import { patchChildren } from "./patch.js";
import { stack } from "./shapes.js";

const colour = (tone) => getComputedStyle(document.documentElement).getPropertyValue(`--${tone}`).trim();

// timeLabels leaves out a label that the chart's right edge would cut.
const timeLabels = (plot, times) => times.map((t) => (plot.valToPos(t, "x") > plot.bbox.width / uPlot.pxRatio - 22 ? null : clock(t * 1000)));

// Chart draws series, each {label, tone, dash, aside}. One that is dashed is a line
// that is never stacked, and one that is aside has an axis of its own. The legend
// shows the values under the pointer, or else the present ones. The period's marks
// are vertical lines, which a captioned chart also names.
export class Chart {
  #plot;
  #legend = el("div", "legend");
  #marks = el("div", "marks");
  #series;
  #layers;
  #captioned;
  #period;
  #values = [];

  // The vertical axis reaches at least `least`, so that calm looks calm.
  constructor(id, series, { stacked = false, captioned = false, least = 1 } = {}) {
    this.#series = series;
    this.#layers = stacked ? series.filter((s) => !s.dash).length : 0;
    this.#captioned = captioned;
    const box = byId(id);
    const height = Number(getComputedStyle(box).getPropertyValue("--height"));
    const axis = { stroke: () => colour("muted"), font: `11px ${getComputedStyle(box).fontFamily}`, ticks: { show: false } };
    const vertical = { ...axis, size: 42, space: 26, values: (_plot, ns) => ns.map(number) };
    const range = (_plot, _min, max) => [0, Math.max(max ?? 0, least) * 1.08];
    this.#plot = new uPlot({
      width: box.clientWidth,
      height,
      padding: [captioned ? 30 : 8, 4, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: false }, sync: { key: "time" } },
      scales: { y: { range }, aside: { range } },
      axes: [
        { ...axis, size: 24, space: 90, grid: { show: false }, values: timeLabels },
        { ...vertical, grid: { stroke: () => colour("line"), width: 1 } },
        ...series.filter((s) => s.aside).map(({ tone }) => ({ ...vertical, scale: "aside", side: 1, stroke: () => colour(tone), grid: { show: false } })),
      ],
      series: [{}, ...this.#inDrawingOrder(series).map(({ tone, dash, aside }) => ({
        scale: aside ? "aside" : "y",
        stroke: () => colour(tone),
        fill: dash ? undefined : () => colour(tone) + (stacked ? "66" : "22"),
        width: 1.5,
        dash,
        points: { show: false },
      }))],
      bands: series.slice(1, this.#layers).map((_, i) => ({ series: [i + 1, i + 2] })),
      hooks: { setCursor: [(plot) => this.#describe(plot)] },
    }, [[], ...series.map(() => [])], box);
    this.#plot.over.append(this.#marks);
    box.append(this.#legend);
    new ResizeObserver(() => this.#plot.setSize({ width: box.clientWidth, height })).observe(box);
  }

  // The top layer is drawn first, so that where it is empty the edge of the one below shows.
  #inDrawingOrder(list) {
    return [...list.slice(0, this.#layers).reverse(), ...list.slice(this.#layers)];
  }

  // draw takes one list of values for each series.
  draw(period, values) {
    this.#period = period;
    this.#values = values;
    const heights = [...stack(values.slice(0, this.#layers)), ...values.slice(this.#layers)];
    this.#plot.batch((plot) => {
      plot.setData([period.times, ...this.#inDrawingOrder(heights)], false);
      plot.setScale("x", { min: period.start, max: period.end });
    });
    this.#describe(this.#plot);
    this.#drawMarks(period);
  }

  // Each mark reaches to the next, and so its caption is over nothing that came before it.
  #drawMarks({ marks, start, end, span }) {
    const shown = marks.filter(({ at }) => at >= start);
    const percent = (at) => (100 * (Math.min(at, end) - start)) / span;
    patchChildren(this.#marks, shown.map(({ at, label }, i) => {
      const mark = el("div", "mark", this.#captioned && Object.assign(el("span", "", label), { title: label }));
      mark.style.left = `${percent(at)}%`;
      mark.style.right = `${100 - percent(shown[i + 1]?.at ?? end)}%`;
      return mark;
    }));
  }

  #describe(plot) {
    const pointed = plot.cursor.idx ?? null;
    const at = pointed ?? (this.#period?.live ? -1 : null);
    const entries = this.#series.map(({ label, tone }, i) => {
      const value = at === null ? null : this.#values[i]?.at(at);
      return el("span", `dot ${tone}`, label, el("b", "", value == null ? "–" : number(value)));
    });
    patchChildren(this.#legend, [...entries, el("small", "", pointed !== null && clock(plot.data[0][pointed] * 1000))]);
  }
}
