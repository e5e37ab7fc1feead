// The first screen: what needs attention in all models, and the totals of the service.

import { getJson } from "../api.js";
import { createElement, createLink, getById, setChildren, setText, setTexts, splitName } from "../dom.js";
import { formatCount, formatNumber, formatQuantity, formatTime } from "../format.js";
import { buildHref } from "../route.js";
import { describeDeviating, describeDue, describeQuiet } from "./findings.js";
import { describeFiringAlert, describePastAlert, renderItems } from "./items.js";
import { getReasonLabel } from "./rejections.js";

const MAX_ALERT_COUNT = 8;
const MAX_FINDING_COUNT = 4;
const MAX_RESOLVED_COUNT = 5;
// A lag is a backlog if it is over this many messages, and this many seconds of them.
const MIN_BACKLOG_MESSAGE_COUNT = 1000;
const MIN_BACKLOG_SECONDS = 10;

// By kind: the description of one series, the sort order of the full list, and the label of a count.
const FINDINGS = {
  due: { describe: describeDue, sort: "crossing", label: "due" },
  deviating: { describe: describeDeviating, sort: "deviation", label: "different" },
  quiet: { describe: describeQuiet, sort: "event_time", label: "quiet" },
};

let isHistoryPending = false;

const sum = (values) => values.reduce((total, value) => total + value, 0);
const countFiring = (summary) => sum(Object.values(summary.firing_by_rule));
const countFindings = (summaries, kind) => sum(summaries.map((summary) => summary[`${kind}_total`]));

export function fetchData() {
  refreshResolved();
  return getJson(["attention"], { limit: MAX_ALERT_COUNT });
}

export function render({ response, service, models, isNewView }) {
  const summaries = response.models.map((summary, i) => ({ ...summary, config: models[i] }));
  renderHeadline(summaries, service);
  renderFiring(summaries);
  renderDue(summaries);
  renderFindings("deviating", summaries, "No series stands out from the others of its model.");
  renderQuiet(summaries);
  setChildren(getById("model-summaries"), ...summaries.map((summary) => createModelSummary(summary, service)));
  renderServiceTotals(service);
  if (isNewView) getById("headline").focus();
}

function renderHeadline(summaries, service) {
  const firingCount = sum(summaries.map(countFiring));
  const seriesCount = sum(summaries.map(({ config }) => config.series));
  const [dueCount, deviatingCount, quietCount] = Object.keys(FINDINGS).map((kind) => countFindings(summaries, kind));
  const stoppedCount = summaries.filter(({ stopped }) => stopped).length;
  const hasBacklog = service.lag > Math.max(MIN_BACKLOG_MESSAGE_COUNT, MIN_BACKLOG_SECONDS * service.messages_a_second);
  const notes = [
    hasBacklog && `${formatCount(service.lag)} messages not yet read`,
    stoppedCount && `${formatQuantity(stoppedCount, "model has", "models have")} no input`,
    dueCount && `${formatCount(dueCount)} due`,
    deviatingCount && `${formatCount(deviatingCount)} different`,
    quietCount && `${formatCount(quietCount)} quiet`,
  ].filter(Boolean);
  let [severity, headline] = ["good", "Nothing needs attention"];
  if (firingCount) [severity, headline] = ["bad", `${formatQuantity(firingCount, "alert is", "alerts are")} firing`];
  else if (notes.length) [severity, headline] = ["warn", "No alert is firing"];
  else if (!seriesCount) [severity, headline] = ["neutral", "No series yet"];
  const fleet = seriesCount
    ? `${formatCount(seriesCount)} series in ${formatQuantity(summaries.length, "model")}`
    : "Each appears here once a message with a model's fields has been read.";
  const rejectedCount = sum(Object.values(service.rejected));
  const rejected = rejectedCount ? [" · ", createLink("#view=rejections", `${formatCount(rejectedCount)}\u00a0rejected`)] : [];
  document.title = `${firingCount ? `${formatCount(firingCount)} firing` : "Overview"} · streamreg`;
  getById("headline").dataset.severity = severity;
  setText(getById("headline"), headline);
  const text = createElement("span", {}, [fleet, ...notes.map((note) => note.replace(" ", "\u00a0"))].join(" · "), ...rejected);
  setChildren(getById("fleet-summary"), text);
}

/** Fills the card `id`. `calmText` stands in for an empty list, and `links` lead to full lists. */
function renderCard(id, { total, severity, items, calmText, links }) {
  const [count, list, calm, more] = [".count", "ul", ".calm", ".more"].map((selector) => getById(id).querySelector(selector));
  Object.assign(count, { className: `count ${severity}`, hidden: !total });
  setText(count, formatCount(total));
  renderItems(list, items);
  setText(calm, calmText);
  calm.hidden = !calmText;
  setChildren(more, ...links);
}

/** Returns up to `limit` items, taken from each group in turn so that no model hides another. */
function interleave(groups, limit) {
  const indexed = groups.flatMap((group) => group.map((item, index) => ({ item, index })));
  indexed.sort((a, b) => a.index - b.index || a.item.rank - b.item.rank);
  return indexed.slice(0, limit).map(({ item }) => item).sort((a, b) => a.rank - b.rank);
}

