// The table of one model's series.

import { getJson } from "../api.js";
import { createChip, createElement, createLink, getById, reconcileChildren, setChildren, setText, setTexts, splitName } from "../dom.js";
import {
  STATUS_EXPLANATIONS, STATUS_LABELS, formatCount, formatFixed, formatInterval, formatNumber, formatPercent, formatTime,
  formatZonedTime, getSignificantDigits,
} from "../format.js";
import { buildHref } from "../route.js";
import { createStatusChip, describeFitStatus, describeStatus } from "../status.js";
import { formatCrossing, formatMads } from "./findings.js";
import { getAlertReason } from "./items.js";
import { ATTENTION_LABELS, focusOnEntry, getCoefficientLabel, getSelection, renderControls, toggleSort } from "./list_selection.js";
import { PAGE_SIZE, Pager, getOffset } from "./pager.js";

const COEFFICIENT_SORTS = ["coefficient", "magnitude", "deviation"];
const FILTER_NOTES = {
  ...STATUS_EXPLANATIONS,
  due: "These have clearly reached the threshold, or are clearly heading for it.",
  deviating: "A coefficient of each is far from the model's median, by more than its noise explains.",
  quiet: "Each has missed at least ten of its usual readings while other series went on.",
};

const pager = new Pager(getById("series-pager"), getById("list-title"));
let lastClickedHref; // of the link that receives the focus when the list is shown again

export function fetchData(model, route) {
  const { sort, order, filter, search, term } = getSelection(model, route);
  const parameters = { sort, order, search, natural: true, uncertain_last: true, offset: getOffset(route), limit: PAGE_SIZE };
  if (COEFFICIENT_SORTS.includes(sort)) parameters.term = term;
  if (filter === "firing") parameters.firing = true;
  else if (filter) parameters[Object.hasOwn(ATTENTION_LABELS, filter) ? "attention" : "status"] = filter;
  return getJson(["models", model.name, "series"], parameters);
}

export function render({ response: page, models, model, route, isNewView }) {
  const selection = getSelection(model, route);
  const columns = listColumns(model, selection, page);
  const spreadNote = page.mad == null ? "" : `The median is ${formatNumber(page.median, getSignificantDigits(page.median, page.mad / 10, 2))}, and one MAD (median absolute deviation) is ${formatNumber(page.mad, 2)}.`;
  document.title = `${model.name} · streamreg`;
  setTexts({
    "list-title": model.name,
    "list-formula": model.formula,
    "list-total": `${selection.filter || selection.search ? `${formatCount(page.total)} of ` : ""}${formatCount(model.series)} series`,
    "list-note": `${FILTER_NOTES[selection.filter] ?? ""} ${spreadNote}`.trim(),
    empty: model.series ? "No series matches." : "No series yet. Each appears once a message with this model's fields has been read.",
  });
  getById("table").hidden = !page.series.length;
  getById("empty").hidden = page.total > 0;
  renderControls(models);
  renderHeaders(columns, selection);
  renderRows(page, columns, model, { ...route, view: undefined, model: model.name });
  pager.render(page);
  if (isNewView) focusOnEntry([...getById("rows").querySelectorAll("a")].find(({ href }) => href === lastClickedHref) ?? getById("list-title"));
}

/** Returns the columns between the name and the status. `getContent` takes a snapshot and its index. */
function listColumns(model, { sort, term }, page) {
  const coefficients = page.series.map((snapshot) => snapshot.coefficients.find((coefficient) => coefficient.term === term));
  // The interval is that of the default test, as on the series' page.
  const intervals = coefficients.map(({ estimate, sequential, robust }) => {
    const { conf_low: low, conf_high: high } = sequential ?? robust;
    return { estimate, low, high };
  });
  const getPosition = createSharedScale(intervals);
  const formatDeviation = (deviation) => (deviation == null ? "–" : `${deviation < 0 ? "−" : "+"}${formatMads(deviation)} MADs`);
  const along = model.threshold_along && !model.threshold_along.startsWith("trend(") ? ` at ${model.threshold_along}` : "";
  return [
    {
      label: model.level_terms.includes(term) ? "Effect" : getCoefficientLabel(model),
      sort: sort === "magnitude" ? sort : "coefficient",
      getContent: (_, i) => formatEstimate(intervals[i]),
    },
    {
      label: `${formatPercent(model.confidence_level)} interval`,
      className: "interval",
      getContent: (_, i) => formatInterval(intervals[i].low, intervals[i].high),
    },
    { label: "", className: "error-bar", getContent: (_, i) => createErrorBar(intervals[i], getPosition) },
    page.deviations && { label: "From median", sort: "deviation", getContent: (_, i) => formatDeviation(page.deviations[i]) },
    model.threshold !== null && { label: `Reaches ${model.threshold}${along}`, sort: "crossing", getContent: ({ crossing }) => formatCrossing(crossing) },
    model.terms.length && { label: "R²", sort: "r_squared", getContent: ({ fit }) => formatFixed(fit.r_squared) },
    { label: "Rows", sort: "nobs", getContent: ({ fit }) => formatCount(fit.nobs) },
    { label: "Last reading", sort: "event_time", getContent: ({ event_time }) => formatTime(event_time) },
  ].filter(Boolean);
}

