"""Feeds simulated series to the product's windows, and reads their tests and predictions."""

from collections.abc import Mapping

import numpy as np

from streamreg.core import tables
from streamreg.formula.parser import parse_formula
from streamreg.reporting.decisions import Hypothesis, decide_test
from streamreg.reporting.results import RegressionResults
from streamreg.reporting.snapshot_builder import SnapshotBuilder
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.spec import parse_window

_MAX_BATCH_ROW_COUNT = 500_000


class Fleet:
    """Series that share their event times, which are one second apart by default.

    `y` and each predictor have shape (series, rows). A predictor named "time" is `trend()`.
    `min_span_ns` is 0 by default, so that the wait for a day hides no false rejection.
    """

    def __init__(
        self,
        predictors: Mapping[str, np.ndarray],
        y: np.ndarray,
        window: Mapping[str, object] | None = None,
        times_seconds: np.ndarray | None = None,
        min_span_ns: int = 0,
    ) -> None:
        self._terms = ["trend()" if name == "time" else name for name in predictors]
        formula = parse_formula("y ~ " + " + ".join(self._terms))
        self._formula, self._min_span_ns = formula, min_span_ns
        self._variables = [*predictors.values(), y]
        self.series_indices, self.total_row_count = np.arange(len(y)), y.shape[1]
        seconds = np.arange(y.shape[1]) if times_seconds is None else times_seconds
        self._times_ns = (seconds * 10**9).astype(np.int64)
        self._window = parse_window(window).build_window(len(self._variables), 0)
        self._window.series_state = tables.ensure_capacity(self._window.series_state, len(y))
        if self._window.linked_lists is not None:
            self._window.linked_lists.ensure_capacity(len(y), 0)
        self.row_count = 0

    def learn_until(self, row_count: int | None = None) -> Fleet:
        """Add each series' rows up to `row_count`, or all of them."""
        row_count = min(row_count or self.total_row_count, self.total_row_count)
        step = max(_MAX_BATCH_ROW_COUNT // len(self.series_indices), 1)
        for start in range(self.row_count, row_count, step):
            stop = min(start + step, row_count)
            indices = np.repeat(self.series_indices, stop - start)
            values = np.zeros((len(self._variables), len(indices), 2))
            values[:, :, 0] = [variable[:, start:stop].ravel() for variable in self._variables]
            times_ns = np.tile(self._times_ns[start:stop], len(self.series_indices))
            self._window.update(RowBatch(indices, times_ns, times_ns, values), None)
        self.row_count = row_count
        return self

    def discard_segments(self) -> None:
        """Leave an all-history window as the migration from a release without segments does."""
        rows, segments = self._window.series_state
        tables.clear_rows(segments, self.series_indices)
        segments.checkpoint_nobs[:] = rows.moments.nobs
        segments.checkpoint_mean[:] = rows.moments.mean
        segments.checkpoint_comoment[:] = rows.moments.comoment

    def get_results(self, series_indices: np.ndarray | None = None) -> RegressionResults:
        indices = self.series_indices if series_indices is None else series_indices
        return RegressionResults.from_window(
            self._window.get_aggregate(indices),
            self._window.kind,
            True,
            max_event_times_ns=np.full(len(indices), self._times_ns[self.row_count - 1]),
        )

    def measure_rejection_percent(
        self, method: str | None = "robust", term_index: int = 0
    ) -> float:
        """Return the percentage of current snapshots that reject a slope of 0."""
        hypotheses = [Hypothesis(self._terms[term_index], method=method)]
        builder = SnapshotBuilder("", self._formula, 0.95, hypotheses, self._min_span_ns)
        snapshots = builder.build_snapshots(self.get_results(), [""] * len(self.series_indices))
        return 100 * np.mean([snapshot.tests[0].reject is True for snapshot in snapshots])

    def find_first_rejections(self, max_step: int) -> np.ndarray:
        """Learn the remaining rows, and return the row count at each first rejection.

        It is infinite where the default test never rejects. All series are read after every row up
        to row 512, and then after every `max_step` rows. One whose p-value is below its cap of 1,
        and so within a factor of 20 of alpha, is read after every row.
        """
        first_rejections = np.full(len(self.series_indices), np.inf)
        hypothesis, indices = Hypothesis(self._terms[0]), self.series_indices[:0]
        while self.row_count < self.total_row_count:
            step = (
                1 if len(indices) or self.row_count < 512 else max_step - self.row_count % max_step
            )
            self.learn_until(self.row_count + step)
            if self.row_count <= 512 or self.row_count % max_step == 0:
                indices = np.flatnonzero(np.isinf(first_rejections))
            if len(indices):
                results = self.get_results(indices)
                test = decide_test(results, self._formula, hypothesis, self._min_span_ns)
                is_rejected = test.reject.astype(bool)
                first_rejections[indices[is_rejected]] = self.row_count
                indices = indices[
                    (test.p_value < 1) & ~is_rejected & (test.reason != "span_too_short")
                ]
        return first_rejections

    def measure_ever_percent(self, max_step: int = 16) -> float:
        """Return the percentage of series whose default test ever rejects a slope of 0."""
        return 100 * np.isfinite(self.find_first_rejections(max_step)).mean()


def format_cell(percentages, decimals: int = 1) -> str:
    return " / ".join(f"{value:.{decimals}f}" for value in percentages)
