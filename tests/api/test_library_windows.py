"""The library's windows equal the stream processor's, which are tested against offline fits."""

import copy
import pickle

import numpy as np
import pytest
from scipy import signal

from streamreg import OnlineOLS
from streamreg.core.errors import UsageError
from tests.support.harness import ProcessorHarness
from tests.support.samples import encode_message

WINDOWS = [None, {"half_life": "1m"}, {"sliding": "5m"}, {"tumbling": "5m"}, {"rows": 50}]


def generate_ar1_noise(size, rho=0.9, seed=1):
    return signal.lfilter([1], [1, -rho], np.random.default_rng(seed).normal(size=size))


@pytest.mark.parametrize("window", WINDOWS)
def test_the_library_equals_the_processor_across_pickling(window):
    times = np.arange(1000) - np.random.default_rng(1).choice(
        [0, 3, 400], 1000, p=[0.9, 0.09, 0.01]
    )
    x, y = generate_ar1_noise(1000), generate_ar1_noise(1000, seed=2)
    rows = [
        {"t": int(t), "x": a, "y": b} for t, a, b in zip(times, x.tolist(), y.tolist(), strict=True)
    ]
    harness = ProcessorHarness(
        models={"y": {"formula": "y ~ x", "window": window}}, time="t", time_unit="s"
    )
    harness.process_messages([encode_message(**row) for row in rows])

    model = OnlineOLS("y ~ x", time="t", time_unit="s", window=window, ordered=True)
    for row in rows[:400]:
        model.learn_one(row)
    model.learn_many(rows[400:700])
    model = pickle.loads(pickle.dumps(model))
    model.learn_many(rows[700:])
    fit = model.results()
    assert fit.snapshot() == harness.snapshots["y/all"]
    assert [
        window_fit.snapshot() for window_fit in model.closed_windows()
    ] == harness.closed_windows
    assert fit.left_out == len(harness.rejections)
    slope = harness.snapshots["y/all"]["coefficients"][1]
    assert (fit.bse["x"], fit.test("x", method="robust").p_value) == (
        slope["std_error"],
        slope["robust"]["p_value"],
    )
    assert "Residual standard error" in fit.summary()


@pytest.mark.parametrize("window", [None, {"half_life": "200s"}])
def test_robust_predictions_cover_where_classical_ones_do_not(window):
    covered = []
    for seed in range(150):
        model = OnlineOLS("y ~ trend()", time="t", time_unit="s", window=window, ordered=True)
        model.learn_many({"t": np.arange(1000)}, generate_ar1_noise(1000, seed=seed))
        prediction = model.results().predict({"t": 999})
        covered.append(
            [bounds.conf_low < 0 < bounds.conf_high for bounds in (prediction, prediction.robust)]
        )
    classical, robust = np.mean(covered, axis=0)
    assert classical < 0.5 < 0.9 < robust


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize(
    ("formula", "threshold"), [("y ~ trend()", 20), ("log(y) ~ x", {"above": 30, "along": "x"})]
)
def test_a_crossing_equals_that_of_the_processor_across_copies(window, formula, threshold):
    times = np.arange(3, 1003) - np.random.default_rng(1).choice([0, 3], 1000, p=[0.9, 0.1])
    y = 5 + times / 100 + generate_ar1_noise(1000, rho=0.3) / 10
    rows = [{"t": t, "x": t / 7, "y": y} for t, y in zip(times.tolist(), y.tolist(), strict=True)]
    settings, time = {"window": window, "threshold": threshold}, {"time": "t", "time_unit": "s"}
    harness = ProcessorHarness(models={"y": {"formula": formula} | settings}, **time)
    harness.process_messages([encode_message(**row) for row in rows])

    model = OnlineOLS(formula, **settings, **time)
    assert model.results().crossing.state == "undetermined"
    model.learn_many(rows[:200])
    model = OnlineOLS.from_bytes(model.to_bytes())
    for row in rows[200:700]:
        model.learn_one(row)
    model = copy.deepcopy(model)
    model.learn_many(rows[700:])
    fits = [*model.closed_windows(), model.results()]
    assert [fit.snapshot() | {"model": "y"} for fit in fits] == [
        *harness.closed_windows,
        harness.snapshots["y/all"],
    ]
    assert fits[-1].crossing.state == "approaching"


@pytest.mark.parametrize("outliers", ["keep", "auto"])
def test_only_a_pickle_keeps_the_closed_windows_that_have_not_been_read(outliers):
    model = OnlineOLS(
        "y ~ t", time="t", time_unit="s", window={"tumbling": "1m"}, outliers=outliers
    )
    for t, y in enumerate(generate_ar1_noise(300).tolist()):
        model.learn_one({"t": t}, y)
        if t == 100:
            assert len(model.closed_windows()) == 1
    restored = pickle.loads(pickle.dumps(model))
    assert OnlineOLS.from_bytes(model.to_bytes()).closed_windows() == []
    actual, expected = (
        [
            (fit.snapshot(), fit.predict({"t": fit.snapshot()["coefficients"][1]["mean"]}))
            for fit in fits
        ]
        for fits in (restored.closed_windows(), model.closed_windows())
    )
    assert len(actual) == 3
    assert actual == expected


def test_a_sequential_test_agrees_with_its_interval():
    model = OnlineOLS("y ~ x", ordered=True)
    model.learn_many({"x": generate_ar1_noise(31)}, generate_ar1_noise(31, seed=2))
    assert model.results().test("x", method="sequential").reason == "too_few_rows"
    model.learn_many({"x": generate_ar1_noise(2000, seed=3)}, generate_ar1_noise(2000, seed=4))
    fit = model.results()
    for bound in fit.conf_int(0.1, method="sequential")["x"]:
        assert fit.test("x", bound, method="sequential").p_value == pytest.approx(0.1)


def test_unsupported_window_operations_raise():
    model = OnlineOLS("y ~ x", window={"rows": 5})
    assert model.results().status == "insufficient_data"
    for call, expected_message in [
        (lambda: model.learn_one({"x": 1}, 1, w=2), "no weights"),
        (lambda: model.merge(model), "cannot be merged"),
        (lambda: model.results().test("x", method="sequential"), "has classical, robust"),
        (lambda: OnlineOLS("y ~ x", window={"sliding": "1h"}), "needs times"),
        (lambda: OnlineOLS("y ~ x", threshold=8), "or another term as `along`"),
        (lambda: OnlineOLS("y ~ x", threshold={"abve": 8}), "unknown key 'abve'"),
        (lambda: OnlineOLS("y ~ x", threshold="high"), "must be a finite number"),
    ]:
        with pytest.raises(UsageError, match=expected_message):
            call()
