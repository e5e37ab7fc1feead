"""False rejections, power and coverage of fits to all rows. `run_count` scales every sample."""

from collections.abc import Callable

import numpy as np

from benchmarks.calibration.fleet import Fleet, format_cell
from benchmarks.report import print_table
from benchmarks.simulation import (
    AR1_NOISE,
    MISSPECIFIED_NOISE,
    MIXED_NOISE,
    PREDICTORS,
    build_ar1_plus_white_noise,
    simulate_ar1,
    simulate_phases,
)
from streamreg.core.durations import parse_duration
from streamreg.reporting.decisions import DEFAULT_MIN_SPAN_NS

NOISE = AR1_NOISE | MIXED_NOISE | MISSPECIFIED_NOISE
_ONE_LOOK_TARGETS = dict.fromkeys(NOISE, "9") | {"AR 0.99 + 9x white": "12"}
_EVER_TARGETS = dict.fromkeys(NOISE, "5") | {
    "AR 0.999 + white": "10",
    "random walk": "none",
    "cycle of 1,440 rows": "none",
}
_DAY_SECONDS = parse_duration("1d") // 10**9
_MAX_SERIES_PER_LONG_FLEET = 50  # bounds memory


def build_fleet(predictor: str, noise: Callable, shape, slope: float = 0, **options) -> Fleet:
    x = PREDICTORS[predictor](shape)
    return Fleet({predictor: x}, noise(x) + slope * x, **options)


def study_false_rejections(run_count: int) -> None:
    rows = [["Noise", "Classical", "Robust", "Target", "Sequential, ever", "Target"]]
    for name, noise in NOISE.items():
        one_look = [
            [fleet.measure_rejection_percent(method) for method in ("classical", "robust")]
            for predictor in PREDICTORS
            for fleet in [build_fleet(predictor, noise, (8 * run_count, 1000)).learn_until()]
        ]
        ever = [
            build_fleet(predictor, noise, (run_count, 10_000)).measure_ever_percent()
            for predictor in PREDICTORS
        ]
        classical, robust = map(format_cell, np.transpose(one_look))
        rows.append(
            [
                name,
                classical,
                robust,
                _ONE_LOOK_TARGETS[name],
                format_cell(ever),
                _EVER_TARGETS[name],
            ]
        )
    print("\n% of series that reject a true null: one look at 1,000 rows, and ever in 10,000.")
    print_table(rows)


