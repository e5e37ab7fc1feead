// The status of a fit, as a chip and in words.

import { createChip } from "./dom.js";
import { STATUS_EXPLANATIONS, STATUS_LABELS } from "./format.js";

const ABSENT_LEVEL = {
  severity: "neutral",
  label: "Level absent",
  explanation: "A level has no rows in this fit, so its coefficient is unknown. The others are defined.",
};

/** Returns whether absent levels are the only reason that the status of `snapshot` is not ok. */
export const lacksOnlyLevels = ({ status, absent_levels, coefficients }, model) =>
  status === "rank_deficient" &&
  absent_levels !== undefined &&
  coefficients.every(({ term, estimate }) => estimate !== null || model.level_terms.includes(term));

export const describeStatus = (status) => ({
  severity: status === "ok" ? "neutral" : "warn",
  label: STATUS_LABELS[status],
  explanation: STATUS_EXPLANATIONS[status],
});

export const describeFitStatus = (snapshot, model) => (lacksOnlyLevels(snapshot, model) ? ABSENT_LEVEL : describeStatus(snapshot.status));

export const createStatusChip = ({ severity, label, explanation }) => Object.assign(createChip(severity, label), { title: explanation });
