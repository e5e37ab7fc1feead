"""Measures error rates at alpha 5%. A cell is: time as the predictor / an AR 0.9 covariate."""

import argparse

from benchmarks.calibration import all_history, designs, half_life_power
from benchmarks.forecast_calibration import study_forecasts
from benchmarks.simulation import set_seed

STUDIES = {
    "false-rejections": all_history.study_false_rejections,
    "long-series": all_history.study_long_series,
    "daily-cycle": all_history.study_daily_cycle,
    "power": all_history.study_power,
    "coverage": all_history.study_coverage,
    "designs": designs.study_designs,
    "migration": designs.study_migration,
    "half-life-power": half_life_power.study_half_life_power,
    "forecasts": study_forecasts,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--runs", type=int, default=500, help="series; cheap studies use up to 8x")
    parser.add_argument("--seed", type=int, default=2027)
    options = parser.parse_args()
    print(__doc__)
    for study in options.studies:
        set_seed(options.seed)
        STUDIES[study](options.runs)


if __name__ == "__main__":
    main()
