"""Finds the rows whose time the clock rule rejects, and removes them from later passes."""

from collections.abc import Iterable, Iterator

import numpy as np

from streamreg.batch.fit.chunk_validator import FitBatch
from streamreg.batch.fit.screening import FileScreen, FlaggedRows, ScreenFindings
from streamreg.core import tables
from streamreg.core.arrays import Mask
from streamreg.core.durations import YEAR_NS
from streamreg.core.timestamps import format_timestamps
from streamreg.pipeline.screening.results import AcceptedRows

# A series is unsorted if its average row is this fraction of its span behind the newest so far,
# or if the rule rejects this fraction of its rows, as it does where two periods alternate.
_UNSORTED_LAG_FRACTION, _UNSORTED_ROW_FRACTION = 0.1, 1 / 3
_MAX_UNSORTED_DISTANCE_NS = 10 * YEAR_NS  # from the accepted times of such a series


class WrongTimeFinder:
    """Applies the clock rule in a first pass over a file."""

    def __init__(self, time_unit: str | None) -> None:
        self._screen = FileScreen((), checks_times=True, time_unit=time_unit)
        self._lag_sums_ns = np.zeros(0)  # by series index

    def add_batch(self, batch: FitBatch, series_count: int) -> None:
        self._lag_sums_ns = tables.ensure_capacity(self._lag_sums_ns, series_count)
        rows = batch.rows_by_formula[0]
        self._add_lags(self._screen.add_rows(rows, batch.line_numbers, series_count))

    def build_filter(self, series_count: int, location_unit: str) -> WrongTimeFilter | None:
        """Return the filter for later passes, or None if every time is right."""
        self._add_lags(self._screen.finish_input())
        findings = self._screen.get_findings()
        wrong_rows = np.flatnonzero(~self._find_unsorted_rows(findings.rejected))
        if not len(wrong_rows) and not len(findings.clock_settings.positions):
            return None
        findings = findings._replace(rejected=tables.take_rows(findings.rejected, wrong_rows))
        return WrongTimeFilter(findings, series_count, location_unit)

    def _add_lags(self, rows: AcceptedRows) -> None:
        behind = np.flatnonzero(rows.event_times_ns < rows.stream_times_ns)
        lags_ns = rows.stream_times_ns[behind].astype(np.float64) - rows.event_times_ns[behind]
        np.add.at(self._lag_sums_ns, rows.series_indices[behind], lags_ns)

    def _find_unsorted_rows(self, rejected: FlaggedRows) -> Mask:
        """Mark the rows that only row order speaks against, in series whose order means nothing."""
        screen, series_indices = self._screen.row_screen, rejected.series_indices
        history = tables.take_rows(screen.clock_rule.series_state, series_indices)
        starts_ns = history.earliest_time_ns.astype(np.float64)
        ends_ns = screen.stream_time.series_state.stream_time_ns[series_indices].astype(np.float64)
        spans_ns, times_ns = ends_ns - starts_ns, rejected.event_times_ns
        distances_ns = np.maximum(starts_ns - times_ns, times_ns - ends_ns)
        is_plausible = distances_ns <= np.maximum(spans_ns, _MAX_UNSORTED_DISTANCE_NS)
        is_plausible &= history.row_count > 0
        plausible_counts = np.bincount(series_indices, is_plausible)[series_indices]
        is_unsorted: Mask = (
            self._lag_sums_ns[series_indices]
            > _UNSORTED_LAG_FRACTION * history.row_count * spans_ns
        ) | (plausible_counts >= _UNSORTED_ROW_FRACTION * (history.row_count + plausible_counts))
        return is_unsorted & is_plausible


class WrongTimeFilter:
    """Drops the rows that `findings` rejects, and those before a series' clock was set."""

    def __init__(self, findings: ScreenFindings, series_count: int, location_unit: str) -> None:
        self._positions, self._details = findings.rejected.positions, findings.details
        self._location_unit, settings = location_unit, findings.clock_settings
        self._first_positions = np.zeros(series_count, np.int64)
        np.maximum.at(self._first_positions, settings.series_indices, settings.positions)

    def filter_batches(self, batches: Iterable[FitBatch]) -> Iterator[FitBatch]:
        """Yield the batches of one pass, with the dropped rows counted in their rejections."""
        start = 0
        for batch in batches:
            series_indices, stop = (
                batch.rows_by_formula[0].series_indices,
                start + len(batch.line_numbers),
            )
            is_wrong = np.arange(start, stop) < self._first_positions.take(
                series_indices, mode="clip"
            )
            is_wrong[
                self._positions[slice(*self._positions.searchsorted([start, stop]))] - start
            ] = True
            yield self._drop_rows(batch, is_wrong, start) if is_wrong.any() else batch
            start = stop

    def _drop_rows(self, batch: FitBatch, is_wrong: Mask, start: int) -> FitBatch:
        rows, first_row = batch.rows_by_formula[0], int(is_wrong.argmax())
        assert rows.inputs.event_times_ns is not None
        (time,) = format_timestamps(rows.inputs.event_times_ns[[first_row]])
        detail = f"the time {time} does not agree with the other rows of its series"
        if start + first_row >= self._first_positions[rows.series_indices[first_row]]:
            detail = self._details.get(start + first_row, detail)
        batch.rejections.add_rejections(
            "with a wrong time (--clock-jumps)",
            int(np.count_nonzero(is_wrong)),
            f"{self._location_unit} {batch.line_numbers[first_row]}",
            detail,
        )
        return batch._replace(
            rows_by_formula=[each.select_rows(~is_wrong) for each in batch.rows_by_formula],
            line_numbers=batch.line_numbers[~is_wrong],
            dropped_series_indices=np.append(
                batch.dropped_series_indices, rows.series_indices[is_wrong]
            ),
        )
