"""Inference under exponential decay.

Decay weights are not precisions, so standard errors need the sandwich estimator.
"""

import numpy as np

from streamreg.core.arrays import Floats
from streamreg.stats.inference import Estimates, FitStatistics, FitStatus
from streamreg.stats.influence import Influence
from streamreg.stats.ordered_moments import WindowMoments


def compute_effective_nobs(windows: WindowMoments) -> Floats:
    """Return the effective sample size, sum(w)^2 / sum(w^2) (Kish, 1965)."""
    moments = windows.rows.moments
    if windows.squared_weight_moments is None:
        return moments.nobs.astype(np.float64)
    with np.errstate(all="ignore"):
        return moments.weight[:, 0] ** 2 / windows.squared_weight_moments.weight[:, 0]


def apply_sandwich_variance(
    fits: FitStatistics,
    windows: WindowMoments,
    influence: Influence,
    has_intercept: bool,
    weight_scale: Floats | float,
) -> FitStatistics:
    """Return `fits` with sandwich standard errors and effective degrees of freedom.

    `influence` describes the coefficients. `weight_scale` converts stored weights to weights at the
    latest event time.
    """
    assert windows.squared_weight_moments is not None
    weight = windows.rows.moments.weight[:, 0]
    df = compute_effective_nobs(windows) - fits.df_model - has_intercept
    with np.errstate(all="ignore"):
        intercept_trace = has_intercept * windows.squared_weight_moments.weight[:, 0] / weight
        mse = np.where(df > 0, fits.sse / (weight - intercept_trace - influence.trace), np.nan)
        mse = np.where(mse >= 0, mse, np.nan)
        f_statistic = np.where(mse > 0, fits.ss_regression / influence.trace / mse, np.nan)
        adj_r_squared = 1 - mse * (weight - intercept_trace) / fits.ss_total
    value = fits.coefficients.value
    std_error = np.where(np.isnan(value), np.nan, np.sqrt(mse[:, None] * influence.unit_variance))
    return fits._replace(
        status=np.where(np.isnan(mse), FitStatus.INSUFFICIENT_DATA.value, fits.status),
        coefficients=Estimates(value, std_error, df[:, None]),
        df_resid=np.maximum(df, 0),
        sse=fits.sse * weight_scale,
        ss_regression=fits.ss_regression * weight_scale,
        ss_total=fits.ss_total * weight_scale,
        mse=mse,
        sigma=np.sqrt(mse),
        adj_r_squared=adj_r_squared,
        f_statistic=f_statistic,
    )
