"""Tail probabilities and quantiles of mixtures of centred, scaled t distributions.

SciPy's t distribution is several times slower, and a quantile evaluates each component repeatedly.
"""

import math
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats
from streamreg.core.jit import helper, kernel

_MAX_ITERATION_COUNT = 300
_MAX_LOG_STEP = 2.0
# Convergence is cubic, so the error after a step of this size is near the float precision.
_LOG_STEP_TOLERANCE = 2e-5
_SERIES_TOLERANCE = 1e-15


class TMixture(NamedTuple):
    """One distribution per series and contrast. `df` must be between 1 and about 100."""

    probability: Floats  # (series, components)
    scale: Floats  # (series, contrasts, components)
    df: Floats  # (series, contrasts, components)

    def compute_upper_tail(self, values: Floats) -> Floats:
        """Return the probability of exceeding `values`, of shape (series, contrasts)."""
        tails = np.empty(values.shape)
        _fill_upper_tails(*self, values, tails)
        return tails

    def compute_upper_quantile(self, tail_probability: Floats | float) -> Floats:
        """Return the values that are exceeded with probability `tail_probability`."""
        quantiles = np.empty(self.scale.shape[:2])
        quantiles[:] = tail_probability
        _replace_tails_by_quantiles(*self, quantiles)
        return quantiles


@kernel
def _fill_upper_tails(
    probability: Floats, scale: Floats, df: Floats, values: Floats, tails: Floats
) -> None:
    for series in range(len(values)):
        for contrast in range(values.shape[1]):
            value = values[series, contrast]
            tail = _evaluate_mixture(
                probability[series], scale[series, contrast], df[series, contrast], abs(value)
            )[0]
            tails[series, contrast] = tail if value >= 0 else 1 - tail


@kernel
def _replace_tails_by_quantiles(
    probability: Floats, scale: Floats, df: Floats, values: Floats
) -> None:
    for series in range(len(values)):
        for contrast in range(values.shape[1]):
            tail = values[series, contrast]
            quantile = _solve_quantile(
                probability[series],
                scale[series, contrast],
                df[series, contrast],
                tail if tail < 0.5 else 1 - tail,
            )
            values[series, contrast] = quantile if tail < 0.5 else -quantile


@helper
def _solve_quantile(probability: Floats, scale: Floats, df: Floats, tail: float) -> float:
    """Apply Halley's method to log(tail) as a function of log(value), within a bracket."""
    value = 0.0
    for i in range(len(scale)):
        value += probability[i] * scale[i]
    value *= math.sqrt(-1.5 * math.log(2 * tail))
    low, high = 0.0, math.inf
    for _ in range(_MAX_ITERATION_COUNT):
        if not 0 < value < math.inf:
            break
        current_tail, first, second = _evaluate_mixture(probability, scale, df, value)
        low, high = (value, high) if current_tail > tail else (low, value)
        slope = first / current_tail
        step = math.log(current_tail / tail) / slope
        correction = step * (second / first + slope) / 2
        if abs(correction) < 0.5:
            step /= 1 + correction
        if not abs(step) < _MAX_LOG_STEP:
            step = _MAX_LOG_STEP if current_tail > tail else -_MAX_LOG_STEP
        value *= math.exp(step)
        if abs(step) < _LOG_STEP_TOLERANCE:
            break
        if not low < value < high:
            value = math.sqrt(low) * math.sqrt(high)
    return value


@helper
def _evaluate_mixture(
    probability: Floats, scale: Floats, df: Floats, value: float
) -> tuple[float, float, float]:
    """Return the tail at `value` >= 0, and minus its first two derivatives by log(value)."""
    tail = first = second = 0.0
    for i in range(len(scale)):
        t = value / scale[i]
        if t > 1e150 and scale[i] > 0:  # t^2 would overflow. A scale of 0 gives NaN.
            continue
        z = t * t / (df[i] + t * t)
        exponent = (df[i] + 1) / 2
        t_density = (
            t * _compute_density_at_zero(df[i]) * math.exp(-exponent * math.log1p(t * t / df[i]))
        )
        # The incomplete beta function as a hypergeometric series, on the side that is faster.
        is_central = z < 0.5 and t < 4
        numerator, denominator = exponent, 1.5 if is_central else exponent + 0.5
        ratio = z if is_central else 1 - z
        total = term = 1.0
        while term > _SERIES_TOLERANCE * total:
            term *= ratio * numerator / denominator
            total += term
            numerator += 1
            denominator += 1
        tail += probability[i] * (
            0.5 - t_density * total if is_central else t_density * total / df[i]
        )
        first += probability[i] * t_density
        second += probability[i] * t_density * (1 - 2 * exponent * z)
    return tail, first, second


@helper
def _compute_density_at_zero(df: float) -> float:
    """Return gamma(a + 1/2) / (gamma(a) sqrt(pi df)) for a = df / 2, by Stirling's series."""
    a, numerator, denominator = df / 2, 1.0, 1.0
    while a < 16:
        numerator *= a
        denominator *= a + 0.5
        a += 1
    u = 1 / (a * a)
    log_ratio = (-1 / 8 + u * (1 / 192 + u * (-1 / 640 + u * 17 / 14336))) / a
    return numerator / denominator * math.sqrt(a / (math.pi * df)) * math.exp(log_ratio)
