// The cards below a fit's summary: four charts, and the table of its workers.

import { bars, curve } from "./kmeans-charts.js";
import { element, shape } from "./kmeans-dom.js";
import { badge } from "./kmeans-status.js";
import { counted, coverage, duration, short, whole } from "./kmeans-text.js";

const total = (numbers) => numbers.reduce((sum, number) => sum + number, 0);

function card(title, note, ...body) {
  return element("section", { "data-key": title }, element("h2", {}, title), element("small", {}, note), ...body);
}

function atEpoch({ step, index, restart }, { n_init }, text) {
  const tip = `${n_init > 1 ? `Restart ${restart}, epoch` : "Epoch"} ${index}: ${text}`;
  return { x: step, label: whole(index), stretch: restart, tip };
}

const byEpoch = (job) => `by epoch${job.n_init > 1 ? " of each restart" : ""}, ${coverage(job)}`;

function inertiaCard({ epochs, job }) {
  const points = epochs
    .filter((epoch) => epoch.inertia != null)
    .map((epoch) => ({ ...atEpoch(epoch, job, short(epoch.inertia, 9)), y: epoch.inertia }));
  return card("Inertia", byEpoch(job), points.length > 0 && curve("Inertia", points, { series: "series-0" }));
}

function changedCard({ epochs, job }) {
  const points = epochs.map((epoch) => ({ ...atEpoch(epoch, job, whole(epoch.n_changed)), y: epoch.n_changed }));
  const chart = curve("Rows changed", points, { logarithmic: true, series: "series-3" });
  return card("Rows changed", `logarithmic, ${byEpoch(job)}`, chart);
}

// The longest time that is not far out. One epoch that compiled or stalled would flatten the rest.
function longestUsual(times) {
  const sorted = times.toSorted((a, b) => a - b);
  const usual = sorted[Math.floor(0.9 * (sorted.length - 1))];
  return sorted.findLast((time) => time <= 5 * usual);
}

function timeCard({ epochs, job }) {
  const seen = new Set(epochs.flatMap((epoch) => Object.keys(epoch.phases)));
  seen.delete("checkpoint"); // it is written beside an epoch, and adds nothing to its length
  const phases = [...seen];
  const series = [...phases.map((_, i) => `series-${i % 5}`), "rest"];
  const names = [...phases, "other"];
  const lengths = epochs.map((epoch) => epoch.seconds);
  const [high, longest] = [longestUsual(lengths), Math.max(...lengths)];
  const [factor, unit] = high < 1 ? [1000, " ms"] : [1, " s"];
  const points = epochs.map((epoch) => {
    const times = phases.map((phase) => epoch.phases[phase] ?? 0);
    times.push(Math.max(epoch.seconds - total(times), 0));
    const tip = times.map((time, i) => `${names[i]} ${duration(time)}`).join(", ");
    return { ...atEpoch(epoch, job, tip), parts: times.map((time, i) => [series[i], time * factor]) };
  });
  const keys = names.map((name, i) => element("span", {}, element("i", { class: `key ${series[i]}` }), name));
  const legend = element("p", { class: "note legend" }, ...keys);
  const note = byEpoch(job) + (longest > high ? `; cut off, the longest took ${duration(longest)}` : "");
  return card("Epoch time", note, bars("Epoch time by phase", points, { high: high * factor, unit }), legend);
}

function sizesCard({ sizes, job, n_empty, has_model }) {
  const points = sizes.map((size, i) => {
    const rank = whole(1 + Math.round((i * (job.k - 1)) / Math.max(sizes.length - 1, 1)));
    return { label: rank, tip: `Rank ${rank}: ${counted(size, "row")}`, parts: [["series-1", size]] };
  });
  const note = `${has_model ? "the model's" : "newest epoch"}, ${coverage(job, has_model)}`;
  const range = `${whole(sizes.at(-1))} to ${counted(sizes[0], "row")}, ${whole(n_empty)} empty`;
  const chart = bars("Cluster sizes", points, { high: sizes[0], whole: true });
  return card("Cluster sizes, by rank", note, chart, element("p", { class: "note legend" }, range));
}

function workersCard({ workers, n_workers, troubles, job }) {
  const row = (key, tag, cells) => element("tr", { "data-key": key }, ...cells.map((cell) => element(tag, {}, cell)));
  const states = new Map(troubles.map(({ name, state }) => [name, badge(state)]));
  const longest = Math.max(...workers.map((worker) => worker.seconds)) || 1;
  const rows = workers
    .toSorted((a, b) => a.name.localeCompare(b.name)) // by time, they would swap places
    .map(({ name, device, blocks, rows, seconds }) => {
      const who = element("span", {}, name, states.get(name));
      const load = shape("svg", { class: "load" }, shape("rect", { width: `${(100 * seconds) / longest}%`, height: 8, rx: 4 }));
      return row(name, "td", [who, device, whole(blocks), whole(rows), duration(seconds), load]);
    });
  if (workers.length < n_workers) {
    const others = job.n - total(workers.map((worker) => worker.rows));
    rows.push(row("others", "td", [`${whole(n_workers - workers.length)} less busy`, "", "", whole(others), "", ""]));
  }
  const head = element("thead", {}, row("head", "th", ["Worker", "Device", "Blocks", "Rows", "Busy", ""]));
  const table = element("table", {}, head, element("tbody", {}, ...rows));
  const note = `${whole(n_workers)} in the newest epoch, ${coverage(job)}`;
  return card("Workers", note, element("div", { class: "scroll" }, table));
}

export function cards(fit) {
  if (!fit.sizes.length) return [];
  // A fit that was resumed at its end has a model, but no epochs.
  const charts = fit.epochs.length ? [inertiaCard, changedCard, timeCard, sizesCard] : [sizesCard];
  return [element("div", { class: "charts" }, ...charts.map((draw) => draw(fit))), fit.n_workers > 0 && workersCard(fit)];
}
