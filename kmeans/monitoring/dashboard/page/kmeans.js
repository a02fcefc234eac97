// Polls kmeans.json, and draws the list of fits and the one that the reader has chosen.

import { cards } from "./kmeans-cards.js";
import { element, update } from "./kmeans-dom.js";
import { condition, listed, summary } from "./kmeans-status.js";
import { age } from "./kmeans-text.js";

const POLL_MS = 1000;
const PATIENCE_MS = 5000; // without an answer, before the page says so
const GIVE_UP_MS = 20000; // on one request

let chosen = location.hash.slice(1); // a fit's number; until there is one, the first that is shown
let fits = null;
let fit = null;
const arrived = { fits: Date.now() }; // when each of those two last did
let isAnswering = true;

const secondsSince = (time) => (Date.now() - time) / 1000;

// A fit as it is known when nothing more is heard of it.
function outdated(known) {
  const state = known.state === "running" ? "unknown" : known.state;
  return { ...known, state, waiting_for: null, troubles: [], age: known.age + secondsSince(arrived.fit) };
}

function details(known) {
  if (known) return [element("article", { "data-key": known.id }, summary(known), ...cards(known))];
  if (!fits) return [];
  return [element("section", {}, fits.length ? "Choose a fit from the list." : "No fit has run on this cluster yet.")];
}

function draw() {
  const isGone = fits && chosen && !fits.some(({ number }) => `${number}` === chosen);
  const known = fit && (isAnswering && !isGone ? fit : outdated(fit));
  const links = (fits ?? [])
    .toSorted((a, b) => b.number - a.number) // by state, they would swap places
    .map((each) => listed(isAnswering ? each : outdated(each), `${each.number}` === chosen));
  const held = [
    update(document.getElementById("fits"), links),
    update(document.getElementById("fit"), details(known)),
  ];
  const notices = [
    !isAnswering && `The scheduler has not answered for ${age(secondsSince(arrived.fits))}. It is frozen, gone or cut off.`,
    isAnswering && isGone && `The scheduler does not have fit ${chosen}.`,
    held.includes(true) && "Selected text is not updated.",
  ];
  document.title = known ? `Fit ${known.number}: ${condition(known)} · k-means` : "k-means";
  document.getElementById("notice").textContent = notices.filter(Boolean).join(" ");
}

async function fetched(number) {
  const options = { signal: AbortSignal.timeout(GIVE_UP_MS) };
  const response = await fetch(`kmeans.json?${new URLSearchParams({ fit: number })}`, options);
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
    [fits, arrived.fits] = [answer.fits, Date.now()];
    chosen ||= `${answer.fit?.number ?? ""}`;
    if (`${answer.fit?.number ?? ""}` === chosen) [fit, arrived.fit] = [answer.fit, Date.now()];
    else if (`${fit?.number}` !== chosen) fit = null;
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
