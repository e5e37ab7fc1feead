"""Measures forecasts and `crossing` alerts on seeded simulated series, under default settings."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.report import print_table
from benchmarks.simulation import (
    AR1_NOISE,
    MIXED_NOISE,
    build_rows,
    simulate_ar1,
    simulate_phases,
    simulate_uniform,
)
from streamreg.config.root import Config
from streamreg.config.specs import build_pipeline_spec
from streamreg.pipeline.processor import StreamProcessor
from streamreg.stats.moments import NO_SERIES_INDEX

_CHUNK_ROW_COUNT = 100_000
_STEP_SECONDS = 300
_NOISE = {name: (AR1_NOISE | MIXED_NOISE)[name] for name in ("AR 0", "AR 0.5", "AR 0.9")}
_NOISE["AR 0.9 + white"] = lambda x: MIXED_NOISE["AR 0.9 + white"](x) / np.sqrt(2)


def _simulate_cycle(period: int, shape: tuple[int, int]) -> np.ndarray:
    phases = simulate_phases(shape[0])
    return 3 * np.sin(2 * np.pi * np.arange(shape[1]) / period + phases) + 0.3 * simulate_ar1(
        0, shape
    )


def _wear_exponentially(left: np.ndarray, lifetimes: np.ndarray) -> np.ndarray:
    return np.exp(-left / simulate_uniform(30, 70, len(lifetimes)))


def _wear_after_onset(left: np.ndarray, lifetimes: np.ndarray) -> np.ndarray:
    return np.maximum(1 - left / simulate_uniform(80, 130, len(lifetimes)), 0) ** 2


# From the readings that are left and the lifetimes, wear that is 1 at failure.
_WEAR_SHAPES = {
    "exponential": _wear_exponentially,
    "quadratic": lambda left, lifetimes: np.maximum(1 - left / lifetimes, 0) ** 2,
    "quartic": lambda left, lifetimes: np.maximum(1 - left / lifetimes, 0) ** 4,
    "flat, then quadratic": _wear_after_onset,
}


class ForecastRun(NamedTuple):
    """By series. Times are row indices, and NaN where there is none."""

    first_alerts: np.ndarray
    alert_counts: np.ndarray
    crossings: np.ndarray  # (3, series): the last snapshot's estimate and bounds


def run_forecasts(y: np.ndarray, threshold: float, horizon_rows: int | None = None) -> ForecastRun:
    """Fit a series to each row of `y`, with readings five minutes apart. NaN is no reading."""
    alerts = (
        {"due": {"when": "crossing", "within": f"{horizon_rows * _STEP_SECONDS}s"}}
        if horizon_rows
        else {}
    )
    model = {"formula": f'y ~ trend("{_STEP_SECONDS}s")', "threshold": threshold, "alerts": alerts}
    config = Config.model_validate({"input": {"time": "t"}, "models": {"m": model}})
    operator = StreamProcessor(build_pipeline_spec(config)).operators["m"]
    for table in operator.tables.by_name.values():
        table.ensure_capacity(len(y))
    stage, series_indices = operator.fit_stage, np.arange(len(y))
    first_alerts, alert_counts = np.full(len(y), np.nan), np.zeros(len(y))
    step = max(_CHUNK_ROW_COUNT // len(y), 1)
    for start in range(0, y.shape[1], step):
        chunk = y[:, start : start + step]
        rows = build_rows(start + np.indices(chunk.shape)[1], chunk, start)
        times_ns = rows.event_times_ns * _STEP_SECONDS
        rows = rows._replace(event_times_ns=times_ns, stream_times_ns=times_ns)
        rows.series_indices[np.isnan(chunk.ravel())] = NO_SERIES_INDEX
        for event in stage.update(rows, series_indices).alert_events:
            if event.is_firing:
                index = event.series_index
                first_alerts[index] = np.fmin(
                    first_alerts[index], event.event_time_ns / (1e9 * _STEP_SECONDS)
                )
                alert_counts[index] += 1
    forecasts = stage.get_current_windows(series_indices).forecasts
    states = forecasts.classify_states()
    distances = forecasts.estimate_distances(states), *forecasts.estimate_bounds(states, 0.95)
    return ForecastRun(first_alerts, alert_counts, forecasts.lines.x + np.array(distances))


def measure_warnings(
    shape: Callable, noise: Callable, noise_sd: float, run_count: int, flat_row_count: int = 0
) -> str:
    """Return the percentage of units whose first alert is 5 to 60 readings before failure."""
    lifetimes = np.floor(simulate_uniform(130, 361, run_count))
    left = flat_row_count + lifetimes - np.arange(flat_row_count + 361)
    y = np.where(left >= 0, shape(left, lifetimes) + noise_sd * noise(left), np.nan)
    leads = flat_row_count + lifetimes[:, 0] - run_forecasts(y, 1, 30).first_alerts
    return f"{100 * np.mean((leads >= 5) & (leads <= 60)):.0f}"


def study_wear(run_count: int) -> None:
    white, slow = _NOISE["AR 0"], _NOISE["AR 0.9"]
    conditions = {
        "White, sd 0.02": (white, 0.02, run_count),
        "sd 0.06": (white, 0.06, run_count),
        "sd 0.12": (white, 0.12, run_count),
        "AR 0.5, sd 0.06": (_NOISE["AR 0.5"], 0.06, run_count),
        "AR 0.9, sd 0.06": (slow, 0.06, run_count),
        "White, sd 0.06, after 10,000 flat rows": (white, 0.06, run_count // 6, 10_000),
    }
    rows = [["Wear", *conditions]]
    for name, shape in _WEAR_SHAPES.items():
        rows.append([name, *(measure_warnings(shape, *each) for each in conditions.values())])
    print("\n% of units first warned 5 to 60 readings ahead by a rule of 30. Target: 85.")
    print_table(rows)


def measure_date_errors(noise: np.ndarray, prefix: np.ndarray | None = None) -> str:
    """Compare with a fit to exactly the rows of a line, which follow those of `prefix`."""
    # The line rises from 0 by 20 sd, and crosses at 1.5 times its length.
    x = np.arange(noise.shape[1])
    y, true_time = 20 * x / len(x) + noise, 1.5 * len(x)
    prefix = y[:, :0] if prefix is None else prefix
    time, earliest, latest = run_forecasts(np.hstack([prefix, y]), 30).crossings - prefix.shape[1]
    slopes, intercepts = np.polyfit(x, y.T, 1)
    errors = np.abs(np.array([time, (30 - intercepts) / slopes]) - true_time)
    own, baseline = np.quantile(np.nan_to_num(errors, nan=1e300), 0.95, axis=1)
    is_covered = (earliest <= true_time) & ~(latest < true_time)
    return f"{own / baseline:.2f} / {100 * is_covered.mean():.0f}"


def study_straight_lines(run_count: int) -> None:
    shapes = [(run_count, row_count) for row_count in (100, 300, 1000, 5000)]
    rows = [["Series", *(f"{row_count:,} rows" for _, row_count in shapes)]]
    for name, noise in _NOISE.items():
        rows.append([name, *(measure_date_errors(noise(np.empty(shape))) for shape in shapes)])
    rows.append(
        [
            "A cycle of 24 rows",
            *(measure_date_errors(_simulate_cycle(24, shape) / 2) for shape in shapes),
        ]
    )
    prefixes = {
        "After as many flat rows": lambda row_count: np.zeros(row_count),
        "After three cleanups": lambda row_count: np.tile(np.linspace(0, 20, row_count), 3),
    }
    for name, build_prefix in prefixes.items():
        cells = []
        for shape in shapes:
            levels = build_prefix(shape[1])
            prefix = levels + simulate_ar1(0, (run_count, len(levels)))
            cells.append(measure_date_errors(simulate_ar1(0, shape), prefix))
        rows.append([name, *cells])
    print("\nA straight line: the date's p95 error over that of a fit to all its rows (target,")
    print("at AR 0 and 0.9: at most 2) / % coverage of the 95% bounds.")
    print_table(rows)


def study_false_alerts(run_count: int) -> None:
    x = np.arange(2000)
    shape = run_count // 2, len(x)
    cases = {
        "White noise, 2 sd below the threshold": (simulate_ar1(0, shape), 2),
        "The same for 50,000 rows": (simulate_ar1(0, (run_count // 10, 50_000)), 2),
        "AR 0.9, 4 sd below": (simulate_ar1(0.9, shape), 4),
        "AR 0.99, 4 sd below": (simulate_ar1(0.99, shape), 4),
        "A step of 4 sd, to 4 sd below": (simulate_ar1(0, shape) + 4 * (x > 1000), 8),
        "A step of 40 sd, to 10 sd below": (simulate_ar1(0, shape) + 40 * (x > 1000), 50),
        "A cycle of 24 rows on a slow trend": (_simulate_cycle(24, shape) + x / 400, 12),
        "A cycle of 288 rows on a slow trend": (_simulate_cycle(288, shape) + x / 400, 12),
    }
    rows = [["Series", "Rule of 30", "Rule of 300", "Rule of 300, from row 600"]]
    for name, (y, threshold) in cases.items():
        short, long = (run_forecasts(y, threshold, horizon).alert_counts for horizon in (30, 300))
        late = long - run_forecasts(y[:, :600], threshold, 300).alert_counts
        rows.append([name, *(f"{100 * np.mean(each > 0):.1f}" for each in (short, long, late))])
    print("\n% of series with a false alert in 2,000 rows.")
    print_table(rows)


def study_forecasts(run_count: int) -> None:
    study_wear(run_count)
    study_straight_lines(run_count)
    study_false_alerts(run_count)
