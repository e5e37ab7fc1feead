"""Prequential (out-of-sample) evaluation: each row is predicted before the model is updated."""

from typing import NamedTuple

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import kernel
from streamreg.formula.absent_levels import LevelColumns
from streamreg.stats import linear_predictors
from streamreg.stats.linear_predictors import (
    LinearPredictors,
    compute_prediction_error,
    fit_predictor,
    has_enough_rows,
)
from streamreg.stats.moments import NO_SERIES_INDEX, Moments
from streamreg.stats.row_batch import RowBatch


class _PrequentialState(NamedTuple):
    predictor: LinearPredictors  # the most recently evaluated fit
    nobs: Ints
    error_sum: Floats  # double-double, (series_count, 2)
    squared_error_sum: Floats  # likewise


class _GapState(NamedTuple):
    is_absent: Mask  # (series, gaps)


class _PredictorGaps:
    """What `LevelColumns.find_fit_gaps` gave for each series' predictor."""

    def __init__(self, gap_count: int) -> None:
        self.series_state = _GapState(np.zeros((0, gap_count), np.bool_))


class _Gaps(NamedTuple):
    """Each has no columns for a model without factors."""

    by_series: Mask
    by_fit: Mask
    by_row: Mask


class PrequentialEvaluator:
    """Accumulates prediction errors over the whole history of each series.

    A row at a level that the fit lacks has no prediction, and is not counted.
    """

    def __init__(
        self, variable_count: int, has_intercept: bool, level_columns: LevelColumns | None
    ) -> None:
        self._has_intercept, self._level_columns = has_intercept, level_columns
        self.gaps = _PredictorGaps(level_columns.gap_count if level_columns else 0)
        self._factor = np.empty((variable_count, variable_count, 2))  # scratch for the solver
        self.series_state = _PrequentialState(
            linear_predictors.allocate_linear_predictors(0, variable_count),
            np.zeros(0, np.int64),
            *np.zeros((2, 0, 2)),
        )

    def score_rows(self, rows: RowBatch, evaluation_mask: Mask, evaluated_moments: Moments) -> None:
        """Accumulate each row's prediction error, and refit after each row in `evaluation_mask`.

        `evaluated_moments` are the window's moments just after each of those rows.
        """
        gaps = _Gaps(*np.zeros((3, 0, 0), np.bool_))
        if columns := self._level_columns:
            gaps = _Gaps(
                self.gaps.series_state.is_absent,
                np.ascontiguousarray(columns.find_fit_gaps(evaluated_moments)),
                np.ascontiguousarray(columns.find_row_gaps(rows.values)),
            )
        _score_rows(
            self.series_state,
            gaps,
            rows.series_indices,
            rows.values,
            evaluation_mask,
            evaluated_moments,
            self._has_intercept,
            self._factor,
        )

    def get_error_statistics(self, series_indices: Ints) -> tuple[Ints, Floats, Floats]:
        """Return the number of predicted rows, the root mean square error and the mean error."""
        state = self.series_state
        row_counts = state.nobs[series_indices]
        with np.errstate(all="ignore"):
            rmse = np.sqrt(state.squared_error_sum[series_indices, 0] / row_counts)
            return row_counts, rmse, state.error_sum[series_indices, 0] / row_counts


@kernel
def _score_rows(
    state: _PrequentialState,
    gaps: _Gaps,
    series_indices: Ints,
    values: Floats,
    evaluation_mask: Mask,
    evaluated_moments: Moments,
    has_intercept: bool,
    factor: Floats,
) -> None:
    fit_index, gap_count = 0, gaps.by_row.shape[1]
    for row, series_index in enumerate(series_indices):
        is_predicted = series_index != NO_SERIES_INDEX and state.predictor.is_fitted[series_index]
        for gap in range(gap_count if is_predicted else 0):
            is_predicted &= gaps.by_row[row, gap] or not gaps.by_series[series_index, gap]
        if is_predicted:
            residual = compute_prediction_error(state.predictor, series_index, values, row)
            state.nobs[series_index] += 1
            dd.add_to(state.error_sum[series_index], (residual, 0.0))
            dd.add_to(state.squared_error_sum[series_index], (residual * residual, 0.0))
        if evaluation_mask[row]:
            if has_enough_rows(evaluated_moments, fit_index):
                fit_predictor(
                    state.predictor,
                    series_index,
                    evaluated_moments,
                    fit_index,
                    has_intercept,
                    factor,
                )
                for gap in range(gap_count):
                    gaps.by_series[series_index, gap] = gaps.by_fit[fit_index, gap]
            fit_index += 1
