"""Fits every series of a file, and reads its rows again for residuals and plots."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from streamreg.batch.fit.chunk_validator import FitBatch
from streamreg.batch.fit.input_options import InputOptions
from streamreg.batch.fit.outliers import OutlierFinder
from streamreg.batch.fit.source import FitSource
from streamreg.batch.rejection_summary import RejectionSummary
from streamreg.core import tables
from streamreg.core.arrays import Ints
from streamreg.core.timestamps import NO_TIME
from streamreg.formula.absent_levels import build_level_columns
from streamreg.formula.design_rows import DesignRows
from streamreg.pipeline.aggregator import KeyedAggregator
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.unordered import UnorderedWindow
lazy from streamreg.batch.fit.wrong_times import WrongTimeFilter, WrongTimeFinder


class FileFits:
    """The results of each formula for a file.

    Construction makes one pass over `source`, and a second if the first has found wrong times.
    Series are in order of first appearance, without those that have no valid row.
    """

    def __init__(self, source: FitSource, options: InputOptions) -> None:
        self._source, self._options = source, options
        self._time_filter: WrongTimeFilter | None = None
        self._fit_rows(options.checks_times)
        if self._time_filter:
            self._fit_rows(checks_times=False)
        is_fitted = self._aggregators[0].series_state.has_observations[: source.series_count]
        series_indices = np.flatnonzero(is_fitted)
        self._result_rows = is_fitted.cumsum() - 1  # by the source's series index
        self.series_names = source.get_series_names(series_indices)
        self.unfitted_series_names = source.get_series_names(np.flatnonzero(~is_fitted))
        self.results = [
            aggregator.get_results(series_indices, self._dropped_row_counts[series_indices])
            for aggregator in self._aggregators
        ]
        self._aggregators.clear()  # The results hold a copy of the state.

    def read_numbered_rows(self) -> Iterator[tuple[DesignRows, Ints]]:
        """Read the file again, and yield the first formula's rows with their line numbers."""
        with self._source.open_batches() as (_, batches):
            for batch in self._drop_wrong_times(batches):
                rows = batch.rows_by_formula[0]
                # If the file has gained a series, its rows fail the row count check of the reader.
                series_indices = self._result_rows.take(rows.series_indices, mode="clip")
                yield rows._replace(series_indices=series_indices), batch.line_numbers

    def read_rows(self) -> Iterator[DesignRows]:
        """Read the file again, and yield the first formula's rows."""
        return (rows for rows, _ in self.read_numbered_rows())

    def _fit_rows(self, checks_times: bool) -> None:
        """Fit and screen the rows in one pass, which replaces the results of any earlier one."""
        source, time_finder = self._source, None
        self._dropped_row_counts: Ints = np.zeros(0, np.int64)
        self.read_row_count, self.filtered_row_count, self.rejections = 0, 0, RejectionSummary()
        with source.open_batches() as (self.formulas, batches), ThreadPoolExecutor(1) as executor:
            self._aggregators = [
                KeyedAggregator(
                    UnorderedWindow(len(formula.variables)),
                    formula.intercept,
                    build_level_columns(formula),
                )
                for formula in self.formulas
            ]
            outlier_finder = OutlierFinder(source.fields.measurement_names, self.formulas)
            if checks_times and any(formula.uses_time for formula in self.formulas):
                time_finder = WrongTimeFinder(self._options.time_unit)
            accumulation = None  # of the latest batch, which overlaps validation and screening
            for batch in self._drop_wrong_times(batches):
                if accumulation:
                    accumulation.result()
                accumulation = executor.submit(self._add_batch, batch, source.series_count)
                outlier_finder.add_batch(batch, source.series_count)
                if time_finder:
                    time_finder.add_batch(batch, source.series_count)
            if accumulation:
                accumulation.result()
        self.outlier_warnings = outlier_finder.list_warnings(self._format_location)
        if time_finder:
            self._time_filter = time_finder.build_filter(source.series_count, source.location_unit)

    def _drop_wrong_times(self, batches: Iterator[FitBatch]) -> Iterator[FitBatch]:
        return self._time_filter.filter_batches(batches) if self._time_filter else batches

    def _format_location(self, line_number: int, series_index: int) -> str:
        location = f"{self._source.location_unit} {line_number}"
        (name,) = self._source.get_series_names(np.array([series_index]))
        return f"{location}, series {name!r}" if self._options.series_columns else location

    def _add_batch(self, batch: FitBatch, series_count: int) -> None:
        for aggregator, rows in zip(self._aggregators, batch.rows_by_formula, strict=True):
            times_ns = rows.inputs.event_times_ns
            if times_ns is None:
                times_ns = np.full(rows.inputs.row_count, NO_TIME)
            aggregator.ensure_capacity(series_count)
            timed_rows = RowBatch(rows.series_indices, times_ns, times_ns, rows.values)
            aggregator.update(timed_rows, weights=rows.weights)
        self._dropped_row_counts = tables.ensure_capacity(self._dropped_row_counts, series_count)
        np.add.at(self._dropped_row_counts, batch.dropped_series_indices, 1)
        self.read_row_count += batch.read_row_count
        self.filtered_row_count += batch.filtered_row_count
        self.rejections.extend(batch.rejections)
