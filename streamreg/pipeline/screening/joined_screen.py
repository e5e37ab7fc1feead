"""The rule for gross values, applied to the rows that a join has completed and `where` has kept.

Before the join, a response shows neither its level nor whether it is filtered. So `RowScreen`
judges it only in a series' warm-up, and leaves the rest to this stage.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import kernel
from streamreg.pipeline.buffered_rejections import RowErrors
from streamreg.pipeline.reorder_buffer import WAS_BUFFERED, ReleasedRows
from streamreg.pipeline.scoring.row_tags import find_outliers
from streamreg.pipeline.screening.decisions import DECIDED, NO_ROW, QueuedRows, RowStatus
from streamreg.pipeline.screening.descriptions import RowEvidence, describe_row
from streamreg.pipeline.screening.judged_values import JudgedValues
from streamreg.pipeline.screening.outlier_rule import (
    CONFIRMING_RUN_LENGTH,
    NO_FIELD,
    OutlierRule,
    ValueRanges,
    judge_values,
    record_row,
)
from streamreg.pipeline.screening.spec import ScreenSpec
from streamreg.pipeline.screening.term_ranges import RowTerms
from streamreg.state.schema import screening as schemas
from streamreg.state.schema.base import ComponentSchema
from streamreg.state.tables import Components, StatefulComponent
from streamreg.stats.row_batch import RowBatch

# Every row is whole, so the next one either ends a run of suspect values or confirms it.
_MAX_HELD_ROW_COUNT = CONFIRMING_RUN_LENGTH - 1


class _HeldRows(NamedTuple):
    """By series index, and then by position."""

    row_count: Ints
    event_times_ns: Ints
    stream_times_ns: Ints
    fields: Floats
    values: Floats


class _Decisions(NamedTuple):
    emitted_rows: Ints
    evidence: Floats  # by row: an outlier's field, minimum and maximum; or NO_FIELD
    heads: Ints  # by the series' number in the batch; NO_ROW if it has no undecided row
    tails: Ints


class JoinedScreen:
    """Holds a suspect row and those after it, until the following rows decide it."""

    def __init__(self, spec: ScreenSpec, variable_count: int) -> None:
        self._spec, field_count = spec, len(spec.field_names)
        self._shared_field_count = len(spec.inputs.shared_fields) if spec.inputs else 0
        self._outlier_rule = OutlierRule(field_count)
        self._judged_values = JudgedValues(dataclasses.replace(spec, has_filtered_rows=False))
        self._schema = schemas.declare_joined_rows(_MAX_HELD_ROW_COUNT, field_count, variable_count)
        shape = 0, _MAX_HELD_ROW_COUNT
        self.series_state = _HeldRows(
            np.zeros(0, np.int64),
            np.zeros(shape, np.int64),
            np.zeros(shape, np.int64),
            np.zeros((*shape, field_count)),
            np.zeros((*shape, variable_count, 2)),
        )

    def list_components(self) -> Components:
        """Return its state."""
        ranges_schema = schemas.declare_value_ranges(len(self._spec.field_names))
        components: dict[ComponentSchema, StatefulComponent] = {
            self._schema: self,
            ranges_schema.with_name("joined.ranges"): self._outlier_rule,
        }
        if schema := self._judged_values.schema:
            components[schema.with_name("joined.terms")] = self._judged_values
        return components

    def get_held_series(self) -> Ints:
        return np.flatnonzero(self.series_state.row_count)

    def screen_rows(
        self, released: ReleasedRows, fields: Floats, flushed_indices: Ints
    ) -> tuple[ReleasedRows, RowErrors]:
        """Return the rows that are decided, in order, and the outliers among them.

        `released` has the formula's variables, and `fields` the columns that they come from.
        With any `flushed_indices`, those series and the rows' are decided as at the end of a file.
        """
        series_indices = np.union1d(released.rows.series_indices, flushed_indices)
        held_count = int(self.series_state.row_count[series_indices].sum())
        if held_count:
            released, fields = self._prepend_held_rows(released, fields, series_indices)
        rows, row_count = released.rows, len(released.input_rows)
        next_rows = np.full(row_count, NO_ROW)
        queued = QueuedRows(rows.series_indices, rows.event_times_ns, next_rows, fields, next_rows)
        judged = self._judged_values.select_values(queued)
        # A shared reading has been screened once. Its copies would count as that many values.
        numbers = judged.numbers.fields.copy()
        numbers[: self._shared_field_count] = np.nan
        heads, tails = np.full((2, len(series_indices)), NO_ROW)
        evidence = np.full((row_count, 3), float(NO_FIELD))
        decisions = _Decisions(np.empty(row_count, np.int64), evidence, heads, tails)
        emitted_count = _decide_rows(
            self._outlier_rule.series_state,
            judged.terms,
            judged.numbers._replace(fields=numbers),
            series_indices.searchsorted(rows.series_indices),
            find_outliers(rows.values),
            len(flushed_indices) > 0,
            decisions,
        )
        emitted_rows = decisions.emitted_rows[:emitted_count]
        self.series_state.row_count[series_indices] = 0
        self._hold_rows(rows, fields, heads, next_rows)
        errors = {}
        for index in np.flatnonzero(evidence[emitted_rows, 0] != NO_FIELD).tolist():
            row = emitted_rows[index]
            figures = RowEvidence(
                RowStatus.OUTLIER, 0, 0, fields[:, row].tolist(), evidence[row].tolist()
            )
            errors[index] = describe_row(self._spec, figures)
        released = released.select_rows(emitted_rows)
        released.input_rows[list(errors)] = WAS_BUFFERED  # as it would be in a smaller batch
        return released, errors

    def _prepend_held_rows(
        self, released: ReleasedRows, fields: Floats, series_indices: Ints
    ) -> tuple[ReleasedRows, Floats]:
        state, rows = self.series_state, released.rows
        is_held = np.arange(_MAX_HELD_ROW_COUNT) < state.row_count[series_indices, np.newaxis]
        numbers, positions = np.nonzero(is_held)
        index = series_indices[numbers], positions
        rows = RowBatch(
            np.r_[index[0], rows.series_indices],
            np.r_[state.event_times_ns[index], rows.event_times_ns],
            np.r_[state.stream_times_ns[index], rows.stream_times_ns],
            np.concatenate([state.values[index].swapaxes(0, 1), rows.values], axis=1),
        )
        input_rows = np.r_[np.full(len(positions), WAS_BUFFERED), released.input_rows]
        fields = np.ascontiguousarray(np.hstack([state.fields[index].T, fields]))
        return ReleasedRows(rows, input_rows), fields

    def _hold_rows(self, rows: RowBatch, fields: Floats, heads: Ints, next_rows: Ints) -> None:
        state, held_rows = self.series_state, heads
        for position in range(_MAX_HELD_ROW_COUNT):
            if not len(held_rows := held_rows[held_rows != NO_ROW]):
                break
            index = rows.series_indices[held_rows], position
            state.row_count[index[0]] += 1
            state.event_times_ns[index] = rows.event_times_ns[held_rows]
            state.stream_times_ns[index] = rows.stream_times_ns[held_rows]
            state.fields[index] = fields[:, held_rows].T
            state.values[index] = rows.values[:, held_rows].swapaxes(0, 1)
            held_rows = next_rows[held_rows]


@kernel
def _decide_rows(
    ranges: ValueRanges,
    terms: RowTerms,
    rows: QueuedRows,
    series_numbers: Ints,
    is_rejected: Mask,
    is_end_of_file: bool,
    decisions: _Decisions,
) -> int:
    """Return the number of emitted rows. One that `is_rejected` already is emitted at once."""
    heads, tails, row_count, count = decisions.heads, decisions.tails, len(series_numbers), 0
    for event in range(row_count + len(heads) * is_end_of_file):
        if event >= row_count:
            number = event - row_count
        elif is_rejected[event]:
            decisions.emitted_rows[count], count = event, count + 1
            continue
        else:
            number = series_numbers[event]
            if heads[number] == NO_ROW:
                heads[number] = event
            else:
                rows.next_rows[tails[number]] = event
            tails[number] = event
        while heads[number] != NO_ROW:
            row = heads[number]
            series_index = rows.series_indices[row]
            field, timeout_ns, coverage = judge_values(
                ranges, terms, series_index, rows, row, len(rows.fields), 0.0, 0, False
            )
            if timeout_ns != DECIDED and event < row_count:
                break
            if field == NO_FIELD:
                record_row(ranges, terms, series_index, rows, row, coverage, False)
            else:
                decisions.evidence[row, 0] = field
                decisions.evidence[row, 1] = ranges.min_max[series_index, field, 0]
                decisions.evidence[row, 2] = ranges.min_max[series_index, field, 1]
            decisions.emitted_rows[count], count = row, count + 1
            heads[number] = rows.next_rows[row]
    return count
