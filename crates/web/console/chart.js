// Live charts. Brokers keep no history, so each holds what this tab has seen in the last five minutes.

import { h, svg } from "./dom.js";
import { clock } from "./format.js";
import { redraw } from "./page.js";

const SPAN_MS = 300_000;
const MIN_SPAN_MS = 30_000;
const [WIDTH, HEIGHT] = [1000, 100];

const histories = new Map();

class History {
  points = [];
  pointedAt = null;

  get latest() {
    return this.points.at(-1) ?? {};
  }

  add(at, values) {
    if (at <= this.latest.at) return this;
    this.points = [...this.points.filter((point) => point.at > at - SPAN_MS), { ...values, at }];
    return this;
  }

  /** Takes counters, and keeps their rates. Those of other `sources`, or that fell, give none. */
  count(at, counters, sources) {
    const last = this.last;
    if (at < last?.at + 500) return this;
    this.last = { at, counters, sources: String(sources) };
    if (last?.sources !== this.last.sources || at - last.at > SPAN_MS) return this;
    const rate = ([name, value]) => [name, (1000 * (value - last.counters[name])) / (at - last.at)];
    const rates = Object.entries(counters).map(rate);
    return rates.every(([, value]) => value >= 0) ? this.add(at, Object.fromEntries(rates)) : this;
  }
}

export function history(...name) {
  const key = JSON.stringify(name);
  if (!histories.has(key)) histories.set(key, new History());
  return histories.get(key);
}

export function traffic(name, at, { recordsIn, bytesIn, bytesOut }, sources) {
  return history(...name).count(at, { recordsIn, bytesIn, bytesOut }, sources);
}

/** A round number that is no smaller. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= value);
}

function scales(points, names, minSpanMs) {
  const end = points.at(-1)?.at ?? Date.now();
  const start = Math.min(points[0]?.at ?? end, end - minSpanMs);
  const top = ceiling(Math.max(0, ...points.flatMap((point) => names.map((name) => point[name]))));
  const x = (at) => (WIDTH * (at - start)) / (end - start);
  return { start, end, top, x, y: (value) => HEIGHT * (1 - value / top) };
}

/** A line, and the area under it. */
function curve(points, name, { x, y }, colour) {
  if (points.length === 0) return null;
  const corners = points.map((point) => [x(point.at).toFixed(1), y(point[name]).toFixed(1)]);
  const line = `M${corners.join("L")}`;
  return svg(
    `g.series-${colour}`,
    svg("path.area", { d: `${line}V${HEIGHT}H${corners[0][0]}Z` }),
    svg("path.line", { d: line }),
  );
}

const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" };

export function sparkline({ points }, name) {
  const recent = points.slice(-30);
  const line = curve(recent, name, scales(recent, [name], 1), 0);
  return svg("svg.sparkline", { ...frame, "aria-hidden": "true" }, line);
}

/** `series` gives the label of each value to draw. */
export function chart(title, shown, series, format) {
  const [{ points, pointedAt }, names] = [shown, Object.keys(series)];
  const scale = scales(points, names, MIN_SPAN_MS);
  const at = scale.start + pointedAt * (scale.end - scale.start);
  const nearer = (a, b) => (Math.abs(a.at - at) <= Math.abs(b.at - at) ? a : b);
  const pointed = pointedAt !== null && points.length > 0 && points.reduce(nearer);
  const point = (share) => {
    shown.pointedAt = share;
    redraw();
  };
  const onpointermove = ({ clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    point((clientX - left) / width);
  };
  const legend = (name, colour) =>
    h(
      `span.legend.series-${colour}`,
      series[name],
      h("b", format((pointed || shown.latest)[name])),
    );
  return h(
    "figure.card.chart",
    h("figcaption", h("h2", title), pointed && h("time", clock(pointed.at)), names.map(legend)),
    h(
      "div.y-axis",
      [1, 0.5, 0].map((share) => h("span", format(share * scale.top))),
    ),
    svg(
      "svg",
      {
        ...frame,
        role: "img",
        "aria-label": title,
        onpointermove,
        onpointerleave: () => point(null),
      },
      svg("path.grid", { d: [0, 0.5, 1].map((share) => `M0 ${share * HEIGHT}H${WIDTH}`).join("") }),
      names.map((name, colour) => curve(points, name, scale, colour)),
      pointed && svg("path.cursor", { d: `M${scale.x(pointed.at)} 0V${HEIGHT}` }),
    ),
    h(
      "div.x-axis",
      [scale.start, scale.end].map((at) => h("span", clock(at))),
    ),
  );
}
