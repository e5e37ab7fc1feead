import inspect
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from river import checks, compose, evaluate, metrics, preprocessing

from streamreg import OnlineOLS, UsageError
from streamreg.compat import RiverRegressor


def generate_rows(row_count=80):
    random = np.random.default_rng(5)
    a, b, noise = random.normal(size=(3, row_count))
    modes = np.r_[["low"] * 20, random.choice(["low", "high", "off"], row_count - 20)]
    frame = pd.DataFrame({"a": a, "b": b, "mode": modes})
    return frame, 5 + 2 * a - b + 3 * (modes == "high") + noise / 10


def test_it_takes_the_arguments_of_online_ols():
    expected, actual = (inspect.signature(each).parameters for each in (OnlineOLS, RiverRegressor))
    assert list(actual.values())[1:] == list(expected.values())[1:]
    assert RiverRegressor("y ~ a", window={"rows": 5}).clone().window == {"rows": 5}


def test_it_passes_the_checks_of_river():
    checks.check_estimator(RiverRegressor())


@pytest.mark.parametrize("formula", [None, "y ~ a + b", "a + b", "target ~ ."])
def test_progressive_validation_scores_the_fit_before_each_row(formula):
    frame, y = generate_rows()
    design = np.column_stack([frame.a, frame.b, np.ones(len(y))])
    expected = [0, y[0], y[:2].mean()]
    expected += [design[n] @ np.linalg.lstsq(design[:n], y[:n])[0] for n in range(3, len(y))]
    pipeline = compose.Select("a", "b") | RiverRegressor(formula)
    rows = zip(frame.to_dict("records"), y, strict=True)
    score = evaluate.progressive_val_score(rows, pipeline.clone(), metrics.MAE())
    assert score.get() == pytest.approx(np.abs(y - expected).mean())


def test_features_that_appear_later_were_zero_before():
    frame, y = generate_rows()
    encoder = compose.Select("mode") | preprocessing.OneHotEncoder(drop_zeros=True)
    pipeline = (compose.Select("a", "b") + encoder) | RiverRegressor()
    factor = RiverRegressor(levels={"mode": ["low", "high", "off"]})
    for row, target in zip(frame.to_dict("records"), y, strict=True):
        pipeline.learn_one(row, target)
    factor.learn_many(frame, pd.Series(y))
    design = pd.get_dummies(frame).to_numpy(float)
    expected = design @ np.linalg.lstsq(design, y)[0]
    pipeline = pickle.loads(pickle.dumps(pipeline))
    assert [*map(pipeline.predict_one, frame.to_dict("records"))] == pytest.approx(expected)
    assert factor.predict_many(frame).to_list() == pytest.approx(expected)

    windowed = RiverRegressor(window={"rows": 9})
    windowed.learn_one({"a": 1}, 1)
    with pytest.raises(UsageError, match=r"\['b'\] did not occur in the first row"):
        windowed.learn_one({"a": 1, "b": 2}, 1)


def test_a_named_feature_is_missing_where_it_is_absent():
    regressor = RiverRegressor("y ~ a")
    with pytest.raises(UsageError, match="x has no 'a'"):
        regressor.learn_one({"A": 1}, 1)
    for x, y in [({"a": 1}, 2), ({}, 12), ({"a": 2, "b": 0}, 4)]:
        regressor.learn_one(x, y)
    assert [regressor.predict_one(x) for x in ({"a": 4}, {})] == [8, 6]


def test_it_predicts_the_target_of_a_transformed_response():
    regressor = RiverRegressor("log(y) ~ a")
    for a in range(3):
        regressor.learn_one({"a": a}, 2**a)
    assert regressor.predict_one({"a": 5}) == pytest.approx(32)
    with pytest.raises(UsageError, match=r"the response is I\(y/a\)"):
        RiverRegressor("I(y/a) ~ b").learn_one({"a": 1, "b": 1}, 1)


@pytest.mark.parametrize(
    ("name", "other_library"), [("RiverRegressor", "sklearn"), ("SklearnRegressor", "river")]
)
def test_an_adapter_does_not_need_the_other_library(name, other_library):
    code = f"import sys; sys.modules[{other_library!r}] = None; from streamreg.compat import {name}"
    subprocess.run([sys.executable, "-c", f"{code}; {name}()"], check=True)
