// The cards below a call's summary: charts of the call and its newest fit, and its workers.

import { bars, curve } from "./kmeans-charts.js";
import { element, shape } from "./kmeans-dom.js";
import { badge } from "./kmeans-status.js";
import { bytes, counted, coverage, duration, short, shown, whole } from "./kmeans-text.js";

const total = (numbers) => numbers.reduce((sum, number) => sum + number, 0);
const percent = (value) => `${Math.round(value)}%`;

function card(title, note, ...body) {
  return element("section", { "data-key": title }, element("h2", {}, title), element("small", {}, note), ...body);
}

function atEpoch({ step, index, restart }, { n_init }, text) {
  const tip = `${n_init > 1 ? `Restart ${restart}, epoch` : "Epoch"} ${index}: ${text}`;
  return { x: step, label: whole(index), stretch: restart, tip };
}

const byEpoch = (job) => `by epoch${job.n_init > 1 ? " of each restart" : ""}, ${coverage(job)}`;

// `placed` gives a point its place on the x axis, from what was measured and its inertia in words.
function inertiaCard(title, note, measured, placed) {
  const points = measured
    .filter(({ inertia }) => inertia != null)
    .map((each) => ({ ...placed(each, short(each.inertia, 9)), y: each.inertia }));
  return points.length > 0 && card(title, note, curve(title, points, { series: "series-0" }));
}

function modelsCard({ models }) {
  const isByK = models.every((model, i) => i === 0 || model.k > models[i - 1].k);
  const placed = ({ step, k }, text) => ({ x: step, label: whole(isByK ? k : step + 1), tip: `k = ${whole(k)}: ${text}` });
  return inertiaCard("Inertia of each fit", isByK ? "by k" : "in their order", models, placed);
}

function startCard({ estimates }) {
  const placed = ({ share }, text) => ({ x: share, label: percent(100 * share), tip: `${percent(100 * share)}: ${text}` });
  return inertiaCard("Inertia of the start", "by its work, estimated for all rows", estimates, placed);
}

function epochsCard({ epochs, job }) {
  return inertiaCard("Inertia", byEpoch(job), epochs, (epoch, text) => atEpoch(epoch, job, text));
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
  // A delay comes first, where it shows in a bar that is cut off.
  const delay = (entry) => (epochs.some((epoch) => epoch.delay) ? [entry] : []);
  const series = [...delay("series-4"), ...phases.map((_, i) => `series-${i % 4}`), "rest"];
  const names = [...delay("held up"), ...phases, "other"];
  const lengths = epochs.map((epoch) => epoch.seconds + epoch.delay);
  const [high, longest] = [longestUsual(lengths), Math.max(...lengths)];
  const [factor, unit] = high < 1 ? [1000, " ms"] : [1, " s"];
  const points = epochs.map((epoch) => {
    const known = phases.map((phase) => epoch.phases[phase] ?? 0);
    const times = [...delay(epoch.delay), ...known, Math.max(epoch.seconds - total(known), 0)];
    const tip = times.map((time, i) => `${names[i]} ${duration(time)}`).join(", ");
    return { ...atEpoch(epoch, job, tip), parts: times.map((time, i) => [series[i], time * factor]) };
  });
  const keys = names.map((name, i) => element("span", {}, element("i", { class: `key ${series[i]}` }), name));
  const legend = element("p", { class: "note legend" }, ...keys);
  const note = byEpoch(job) + (longest > high ? `; cut off, the longest took ${duration(longest)}` : "");
  return card("Epoch time", note, bars("Epoch time by phase", points, { high: high * factor, unit }), legend);
}

function sizesCard({ sizes, job, n_counted, n_empty, has_model }) {
  const points = sizes.map((size, i) => {
    const rank = whole(1 + Math.round((i * (job.k - 1)) / Math.max(sizes.length - 1, 1)));
    return { label: rank, tip: `Rank ${rank}: ${counted(size, "row")}`, parts: [["series-1", size]] };
  });
  const note = has_model ? `the model's, all ${counted(n_counted, "row")}` : `newest epoch, ${coverage(job)}`;
  const range = `${whole(sizes.at(-1))} to ${counted(sizes[0], "row")}, ${whole(n_empty)} empty`;
  const chart = bars("Cluster sizes", points, { high: sizes[0], whole: true });
  return card("Cluster sizes, by rank", note, chart, element("p", { class: "note legend" }, range));
}

const meter = (share) => shape("svg", { class: "load" }, shape("rect", { width: percent(100 * share), height: 8, rx: 4 }));
const row = (key, tag, cells) => element("tr", { "data-key": key }, ...cells.map((cell) => element(tag, {}, cell)));

function stagesCard({ stages }) {
  const all = total(Object.values(stages));
  const rows = Object.entries(stages)
    .filter(([, seconds]) => seconds >= all / 200)
    .map(([text, seconds]) => row(text, "td", [text, duration(seconds), meter(seconds / (all || 1))]));
  return card("Time by stage", "of the whole call", element("table", { class: "stages" }, element("tbody", {}, ...rows)));
}

// Each is a heading, a worker's field and its format. Those that no worker has are left out.
const COLUMNS = [
  ["Device", "device", String],
  ["CPU", "cpu", percent],
  ["GPU", "gpu", percent],
  ["Memory", "memory", bytes],
  ["Blocks", "blocks", whole],
  ["Rows", "rows", whole],
  ["Busy", "seconds", duration],
];

function workersCard({ workers, n_workers, troubles }) {
  const lasting = troubles.filter(({ state, is_over }) => !is_over || ["lost", "retired"].includes(state));
  const states = new Map(lasting.map(({ address, state }) => [address, badge(state)]));
  const hasRows = workers.some((worker) => worker.rows); // work on a sample visits no block
  const isKnown = (field) => (["blocks", "rows"].includes(field) ? hasRows : workers.some((worker) => worker[field] != null));
  const columns = COLUMNS.filter(([, field]) => isKnown(field));
  const longest = Math.max(...workers.map((worker) => worker.seconds)) || 1;
  const rows = workers
    .toSorted((a, b) => a.name.localeCompare(b.name, "en", { numeric: true })) // by time, they would swap places
    .map(({ name, address, ...worker }) => {
      const who = element("span", {}, name, name !== address && element("small", {}, ` ${address}`), states.get(address));
      const cells = columns.map(([, field, format]) => shown(worker[field], format));
      return row(address, "td", [who, ...cells, n_workers > 0 && meter(worker.seconds / longest)]);
    });
  const head = element("thead", {}, row("head", "th", ["Worker", ...columns.map(([heading]) => heading), ""]));
  const table = element("table", { class: "workers" }, head, element("tbody", {}, ...rows));
  const listed = workers.length < n_workers ? `, of which these are the ${workers.length} busiest` : "";
  const note = n_workers ? `${whole(n_workers)} in the newest epoch or other step${listed}` : "of the cluster";
  return card("Workers", note, element("div", { class: "scroll" }, table));
}

export function cards(call) {
  const charts = [
    call.part && modelsCard,
    startCard,
    ...(call.epochs.length ? [epochsCard, changedCard, timeCard] : []), // a fit that was resumed at its end has none
    call.sizes.length > 0 && sizesCard,
    stagesCard,
  ];
  const drawn = charts.filter(Boolean).map((draw) => draw(call));
  return [element("div", { class: "charts" }, ...drawn), call.workers.length > 0 && workersCard(call)];
}
