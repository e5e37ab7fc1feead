import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from streamreg import UsageError
from streamreg.compat import SklearnRegressor
from tests.compat.test_river import generate_rows

FRAME, Y = generate_rows()
NUMBERS = FRAME[["a", "b"]]


def test_it_passes_the_checks_of_scikit_learn():
    check_estimator(SklearnRegressor(), on_skip=None)


@pytest.mark.parametrize("formula", [None, "y ~ a + b", "y ~ x0 + x1", "y ~ ."])
@pytest.mark.parametrize("features", [NUMBERS, NUMBERS.to_numpy()], ids=["frame", "array"])
def test_cross_validation_after_a_scaler_equals_that_of_linear_regression(formula, features):
    pipeline = make_pipeline(StandardScaler(), SklearnRegressor(formula))
    expected = cross_val_score(LinearRegression(), features, Y, cv=3)
    assert cross_val_score(clone(pipeline), features, Y, cv=3) == pytest.approx(expected)


def test_weighted_partial_fits_equal_one_fit():
    weights = np.random.default_rng(6).lognormal(size=len(Y))
    regressor = SklearnRegressor().fit(NUMBERS[:9], -Y[:9])
    regressor.fit(NUMBERS[:30], Y[:30], sample_weight=weights[:30])
    regressor = pickle.loads(pickle.dumps(regressor))
    regressor.partial_fit(NUMBERS[30:], pd.Series(Y[30:]), sample_weight=weights[30:])
    expected = LinearRegression().fit(NUMBERS, Y, sample_weight=weights)
    assert regressor.coef_ == pytest.approx(expected.coef_)
    assert regressor.intercept_ == pytest.approx(expected.intercept_)
    assert regressor.predict(NUMBERS) == pytest.approx(expected.predict(NUMBERS))


def test_a_grid_search_chooses_among_formulas():
    grid = {"formula": ["y ~ 1", "y ~ a + b", "y ~ a + b + factor(mode)"]}
    search = GridSearchCV(SklearnRegressor(), grid, cv=3, error_score="raise").fit(FRAME, Y)
    assert search.best_params_ == {"formula": "y ~ a + b + factor(mode)"}


@pytest.mark.parametrize(
    ("features", "expected_terms"),
    [
        (FRAME, ["modelow", "modeoff"]),
        (pl.DataFrame(FRAME.to_dict("list")), ["modelow", "modeoff"]),
        (
            FRAME.astype({"mode": pd.CategoricalDtype(["off", "low", "high"])}),
            ["modelow", "modehigh"],
        ),
    ],
)
def test_levels_are_found_in_the_rows(features, expected_terms):
    regressor, design = SklearnRegressor().fit(features, Y), pd.get_dummies(FRAME)
    assert list(regressor.model_.results().params)[3:] == expected_terms
    expected = LinearRegression().fit(design, Y).predict(design)
    assert regressor.predict(features) == pytest.approx(expected)


def test_the_response_may_be_a_column_and_is_predicted_in_its_own_unit():
    regressor = SklearnRegressor("log(power) ~ a + b").fit(NUMBERS.assign(power=np.exp(Y)))
    expected = np.exp(LinearRegression().fit(NUMBERS, Y).predict(NUMBERS))
    assert regressor.predict(NUMBERS[["b", "a"]]) == pytest.approx(expected)


def test_columns_without_names_must_match_the_fields():
    with pytest.raises(UsageError, match=r"X has 2 columns without names; .* \['a'\]"):
        SklearnRegressor("y ~ a").fit(NUMBERS.to_numpy(), Y)
