"""`fit` on generated designs as ill-conditioned as NIST's, against rational arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest

from tests.api.exact import compute_exact_fit
from tests.cli.runner import get_estimates, run_cli
from tests.cli.test_fit_nist import build_polynomial_formula, count_correct_digits

# The least that the NIST data sets get, for estimates and for standard errors.
MIN_ESTIMATE_DIGITS, MIN_ERROR_DIGITS = 13, 12
# The condition numbers of NIST's design matrices, rounded up.
FILIP_CONDITION, PONTIUS_CONDITION, LONGLEY_CONDITION, WAMPLER_CONDITION = 2e15, 2e13, 5e9, 7e6


def assert_fit_is_exact(formula, columns, predictor_rows, min_condition, has_intercept=True):
    """Compare `fit` of `columns` with the exact regression of their y on `predictor_rows`."""
    design = np.array([[1] * has_intercept + list(row) for row in predictor_rows], float)
    assert np.linalg.cond(design) >= min_condition
    rows = [(*row, y, 1) for row, y in zip(predictor_rows, columns["y"].tolist(), strict=True)]
    exact = compute_exact_fit(rows, has_intercept)
    mse = exact.sse / (len(rows) - len(exact.params))
    expected_errors = [math.sqrt(mse * variance) for variance in exact.unit_variances]

    lines = [columns, *np.column_stack(list(columns.values())).tolist()]
    table = "\n".join(",".join(map(str, line)) for line in lines)
    snapshot = run_cli("fit", "-", formula, "--json", stdin=table.encode()).snapshot
    errors = [coefficient["std_error"] for coefficient in snapshot["coefficients"]]
    assert count_correct_digits(get_estimates(snapshot), exact.params) >= MIN_ESTIMATE_DIGITS
    assert count_correct_digits(errors, expected_errors) >= MIN_ERROR_DIGITS


def assert_polynomial_fit_is_exact(x, y, degree, min_condition):
    powers = [[Fraction(value) ** (i + 1) for i in range(degree)] for value in x.tolist()]
    assert_fit_is_exact(build_polynomial_formula(degree), {"x": x, "y": y}, powers, min_condition)


def test_tenth_degree_polynomial_like_filip():
    rng = np.random.default_rng(1)
    x = rng.uniform(3.2, 9.2, 60).round(6)
    y = (1 + np.tanh(2 * (x - 6)) / 10 + rng.normal(0, 0.003, 60)).round(4)
    assert_polynomial_fit_is_exact(x, y, 10, FILIP_CONDITION)


@pytest.mark.parametrize("noise_sd", [0, 1e3, 1e5, 1e7, 1e9])
def test_fifth_degree_polynomial_like_wampler(noise_sd):
    x = np.arange(25.0)
    noise = np.random.default_rng(2).normal(0, noise_sd, 25).round()
    y = np.polyval([1, -2, 3, 1, -1, 2], x) + noise
    assert_polynomial_fit_is_exact(x, y, 5, WAMPLER_CONDITION)


def test_quadratic_in_large_values_like_pontius():
    x = np.tile(np.arange(1, 21) * 2e5, 2)
    y = (1e-3 + 5e-7 * x - 2e-15 * x**2 + np.random.default_rng(3).normal(0, 2e-4, 40)).round(5)
    assert_polynomial_fit_is_exact(x, y, 2, PONTIUS_CONDITION)


@pytest.mark.parametrize("has_intercept", [True, False])
def test_collinear_trends_like_longley(has_intercept):
    rng, year = np.random.default_rng(4), np.arange(2001.0, 2017.0)
    growth = 1 + (year[:, None] - 2001) / 30 + rng.normal(0, 0.001, (16, 5))
    predictors = np.column_stack([(growth * [90, 4e5, 3e3, 2e3, 1e5]).round(1), year])
    y = (predictors @ [12, -0.04, -2, -1, 0.05, 1500] + rng.normal(0, 300, 16)).round()
    columns = dict(zip("abcdef", predictors.T, strict=True)) | {"y": y}
    formula, min_condition = ("y ~ .", LONGLEY_CONDITION) if has_intercept else ("y ~ . - 1", 1e6)
    assert_fit_is_exact(formula, columns, predictors.tolist(), min_condition, has_intercept)
