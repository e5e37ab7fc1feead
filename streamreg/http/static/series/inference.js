// Pairs each coefficient with one interval and one verdict, both from the same test.

import { STATUS_LABELS, formatPercent } from "../format.js";
import { lacksOnlyLevels } from "../status.js";
import { formatExact, formatLength, formatRange } from "./numbers.js";

export const INTERCEPT = "(Intercept)";

const METHOD_NOTES = {
  sequential: "It stays valid however often you look.",
  robust: "It allows for correlated noise.",
  classical: "It assumes independent noise.",
};
const TIME_UNIT_NAMES = { "1s": "second", "1m": "minute", "1h": "hour", "1d": "day", "1w": "week", "7d": "week" };

/** Returns the time unit of a plain trend() term in words, or undefined for any other term. */
export function getTrendUnit(term) {
  const match = /^trend\((?:"([^"]+)")?\)$/.exec(term);
  return match ? (TIME_UNIT_NAMES[match[1] ?? "1s"] ?? match[1]) : undefined;
}

/** Returns an inference for each test, and one with no verdict for each coefficient that has no test. */
export function listInferences({ snapshot, details }) {
  const defaultMethod = snapshot.window.type === "cumulative" ? "sequential" : "robust";
  return snapshot.coefficients.flatMap((coefficient) => {
    const tests = snapshot.tests.map((test, index) => ({
      test,
      method: test.method,
      level: 1 - test.alpha,
      ...details.test_intervals[index],
    }));
    const ownTests = tests.filter(({ test }) => test.term === coefficient.term);
    const untested = { method: defaultMethod, level: snapshot.confidence_level, ...coefficient[defaultMethod] };
    return (ownTests.length ? ownTests : [untested]).map((source) => buildInference(coefficient, source));
  });
}

function buildInference({ term, estimate, std_error }, { test, method, level, conf_low, conf_high }) {
  // With too short a span, an interval may exclude the null value although the test has no verdict.
  const isWithheld = Boolean(test?.reason) && test.reason !== "noise_too_slow";
  const [low, high] = isWithheld ? [null, null] : [conf_low ?? null, conf_high ?? null];
  const bounds = [low, high].filter((bound) => bound !== null);
  // The resolution also keeps a bound from being rounded onto the null value.
  const steps = bounds.flatMap((bound) => [Math.abs(bound - estimate) / 10, test ? Math.abs(bound - test.null_value) : 0]);
  const threeDigitStep = Math.max(Math.abs(estimate), std_error) / 100;
  const step = std_error > 0 ? Math.min(...steps.filter(Boolean), threeDigitStep, std_error) : 0;
  return { term, estimate, test, method, level, low, high, step, hasInterval: bounds.length > 0 };
}

export const describeInterval = ({ level, low, high, step }) =>
  `${formatPercent(level)} interval: ${formatRange(low, high, step)}`;

/** Returns the verdict as `outcome` (a CSS class), a short `headline` and an `explanation`. */
export function describeVerdict(inference, { model, details, snapshot }) {
  const { test, term, estimate, method, hasInterval } = inference;
  if (estimate === null && model.level_terms.includes(term) && lacksOnlyLevels(snapshot, model)) {
    const hasRows = snapshot.coefficients.find((coefficient) => coefficient.term === term).max !== 0;
    return hasRows
      ? { outcome: "inconclusive", headline: "Not estimable", explanation: "The level that it is compared with has no rows in this fit." }
      : { outcome: "inconclusive", headline: "No rows", explanation: "This level has no rows in this fit." };
  }
  if (!test) {
    const explanation = hasInterval
      ? METHOD_NOTES[method].replace("It", "The interval")
      : explainReason(snapshot.status === "ok" || lacksOnlyLevels(snapshot, model) ? "too_few_rows" : snapshot.status, method, details);
    return { outcome: "untested", headline: "", explanation };
  }
  if (test.reject === null) {
    return { outcome: "inconclusive", headline: "No verdict yet", explanation: explainReason(test.reason, method, details) };
  }
  const nullValue = formatExact(test.null_value);
  const isTwoSided = test.alternative === "two-sided";
  const isAbove = isTwoSided ? estimate > test.null_value : test.alternative === "greater";
  const side = isAbove ? "above" : "below";
  let headlines = [
    `Clearly ${side} ${nullValue}`,
    isTwoSided ? `No clear difference from ${nullValue}` : `Not clearly ${side} ${nullValue}`,
  ];
  if (test.null_value === 0 && getTrendUnit(term)) {
    const direction = isAbove ? "rising" : "falling";
    headlines = [`Clearly ${direction}`, isTwoSided ? "No clear trend" : `Not clearly ${direction}`];
  } else if (test.null_value === 0 && model.fields.some((field) => [field, `log(${field})`].includes(term))) {
    const direction = isAbove ? "Rises" : "Falls";
    headlines = [`${direction} with ${term}`, isTwoSided ? "No clear effect" : headlines[1]];
  }
  const [outcome, headline, verb] = test.reject ? ["rejected", headlines[0], "excludes"] : ["retained", headlines[1], "includes"];
  return { outcome, headline, explanation: `The interval ${verb} ${nullValue}. ${METHOD_NOTES[method]}` };
}

function explainReason(reason, method, { min_span_ms }) {
  const explanations = {
    too_few_rows: method === "sequential" ? "Too few rows: an interval needs at least 32." : "Too few rows to measure the noise.",
    span_too_short: `The rows span less than ${formatLength(min_span_ms)} (min_span), so part of a cycle could pass for a trend.`,
    noise_too_slow:
      "The noise drifts too slowly to tell from an effect, so a real one could be hidden. A step or a bend does this too.",
  };
  return explanations[reason] ?? `The fit's status is “${STATUS_LABELS[reason]}”, so there is no interval.`;
}
