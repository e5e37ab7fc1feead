"""Adds the outliers to the rows that screening emits, so that each row is scored once and in order.

A warm-up rejects a row before it emits the earlier ones, and may emit a row again after a restart.
So it holds its rejected rows until it ends, and a held row's stored status says if it was emitted.

A row's score does not depend on its own status. So a suspect value at the head of a queue is
emitted as an outlier at once, and again with no score if it is then accepted.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Bytes, Ints, Mask
from streamreg.pipeline.scoring import row_tags
from streamreg.pipeline.screening.decider import Decisions
from streamreg.pipeline.screening.decisions import QueuedRows, RowStatus
from streamreg.stats.moments import NO_SERIES_INDEX

SCORED_BIT = np.uint8(0x80)  # of a stored status


class ScoredEmission(NamedTuple):
    """The first two members replace those of `Decisions`, and the others are by row."""

    emitted_rows: Ints
    restarts: Ints
    tags: Bytes
    stored_statuses: Bytes


def emit_scored_rows(
    rows: QueuedRows,
    decisions: Decisions,
    held_statuses: Bytes,
    is_warming_up: Mask,
    suspect_rows: Ints,
    is_timer: bool,
    keeps_positions: bool,
) -> ScoredEmission:
    """Return what to emit of `rows`, whose first ones were held. Updates `decisions`.

    `is_warming_up` is by series index. Only a timer emits rows of a warm-up that has not ended.
    With `keeps_positions`, an outlier of a warm-up is emitted whenever the row after it is.
    """
    emitted_count, restart_count, _ = decisions.counts.tolist()
    emitted_rows, restarts = (
        decisions.emitted_rows[:emitted_count],
        decisions.restarts[:restart_count],
    )
    was_scored, is_warm_up = np.zeros_like(decisions.is_held), decisions.is_warm_up
    was_scored[: len(held_statuses)] = held_statuses >= SCORED_BIT
    is_warm_up[: len(held_statuses)] |= held_statuses == RowStatus.OUTLIER
    is_series_warming_up = is_warming_up[rows.series_indices] & (
        rows.series_indices != NO_SERIES_INDEX
    )
    decisions.is_held[is_series_warming_up] = True

    is_due = decisions.statuses == RowStatus.OUTLIER
    if is_timer:
        is_due |= decisions.trial_statuses == RowStatus.OUTLIER
    else:
        is_due &= ~is_series_warming_up
    is_due[suspect_rows] = True
    is_due &= ~was_scored
    if keeps_positions and is_warm_up.any():
        is_due &= ~is_series_warming_up
        is_due[_find_preceding_outliers(rows, decisions, emitted_rows)] = True
    outlier_rows = np.flatnonzero(is_due)
    tags = was_scored * np.uint8(row_tags.SCORED) | is_warm_up * np.uint8(row_tags.WARM_UP)
    tags[outlier_rows] |= row_tags.OUTLIER
    if len(outlier_rows):
        # The clock of a warm-up is an estimate that changes with each row.
        early_rows = outlier_rows[is_warm_up[outlier_rows]]
        decisions.stream_times_ns[early_rows] = rows.event_times_ns[early_rows]
        positions = _find_positions(rows.series_indices, emitted_rows, outlier_rows)
        emitted_rows = np.insert(emitted_rows, positions, outlier_rows)
        restarts[:, 1] += np.sort(positions).searchsorted(restarts[:, 1], "right")
    was_scored[emitted_rows] = True
    return ScoredEmission(
        emitted_rows, restarts, tags, decisions.statuses | was_scored * SCORED_BIT
    )


def _find_preceding_outliers(rows: QueuedRows, decisions: Decisions, emitted_rows: Ints) -> Ints:
    """Return the outliers of warm-ups whose next other row is among `emitted_rows`."""
    ordered = np.flatnonzero(decisions.is_warm_up)
    ordered = ordered[rows.series_indices[ordered].argsort(kind="stable")]
    statuses = np.maximum(decisions.statuses, decisions.trial_statuses)[ordered]
    others = np.flatnonzero(statuses < RowStatus.FUTURE_TIME)
    outliers = np.flatnonzero(statuses[: others.max(initial=0)] == RowStatus.OUTLIER)
    outlier_rows, next_rows = ordered[outliers], ordered[others[others.searchsorted(outliers)]]
    is_same_series = rows.series_indices[outlier_rows] == rows.series_indices[next_rows]
    preceding_rows: Ints = outlier_rows[is_same_series & np.isin(next_rows, emitted_rows)]
    return preceding_rows


def _find_positions(series_indices: Ints, emitted_rows: Ints, outlier_rows: Ints) -> Ints:
    """Return the index in `emitted_rows` after each outlier's predecessor in its series, or 0."""
    outlier_series, row_count = series_indices[outlier_rows], len(series_indices)
    has_outlier = np.zeros(series_indices.max() + 1, np.bool_)
    has_outlier[outlier_series] = True
    positions = np.flatnonzero(has_outlier[series_indices[emitted_rows]])
    keys = series_indices[emitted_rows[positions]] * row_count + emitted_rows[positions]
    order = keys.argsort()
    keys, positions = np.r_[-1, keys[order]], np.r_[-1, positions[order]]
    predecessors = keys.searchsorted(outlier_series * row_count + outlier_rows) - 1
    return np.where(
        keys[predecessors] // row_count == outlier_series, positions[predecessors] + 1, 0
    )
