// The top of the page: the series' name, window and last reading, its alerts and its status.

import { getById, setText, splitName } from "../dom.js";
import { formatCount, formatDuration, formatTime, formatZonedTime } from "../format.js";
import { buildHref } from "../route.js";
import { createStatusChip, describeFitStatus } from "../status.js";
import { getAlertReason } from "../views/items.js";
import { formatLength } from "./numbers.js";
import { createNode, patchChildren } from "./patch.js";

const RECENT_RESOLUTION_MS = 864e5;

export function renderTitle(model, route) {
  document.title = `${route.series} · ${model.name} · streamreg`;
  getById("back").href = buildHref({ ...route, series: undefined, range: undefined });
  setText(getById("back"), `← All series of ${model.name}`);
  patchChildren(getById("series-name"), ...splitName(route.series));
}

/** A series with past alerts has existed, so its name is not wrong. */
export function renderMissingSeries(model, route, hasEvents) {
  patchChildren(getById("series-chips"));
  patchChildren(getById("series-facts"));
  patchChildren(
    getById("series-missing"),
    createNode("h2", {}, `${model.name} has no fit for this series`),
    createNode(
      "p",
      {},
      `${hasEvents ? "It was" : "The name may be wrong, or the series was"} reset or deleted, has expired or has just restarted. It will appear here with its next valid row.`,
    ),
    !hasEvents && createNode("a", { href: buildHref({ model: model.name, search: route.series }) }, "Search for similar names"),
  );
}

export function renderHeading({ model, snapshot, details, alerts, events, lastTime, now }) {
  const status = describeFitStatus(snapshot, model);
  const isHealthy = status.severity === "neutral";
  patchChildren(
    getById("series-chips"),
    alerts.length && createNode("span", { class: "chip bad" }, `${alerts.length} firing`),
    !(isHealthy && alerts.length) && createStatusChip(status),
  );
  const age = now - lastTime >= 2000 ? ` (${formatDuration(now - lastTime)} ago)` : "";
  patchChildren(
    getById("series-facts"),
    createNode("li", {}, createNode("code", {}, model.formula)),
    createNode("li", { id: "series-window" }, describeWindow(snapshot, details.window_length)),
    lastTime !== null &&
      createNode("li", { id: "last-reading" }, "Last reading ", createNode("strong", {}, formatTime(lastTime)), age),
  );
  patchChildren(
    getById("series-notices"),
    ...alerts.map((alert) => createNotice("bad", alert.alert, describeFiringAlert(alert, events), describeAlertTimes(alert))),
    ...listRecentlyResolved(events, lastTime).map(({ name, text, start, end }) =>
      createNotice("neutral", `${name} (resolved)`, text, `Fired ${formatTime(start)}, resolved ${formatZonedTime(end)}`),
    ),
    !isHealthy && createNotice("warn", status.label, status.explanation, describeAliasedTerms(snapshot)),
    ...Object.entries(snapshot.absent_levels ?? {}).map(([factor, levels]) =>
      createNotice("neutral", factor, `No rows at ${levels.join(", ")}.`, describeSubstituteReference(factor, snapshot)),
    ),
  );
}

const createNotice = (severity, name, text, note) =>
  createNode(
    "li",
    { class: severity },
    createNode("strong", {}, name),
    createNode("p", {}, text),
    note && createNode("p", { class: "when" }, note),
  );

/** The latest row of a `residual` alert may be a normal one, so the row that fired it comes first. */
function describeFiringAlert(alert, events) {
  const event = events.find(({ kind, name, reading }) => kind === "firing" && name === alert.alert && reading);
  const reason = getAlertReason(alert);
  return event && alert.value_time !== alert.event_time ? `${event.text} Now ${reason}` : reason;
}

/** A notification's link is often opened after its alert has resolved. Returns at most one for each rule. */
function listRecentlyResolved(events, lastTime) {
  const alertEvents = events.filter(({ kind }) => kind === "firing" || kind === "resolved");
  return [...Map.groupBy(alertEvents, ({ name }) => name).values()]
    .map(([newest]) => newest)
    .filter(({ kind, end }) => kind === "resolved" && end > lastTime - RECENT_RESOLUTION_MS);
}

function describeAlertTimes({ event_time, value_time, start_time }) {
  if (!event_time) return "";
  const durationMs = Date.parse(value_time) - Date.parse(event_time);
  const onset = start_time && start_time !== event_time ? `Began about ${formatZonedTime(start_time)}. ` : "";
  return `${onset}Firing since ${formatZonedTime(event_time)}${durationMs >= 2000 ? `, for ${formatDuration(durationMs)}` : ""}`;
}

function describeAliasedTerms({ status, coefficients }) {
  const terms = coefficients.filter(({ estimate }) => estimate === null).map(({ term }) => term);
  return status === "rank_deficient" && terms.length ? `Undefined: ${terms.join(", ")}` : "";
}

/** A level that has rows and no coefficient stands in for an absent reference level. */
function describeSubstituteReference(factor, { coefficients, absent_levels }) {
  const substitute = coefficients.find(({ term, estimate, max }) => term.startsWith(factor) && estimate === null && max > 0);
  const isReferenceAbsent = !coefficients.some(({ term }) => term === factor + absent_levels[factor][0]);
  return isReferenceAbsent && substitute ? `Until the reference level occurs, coefficients are relative to ${substitute.term}.` : "";
}

function describeWindow({ window, restart }, length) {
  const bounds = window.start ? `: ${formatTime(window.start)} to ${formatTime(window.end)}` : "";
  return {
    cumulative: restart?.time ? `All rows since the restart at ${formatTime(restart.time)}` : "All history",
    half_life: `Half-life of ${formatLength(length)}`,
    rows: `Window of the last ${formatCount(length)} rows`,
    sliding: `Sliding window of ${formatLength(length)}${bounds}`,
    tumbling: `Tumbling window of ${formatLength(length)}${bounds}${window.final ? " (closed)" : ""}`,
  }[window.type];
}
