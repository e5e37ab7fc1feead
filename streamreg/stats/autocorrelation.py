"""Diagnostics of the serial correlation of residuals."""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats
from streamreg.stats.influence import Influence

_MAX_CORRELATION = 1 - 1e-9


class SerialDiagnostics(NamedTuple):
    """Serial correlation diagnostics of the residuals, with one entry per series."""

    durbin_watson: Floats
    autocorrelation: Floats
    effective_nobs: Floats


def compute_serial_diagnostics(
    influence: Influence, mse: Floats, row_counts: Floats
) -> SerialDiagnostics:
    """Return the Durbin-Watson statistic, lag-1 autocorrelation and effective sample size."""
    with np.errstate(all="ignore"):
        ratio = influence.sum_squared_differences / influence.sum_squares
    durbin_watson = np.where(mse > 0, ratio, np.nan)
    correlation = 1 - durbin_watson / 2
    clipped = np.clip(correlation, 0, _MAX_CORRELATION)
    variance_inflation = (1 + clipped) / (1 - clipped)  # of a mean, under AR(1)
    return SerialDiagnostics(durbin_watson, correlation, row_counts / variance_inflation)
