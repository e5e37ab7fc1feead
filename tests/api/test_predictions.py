"""`predict_one` and `predict_many` equal `results().predict`, and change nothing."""

import math
import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamreg import ExtrapolationWarning, OnlineOLS, UsageError
from streamreg.api import online, window_suffixes
from tests.api.exact import compute_exact_fit

TIME = {"time": "t", "time_unit": "s"}
MODELS = {
    "unordered": {"formula": "y ~ a + b"},
    "no intercept": {"formula": "y ~ a + b - 1"},
    "mean": {"formula": "y ~ 1"},
    "transformed": {"formula": "log(y) ~ sqrt(a) + a:b"},
    "response of two fields": {"formula": "I(y - b) ~ a"},
    "trend": {"formula": "y ~ trend()", **TIME},
    "cumulative": {"formula": "y ~ a", "ordered": True, **TIME},
    "half_life": {"formula": "y ~ a", "window": {"half_life": "20s"}, **TIME},
    "sliding": {"formula": "y ~ trend()", "window": {"sliding": "30s", "step": "3s"}, **TIME},
    "tumbling": {"formula": "y ~ a", "window": {"tumbling": "25s"}, **TIME},
    "rows": {"formula": "y ~ a", "window": {"rows": 9}},
    "timed rows": {"formula": "y ~ a", "window": {"rows": 20}, **TIME},
    "factor": {"formula": "y ~ a + factor(mode)", "levels": {"mode": ["on", "off", "absent"]}},
    "decayed factor": {
        "formula": "y ~ mode",
        "levels": {"mode": ["off", "on"]},
        "window": {"half_life": "1s"},
        **TIME,
    },
    "where": {"formula": "y ~ a", "where": 'b > -1 & (mode == "on" | diff(a) < 2)'},
    "lags": {"formula": "y ~ lag(y) + diff(a)"},
    "timed lags": {"formula": "y ~ lag(a, 2)", "window": {"rows": 20}, **TIME},
    "outliers": {"formula": "y ~ a", "outliers": "auto", "window": {"rows": 20}},
    "outliers at levels": {
        "formula": "y ~ log(a) + mode",
        "levels": {"mode": ["on", "off"]},
        "outliers": "auto",
    },
}


def generate_rows(row_count):
    """Rows with tied, late and missing times, gaps, and missing, huge and gross values."""
    random = np.random.default_rng(1)
    steps = random.choice([0, 1, 2, 70], row_count, p=[0.2, 0.6, 0.19, 0.01])
    delays = random.choice([0, 4, 50], row_count, p=[0.92, 0.05, 0.03])
    a, b, noise = random.normal(size=(3, row_count))
    columns = {"t": 1_800_000_000 + steps.cumsum() - delays, "a": a + 2, "b": b}
    columns["mode"] = random.choice(["on", "off"], row_count)
    rows = pl.DataFrame(columns | {"y": 9 + a - b + noise}).to_dicts()
    faults = [("a", math.nan), ("y", 1e200), ("t", None), ("a", None), ("y", 1e20), ("a", math.inf)]
    for row, (name, value) in zip(rows[11::23], faults, strict=False):
        row[name] = value
    return rows


def predict_with_results(model, x):
    with warnings.catch_warnings(action="ignore", category=ExtrapolationWarning):
        return model.results().predict(x).estimate


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", MODELS)
def test_predictions_equal_those_of_results_and_change_nothing(name, monkeypatch):
    monkeypatch.setattr(online, "_ROW_BUFFER_BYTES", 1500)
    monkeypatch.setattr(window_suffixes, "_MAX_ROW_SUFFIX_BYTES", 1600)
    model, control_model = OnlineOLS(**MODELS[name]), OnlineOLS(**MODELS[name])
    rows, estimates, expected = generate_rows(160), [], []
    for index, row in enumerate(rows):
        if index % 50 < 40:  # The others make `predict_one` catch up.
            estimate = model.predict_one(row)
            if index % 3 == 0 or index < 6:
                estimates.append(estimate)
                expected.append(predict_with_results(control_model, row))
        for each in (model, control_model):
            each.learn_one(row)
    assert {type(estimate) for estimate in estimates} == {float}
    assert np.isfinite(expected).sum() > 25
    assert estimates == pytest.approx(expected, rel=1e-14, nan_ok=True)
    assert model.to_bytes() == control_model.to_bytes()
    frame = pl.DataFrame(rows[-5:])
    assert model.predict_many(frame).shape == (5,)
    np.testing.assert_array_equal(model.predict_many(frame), predict_with_results(model, frame))