function renderFiring(summaries) {
  const total = sum(summaries.map(countFiring));
  const describe = (alert) => ({ ...describeFiringAlert(alert), rank: -new Date(alert.event_time) });
  const hasRules = summaries.some(({ firing_by_rule }) => Object.keys(firing_by_rule).length);
  renderCard("firing", {
    total,
    severity: "bad",
    items: interleave(summaries.map(({ alerts }) => alerts.map(describe)), MAX_ALERT_COUNT),
    calmText: total ? "" : hasRules ? "No alert is firing." : "No model has an alert rule.",
    links: total ? [createLink("#view=alerts", total > 1 ? `All ${formatCount(total)} firing alerts` : "All firing alerts")] : [],
  });
}

function buildListHref(summary, kind) {
  const term = kind === "deviating" ? summary.deviating[0]?.term : undefined;
  return buildHref({ model: summary.model, filter: kind, sort: FINDINGS[kind].sort, term });
}

const describeFindings = (summary, kind) => summary[kind].map((entry) => FINDINGS[kind].describe(summary.config, entry));

function renderFindings(kind, summaries, emptyText, { items, note = "" } = {}) {
  const total = countFindings(summaries, kind);
  const createListLink = (summary) => createLink(buildListHref(summary, kind), `${formatCount(summary[`${kind}_total`])} in ${summary.model}`);
  renderCard(kind, {
    total,
    severity: "warn",
    items: items ?? interleave(summaries.map((summary) => describeFindings(summary, kind)), MAX_FINDING_COUNT),
    calmText: note || (total ? "" : emptyText),
    links: summaries.filter((summary) => summary[`${kind}_total`]).map(createListLink),
  });
}

/** Series that reached the threshold long ago must not hide those that are about to. */
function renderDue(summaries) {
  const [reached, approaching] = [true, false].map((isReached) =>
    summaries.map((summary) => describeFindings(summary, "due").filter((_, i) => isReached === (summary.due[i].crossing.state === "reached"))),
  );
  const reachedItems = interleave(reached, Math.max(MAX_FINDING_COUNT - approaching.flat().length, 1));
  const hasThreshold = summaries.some(({ config }) => config.threshold !== null);
  const emptyText = hasThreshold ? "No series is clearly heading for its threshold." : "No model has a threshold.";
  const items = [...reachedItems, ...interleave(approaching, MAX_FINDING_COUNT - reachedItems.length)];
  renderFindings("due", summaries, emptyText, { items });
}

function renderQuiet(summaries) {
  const stopped = summaries.filter(({ stopped }) => stopped);
  const listModels = (group) => new Intl.ListFormat("en", { type: "disjunction" }).format(group.map(({ model }) => model));
  const groups = Map.groupBy(stopped, ({ stream_time }) => formatTime(stream_time));
  const note = [...groups].map(([time, group]) => `No series of ${listModels(group)} has reported since ${time}.`).join(" ");
  renderFindings("quiet", summaries, "No series has stopped reporting.", { note });
  getById("quiet").querySelector(".calm").classList.toggle("warn", stopped.length > 0);
}

/** The history is read from Kafka, so the rest of the page does not wait for it. */
async function refreshResolved() {
  if (isHistoryPending) return;
  isHistoryPending = true;
  const card = { total: 0, severity: "good", items: [], calmText: "The history of alerts cannot be read at present.", links: [] };
  const page = await getJson(["alerts", "history"], { state: "resolved", limit: MAX_RESOLVED_COUNT }).catch(() => null);
  isHistoryPending = false;
  if (page) {
    card.items = page.alerts.map(describePastAlert);
    card.calmText = page.total ? "" : "No alert has resolved.";
    card.links = page.total ? [createLink("#view=alerts&state=resolved", "All resolved alerts")] : [];
  }
  renderCard("resolved", card);
}

function createModelSummary(summary, { filtered_rows }) {
  const { model, config, stream_time } = summary;
  const filteredNote = Object.hasOwn(filtered_rows, model) ? `, ${formatQuantity(filtered_rows[model], "row")} filtered` : "";
  const createChipLink = (severity, href, count, label) =>
    count ? [createElement("a", { href, className: `chip ${severity}` }, `${formatCount(count)} ${label}`)] : [];
  const chips = [
    ...createChipLink("bad", buildHref({ model, filter: "firing" }), countFiring(summary), "firing"),
    ...Object.entries(FINDINGS).flatMap(([kind, { label }]) => createChipLink("warn", buildListHref(summary, kind), summary[`${kind}_total`], label)),
  ];
  return createElement(
    "li",
    {},
    createElement("div", { className: "subject" }, createLink(buildHref({ model }), ...splitName(model)), createElement("code", { className: "muted" }, config.formula)),
    createElement("div", { className: "chips" }, ...chips),
    createElement("span", { className: "aside" }, `${formatCount(config.series)} series${filteredNote}`),
    createElement("span", { className: "aside" }, stream_time ? `last reading ${formatTime(stream_time)}` : ""),
  );
}

function renderServiceTotals(service) {
  const reasons = Object.entries(service.rejected);
  const rate = service.messages_a_second;
  setTexts({
    rate: rate < 10 ? formatNumber(rate, 2) : formatCount(rate),
    lag: formatCount(service.lag),
    messages: formatCount(service.messages),
    "last-commit": service.committed_at ? `last commit ${formatTime(service.committed_at)}` : "no commit yet",
    rejected: formatCount(sum(reasons.map(([, count]) => count))),
    reasons: reasons.map(([reason, count]) => `${formatCount(count)} ${getReasonLabel(reason).toLowerCase()}`).join(", ") || "none so far",
  });
}
