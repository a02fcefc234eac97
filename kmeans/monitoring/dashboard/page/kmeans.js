// Polls kmeans.json, and draws the list of calls and the one that the reader has chosen.

import { cards } from "./kmeans-cards.js";
import { element, update } from "./kmeans-dom.js";
import { condition, listed, summary, title } from "./kmeans-status.js";
import { age } from "./kmeans-text.js";

const POLL_MS = 1000;
const PATIENCE_MS = 5000; // without an answer, before the page says so
const GIVE_UP_MS = 20000; // on one request
const READER = Math.random().toString(36).slice(2); // by which a closing scheduler waits for this page

let chosen = location.hash.slice(1); // a call's number; until there is one, the first that is shown
let calls = null;
let call = null;
const arrived = { calls: Date.now() }; // when each of those two last did
let isAnswering = true;
let isClosed = false; // the scheduler has said that its answer was the last

const secondsSince = (time) => (Date.now() - time) / 1000;

// A call as it is known when nothing more is heard of it.
function outdated(known) {
  const state = known.state === "running" ? "unknown" : known.state;
  const troubles = known.troubles?.map((trouble) => ({ ...trouble, is_over: true }));
  return { ...known, state, waiting_for: null, troubles, age: known.age + secondsSince(arrived.call) };
}

function details(known) {
  if (known) return [element("article", { "data-key": known.id }, summary(known), ...cards(known))];
  if (!calls) return [];
  return [element("section", {}, calls.length ? "Choose a call from the list." : "Nothing has run on this cluster yet.")];
}

function draw() {
  const isGone = calls && chosen && !calls.some(({ number }) => `${number}` === chosen);
  const known = call && (isAnswering && !isGone ? call : outdated(call));
  const links = (calls ?? [])
    .toSorted((a, b) => b.number - a.number) // by state, they would swap places
    .map((each) => listed(isAnswering ? each : outdated(each), `${each.number}` === chosen));
  const held = [
    update(document.getElementById("calls"), links),
    update(document.getElementById("call"), details(known)),
  ];
  const silence = `The scheduler has not answered for ${age(secondsSince(arrived.calls))}. It is frozen, gone or cut off.`;
  const notices = [
    !isAnswering && (isClosed ? "The cluster has been closed. These are its last figures." : silence),
    isAnswering && isGone && `The scheduler does not have call ${chosen}.`,
    held.includes(true) && "Selected text is not updated.",
  ];
  document.title = known ? `${title(known)}: ${condition(known)} · k-means` : "k-means";
  const notice = document.getElementById("notice");
  notice.textContent = notices.filter(Boolean).join(" ");
  notice.className = isClosed ? "" : "failed";
}

async function fetched(number) {
  const options = { signal: AbortSignal.timeout(GIVE_UP_MS) };
  const response = await fetch(`kmeans.json?${new URLSearchParams({ call: number, reader: READER })}`, options);
  if (!response.ok) throw new Error(response.statusText); // such as a proxy's 502
  return response.json();
}

async function refresh() {
  const asked = chosen;
  const overdue = setTimeout(() => (isAnswering = false), PATIENCE_MS);
  const answer = await fetched(asked).catch(() => null);
  clearTimeout(overdue);
  if (asked !== chosen) return;
  isAnswering = answer !== null;
  if (answer) {
    [calls, arrived.calls] = [answer.calls, Date.now()];
    isClosed = answer.is_last;
    if (!chosen && answer.call) {
      chosen = `${answer.call.number}`;
      history.replaceState(null, "", `#${chosen}`); // so a reload shows the same
    }
    if (`${answer.call?.number ?? ""}` === chosen) [call, arrived.call] = [answer.call, Date.now()];
    else if (`${call?.number}` !== chosen) call = null;
  }
  draw();
}

function poll() {
  refresh().finally(() => setTimeout(poll, POLL_MS));
}

addEventListener("hashchange", () => {
  chosen = location.hash.slice(1);
  refresh();
});
setInterval(() => isAnswering || draw(), POLL_MS); // the figures age while a request hangs
poll();
