// The layers, levels and captions of the timeline's three charts.

import { formatPercent } from "../format.js";
import { getCoefficientTitle } from "./cards.js";
import { INTERCEPT, getTrendUnit } from "./inference.js";
import { createAlertLayer, createForecastLayers, createLayer, createRowLayers, listThresholdLevels } from "./layers.js";
import { formatExact } from "./numbers.js";

// The first estimates of a history vary so much that they would flatten the later ones.
const EARLY_ESTIMATE_FRACTION = 0.15;
const EARLY_INTERVAL_FRACTION = 0.6;
// With fewer residual degrees of freedom, the estimate of one period can be far enough out to flatten the chart.
const MIN_LOCAL_DF = 2;
const REFERENCE_NAMES = { baseline: "the baseline's fit", fit: "the current fit", all_windows: "one fit of all these windows" };

export function buildResponseSpec(data, rows) {
  const { scale, segments, details, reference, snapshot } = data;
  // Means are drawn only where there are no rows.
  const means = segments.filter(({ middle }) => !rows.length || middle < rows[0].time);
  const expected = [
    ...means.map(({ middle, mean_expected }) => [middle, mean_expected]),
    // The means of a tumbling model are compared with another fit than its rows, so the line breaks.
    ...(reference === "all_windows" && rows.length ? [[rows[0].time, null]] : []),
    ...rows.map(({ time, expected }) => [time, expected]),
  ];
  const period = snapshot.window.type === "tumbling" ? "window" : "period";
  const rowReference = reference === "all_windows" && rows.length ? ", and for single rows from the current window's" : "";
  return {
    title: `Observed and expected ${scale.quantity}`,
    caption: `Expected values are from ${REFERENCE_NAMES[reference]}${rowReference}.${scale.isLogarithm && means.length ? " Means are geometric." : ""}`,
    layers: [
      ...createRowLayers(
        rows,
        ({ time }) => time,
        ({ observed }) => scale.convert(observed),
      ),
      createLayer(
        "linked",
        "mean",
        `Observed, mean of each ${period}`,
        means,
        ({ middle }) => middle,
        ({ mean_observed }) => scale.convert(mean_observed),
      ),
      createLayer(
        "line",
        "accent",
        "Expected",
        expected,
        ([time]) => time,
        ([, value]) => scale.convert(value),
      ),
      createAlertLayer(data, ({ observed }) => observed),
      ...createForecastLayers(data, details.forecast?.x_is_time),
    ],
    levels: listThresholdLevels(data),
  };
}

export function buildResidualSpec(data, rows) {
  const { scale, segments, snapshot, details, reference, firstTime, lastTime } = data;
  const { sigma } = reference === "baseline" ? snapshot.baseline : snapshot.fit;
  const listBounds = (error) => [-error, error].map((each) => scale.convertError(each));
  const [low, high] = listBounds(sigma).map((bound) => [bound, bound]);
  // A bias rule judges means against the baseline, and a residual rule judges single rows.
  const limits = details.limits.filter(({ when }) =>
    when === "bias" ? reference === "baseline" : when === "residual" && rows.length && sigma,
  );
  const limitLevels = limits.flatMap(({ alert, when, limit }) => {
    const label = `${alert} at ±${formatExact(limit)}${when === "bias" ? "" : " σ"}`;
    return listBounds(when === "bias" ? limit : limit * sigma).map((value, index) => ({
      kind: "limit",
      label: index ? label : "",
      value,
    }));
  });
  const period = snapshot.window.type === "tumbling" ? "window" : "period";
  const bars = createLayer(
    "bars",
    "bars",
    `Mean of each ${period}`,
    segments,
    ({ middle }) => middle,
    (each) => scale.getResidual(each.mean_observed, each.mean_expected),
  );
  return {
    title: `Residual: observed − expected${scale.isLogarithm ? ", in %" : ""}`,
    unit: scale.residualUnit,
    layers: [
      {
        kind: "band",
        color: "noise-band",
        label: "Typical error of a row",
        x: sigma ? [segments[0]?.start ?? firstTime, lastTime] : [],
        low,
        high,
      },
      { ...bars, starts: segments.map(({ start }) => start), ends: segments.map(({ end }) => end) },
      createLayer(
        "points",
        "observed",
        "Single rows",
        rows,
        ({ time }) => time,
        ({ observed, expected }) => scale.getResidual(observed, expected),
      ),
      createAlertLayer(data, ({ observed, expected }) => scale.compareQuantities(observed, expected)),
    ],
    levels: [{ kind: "zero", value: 0, isRequired: true }, ...limitLevels],
  };
}

const countEstimates = (coefficients) => coefficients.filter(({ estimate }) => estimate !== null).length;

export function buildCoefficientSpec(data) {
  const {
    model,
    snapshot,
    segments,
    details,
    inference: { term, test, method },
  } = data;
  const index = snapshot.coefficients.findIndex((coefficient) => coefficient.term === term);
  const isTumbling = snapshot.window.type === "tumbling";
  const getTime = (segment) => (isTumbling ? segment.middle : segment.end);
  const needsMinSpan =
    test?.reason === "span_too_short" || (snapshot.window.type === "cumulative" && method !== "classical" && getTrendUnit(term));
  const intervals = segments.map(({ coefficients, end }) => {
    if (needsMinSpan && end - segments[0].start < details.min_span_ms) return null;
    return method === "classical" ? coefficients[index] : coefficients[index][method];
  });
  const baseline = snapshot.baseline?.complete ? snapshot.baseline.coefficients[index].estimate : null;
  const unit = getTrendUnit(term);
  const isInterceptOfTrend = term === INTERCEPT && model.terms.some(getTrendUnit);
  // A trend over one short period is mostly noise, and so is its extrapolation to 1970.
  const hasLocalEstimates = !(isTumbling || unit || isInterceptOfTrend);
  return {
    title: `${getCoefficientTitle(term, model)}${unit ? `, per ${unit}` : ""}`,
    caption: isInterceptOfTrend
      ? "With trend(), the intercept is the fit in 1970. The residual shows a shift in level more clearly."
      : "",
    layers: [
      {
        ...createLayer(
          isTumbling ? "linked" : "line",
          "accent",
          isTumbling ? "Each window" : "Fit up to then",
          segments,
          getTime,
          ({ coefficients }) => coefficients[index].estimate,
        ),
        unscaledFraction: isTumbling ? 0 : EARLY_ESTIMATE_FRACTION,
      },
      {
        kind: "band",
        color: "inner-band",
        label: `${formatPercent(snapshot.confidence_level)} ${test && test.alternative !== "two-sided" ? "two-sided " : ""}interval`,
        x: segments.map(getTime),
        low: intervals.map((interval) => interval?.conf_low ?? null),
        high: intervals.map((interval) => interval?.conf_high ?? null),
        unscaledFraction: EARLY_INTERVAL_FRACTION,
      },
      createLayer(
        "points",
        "observed",
        "Each period alone",
        hasLocalEstimates ? segments.filter(({ segment_nobs, local_coefficients }) => segment_nobs >= countEstimates(local_coefficients) + MIN_LOCAL_DF) : [],
        ({ middle }) => middle,
        ({ local_coefficients }) => local_coefficients[index].estimate,
      ),
    ],
    levels: [
      ...details.limits
        .filter((limit) => limit.term === term)
        .map(({ alert, limit }) => ({ kind: "limit", label: `${alert} at ${formatExact(limit)}`, value: limit })),
      ...(baseline === null ? [] : [{ kind: "baseline", label: "Baseline", value: baseline }]),
    ],
  };
}
