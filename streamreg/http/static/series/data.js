// Fetches a series, and converts the responses to the one object that every part of the page renders.

import { getJson } from "../api.js";
import { listEvents } from "./events.js";
import { listInferences } from "./inference.js";
import { ResponseScale } from "./scale.js";

const MAX_PAST_ALERT_COUNT = 1000;

/** Returns the responses for the route's series. A series with no fit has only past alerts. */
export async function fetchData(model, { series }) {
  const [[recent, history], pastAlerts] = await Promise.all([fetchFit(model.name, series), fetchPastAlerts(model.name, series)]);
  return { recent, history, pastAlerts };
}

async function fetchFit(model, series) {
  try {
    return await Promise.all(["recent", "history"].map((name) => getJson(["models", model, "series", series, name])));
  } catch (error) {
    if (error.status === 404) return [null, null];
    throw error;
  }
}

/** The history of alerts can be unavailable while the fits are not, so its 503 is a part of the result. */
async function fetchPastAlerts(model, series) {
  try {
    return await getJson(["alerts", "history"], { model, series, limit: MAX_PAST_ALERT_COUNT });
  } catch (error) {
    if (error.status === 503) return { alerts: [], error: error.message };
    throw error;
  }
}

/** Times in the result are Unix milliseconds. `now` is by the server's clock. */
export function buildPageData({ recent, history, pastAlerts }, model, route) {
  const { snapshot, details } = recent;
  const [rows, segments] = [listRows(recent.points), listSegments(history)];
  const now = Date.parse(recent.as_of) || Date.now();
  const lastTime = snapshot.event_time === null ? (rows.at(-1)?.time ?? null) : Date.parse(snapshot.event_time);
  const inferences = listInferences(recent);
  const findInference = (term) => inferences.find((inference) => inference.term === term);
  const defaultInferences = (snapshot.tests.length ? snapshot.tests.map(({ term }) => term) : model.terms).map(findInference);
  const defaultInference = defaultInferences.find(({ estimate }) => estimate !== null) ?? defaultInferences[0] ?? inferences[0];
  return {
    ...recent,
    model,
    rows,
    segments,
    now,
    lastTime,
    firstTime: Math.min(lastTime ?? now, rows[0]?.time ?? Infinity, segments[0]?.start ?? Infinity),
    reference: history.reference,
    pastAlerts,
    events: listEvents(recent, pastAlerts.alerts, lastTime),
    scale: new ResponseScale(details, snapshot.fit),
    inferences,
    inference: findInference(route.term) ?? defaultInference,
  };
}

function listRows(points) {
  return points.time.map((time, index) => {
    const isInWindow = points.in_window[index];
    // The current fit says nothing of a row outside its window, but a baseline does.
    const fitted = isInWindow ? points.fitted[index] : null;
    const expected = points.expected ? points.expected[index] : fitted;
    return { index, time, isInWindow, x: points.x?.[index], observed: points.observed[index], fitted, expected };
  });
}

function listSegments({ points, window }) {
  return points
    .filter(({ event_time }) => event_time !== null)
    .map((point, index) => {
      const end = Date.parse(point.event_time);
      // Under a half-life the first segment holds all older rows, and its means are those of its end.
      const start =
        window.type === "half_life" && index === 0 && points.length > 1 ? end : Date.parse(point.start_time ?? point.event_time);
      return { ...point, start, end, middle: (start + end) / 2 };
    });
}
