// Formats numbers and times. Times are in the browser's time zone.

const PLACEHOLDER = "–";

export const STATUS_LABELS = {
  ok: "OK",
  insufficient_data: "Too few rows",
  rank_deficient: "Rank deficient",
  constant_response: "Constant response",
  perfect_fit: "Perfect fit",
};

export const STATUS_EXPLANATIONS = {
  ok: "The fit is defined. That does not mean that the equipment is healthy.",
  insufficient_data: "There are no more rows than coefficients, so there are no errors or tests yet.",
  rank_deficient: "A predictor is constant or follows from the others, or a level has no rows, so its coefficient is unknown.",
  constant_response: "Every reading has the same value. The sensor may be stuck.",
  perfect_fit: "The rows lie exactly on the fit, so there is no noise to test against.",
};

export const formatCount = (value) => (value == null ? PLACEHOLDER : Math.round(value).toLocaleString("en"));
export const formatQuantity = (count, singular, plural = `${singular}s`) => `${formatCount(count)} ${count === 1 ? singular : plural}`;
export const formatPercent = (fraction) => `${+(100 * fraction).toPrecision(10)}%`;
export const formatFixed = (value) => (value == null ? PLACEHOLDER : value.toFixed(3));

export function formatNumber(value, digits = 4) {
  if (value == null) return PLACEHOLDER;
  if (value === 0) return "0";
  const magnitude = Math.abs(value);
  const text =
    magnitude < 1e-4 || magnitude >= 1e9
      ? value.toExponential(digits - 1)
      : value.toLocaleString("en", { minimumSignificantDigits: digits, maximumSignificantDigits: digits });
  return text.replace(/^-/, "−");
}

/** Returns the significant digits that distinguish values near `magnitude` that differ by `step`. */
export function getSignificantDigits(magnitude, step, minDigits = 4) {
  const requiredDigits = Math.floor(Math.log10(Math.abs(magnitude))) - Math.floor(Math.log10(step)) + 1;
  return Number.isFinite(requiredDigits) ? Math.min(Math.max(requiredDigits, minDigits), 15) : minDigits;
}

export function formatInterval(low, high) {
  if (low == null || high == null) return PLACEHOLDER;
  // Both bounds end at the same decimal place.
  const magnitude = Math.max(Math.abs(low), Math.abs(high));
  const resolution = 10 ** (Math.floor(Math.log10(magnitude)) - getSignificantDigits(magnitude, (high - low) / 10, 3) + 1);
  return [low, high].map((bound) => formatNumber(bound, getSignificantDigits(bound, 1.5 * resolution, 1))).join("\u00a0to\u00a0");
}

/** Omits the date if it is today, and the year if it is the current year. */
export function formatTime(time, extraOptions = {}) {
  if (time == null) return PLACEHOLDER;
  const [date, now] = [new Date(time), new Date()];
  const timeOptions = { hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...extraOptions };
  if (date.toDateString() === now.toDateString()) {
    return date.toLocaleString([], { ...timeOptions, second: "2-digit" });
  }
  const year = date.getFullYear() === now.getFullYear() ? undefined : "numeric";
  return date.toLocaleString([], { ...timeOptions, day: "numeric", month: "short", year });
}

/** For a time beside an alert's message, whose own times are in `input.time_zone`. */
export const formatZonedTime = (time) => formatTime(time, { timeZoneName: "short" });

export function formatDuration(milliseconds) {
  const units = [["days", 864e5], ["h", 36e5], ["min", 6e4], ["s", 1e3]];
  const [name, unitMs] = units.find(([, unitMs]) => milliseconds >= 2 * unitMs) ?? ["ms", 1];
  return `${formatCount(milliseconds / unitMs)} ${name}`;
}
