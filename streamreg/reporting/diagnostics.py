"""Fitted values and residuals, computed in a second pass over the fitted rows."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints
from streamreg.core.errors import UsageError
from streamreg.formula.absent_levels import LevelColumns
from streamreg.formula.design_rows import DesignRows
from streamreg.reporting.results import RegressionResults
from streamreg.stats.moments import Moments
from streamreg.stats.prediction import compute_fitted_and_residuals, factorise_fits
from streamreg.stats.quantiles import QuantileSketch


class RowResiduals(NamedTuple):
    fitted: Floats
    residuals: Floats
    weighted_residuals: Floats  # residual * sqrt(weight), which has constant variance


class ResidualDiagnostics:
    """Computes residuals against the fit of each series in `moments`."""

    def __init__(
        self, moments: Moments, has_intercept: bool, level_columns: LevelColumns | None = None
    ) -> None:
        self._nobs, self._lines = moments.nobs, factorise_fits(moments, has_intercept).predictors
        results = RegressionResults.from_moments(
            moments, has_intercept, level_columns=level_columns
        )
        self._sse = results.classical.sse
        self._nan_if_undetermined = np.where(np.isnan(self._sse), np.nan, 0.0)

    def compute_residuals(self, rows: DesignRows) -> RowResiduals:
        """Return the fitted value and residual of each row, or NaN if its series has no fit."""
        fitted, residuals = compute_fitted_and_residuals(
            self._lines, rows.series_indices, rows.values
        )
        if np.isnan(self._nan_if_undetermined).any():
            fitted += self._nan_if_undetermined[rows.series_indices]
            residuals += self._nan_if_undetermined[rows.series_indices]
        weighted_residuals = (
            residuals if rows.weights is None else residuals * np.sqrt(rows.weights)
        )
        return RowResiduals(fitted, residuals, weighted_residuals)

    def compute_quantiles(self, batches: Iterable[DesignRows]) -> QuantileSketch:
        """Return the quantiles of each series' weighted residuals.

        Raises UsageError if `batches` are not the rows that were fitted.
        """
        accumulator = self.create_quantile_accumulator()
        for rows in batches:
            accumulator.update(rows.series_indices, self.compute_residuals(rows).weighted_residuals)
        return accumulator.get_quantiles()

    def create_quantile_accumulator(self) -> ResidualQuantileAccumulator:
        return ResidualQuantileAccumulator(self._nobs, self._sse)


class ResidualQuantileAccumulator:
    """Accumulates weighted residuals, and verifies them against each fit's `nobs` and `sse`."""

    def __init__(self, nobs: Ints, sse: Floats) -> None:
        self._nobs, self._sse = nobs, sse
        self._quantiles = QuantileSketch(nobs, np.sqrt(sse))
        self._is_perfect_fit = sse == 0
        self._sum_squares = np.zeros_like(sse)

    def update(self, series_indices: Ints, residuals: Floats) -> None:
        if self._is_perfect_fit.any():  # Its residuals are only rounding error.
            residuals = np.where(self._is_perfect_fit[series_indices], 0.0, residuals)
        self._quantiles.add(series_indices, residuals)
        self._sum_squares += np.bincount(series_indices, residuals**2, len(self._sse))

    def get_quantiles(self) -> QuantileSketch:
        """Return the quantiles. Raises UsageError if the rows differ from those fitted."""
        # Near a perfect fit, the SSE has few significant digits, hence the 10% tolerance.
        has_sse_mismatch = (np.abs(self._sum_squares - self._sse) > 0.1 * self._sse).any()
        if not self._quantiles.is_complete or has_sse_mismatch:
            raise UsageError(f"these are not the {self._nobs.sum():,} rows that were fitted")
        return self._quantiles