function renderHeaders(columns, { sort, order }) {
  const allColumns = [{ label: "Series", sort: "series", className: "name" }, ...columns, { label: "Status", className: "state" }];
  const headers = reconcileChildren(getById("columns"), allColumns.map(({ label, sort }) => `${label}/${sort}`), () => createElement("th", { scope: "col" }));
  allColumns.forEach((column, i) => {
    headers[i].className = column.className ?? "";
    headers[i].ariaSort = column.sort !== sort ? null : order === "asc" ? "ascending" : "descending";
    setChildren(headers[i], column.sort ? createElement("button", { onclick: () => toggleSort(column.sort) }, column.label) : new Text(column.label));
  });
  getById("table").style.setProperty("--trailing-column-count", columns.length - 3);
}

function renderRows(page, columns, model, route) {
  const rows = reconcileChildren(getById("rows"), page.series.map(({ series }) => series), () => createElement("tr"));
  const cellKeys = ["name", ...columns.map(({ label }) => `column/${label}`), "state", "notes"];
  const explainedStatuses = new Set([STATUS_LABELS.ok, STATUS_LABELS[route.filter]]);
  page.series.forEach((snapshot, i) => {
    const { series } = snapshot;
    const [name, ...cells] = reconcileChildren(rows[i], cellKeys, (key) =>
      key === "name" ? createElement("th", { scope: "row", className: key }) : createElement("td", { className: key }),
    );
    setChildren(name, createLink(buildHref({ ...route, series }), ...splitName(series)));
    columns.forEach(({ label, className = "", getContent }, column) => {
      const content = getContent(snapshot, i);
      Object.assign(cells[column], { className }).dataset.label = label;
      if (typeof content === "string") setText(cells[column], content);
      else cells[column].replaceChildren(content);
    });
    const alerts = page.alerts.filter((alert) => alert.series === series);
    const notes = alerts.map(createAlertNote);
    // Each status is explained where it first appears.
    const status = describeFitStatus(snapshot, model);
    if (!explainedStatuses.has(status.label)) notes.push(createElement("p", { className: "muted" }, status.explanation));
    explainedStatuses.add(status.label);
    setChildren(cells.at(-2), alerts.length && status.severity === "neutral" ? createChip("bad", "Firing") : createStatusChip(status));
    setChildren(cells.at(-1), ...notes);
  });
}

/** Gives the estimate enough digits to lie within its interval. */
function formatEstimate({ estimate, low, high }) {
  return formatNumber(estimate, getSignificantDigits(estimate, high > low ? (high - low) / 10 : 1));
}

function createAlertNote(alert) {
  const since = createElement("span", { className: "muted" }, `Since ${formatZonedTime(alert.event_time)}.`);
  return createElement("p", {}, createChip("bad", alert.alert), ` ${getAlertReason(alert)} `, since);
}

function createErrorBar(interval, getPosition) {
  const bar = createElement("div", { hidden: interval.low == null });
  for (const [key, value] of Object.entries(interval)) bar.style.setProperty(`--${key}`, getPosition(value));
  return bar;
}

/** Returns a function from a value to its CSS position. An outlying wide interval is clipped. */
function createSharedScale(intervals) {
  const bounded = intervals.filter(({ low }) => low != null);
  const margins = bounded.map(({ estimate, high }) => high - estimate).sort((a, b) => a - b);
  const margin = 1.5 * margins[margins.length >> 1];
  const estimates = bounded.map(({ estimate }) => estimate);
  const [min, max] = [Math.min(...estimates) - margin, Math.max(...estimates) + margin];
  return (value) => `${100 * (max > min ? Math.min(Math.max((value - min) / (max - min), 0), 1) : 0.5)}%`;
}

getById("rows").addEventListener("click", ({ target }) => (lastClickedHref = target.closest("a")?.href));
for (const [status, explanation] of Object.entries(STATUS_EXPLANATIONS)) {
  getById("status-help").querySelector("dl").append(createElement("dt", {}, createStatusChip(describeStatus(status))), createElement("dd", {}, explanation));
}
