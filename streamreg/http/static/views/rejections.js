// The messages that were rejected: for each reason, its count, its meaning and recent examples.

import { getJson } from "../api.js";
import { createElement, createLink, getById, reconcileChildren, setChildren, setTexts, splitName } from "../dom.js";
import { formatCount, formatQuantity, formatTime } from "../format.js";
import { buildHref } from "../route.js";

const REASONS = {
  malformed: ["Malformed", "The message cannot be decoded in input.format."],
  too_large: ["Too large", "The message is over 8 MiB, or has too many rows."],
  missing_field: ["Missing field", "The message has the fields of no model, or lacks its series or time."],
  not_a_number: ["Not a number", "A reading is not a finite number. If the value means “no reading”, add it to input.missing."],
  out_of_range: ["Out of range", "A reading is outside input.ranges, or is an overflow code."],
  outlier: ["Outlier", "A reading is far from the others of its series, and was left out of the fit."],
  unit_change: ["Unit changed", "A reading's unit is not that of its series' earlier readings."],
  undefined_term: ["Undefined term", "A term of the formula, such as log(x), has no value for this row."],
  undeclared_level: ["Undeclared level", "A factor has a value that is not in the model's levels."],
  bad_series: ["Bad series name", "The series' name is not an integer, or text of 1 to 1,024 bytes."],
  series_limit: ["Too many series", "The series is new, and the service has no room for another."],
  bad_time: ["Bad time", "The time cannot be read, is in another unit, or is from a wrong clock."],
  no_time_unit: ["No time unit", "The time is a number, and input.time_unit is not set."],
  future_time: ["Future time", "The time is too far ahead of the message's arrival, or of its series' clock."],
  late: ["Late", "The row's window has closed, or its series has restarted since."],
};

export const getReasonLabel = (reason) => REASONS[reason]?.[0] ?? reason;
export const fetchData = () => getJson(["rejections"]);

export function render({ response: { reasons }, service, isNewView }) {
  document.title = "Rejections · streamreg";
  const total = reasons.reduce((sum, reason) => sum + reason.total, 0);
  const topicNote = service.name ? ` Each is in the topic ${service.name}-rejected.` : "";
  setTexts({
    "rejections-title": total ? formatQuantity(total, "rejection") : "No message has been rejected",
    "rejections-note": `${total ? "Among" : "There have been"} ${formatQuantity(service.messages, "message")} since the first start.${total ? topicNote : ""}`,
  });
  const cards = reconcileChildren(getById("rejection-reasons"), reasons.map(({ reason }) => reason), createCard);
  reasons.forEach(({ total, examples }, i) => {
    setChildren(cards[i].querySelector(".count"), new Text(formatCount(total)));
    setChildren(cards[i].querySelector("ul"), ...examples.map(createExample));
    cards[i].querySelector(".calm").hidden = examples.length > 0;
  });
  if (isNewView) getById("rejections-title").focus();
}

function createCard(reason) {
  const title = createElement(
    "div",
    { className: "card-title" },
    createElement("h2", {}, getReasonLabel(reason)),
    createElement("span", { className: "count warn" }),
    createElement("code", { className: "muted" }, reason),
    createElement("p", { className: "muted" }, REASONS[reason]?.[1] ?? ""),
  );
  const noExample = createElement("p", { className: "calm" }, "There is no recent example.");
  return createElement("section", { className: "card flush" }, title, createElement("ul", { className: "items" }), noExample);
}

function createExample({ series, time, detail, message, topic, partition, offset }) {
  // The series may have no fit in any model, so the link is to a search.
  const name = series === null ? "Unknown series" : createLink(buildHref({ view: "series", search: series }), ...splitName(series));
  const origin = topic ? `topic ${topic}, partition ${partition}, offset ${offset}` : "";
  return createElement(
    "li",
    {},
    createElement("div", { className: "subject" }, name, createElement("span", { className: "muted" }, origin)),
    createElement("span", { className: "aside" }, formatTime(time)),
    createElement("p", { className: "reason" }, detail),
    ...(message ? [createElement("code", { className: "message" }, message)] : []),
  );
}
