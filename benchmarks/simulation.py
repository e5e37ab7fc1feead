"""Seeded noise and predictors for the calibration studies."""

from collections.abc import Callable

import numpy as np
from scipy import signal

from streamreg.stats.row_batch import RowBatch

_rng = np.random.default_rng(2027)


def set_seed(seed: int) -> None:
    _rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state


def simulate_uniform(low: float, high: float, series_count: int) -> np.ndarray:
    """Return a column with a value for each series."""
    return _rng.uniform(low, high, (series_count, 1))


def simulate_phases(series_count: int) -> np.ndarray:
    """Return a column of uniform angles."""
    return simulate_uniform(0, 2 * np.pi, series_count)


def simulate_ar1(rho: float, shape: tuple[int, int]) -> np.ndarray:
    """Return stationary AR(1) series of variance 1, one per row."""
    shocks = _rng.normal(size=shape)
    shocks[:, 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], shocks, axis=1)


def build_ar1_plus_white_noise(rho: float) -> Callable:
    return lambda x: simulate_ar1(rho, x.shape) + simulate_ar1(0, x.shape)


def _simulate_cycle(x: np.ndarray) -> np.ndarray:
    phase = simulate_phases(len(x))
    return simulate_ar1(0, x.shape) + np.sin(2 * np.pi * np.arange(x.shape[1]) / 1440 + phase)


AR1_NOISE = {
    f"AR {rho}": lambda x, rho=rho: simulate_ar1(rho, x.shape) for rho in (0, 0.5, 0.9, 0.99)
}
MIXED_NOISE = {f"AR {rho} + white": build_ar1_plus_white_noise(rho) for rho in (0.5, 0.9, 0.99)}
MISSPECIFIED_NOISE = {
    "AR 0.999 + white": build_ar1_plus_white_noise(0.999),
    "AR 0.99 + 9x white": lambda x: simulate_ar1(0.99, x.shape) + 3 * simulate_ar1(0, x.shape),
    "random walk": lambda x: simulate_ar1(0, x.shape).cumsum(axis=1),
    "cycle of 1,440 rows": _simulate_cycle,
    "noise grows with x": lambda x: simulate_ar1(0, x.shape) * (x - x.mean()) / x.std(),
}
PREDICTORS = {
    "time": lambda shape: np.tile(np.arange(shape[1], dtype=float), (shape[0], 1)),
    "covariate": lambda shape: simulate_ar1(0.9, shape),
}


def build_rows(x: np.ndarray, y: np.ndarray, start_seconds: int = 0) -> RowBatch:
    """Return one series per row of `x` and `y`, with observations one second apart."""
    series_count, row_count = y.shape
    values = np.zeros((2, y.size, 2))
    values[:, :, 0] = x.ravel(), y.ravel()
    event_times_ns = (
        np.tile(np.arange(start_seconds, start_seconds + row_count), series_count) * 10**9
    )
    return RowBatch(
        np.repeat(np.arange(series_count), row_count), event_times_ns, event_times_ns, values
    )