@pytest.mark.parametrize("formula", ["y ~ a", "y ~ lag(a)"])
def test_predictions_omit_the_rows_beyond_the_sigma_limit(formula):
    """Many residuals are just either side of a limit this low."""
    random = np.random.default_rng(5)
    model, control_model = (OnlineOLS(formula, outliers={"sigma": 2}) for _ in range(2))
    estimates, expected = [], []
    for a, noise in random.normal(size=(120, 2)).tolist():
        row = {"a": a, "y": a + noise}
        estimates.append(model.predict_one(row))
        expected.append(control_model.predict_many(row).item())
        model.learn_one(row)
        control_model.learn_many(row)
    assert control_model.results().left_out >= 4
    assert estimates == pytest.approx(expected, rel=1e-12, nan_ok=True)


def test_predictions_omit_the_rows_that_screening_rejects():
    """Spikes of every size, some just either side of the limit, on a trend that widens it."""
    random = np.random.default_rng(3)
    model, control_model = (OnlineOLS("y ~ a", outliers="auto") for _ in range(2))
    spikes = np.zeros(320)
    spikes[20::20] = np.geomspace(3e4, 30, 15)
    for index, spike in enumerate(spikes.tolist()):
        row = {"a": index / 50, "y": index / 50 + random.normal() + spike}
        estimate = model.predict_one(row)
        if index % 20 == 2 and index > 20:
            assert estimate == pytest.approx(predict_with_results(control_model, row), rel=1e-14)
        for each in (model, control_model):
            each.learn_one(row)
    assert 0 < model.results().left_out < 15


def test_a_weighted_prediction_far_from_the_origin_is_exact():
    random, model = np.random.default_rng(2), OnlineOLS("y ~ a + b")
    a, b, noise = random.normal(size=(3, 30))
    rows = np.column_stack([a + 1.8e9, b * 1e-7, 3 * a + noise, random.lognormal(size=30)]).tolist()
    model.learn_one({"a": 0, "b": 0}, 1e9, w=0)
    for index, (a, b, y, w) in enumerate(rows):
        if index > 3:
            intercept, *slopes = compute_exact_fit(rows[:index]).params
            expected = intercept + slopes[0] * Fraction(a) + slopes[1] * Fraction(b)
            assert model.predict_one({"a": a, "b": b}) == pytest.approx(float(expected), rel=1e-15)
        model.learn_one({"a": a, "b": b}, y, w)


def test_a_prediction_is_nan_where_the_rows_do_not_determine_it():
    model = OnlineOLS("y ~ a + b")
    for a in range(5):
        assert math.isnan(model.predict_one({"a": 9, "b": 1})) == (a < 3)
        model.learn_one({"a": a, "b": 1}, 2 * a)
    assert model.predict_one({"a": 9, "b": 1}) == 18
    assert math.isnan(model.predict_one({"a": 9, "b": 2}))


def test_a_point_is_converted_or_refused_as_in_a_batch():
    model = OnlineOLS("y ~ a")
    model.learn_many({"a": [0, 1, 2]}, [1, 3, 5])
    for x in ({"a": True}, {"a": [1]}, pd.Series({"a": 1}), pd.DataFrame({"a": [1]})):
        assert model.predict_one(x) == 3
    for x, expected_message in [
        ({"b": 1}, "x has no 'a'"),
        ({"a": "1"}, "a has the value '1', which is not a number"),
        ({"a": [1, 2]}, "x has 2 rows; expected one, or use predict_many"),
    ]:
        with pytest.raises(UsageError, match=expected_message):
            model.predict_one(x)
