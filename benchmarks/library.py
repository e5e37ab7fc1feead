"""Times OnlineOLS against statsmodels on batches, and against River on single rows."""

import argparse
import math
import statistics
import time
from collections.abc import Callable

import numpy as np
from river.linear_model import BayesianLinearRegression, LinearRegression
from statsmodels.regression.linear_model import OLS

from streamreg import OnlineOLS

_LEARN_ONE_ROW_COUNT = 100_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="in a batch")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    print(f"Median of {options.runs}, or 100 times as many small fits, after one untimed.\n")
    print("| Job | Predictors | streamreg ns/row | Peer | Peer ns/row | Ratio | Target |")
    print("|---|---|---|---|---|---|---|")
    for build_case, row_count, predictor_count, target in (
        (_build_batch_case, options.rows, 1, 5),
        (_build_batch_case, options.rows, 10, 2),
        (_build_batch_case, 1000, 1, 3),
        (_build_batch_case, 1000, 10, 3),
        (_build_single_row_case, _LEARN_ONE_ROW_COUNT, 1, 1),
        (_build_single_row_case, _LEARN_ONE_ROW_COUNT, 10, None),
        (_build_prediction_case, _LEARN_ONE_ROW_COUNT, 1, 3),
        (_build_prediction_case, _LEARN_ONE_ROW_COUNT, 10, 3),
    ):
        rng = np.random.default_rng(1)
        x = {f"x{i}": rng.normal(size=row_count) for i in range(predictor_count)}
        y = sum(x.values()) + rng.normal(size=row_count)
        name, peer_name, contenders = build_case(f"y ~ {' + '.join(x)}", x, y)
        run_count = options.runs * (
            100 if row_count <= 1000 else 1
        )  # One small fit is too fast to time.
        runs = [[_measure_seconds(entry) for entry in contenders] for _ in range(run_count + 1)][1:]
        streamreg_ns, *peer_times_ns = (
            statistics.median(entry) / row_count * 1e9 for entry in zip(*runs, strict=True)
        )
        ratio = min(peer_times_ns) / streamreg_ns
        result = f"{target}x, {'met' if ratio >= target else 'missed'}" if target else ""
        cells = f"{streamreg_ns:.0f} | {peer_name} | {min(peer_times_ns):.0f} | {ratio:.1f}x"
        print(
            f"| {name}, {row_count:,} rows | {predictor_count} | {cells} | {result} |", flush=True
        )


def _build_batch_case(formula: str, x: dict[str, np.ndarray], y: np.ndarray):
    # The peer's design matrix is built beforehand, and the faster of its two methods is reported.
    design = np.asfortranarray(np.column_stack([*x.values(), np.ones(len(y))]))

    def fit_streamreg() -> float:
        model = OnlineOLS(formula)
        model.learn_many(x, y)
        fit = model.results()
        return [fit.bse, fit.pvalues, fit.rsquared, fit.fvalue][0]["x0"]

    def fit_statsmodels(method: str) -> float:
        fit = OLS(y, design, hasconst=True).fit(method)
        return [fit.bse, fit.pvalues, fit.rsquared, fit.fvalue][0][0]

    if not math.isclose(fit_streamreg(), fit_statsmodels("pinv")):
        raise SystemExit("the two standard errors differ")
    return (
        "learn_many + results",
        "statsmodels",
        [fit_streamreg, lambda: fit_statsmodels("pinv"), lambda: fit_statsmodels("qr")],
    )


def _build_single_row_case(formula: str, x: dict[str, np.ndarray], y: np.ndarray):
    pairs = _list_rows(x, y)

    def update_model(model):
        for features, response in pairs:
            model.learn_one(features, response)
        return model

    contenders = [
        lambda: update_model(OnlineOLS(formula)).results(),
        lambda: update_model(LinearRegression()),
    ]
    return "learn_one", "River", contenders


def _build_prediction_case(formula: str, x: dict[str, np.ndarray], y: np.ndarray):
    pairs = _list_rows(x, y)

    def predict_and_update(model) -> float:
        for features, response in pairs:
            prediction = model.predict_one(features)
            model.learn_one(features, response)
        return prediction

    design = np.column_stack([*x.values(), np.ones(len(y))])
    expected = design[-1] @ np.linalg.lstsq(design[:-1], y[:-1])[0]
    if not math.isclose(predict_and_update(OnlineOLS(formula)), expected):
        raise SystemExit("the last prediction differs from that of NumPy's least squares")
    contenders = [
        lambda: predict_and_update(OnlineOLS(formula)),
        lambda: predict_and_update(BayesianLinearRegression()),
    ]
    return "predict_one + learn_one", "River, Bayesian", contenders


def _list_rows(x: dict[str, np.ndarray], y: np.ndarray) -> list[tuple[dict[str, float], float]]:
    values = np.column_stack(list(x.values())).tolist()
    return list(zip((dict(zip(x, row, strict=True)) for row in values), y.tolist(), strict=True))


def _measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


if __name__ == "__main__":
    main()
