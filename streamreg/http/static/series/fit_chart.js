// The chart of the response against its one predictor or, with several, against the fit.

import { getById } from "../dom.js";
import { formatCount, formatPercent, formatTime } from "../format.js";
import { getPaddedRange } from "./axes.js";
import { Chart } from "./chart.js";
import { getTrendUnit } from "./inference.js";
import { createForecastLayers, createLayer, createRowLayers, listThresholdLevels } from "./layers.js";

const MIN_ROW_COUNT = 30; // With fewer rows in memory, as after a start, the segments' means are drawn too.

const chart = new Chart(getById("fit-chart"));

export function renderFitChart(data) {
  const {
    model,
    details: { forecast },
    rows,
    segments,
    snapshot,
  } = data;
  // With time as the only predictor, the timeline is this chart.
  getById("fit-panel").hidden = model.terms.every(getTrendUnit);
  if (getById("fit-panel").hidden) return;
  const isAlongTerm = Boolean(forecast) && !forecast.x_is_time;
  const means =
    rows.length < MIN_ROW_COUNT && snapshot.fit.nobs > rows.length
      ? segments.filter(({ window }) => !window || window.start === snapshot.window.start)
      : [];
  const hasOneAxis = isAlongTerm || (model.terms.length === 1 && !model.level_terms.length);
  const spec = hasOneAxis ? buildTermSpec(data, means, isAlongTerm) : buildExpectedSpec(data, means);
  const xRange = getPaddedRange(
    spec.layers.flatMap(({ x }) => x),
    0.02,
  );
  chart.draw({ ...spec, xRange, isTime: false, caption: describeRows(rows) });
}

function buildTermSpec(data, means, isAlongTerm) {
  const {
    model,
    scale,
    rows,
    details: { forecast },
    snapshot,
  } = data;
  const term = isAlongTerm ? forecast.term : model.terms[0];
  const level = formatPercent(snapshot.confidence_level);
  const x = data.curve?.x ?? [];
  const getColumn = (name) => data.curve?.[name].map((value) => scale.convert(value)) ?? [];
  return {
    title: `${scale.quantity} against ${term}`,
    xLabel: term,
    layers: [
      ...createRowLayers(
        rows,
        (row) => (isAlongTerm ? forecast.row_x[row.index] : row.x),
        ({ observed }) => scale.convert(observed),
      ),
      createMeanLayer(means, ({ mean_predictors }) => mean_predictors[model.terms.indexOf(term)], scale),
      { kind: "line", color: "accent", label: "Fit", x, y: getColumn("estimate") },
      {
        kind: "band",
        color: "outer-band",
        label: `${level} of readings`,
        x,
        low: getColumn("pred_low"),
        high: getColumn("pred_high"),
      },
      ...createForecastLayers(data, isAlongTerm),
    ],
    levels: isAlongTerm ? listThresholdLevels(data) : [],
  };
}

function buildExpectedSpec({ scale, rows, reference }, means) {
  const layers = [
    createLayer(
      "points",
      "observed",
      "Rows",
      rows,
      ({ expected }) => scale.convert(expected),
      ({ observed }) => scale.convert(observed),
    ),
    createMeanLayer(means, ({ mean_expected }) => scale.convert(mean_expected), scale),
  ];
  const values = layers.flatMap(({ x }) => x).filter(Number.isFinite);
  const diagonal = values.length ? getPaddedRange(values, 0) : [];
  return {
    title: "Observed against expected",
    xLabel: `expected ${scale.quantity}${reference === "baseline" ? ", from the baseline" : ""}`,
    layers: [...layers, { kind: "line", color: "accent", label: "Observed = expected", x: diagonal, y: diagonal }],
  };
}

const createMeanLayer = (means, getX, scale) =>
  createLayer("points", "mean", "Mean of each period", means, getX, ({ mean_observed }) => scale.convert(mean_observed));

function describeRows(rows) {
  if (!rows.length) return "No single rows are in memory yet.";
  const outsideCount = rows.filter(({ isInWindow }) => !isInWindow).length;
  const outside = outsideCount
    ? `, of which ${formatCount(outsideCount)} ${outsideCount > 1 ? "are" : "is"} outside the window`
    : "";
  return rows.length > 1
    ? `The last ${formatCount(rows.length)} rows, since ${formatTime(rows[0].time)}${outside}.`
    : "Of the single rows, only the last is in memory.";
}
