"""The output of a screen, built from the decisions on a batch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Bytes, Floats, Ints
from streamreg.pipeline.screening.decider import Decisions
from streamreg.pipeline.screening.decisions import QueuedRows
from streamreg.pipeline.screening.descriptions import RowEvidence, describe_row
from streamreg.pipeline.screening.held_rows import HeldRows
from streamreg.pipeline.screening.spec import ScreenSpec
from streamreg.reporting.rejections import RejectionReason
from streamreg.windows.base import NO_INDICES


class AcceptedRows(NamedTuple):
    """Rows to learn, in order. With `ScreenSpec.scores_rows`, outliers are among them."""

    series_indices: Ints
    event_times_ns: Ints
    stream_times_ns: Ints
    fields: Floats  # of the model, (fields, rows)
    row_ids: Ints

    def select_rows(self, rows: slice | Ints) -> AcceptedRows:
        return AcceptedRows._make(column[..., rows] for column in self)


class RejectedRows(NamedTuple):
    """Rows that one model sets aside."""

    row_ids: Ints
    describe_row: Callable[[int], tuple[RejectionReason, str]]  # by index in `row_ids`


class ScreenResult(NamedTuple):
    """What one call decided. A row id is an input row, or if negative an index into `released`."""

    accepted: AcceptedRows
    rejected: RejectedRows
    # (restarts, 2): a series, and the index in `accepted` before which its rows are void
    restarts: Ints
    # The rows with which a clock was set. They are accepted, and their descriptions say so.
    clock_settings: RejectedRows
    voided_row_count: int  # of the rows before those
    duplicate_rows: Ints
    released: HeldRows  # all that were held before the call, and of the series that it touched
    newly_held_rows: Ints
    newly_held_positions: Ints  # in the queue of each one's series
    restart_keys: Floats | None = None  # by row id, if the model has a `restart.field`
    tags: Bytes | None = None  # by row id, with `ScreenSpec.scores_rows`

    def split_at_restarts(self) -> list[tuple[AcceptedRows, Ints]]:
        """Return parts of the accepted rows, each with the series to restart before it."""
        parts, rows, restarted_indices = [], self.accepted, NO_INDICES
        positions, restarts = np.arange(len(rows.row_ids)), self.restarts
        while len(restarts):
            series_indices, firsts = np.unique(restarts[:, 0], return_index=True)
            stops = np.zeros(max(series_indices[-1], rows.series_indices.max(initial=0)) + 1, int)
            stops[series_indices] = restarts[firsts, 1]
            is_void = positions < stops[rows.series_indices]
            parts.append((rows.select_rows(np.flatnonzero(is_void)), restarted_indices))
            rows, positions = rows.select_rows(np.flatnonzero(~is_void)), positions[~is_void]
            restarts, restarted_indices = np.delete(restarts, firsts, axis=0), series_indices
        return [*parts, (rows, restarted_indices)]

    def locate_rows(self, row_ids: Ints, locate_input_rows: Callable[[Ints], Ints]) -> Ints:
        """Return the two integers that identify each of these rows."""
        locations, is_input = np.empty((len(row_ids), 2), np.int64), row_ids >= 0
        locations[~is_input] = self.released.content.locations[row_ids[~is_input]]
        if is_input.any():
            locations[is_input] = locate_input_rows(row_ids[is_input])
        return locations


def select_accepted_rows(
    rows: QueuedRows, emitted_rows: Ints, held_count: int, decisions: Decisions
) -> AcceptedRows:
    """Return the `emitted_rows` of `rows`, of which the first `held_count` were held."""
    columns = rows.series_indices, rows.event_times_ns, decisions.stream_times_ns
    is_unchanged = (
        len(emitted_rows) == len(rows.series_indices)
        and not held_count
        and bool((emitted_rows[1:] > emitted_rows[:-1]).all())
    )
    if is_unchanged:
        return AcceptedRows(*columns, rows.fields, emitted_rows)
    series_indices, event_times_ns, stream_times_ns = (each.take(emitted_rows) for each in columns)
    fields = rows.fields.take(emitted_rows, axis=1)
    return AcceptedRows(
        series_indices, event_times_ns, stream_times_ns, fields, emitted_rows - held_count
    )


def build_rejected_rows(
    spec: ScreenSpec, rows: QueuedRows, selected_rows: Ints, held_count: int, decisions: Decisions
) -> RejectedRows:
    """Return the `selected_rows` of `rows`, of which the first `held_count` were held."""

    def describe_selected_row(index: int) -> tuple[RejectionReason, str]:
        row = selected_rows[index]
        evidence = RowEvidence(
            int(decisions.statuses[row]),
            int(rows.event_times_ns[row]),
            int(decisions.stream_times_ns[row]),
            rows.fields[:, row].tolist(),
            decisions.evidence[row].tolist(),
        )
        return describe_row(spec, evidence)

    return RejectedRows(selected_rows - held_count, describe_selected_row)
