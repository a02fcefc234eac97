// Numbers and times in words.

export const NONE = "–";

export const shown = (value, format) => (value == null ? NONE : format(value));
export const whole = (value) => value.toLocaleString("en");
export const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

export function short(value, digits = 3) {
  const size = Math.abs(value);
  const notation = size >= 1e15 || (size > 0 && size < 1e-3) ? "scientific" : "compact";
  return value.toLocaleString("en", { notation, maximumSignificantDigits: digits });
}

export const bytes = (count) => (count < 1e9 ? `${short(count / 1e6)} MB` : `${short(count / 1e9)} GB`);

export function duration(seconds) {
  if (seconds === 0) return "0 s";
  if (seconds < 1) return `${short(seconds * 1000)} ms`;
  if (seconds < 60) return `${short(seconds)} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  return `${whole(Math.floor(minutes / 60))} h ${minutes % 60} min`;
}

export const age = (seconds) => duration(Math.round(seconds));

// In the reader's own language and time zone, with the date unless that is today.
export function moment(unixSeconds) {
  const date = new Date(1000 * unixSeconds);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], isToday ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
}

// The rows that a figure covers. Epochs may visit a sample, but the model is scored on all.
export function coverage({ n, n_all }, isOfModel = false) {
  return n < n_all && !isOfModel ? `sample of ${counted(n, "row")}` : `all ${counted(n_all, "row")}`;
}
