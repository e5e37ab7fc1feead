// The cards under the heading: the selected coefficient, the forecast, the last reading and the fit.

import { getById } from "../dom.js";
import { formatCount, formatDuration, formatFixed, formatNumber, formatPercent, formatTime } from "../format.js";
import { INTERCEPT, describeInterval, describeVerdict, getTrendUnit } from "./inference.js";
import { formatExact, formatSigned, formatValue } from "./numbers.js";
import { createNode, patchChildren } from "./patch.js";

const CROSSING_HEADLINES = {
  approaching: "No date",
  reached: "Reached",
  receding: "Moving away",
  undetermined: "No clear trend",
};

const createNote = (text, id) => text && createNode("p", { class: "note", id }, text);

export function renderCards(data) {
  renderEstimate(data);
  renderForecast(data);
  renderLastReading(data);
  renderFit(data);
}

export function getCoefficientTitle(term, model) {
  if (term === INTERCEPT) return model.terms.length ? "Intercept" : `Mean of ${model.response}`;
  if (model.level_terms.includes(term)) return `Effect of ${term}`;
  return getTrendUnit(term) ? `Trend of ${model.response}` : `Slope of ${term}`;
}

export const createVerdictChip = ({ outcome, headline }) =>
  headline && createNode("span", { class: `chip verdict ${outcome}` }, headline);

function renderEstimate(data) {
  const { inference, model } = data;
  const verdict = describeVerdict(inference, data);
  const unit = getTrendUnit(inference.term);
  patchChildren(
    getById("estimate-card"),
    createNode("h2", {}, getCoefficientTitle(inference.term, model)),
    createNode(
      "p",
      { class: "figure" },
      createNode(
        "span",
        {},
        createNode("span", { id: "slope" }, formatValue(inference.estimate, inference.step)),
        unit && createNode("small", {}, ` per ${unit}`),
      ),
      createVerdictChip(verdict),
    ),
    createNode("p", { id: "slope-interval" }, inference.hasInterval && describeInterval(inference)),
    createNote([describeEffect(data), verdict.explanation].filter(Boolean).join(" "), "verdict-explanation"),
  );
}

/** Restates a coefficient of a transformed response in the measured unit. */
function describeEffect({ inference: { term, estimate }, model, scale }) {
  if (estimate === null || scale.quantity === model.response) return "";
  if (!model.terms.length) return `That is ${scale.quantity} = ${formatValue(scale.convert(estimate), scale.getStep())}.`;
  const loggedField = model.fields.find((field) => term === `log(${field})`);
  const cause = getTrendUnit(term) ?? (model.fields.includes(term) ? `unit of ${term}` : loggedField && `+1% of ${loggedField}`);
  const percent = scale.getResidual(estimate * (loggedField ? Math.log(1.01) : 1), 0);
  if (!scale.isLogarithm || percent === null || !cause) return "";
  return `That is ${formatSigned(percent, Math.abs(percent) / 100)}% of ${scale.quantity} per ${cause}.`;
}

function renderForecast({ snapshot: { crossing, confidence_level }, model, details, inferences, lastTime, now }) {
  getById("forecast-card").hidden = !crossing;
  if (!crossing) return;
  const { state, since, curved } = crossing;
  const { term, x_is_time: isTime } = details.forecast;
  const step = Math.abs((crossing.value ?? crossing.value_low) - details.forecast.x[0]) / 100;
  const [estimate, low, high] = isTime
    ? [crossing.time, crossing.earliest, crossing.latest].map((time) => time && formatTime(time))
    : [crossing.value, crossing.value_low, crossing.value_high].map((value) => value !== null && formatValue(value, step));
  const position = estimate && (isTime ? estimate : `${term} ${estimate}`);
  const isDue = state === "approaching" && position;
  const bounds = low && high ? `${low} to ${high}` : (low && `not before ${low}`) || (high && `by ${high}`);
  const statements = {
    approaching: bounds ? `${formatPercent(confidence_level)} interval: ${bounds}` : "No interval yet",
    reached: position ? `The trend crossed it at ${position}.` : "The trend is already beyond it.",
    receding: "The trend leads away from the threshold.",
    undetermined: low
      ? `Not expected before ${isTime ? low : `${term} ${low}`}.`
      : "The rows do not yet show where the trend leads.",
  };
  const isUnconfirmed =
    ["approaching", "receding"].includes(state) &&
    inferences.some(({ test }) => test?.term === term && test.null_value === 0 && !test.reject);
  const notes = [
    since && `From the rows since ${formatTime(since)}.`,
    curved && "The trend is bending, so this may move.",
    isUnconfirmed && "The stricter test of the whole window does not confirm this trend.",
  ];
  patchChildren(
    getById("forecast-card"),
    createNode("h2", {}, `${isDue ? "The trend reaches" : "Threshold"} ${formatExact(model.threshold)}`),
    createNode(
      "p",
      { class: "figure" },
      createNode("span", { id: "crossing-time" }, isDue ? position : CROSSING_HEADLINES[state]),
      isDue && isTime && createNode("small", {}, describeTimeLeft(Date.parse(crossing.time), lastTime, now)),
    ),
    createNode("p", { id: "crossing-bounds" }, statements[state]),
    createNote(notes.filter(Boolean).join(" ")),
  );
}

const describeTimeLeft = (crossingTime, lastTime, now) =>
  crossingTime > now
    ? `in ${formatDuration(crossingTime - now)}`
    : `${formatDuration(crossingTime - lastTime)} after the last reading`;

function renderLastReading({ rows, scale, lastTime, reference }) {
  const row = rows.at(-1);
  getById("reading-card").hidden = !(row && lastTime - row.time < 1);
  if (getById("reading-card").hidden) return;
  const { observed, expected } = row;
  const [residual, step] = [scale.getResidual(observed, expected), scale.getStep(observed)];
  const residualText = `${formatSigned(residual, Math.abs(scale.convertError(scale.fit.sigma)) / 10)}${scale.residualUnit}`;
  patchChildren(
    getById("reading-card"),
    createNode("h2", {}, `Last ${scale.quantity}`),
    createNode(
      "p",
      { class: "figure" },
      formatValue(scale.convert(observed), step),
      residual !== null && createNode("small", {}, residualText),
    ),
    residual !== null && createNode("p", {}, `Expected ${formatValue(scale.convert(expected), step)}`),
    residual !== null && createNote(reference === "baseline" ? "From the baseline's fit." : "From the current fit."),
  );
}

function renderFit({ snapshot: { fit, baseline, out_of_sample: outOfSample }, model, scale }) {
  const formatError = (error) => {
    const residual = scale.convertError(error);
    return residual === null ? formatNumber(null) : `±${formatValue(residual, residual / 100)}${scale.residualUnit}`;
  };
  const rows = [
    ["Rows", formatCount(fit.nobs), "nobs"],
    ["Typical error", formatError(fit.sigma), "sigma"],
    baseline?.complete && ["In the baseline", formatError(baseline.sigma)],
    outOfSample && ["Out of sample", formatError(outOfSample.rmse)],
    model.terms.length && ["R²", formatFixed(fit.r_squared), "r-squared"],
  ];
  const cells = rows
    .filter(Boolean)
    .flatMap(([name, value, id]) => [createNode("dt", {}, name), createNode("dd", { id }, value)]);
  patchChildren(getById("fit-card"), createNode("h2", {}, "Fit"), createNode("dl", { class: "pairs" }, ...cells));
}
