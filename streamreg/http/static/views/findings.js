// Describes, as list items, the series that are due, that differ from their peers, or are quiet.

import { createChip } from "../dom.js";
import { formatCount, formatDuration, formatNumber, formatTime, getSignificantDigits } from "../format.js";

export const formatMads = (deviation) => (Math.abs(deviation) < 10 ? Math.abs(deviation).toFixed(1) : formatCount(Math.abs(deviation)));

/** Returns the date or the value at which `crossing` is due, or else its state. */
export function formatCrossing({ state, time, value }) {
  if (state !== "approaching") return { reached: "Reached", receding: "Receding", undetermined: "No clear trend" }[state];
  return time || value == null ? formatTime(time) : formatNumber(value);
}

/** `rank` orders the items of all models: reached, then dated, then due along another term. */
export function describeDue(model, { series, event_time, crossing, distance }) {
  const { state, time, earliest, latest, value } = crossing;
  const item = { model: model.name, series };
  const position = time || value == null ? formatTime(time) : `${model.threshold_along} ${formatNumber(value)}`;
  if (state === "reached") {
    const text = `The trend reached ${model.threshold}${time || value != null ? ` (${position})` : ""}.`;
    return { ...item, chips: [createChip("warn", "reached")], text, aside: "", rank: -Number.MAX_VALUE };
  }
  if (time) {
    const [remaining, soonest, last] = [time, earliest, latest].map((each) => each && formatDuration(Math.max(new Date(each) - new Date(event_time), 0)));
    const range = soonest && last && soonest !== last ? ` (${soonest} to ${last})` : "";
    return { ...item, text: `Reaches ${model.threshold} in ${remaining}${range}.`, aside: position, rank: +new Date(time) };
  }
  const text = `Reaches ${model.threshold} when ${model.threshold_along} has grown by ${formatNumber(distance, 3)}.`;
  return { ...item, text, aside: position, rank: Number.MAX_VALUE };
}

export function describeDeviating(model, { series, term, estimate, median, deviation }) {
  const digits = getSignificantDigits(estimate, Math.abs(estimate - median) / 10, 3);
  const subject = model.terms.length ? `${model.level_terms.includes(term) ? "Effect" : "Slope"} of ${term}` : "Mean";
  const medianText = Math.abs(median) < Math.abs(estimate) / 100 ? "about\u00a00" : formatNumber(median, digits);
  return {
    model: model.name,
    series,
    term,
    text: `${subject} is ${formatNumber(estimate, digits)}; median ${medianText}.`,
    aside: `${formatMads(deviation)} MADs ${deviation > 0 ? "above" : "below"}`,
    rank: -Math.abs(deviation),
  };
}

export function describeQuiet(model, { series, event_time, quiet_seconds, interval_seconds }) {
  return {
    model: model.name,
    series,
    text: `No reading for ${formatDuration(1000 * quiet_seconds)}; usually every ${formatDuration(1000 * interval_seconds)}.`,
    aside: `since ${formatTime(event_time)}`,
    rank: quiet_seconds,
  };
}
