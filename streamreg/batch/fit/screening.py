"""Runs the service's screening rules over the valid rows of a file."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamreg.core import tables
from streamreg.core.arrays import Floats, Ints
from streamreg.core.durations import parse_duration
from streamreg.formula.design_rows import DesignRows
from streamreg.pipeline.model_inputs import ModelInputs
from streamreg.pipeline.screening.input_rows import InputRows
from streamreg.pipeline.screening.results import AcceptedRows, RejectedRows, ScreenResult
from streamreg.pipeline.screening.screen import RowScreen
from streamreg.pipeline.screening.spec import ScreenSpec
lazy from streamreg.windows.spec import DEFAULT_LATENESS


class FlaggedRows(NamedTuple):
    """Rows that a rule has singled out."""

    positions: Ints  # among the screened rows, in the order of reading
    line_numbers: Ints
    series_indices: Ints
    event_times_ns: Ints
    fields: Floats  # (rows, fields)


class ScreenFindings(NamedTuple):
    """The result for a whole file. Rows are in order of position."""

    rejected: FlaggedRows
    clock_settings: FlaggedRows  # The earlier rows of their series had a clock that was not set.
    details: dict[int, str]  # by position, for the first row of each kind in each batch


class FileScreen:
    """Applies the outlier rule to `field_names`, and the clock rule if `checks_times`."""

    def __init__(
        self,
        field_names: Sequence[str],
        checks_times: bool,
        time_unit: str | None = None,
        inputs: ModelInputs | None = None,
    ) -> None:
        """`inputs` is as in `ScreenSpec`."""
        self._field_names = field_names
        spec = ScreenSpec(
            field_names=tuple(field_names),
            field_indices=tuple(range(len(field_names))),
            lateness_ns=parse_duration(DEFAULT_LATENESS) if checks_times else 0,
            drops_duplicates=False,
            uses_times=checks_times,
            checks_times=checks_times,
            checks_values=bool(field_names),
            time_unit=time_unit,
            defers_warm_up=True,
            inputs=inputs,
        )
        self.row_screen, self.row_count = RowScreen(spec), 0
        self._no_rows = FlaggedRows._make(
            [*np.zeros((4, 0), np.int64), np.zeros((0, len(field_names)))]
        )
        self._rejected, self._clock_settings = [self._no_rows], [self._no_rows]
        self._details: dict[int, str] = {}

    def add_rows(
        self, design_rows: DesignRows, line_numbers: Ints, series_count: int
    ) -> AcceptedRows:
        """Screen the next rows, and return those that are now accepted."""
        row_count, _, times_ns = design_rows.inputs
        series_indices, fields = design_rows.series_indices, self.stack_fields(design_rows)
        rows = FlaggedRows(
            np.arange(self.row_count, self.row_count + row_count),
            line_numbers,
            series_indices,
            np.zeros(row_count, np.int64) if times_ns is None else times_ns,
            fields.T,
        )
        self.row_count += row_count

        def locate_rows(indices: Ints) -> Ints:
            return np.column_stack([rows.positions[indices], rows.line_numbers[indices]])

        self.row_screen.ensure_capacity(series_count)
        is_present = np.zeros(series_count, np.bool_)
        is_present[series_indices] = True
        inputs = InputRows(series_indices, rows.event_times_ns, None, fields, locate_rows)
        return self._record_result(
            self.row_screen.screen_rows(inputs, np.flatnonzero(is_present)), rows
        )

    def stack_fields(self, rows: DesignRows) -> Floats:
        """Return the screened fields of `rows`, in the shape (fields, rows)."""
        fields = np.empty((len(self._field_names), rows.inputs.row_count))
        for index, name in enumerate(self._field_names):
            fields[index] = rows.inputs.fields[name]
        return fields

    def finish_input(self) -> AcceptedRows:
        """Decide the rows that are still held, and return the accepted ones."""
        return self._record_result(self.row_screen.finish_input(), self._no_rows)

    def get_findings(self) -> ScreenFindings:
        return ScreenFindings(
            _merge_rows(self._rejected), _merge_rows(self._clock_settings), self._details
        )

    def _record_result(self, result: ScreenResult, input_rows: FlaggedRows) -> AcceptedRows:
        if len(result.rejected.row_ids):
            self._rejected.append(self._gather_rows(result.rejected, result, input_rows))
        if len(result.clock_settings.row_ids):
            self._clock_settings.append(
                self._gather_rows(result.clock_settings, result, input_rows)
            )
        return result.accepted

    def _gather_rows(
        self, selected: RejectedRows, result: ScreenResult, input_rows: FlaggedRows
    ) -> FlaggedRows:
        content = result.released.content
        held_rows = FlaggedRows(
            content.locations[:, 0],
            content.locations[:, 1],
            result.released.series_indices,
            content.event_times_ns,
            content.fields,
        )
        # The id of a held row is negative, and so indexes from the end.
        rows = tables.take_rows(_concatenate_rows([input_rows, held_rows]), selected.row_ids)
        first_index = int(rows.positions.argmin())
        _, self._details[rows.positions.item(first_index)] = selected.describe_row(first_index)
        return rows


def _concatenate_rows(parts: Sequence[FlaggedRows]) -> FlaggedRows:
    return FlaggedRows._make(map(np.concatenate, zip(*parts, strict=True)))


def _merge_rows(parts: Sequence[FlaggedRows]) -> FlaggedRows:
    rows = _concatenate_rows(parts)
    return tables.take_rows(rows, rows.positions.argsort())