def study_long_series(run_count: int) -> None:
    fleet_count = max(run_count // _MAX_SERIES_PER_LONG_FLEET, 1)
    rows = [["Memory of the noise", "AR + white", "AR alone", "Target"]]
    for memory in (10_000, 100_000):
        rho = 1 - 1 / memory
        cells = [
            [
                np.mean(
                    [
                        build_fleet(predictor, noise, (_MAX_SERIES_PER_LONG_FLEET, 100_000))
                        .learn_until()
                        .measure_rejection_percent()
                        for _ in range(fleet_count)
                    ]
                )
                for predictor in PREDICTORS
            ]
            for noise in (
                build_ar1_plus_white_noise(rho),
                lambda x, r=rho: simulate_ar1(r, x.shape),
            )
        ]
        rows.append([f"{memory:,} rows", *map(format_cell, cells), "9"])
    print("\n% of series of 100,000 rows that reject a true null, at one look.")
    print_table(rows)


def study_daily_cycle(run_count: int) -> None:
    def simulate_noise(x: np.ndarray) -> np.ndarray:
        angles = 2 * np.pi * np.arange(x.shape[1]) / _DAY_SECONDS + simulate_phases(len(x))
        return np.sin(angles) + simulate_ar1(0, x.shape)

    shape = _MAX_SERIES_PER_LONG_FLEET, 7 * _DAY_SECONDS
    percentages = [
        np.mean(
            [
                build_fleet(
                    predictor, simulate_noise, shape, min_span_ns=DEFAULT_MIN_SPAN_NS
                ).measure_ever_percent(max_step=512)
                for _ in range(max(run_count // 250, 1))
            ]
        )
        for predictor in PREDICTORS
    ]
    print(
        f"\nA daily cycle at 1 Hz for a week: {format_cell(percentages)}% ever reject (target 5)."
    )


def study_power(run_count: int) -> None:
    rows = [["Effect", "Method", "Found, %", "Target"]]
    for name, rise, target in (("AR 0.9", 2, "85"), ("AR 0", 0.4, ""), ("AR 0.99", 12, "")):
        fleet = build_fleet("time", NOISE[name], (8 * run_count, 1000), rise / 1000).learn_until()
        percent = fleet.measure_rejection_percent()
        rows.append(
            [f"A rise of {rise} sd in 1,000 rows, {name}", "robust", f"{percent:.1f}", target]
        )
    shape = 8 * run_count, 64
    predictors = {
        "an independent covariate": simulate_ar1(0, shape),
        "an AR 0.9 covariate": simulate_ar1(0.9, shape),
        "a sine wave": np.sin(np.arange(64) / 10 + simulate_phases(shape[0])),
        "time": PREDICTORS["time"](shape),
    }
    for name, x in predictors.items():
        y = 99**0.5 * x / x.std(axis=1, keepdims=True) + simulate_ar1(0, shape)
        percent = Fleet({"x": x}, y).learn_until().measure_rejection_percent(method=None)
        target = "" if name == "time" else "100"
        rows.append([f"R² 0.99 in 64 rows, on {name}", "sequential", f"{percent:.2f}", target])
    print_table(rows)

    rows = [["Noise", "Median rows"]]
    for name in ("AR 0", "AR 0.9"):
        fleets = (
            build_fleet(predictor, NOISE[name], (max(run_count // 5, 1), 10_000), slope)
            for predictor, slope in (("time", 0.001), ("covariate", 0.2))
        )
        delays = [np.median(fleet.find_first_rejections(max_step=16)) for fleet in fleets]
        rows.append([name, format_cell(delays, decimals=0)])
    print(
        "\nRows until the sequential test finds 1 sd per 1,000 rows / a covariate's slope of 0.2."
    )
    print_table(rows)


def study_coverage(run_count: int) -> None:
    rows = [
        [
            "Noise",
            "Rows",
            "Mean, centre",
            "Mean, 5 sd",
            "Target",
            "New row, centre",
            "New row, 5 sd",
        ]
    ]
    for name, noise in AR1_NOISE.items():
        for row_count in (1000, 5000) if name in ("AR 0.9", "AR 0.99") else (1000,):
            percentages = [
                _measure_coverage(predictor, noise, 4 * run_count, row_count)
                for predictor in PREDICTORS
            ]
            cells = [format_cell(cell) for cell in np.transpose(percentages)]
            target = "88" if name == "AR 0.99" else "93"
            rows.append([name, f"{row_count:,}", *cells[:2], target, *cells[2:]])
    print("\n% coverage of robust 95% intervals.")
    print_table(rows)


def _measure_coverage(
    predictor: str, noise: Callable, run_count: int, row_count: int
) -> np.ndarray:
    """Return the coverage of the mean, and then of an independent row, at 0 and 5 sd."""
    x = PREDICTORS[predictor]((run_count, row_count))
    results = Fleet({predictor: x}, noise(x)).learn_until().get_results()
    new_values = noise(x[:, :1])[:, 0]
    is_covered = []
    for index, new_value in enumerate(new_values):
        points = np.zeros((2, 2, 2))
        points[0, :, 0] = x[index].mean() + np.array([0, 5]) * x[index].std()
        bounds = results.select_series(np.array([index])).predict(points, 0.95).robust
        is_covered.append(
            [
                *((bounds.conf_low < 0) & (bounds.conf_high > 0)),
                *((bounds.pred_low < new_value) & (bounds.pred_high > new_value)),
            ]
        )
    return 100 * np.mean(is_covered, axis=0)
