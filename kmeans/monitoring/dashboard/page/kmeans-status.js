// Whether a call is well, and when it will end: its line in the list, and its summary.

import { element } from "./kmeans-dom.js";
import { NONE, age, counted, coverage, duration, moment, short, shown, whole } from "./kmeans-text.js";

const HOLDUPS = {
  workers: "Waiting for workers: the cluster has none that can run a task.",
  answer: "Waiting for a worker that is silent or paused. If that lasts, others take over its rows.",
  placement: "Placing the rows again on the remaining workers, to repeat the pass.",
  client: "Its client has stopped reporting. It may be frozen, asleep or cut off.",
};

const ENDINGS = {
  lost: "Its client went away before the call ended.",
  unknown: "It was running when it was last heard of.",
};

const PRESENT_TROUBLES = {
  silent: (seconds) => `has been silent for ${age(seconds)}`,
  paused: () => "is paused, as a rule for lack of memory",
  retiring: () => "is retiring",
};

export const badge = (state) => element("span", { class: `state ${state}` }, state);
export const condition = (call) => (call.waiting_for ? "waiting" : call.state);
export const title = ({ name, number }) => `${name[0].toUpperCase()}${name.slice(1).replaceAll("_", " ")} ${number}`;

const elapsed = ({ state, seconds }) => (state === "running" ? age(seconds) : duration(seconds));
const problem = (job) => `${whole(job.n_all)} × ${whole(job.d)}, k = ${whole(job.k)}`;
const place = ({ noun, done, total }) => `${noun} ${whole(Math.min(done + 1, total))} of ${whole(total)}`;
const subject = ({ part, job }) => (part ? place(part) : job && problem(job));

export function listed(call, isChosen) {
  return element(
    "a",
    { "data-key": call.number, href: `#${call.number}`, "aria-current": isChosen },
    element("div", { class: "spread" }, element("b", {}, title(call)), badge(condition(call))),
    element("small", { class: "source" }, call.source),
    element("small", {}, subject(call)),
    element("small", {}, `${moment(call.started)}, for ${elapsed(call)}`),
  );
}

function timeLeft({ state, waiting_for, seconds_left, left_of, job, part }) {
  if (state !== "running") return [NONE];
  if (waiting_for) return ["unknown", "while it waits"];
  if (seconds_left == null) return ["unknown", "until a step sets the pace"];
  const time = duration(Math.ceil(seconds_left));
  if (left_of === "parts") return [`≈ ${time}`, `up to the last ${part.noun}`];
  const later = part && part.done + 1 < part.total && `then up to ${place({ ...part, done: part.total })}`;
  const notes = (...all) => [...all, later].filter(Boolean).join(", ");
  if (left_of === "stage") return [`≈ ${time}`, notes("for this stage")];
  return [`≤ ${time}`, notes("upper limit at this pace", job.n < job.n_all && "then a pass over all rows")];
}

function restart({ job, restart, has_model }) {
  if (job.n_init === 1) return null;
  return has_model ? `best of ${counted(restart, "restart")}` : `restart ${whole(restart)} of ${whole(job.n_init)}`;
}

// Each is a name, a value and perhaps a note.
function figures(call) {
  const { job } = call;
  const times = [
    ["Started", moment(call.started)],
    ["Elapsed", elapsed(call)],
    ["Time left", ...timeLeft(call)],
  ];
  if (!job) return times;
  const hasEpoch = call.n_iter != null;
  const ofInertia = hasEpoch ? coverage(job, call.has_model) : call.inertia != null && "the start's estimate";
  return [
    ...times,
    ["Epoch", shown(call.n_iter, (index) => `${whole(index)} / ${whole(job.max_iter)}`), restart(call)],
    ["Inertia", shown(call.inertia, (inertia) => short(inertia, hasEpoch ? 6 : 3)), ofInertia],
    ["Rows changed", shown(call.n_changed, whole), hasEpoch && coverage(job)],
    ["Rows a second", shown(call.rows_per_second, short), hasEpoch && coverage(job)],
    ["Last checkpoint", shown(call.saved, (index) => (index ? `epoch ${whole(index)}` : "seeding"))],
  ];
}

function figure([name, value, note]) {
  const parts = [element("dt", {}, name), element("dd", {}, value), element("dd", { class: "note" }, note)];
  return element("div", { "data-key": name }, ...parts);
}

function activity({ stage: { text, done, total }, epochs, restart }) {
  const newest = epochs.at(-1);
  if (text === "Epochs") return newest?.restart === restart ? `Epoch ${whole(newest.index)} done` : "In the first epoch";
  if (total === 100) return `${text} (${done}%)`;
  return total > 1 ? `${text} (${whole(done)} of ${whole(total)})` : text;
}

function news(call) {
  if (call.state === "running") return `${activity(call)}. These figures are ${age(call.age)} old.`;
  if (call.state in ENDINGS) return `Its last stage: ${activity(call)}. These figures are ${age(call.age)} old.`;
  const isCutShort = ["failed", "interrupted"].includes(call.state);
  return `It ended ${age(call.age)} ago.${isCutShort ? ` Its last stage: ${activity(call)}.` : ""}`;
}

function happening({ state, after, seconds, is_over }) {
  if (!is_over) return PRESENT_TROUBLES[state](seconds);
  const when = `${age(after)} into the call`;
  return state in PRESENT_TROUBLES ? `was ${state} for ${age(seconds)}, from ${when}` : `was ${state} ${when}`;
}

function health(call) {
  const line = (key, tone, text) => text && element("p", { "data-key": key, class: tone }, text);
  const trouble = (each) => element("li", {}, "Worker ", element("b", {}, each.name), ` ${happening(each)}.`);
  return element(
    "div",
    { id: "health" },
    line("error", "failed", call.error),
    line("holdup", "waiting", HOLDUPS[call.waiting_for] ?? ENDINGS[call.state]),
    line("news", "", news(call)),
    call.troubles.length > 0 && element("ul", { class: "scroll" }, ...call.troubles.map(trouble)),
  );
}

export function summary(call) {
  const { job } = call;
  const facts = [
    call.source && `Input: ${call.source}`,
    call.part && job && `newest fit: ${problem(job)}`,
    job?.devices.join(" and "),
    job?.checkpoint && `checkpoints in ${job.checkpoint}`,
    `id ${call.id}`,
  ];
  const heading = element("h1", {}, [title(call), subject(call)].filter(Boolean).join(": "));
  return element(
    "section",
    {},
    element("div", { class: "spread" }, heading, badge(condition(call))),
    element("p", { class: "note" }, facts.filter(Boolean).join(" · ")),
    health(call),
    element("dl", {}, ...figures(call).map(figure)),
  );
}
