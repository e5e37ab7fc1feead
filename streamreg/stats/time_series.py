"""Classical and robust inference for rows in time order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamreg.core.arrays import Floats, Ints
from streamreg.stats.autocorrelation import SerialDiagnostics, compute_serial_diagnostics
from streamreg.stats.decay import apply_sandwich_variance, compute_effective_nobs
from streamreg.stats.inference import Estimates, FitStatistics, compute_fit_statistics
from streamreg.stats.influence import Influence, build_coefficient_contrasts, compute_influence
from streamreg.stats.ordered_moments import WindowMoments
from streamreg.stats.robust import RobustEstimates, estimate_robust


@dataclass(frozen=True, eq=False)
class TimeSeriesResults:
    """The inference results of many windows, each computed on first access."""

    windows: WindowMoments
    has_intercept: bool
    weight_scale: Floats | float = 1.0  # converts stored weights to those at the latest event time
    omitted_counts: Ints | None = None  # as in `compute_fit_statistics`

    @property
    def is_decayed(self) -> bool:
        return self.windows.squared_weight_moments is not None

    @cached_property
    def classical(self) -> FitStatistics:
        """The fits, with sandwich standard errors under decay."""
        moments = self.windows.rows.moments
        fits = compute_fit_statistics(moments, self.has_intercept, self.omitted_counts)
        if not self.is_decayed:
            return fits
        return apply_sandwich_variance(
            fits, self.windows, self._influence, self.has_intercept, self.weight_scale
        )

    @cached_property
    def diagnostics(self) -> SerialDiagnostics:
        row_counts = compute_effective_nobs(self.windows)
        return compute_serial_diagnostics(self._influence, self.classical.mse, row_counts)

    @cached_property
    def robust(self) -> RobustEstimates:
        """The coefficients, with errors that allow for autocorrelation and unequal variance."""
        return self._estimate_robust(self.classical.coefficients.value, self._coefficient_contrasts)

    def estimate_contrasts(
        self, values: Floats, contrasts: Floats
    ) -> tuple[Estimates, RobustEstimates]:
        """Return classical and robust estimates of `contrasts`, whose values are `values`.

        `contrasts` is as in `compute_influence`.
        """
        fits, influence = self.classical, self._compute_influence(contrasts)
        std_errors = np.sqrt(fits.mse[:, None] * influence.unit_variance)
        classical = Estimates(values, std_errors, fits.coefficients.df)
        return classical, self._estimate_robust(values, contrasts)

    @cached_property
    def _coefficient_contrasts(self) -> Floats:
        variable_count = self.windows.rows.moments.variable_count
        return build_coefficient_contrasts(variable_count, self.has_intercept)

    @cached_property
    def _influence(self) -> Influence:
        """Without decay, only the residuals' sums are read, so the coefficients are left out."""
        contrasts = self._coefficient_contrasts
        return self._compute_influence(contrasts if self.is_decayed else contrasts[:0])

    def _compute_influence(self, contrasts: Floats) -> Influence:
        rows, _, squared_weight_moments = self.windows
        return compute_influence(rows, squared_weight_moments, self.has_intercept, contrasts)

    def _estimate_robust(self, values: Floats, contrasts: Floats) -> RobustEstimates:
        rows, segments, _ = self.windows
        return estimate_robust(rows.moments, segments, self.has_intercept, values, contrasts)
