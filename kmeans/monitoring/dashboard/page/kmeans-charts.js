// Two kinds of SVG chart. A point is {x, label, tip} with `y`, or with `parts` to be stacked.
// Heights are in pixels and widths in percent, so the text keeps its size on any screen.

import { shape } from "./kmeans-dom.js";
import { short } from "./kmeans-text.js";

const [HEIGHT, TOP, BOTTOM] = [160, 8, 140];
const MOST_LABELS = 6;

const percent = (value) => `${value}%`;

const scale = (low, high, from, to) => (value) =>
  high > low ? from + ((value - low) / (high - low)) * (to - from) : (from + to) / 2;

// Round values that span low to high. Closer ones would need too many digits.
function roundTicks(low, high, least = 0) {
  const rough = Math.max((high - low) / 4, Math.abs(high) * (high > low ? 1e-4 : 0.05), least) || 1;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((m) => m * power).find((candidate) => candidate >= rough);
  const first = Math.floor(low / step);
  const length = Math.max(Math.ceil(high / step) - first, 1) + 1;
  return Array.from({ length }, (_, i) => (first + i) * step);
}

function powerTicks(high) {
  const decades = Math.max(Math.ceil(Math.log10(high)), 1);
  const stride = Math.ceil(decades / 4);
  const length = Math.ceil(decades / stride) + 1;
  return Array.from({ length }, (_, i) => 10 ** (i * stride));
}

function frame(name, points, x, ticks, y, unit, marks) {
  const digits = 2 + Math.max(Math.ceil(Math.log10(ticks.at(-1) / (ticks[1] - ticks[0]))), 0);
  const rules = ticks.flatMap((tick) => [
    shape("line", { x1: 0, x2: "100%", y1: y(tick), y2: y(tick) }),
    shape("text", { x: -6, y: y(tick) + 4, "text-anchor": "end" }, short(tick, digits) + unit),
  ]);
  const stride = Math.ceil(points.length / MOST_LABELS);
  const labels = points
    .filter((_, i) => i % stride === 0)
    .map((point, i) => shape("text", { x: percent(x(point, i * stride)), y: HEIGHT - 4, "text-anchor": "middle" }, point.label));
  const attributes = { class: "chart", height: HEIGHT, role: "img", "aria-label": name };
  return shape("svg", attributes, ...rules, ...labels, ...marks);
}

// Points of one `stretch` are joined. On the logarithmic scale, which is for counts, 0 is drawn at 1.
export function curve(name, points, { logarithmic = false, series }) {
  const values = points.map((point) => point.y);
  const high = Math.max(...values);
  const ticks = logarithmic ? powerTicks(high) : roundTicks(Math.min(...values), high);
  const warp = logarithmic ? (value) => Math.log10(Math.max(value, 1)) : (value) => value;
  const up = scale(warp(ticks[0]), warp(ticks.at(-1)), BOTTOM, TOP);
  const across = scale(points[0].x, points.at(-1).x, 2, 98);
  const [x, y] = [(point) => across(point.x), (value) => up(warp(value))];
  const dot = (point) => {
    const r = point === points.at(-1) ? 3.5 : points.length < 40 ? 2.2 : 1;
    return shape("circle", { cx: percent(x(point)), cy: y(point.y), r }, shape("title", {}, point.tip));
  };
  const lines = [...Map.groupBy(points, (point) => point.stretch).values()].map((joined) =>
    shape("polyline", { points: joined.map((point) => `${x(point)},${y(point.y)}`).join(" ") }),
  );
  const stretched = shape("svg", { viewBox: `0 0 100 ${HEIGHT}`, preserveAspectRatio: "none" }, ...lines);
  const marks = shape("g", { class: series }, stretched, ...points.map(dot));
  return frame(name, points, x, ticks, y, "", [marks]);
}

// `parts` are [series, height] pairs, from the ground up. The scale reaches `high`, and bars end with it.
export function bars(name, points, { high, unit = "", whole = false }) {
  const ticks = roundTicks(0, high, whole ? 1 : 0);
  const up = scale(0, ticks.at(-1), BOTTOM, TOP);
  const y = (value) => Math.max(up(value), TOP);
  const slot = 100 / points.length;
  const width = Math.min(slot > 1 ? slot * 0.8 : slot, 10);
  const x = (_, i) => (i + 0.5) * slot;
  const marks = points.map((point, i) => {
    let top = 0;
    const boxes = point.parts.map(([series, part]) => {
      const height = y(top) - y(top + part);
      top += part;
      const box = { x: percent(x(point, i) - width / 2), y: y(top), width: percent(width), height };
      return shape("rect", { class: series, ...box });
    });
    return shape("g", {}, shape("title", {}, point.tip), ...boxes);
  });
  return frame(name, points, x, ticks, y, unit, marks);
}
