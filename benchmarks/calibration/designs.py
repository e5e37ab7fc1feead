"""False rejections in windows, with many predictors, at irregular times and after a migration."""

from collections.abc import Callable

import numpy as np

from benchmarks.calibration.all_history import NOISE, build_fleet
from benchmarks.calibration.fleet import Fleet, format_cell
from benchmarks.report import print_table
from benchmarks.simulation import PREDICTORS, build_ar1_plus_white_noise, simulate_ar1

_NOISE_NAMES = ("AR 0", "AR 0.9", "AR 0.99 + white", "noise grows with x")
# Each window, and the number of rows after which it is read.
_WINDOWS = (
    ({"rows": 10}, 10),
    ({"rows": 100}, 130),
    ({"rows": 1000}, 1100),
    ({"tumbling": "1000s"}, 1000),
    ({"sliding": "1200s"}, 1200),
    ({"sliding": "1200s", "step": "600s"}, 1200),
    ({"half_life": "30s"}, 400),
    ({"half_life": "100s"}, 1200),
    ({"half_life": "300s"}, 3000),
)


def study_designs(run_count: int) -> None:
    run_count *= 2
    rows = [["Design", *_NOISE_NAMES]]

    def add_row(label: str, measure: Callable[[Callable], list[float]]) -> None:
        rows.append([label, *(format_cell(measure(NOISE[name])) for name in _NOISE_NAMES)])

    for window, row_count in _WINDOWS:
        add_row(
            "`" + ", ".join(f"{key}: {value}" for key, value in window.items()) + "`",
            lambda noise, window=window, shape=(run_count, row_count): [
                build_fleet(predictor, noise, shape, window=window)
                .learn_until()
                .measure_rejection_percent()
                for predictor in PREDICTORS
            ],
        )
    add_row("Time and nine covariates", lambda noise: _measure_ten_predictors(noise, run_count))
    add_row("Irregular times", lambda noise: _measure_irregular_times(noise, run_count))
    print("\n% of series whose robust test rejects a true null, at one look.")
    print_table(rows)


def _measure_ten_predictors(noise: Callable, run_count: int) -> list[float]:
    shape = run_count, 1000
    covariates = {f"x{index}": simulate_ar1(0.9, shape) for index in range(9)}
    predictors = {"time": PREDICTORS["time"](shape), **covariates}
    fleet = Fleet(predictors, noise(covariates["x0"])).learn_until()
    return [fleet.measure_rejection_percent(term_index=index) for index in (0, 1)]


def _measure_irregular_times(noise: Callable, run_count: int) -> list[float]:
    """Sample 1,000 of 4,000 seconds, at a rate that varies 20-fold and with one long outage."""
    rates = np.exp(1.5 * np.sin(np.arange(4000) / 130))
    rates[2500:3300] = 0
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.choice(4000, 1000, replace=False, p=rates / rates.sum()))
    percentages = []
    for predictor, simulate_predictor in PREDICTORS.items():
        x = simulate_predictor((run_count, 4000))
        fleet = Fleet({predictor: x[:, seconds]}, noise(x)[:, seconds], times_seconds=seconds)
        percentages.append(fleet.learn_until().measure_rejection_percent())
    return percentages


def study_migration(run_count: int) -> None:
    old_row_count, shape = 20_000, (run_count, 25_000)
    noises = {name: NOISE[name] for name in ("AR 0", "AR 0.9", "AR 0.99", "AR 0.999 + white")}
    noises["AR 0.9999 + white"] = build_ar1_plus_white_noise(0.9999)
    rows = [["Noise", "Robust", "Width ratio", "Sequential, ever"]]
    for name, noise in noises.items():
        cells = []
        for predictor, simulate_predictor in PREDICTORS.items():
            x = simulate_predictor(shape)
            y = noise(x)
            migrated, reference = (
                Fleet({predictor: x}, y).learn_until(old_row_count) for _ in range(2)
            )
            migrated.discard_segments()
            margin, reference_margin = (
                fleet.learn_until(old_row_count + 1000)
                .get_results()
                .get_estimates("robust")
                .compute_margin(0.95)[:, 1]
                for fleet in (migrated, reference)
            )
            ratio = np.median(margin / reference_margin)
            cells.append(
                [migrated.measure_rejection_percent(), ratio, migrated.measure_ever_percent()]
            )
        rows.append([name, *map(format_cell, np.transpose(cells))])
    print(
        "\nSeries migrated at 20,000 rows: % that reject a true null 1,000 rows later, the median"
    )
    print("width of the interval then against no migration, and % that reject in the next 4,000.")
    print_table(rows)
