// Whether a fit is well, and when it will end: its line in the list, and its summary.

import { element } from "./kmeans-dom.js";
import { NONE, age, counted, coverage, duration, moment, short, shown, whole } from "./kmeans-text.js";

const HOLDUPS = {
  workers: "Waiting for workers: the cluster has none that can run a task.",
  answer: "Waiting for a worker that is silent or paused. If that lasts, others take over its rows.",
  placement: "Placing the rows again on the remaining workers, to repeat the pass.",
  client: "Its client has stopped reporting. It may be frozen, asleep or cut off.",
};

const ENDINGS = {
  lost: "Its client went away before the fit ended.",
  unknown: "It was running when it was last heard of.",
};

const TROUBLES = {
  lost: (seconds) => `was lost ${age(seconds)} ago`,
  retired: (seconds) => `retired ${age(seconds)} ago`,
  silent: (seconds) => `has been silent for ${age(seconds)}`,
  paused: () => "is paused, as a rule for lack of memory",
  retiring: () => "is retiring",
};

export const badge = (state) => element("span", { class: `state ${state}` }, state);

export const condition = (fit) => (fit.waiting_for ? "waiting" : fit.state);
const elapsed = ({ state, seconds }) => (state === "running" ? age(seconds) : duration(seconds));
const problem = (job) => (job ? `${whole(job.n_all)} × ${whole(job.d)}, k = ${whole(job.k)}` : "Reading the points");

export function listed(fit, isChosen) {
  return element(
    "a",
    { "data-key": fit.number, href: `#${fit.number}`, "aria-current": isChosen },
    element("div", { class: "spread" }, element("b", {}, `Fit ${fit.number}`), badge(condition(fit))),
    element("small", { class: "source" }, fit.source),
    element("small", {}, problem(fit.job)),
    element("small", {}, `Started ${moment(fit.started)}`),
    element("small", {}, `Epoch ${shown(fit.n_iter, whole)}, ${elapsed(fit)}`),
  );
}

function timeLeft({ state, waiting_for, seconds_left, job }) {
  if (state !== "running") return [NONE];
  if (waiting_for) return ["unknown", "while it waits"];
  if (seconds_left == null) return ["unknown", "until an epoch ends"];
  const notes = [
    "upper limit at this pace",
    job.n < job.n_all && "then a pass over all rows",
    job.k < job.last_k && `then fits up to k = ${whole(job.last_k)}`,
  ];
  return [`≤ ${duration(Math.ceil(seconds_left))}`, notes.filter(Boolean).join(", ")];
}

function restart({ job, restart, has_model }) {
  if (!(job?.n_init > 1)) return null;
  return has_model ? `best of ${counted(restart, "restart")}` : `restart ${whole(restart)} of ${whole(job.n_init)}`;
}

// Each is a name, a value and perhaps a note.
function figures(fit) {
  const { job } = fit;
  const ofEpochs = job && coverage(job);
  return [
    ["Started", moment(fit.started)],
    ["Elapsed", elapsed(fit)],
    ["Time left", ...timeLeft(fit)],
    ["Epoch", shown(fit.n_iter, (index) => `${whole(index)} / ${whole(job.max_iter)}`), restart(fit)],
    ["Inertia", shown(fit.inertia, (inertia) => short(inertia, 6)), job && coverage(job, fit.has_model)],
    ["Rows changed", shown(fit.n_changed, whole), ofEpochs],
    ["Rows a second", shown(fit.rows_per_second, short), ofEpochs],
    ["Last checkpoint", shown(fit.saved, (index) => (index ? `epoch ${whole(index)}` : "seeding"))],
  ];
}

function figure([name, value, note]) {
  const parts = [element("dt", {}, name), element("dd", {}, value), element("dd", { class: "note" }, note)];
  return element("div", { "data-key": name }, ...parts);
}

function health(fit) {
  const line = (key, tone, text) => text && element("p", { "data-key": key, class: tone }, text);
  const trouble = ({ name, state, seconds }) =>
    element("li", { "data-key": name }, "Worker ", element("b", {}, name), ` ${TROUBLES[state](seconds)}.`);
  const stage = fit.state === "running" ? `${fit.stage}. ` : "";
  return element(
    "div",
    { id: "health" },
    line("error", "failed", fit.error),
    line("holdup", "waiting", HOLDUPS[fit.waiting_for] ?? ENDINGS[fit.state]),
    line("age", "", fit.has_model ? `It ended ${age(fit.age)} ago.` : `${stage}These figures are ${age(fit.age)} old.`),
    fit.troubles.length > 0 && element("ul", { class: "scroll" }, ...fit.troubles.map(trouble)),
  );
}

export function summary(fit) {
  const { job } = fit;
  const facts = [
    fit.source && `Input: ${fit.source}`,
    job?.devices.join(" and "),
    job?.checkpoint && `checkpoints in ${job.checkpoint}`,
    `id ${fit.id}`,
  ];
  return element(
    "section",
    {},
    element("div", { class: "spread" }, element("h1", {}, `Fit ${fit.number}: ${problem(job)}`), badge(condition(fit))),
    element("p", { class: "note" }, facts.filter(Boolean).join(" · ")),
    health(fit),
    element("dl", {}, ...figures(fit).map(figure)),
  );
}
