"""Measures the false alarms and the power of the `change` alert on seeded simulated series."""

import argparse
from typing import NamedTuple

import numpy as np
from scipy import signal

from benchmarks.report import print_table
from benchmarks.simulation import AR1_NOISE, build_rows, simulate_ar1
from streamreg.alerts.detectors.cusum import CusumDetector
from streamreg.core import tables

_MAX_DELAY_ROWS = 300
_PRECISE_ROW_COUNT, _CHANGE_ROW = 16 * 1440, 12_005  # 16 days of a row a minute


class Alarms(NamedTuple):
    series_indices: np.ndarray
    row_indices: np.ndarray
    sizes: np.ndarray
    start_rows: np.ndarray


def detect_alarms(
    x: np.ndarray, y: np.ndarray, mean_run_length: float = 1e8, min_size: float | None = None
) -> Alarms:
    detector = CusumDetector(2, True, mean_run_length, min_size)
    detector.series_state = tables.ensure_capacity(detector.series_state, len(y))
    samples = detector.detect_changes(build_rows(x, y))
    alarms = Alarms(
        samples.series_indices,
        samples.event_times_ns // 10**9,
        samples.details.size,
        samples.details.start_time_ns // 10**9,
    )
    return tables.take_rows(alarms, np.flatnonzero(samples.is_breached))


def find_first_alarms(x: np.ndarray, y: np.ndarray, start_row: int, end_row: int) -> Alarms:
    """Return each series' first alarm from `start_row` through `end_row`, if it has one."""
    alarms = detect_alarms(x, y)
    selected = np.flatnonzero((alarms.row_indices >= start_row) & (alarms.row_indices <= end_row))
    _, first_indices = np.unique(alarms.series_indices[selected], return_index=True)
    return tables.take_rows(alarms, selected[first_indices])


def study_noise(run_count: int) -> None:
    rows = [
        [
            "Noise",
            "Run length / 1e4",
            "Run length / 1e5",
            "Found",
            "Delay",
            "Size error",
            "Start error",
        ]
    ]
    for name, noise in AR1_NOISE.items():
        ratios = []
        for target in (10**4, 10**5):
            shape, alarm_count = (10, 5 * target), 0
            for _ in range(4):
                x = simulate_ar1(0.9, shape)
                alarm_count += len(detect_alarms(x, x + noise(x), target).sizes)
            ratios.append(f"{4 * np.prod(shape) / alarm_count / target:.2f}")
        x = simulate_ar1(0.9, (run_count, 3000))
        y = x + noise(x) + 4 * (np.arange(3000) >= 2005)
        alarms = find_first_alarms(x, y, 2005, 2005 + _MAX_DELAY_ROWS)
        rows.append(
            [
                name,
                *ratios,
                f"{100 * len(alarms.sizes) / run_count:.1f}%",
                f"{np.median(alarms.row_indices - 2005):.0f}",
                f"{100 * np.median(abs(alarms.sizes / 4 - 1)):.0f}%",
                f"{np.median(abs(alarms.start_rows - 2005)):.0f}",
            ]
        )
    print("\nFalse alarms, and a step of 4 sd at the default. Target, up to AR 0.9: 0.5.")
    print_table(rows)


def simulate_predictors(series_count: int) -> dict[str, np.ndarray]:
    """Return predictors with a standard deviation near 1."""
    shape, rows = (series_count, _PRECISE_ROW_COUNT), np.arange(_PRECISE_ROW_COUNT)
    phases = np.linspace(0, 2 * np.pi, series_count, endpoint=False)[:, None]
    cycle = np.sqrt(2) * np.sin(2 * np.pi * rows / 1440 + phases)
    weather = signal.lfilter([1], [1, -0.999], simulate_ar1(0.999, shape), axis=1)
    set_points = simulate_ar1(0, (series_count, 40))
    return {
        "Daily cycle": cycle,
        "Cycle + weather": (cycle + weather / weather.std()) / np.sqrt(2),
        "AR 0.999": simulate_ar1(0.999, shape),
        "Set points": set_points[:, (rows + 300) // 600],
        "Set points, jump at the step": set_points[:, rows // 600],
        "Time": np.tile((rows - rows.mean()) / rows.std(), (series_count, 1)),
    }


def study_precise_sensors(series_count: int) -> None:
    rows = [["Predictor", "c = 0.01", "c = 0.05", "Step of 0.02", "Step of 0.2, c = 0.01", "Drift"]]
    rows_since_change = np.arange(_PRECISE_ROW_COUNT) - _CHANGE_ROW
    is_changed, drift = rows_since_change >= 0, np.maximum(rows_since_change, 0) / 20_000
    for name, x in simulate_predictors(series_count).items():
        line, cells = x + 0.002 * simulate_ar1(0, x.shape), [name]
        for curvature in (0.01, 0.05):
            y = line + curvature * x**2
            counts = (len(detect_alarms(x, y, min_size=each).sizes) for each in (None, 0))
            cells.append(" / ".join(f"{count / series_count:.2f}" for count in counts))
        for y, max_delay_rows in (
            (line + 0.02 * is_changed, _MAX_DELAY_ROWS),
            (line + 0.01 * x**2 + 0.2 * is_changed, _MAX_DELAY_ROWS),
            (line + drift, 10_000),
        ):
            alarms = find_first_alarms(x, y, _CHANGE_ROW, _CHANGE_ROW + max_delay_rows)
            cells.append(f"{100 * len(alarms.sizes) / series_count:.0f}%")
        rows.append(cells)
    print("\nAlarms per series for y = x + c x^2, by default / with min_size 0; and changes found.")
    print_table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runs", type=int, default=600, help="noisy series; a sixth as many precise"
    )
    run_count = parser.parse_args().runs
    study_noise(run_count)
    study_precise_sensors(run_count // 6)


if __name__ == "__main__":
    main()
