"""Robust and sequential estimates from segments that are built directly from rows."""

import numpy as np
import pytest

from streamreg.stats.robust import RobustEstimates
from streamreg.stats.sequential import SequentialEstimates
from tests.stats.robust_oracle import compute_expected_p_values, estimate_coefficients

pytestmark = pytest.mark.filterwarnings("error")
BOUNDS = np.arange(0, 601, 20)


def simulate_rows(row_count: int, predictor_count: int, seed: int = 0) -> np.ndarray:
    """Return predictors and a response that are each a random walk plus white noise."""
    steps, noise = np.random.default_rng(seed).normal(size=(2, row_count, predictor_count + 1))
    return 0.1 * steps.cumsum(axis=0) + noise + 0.5


def compute_p_values(estimates: RobustEstimates | SequentialEstimates) -> np.ndarray:
    return estimates.compute_t_test(0.0, "two-sided")[1][0]


@pytest.mark.parametrize("half_life_rows", [np.inf, 80])
@pytest.mark.parametrize(
    ("predictor_count", "has_intercept"), [(0, True), (1, True), (1, False), (2, True), (2, False)]
)
@pytest.mark.parametrize(
    "bounds", [BOUNDS, np.arange(11), np.array([0, 30, 45, 100, 130]), np.arange(0, 65, 2)]
)
def test_p_values_match_the_oracle(bounds, predictor_count, has_intercept, half_life_rows):
    rows = simulate_rows(bounds[-1], predictor_count, seed=len(bounds))
    weights = 1e6 * 2 ** (np.arange(len(rows)) / half_life_rows)
    np.testing.assert_allclose(
        compute_p_values(estimate_coefficients(rows, bounds, has_intercept, weights)),
        compute_expected_p_values(rows, bounds, has_intercept, weights),
        rtol=1e-7,
    )


@pytest.mark.parametrize("is_sequential", [False, True])
def test_interval_p_value_and_critical_value_agree(is_sequential):
    estimates = estimate_coefficients(simulate_rows(600, 1), BOUNDS)
    if is_sequential:
        estimates = SequentialEstimates(estimates, np.array([600]))
    slope = estimates.select_coefficient(1)
    low, high = (bound.item() for bound in slope.compute_interval(0.9))
    statistic, p_value = slope.compute_t_test(low, "two-sided")
    assert p_value.item() == pytest.approx(0.1, rel=1e-9)
    assert statistic.item() == pytest.approx(slope.compute_critical_value(0.05).item(), rel=1e-9)
    assert slope.compute_t_test(low, "greater")[1].item() == pytest.approx(0.05, rel=1e-9)
    assert slope.compute_t_test(high, "less")[1].item() == pytest.approx(0.05, rel=1e-9)
    assert slope.compute_t_test(high, "greater")[1].item() > 0.94


def test_sequential_tests_start_at_32_rows():
    robust = estimate_coefficients(simulate_rows(32, 1), np.arange(33))
    early = SequentialEstimates(robust, np.array([31]))
    assert np.isnan([*early.compute_t_test(0.0, "less"), *early.compute_interval(0.95)]).all()
    assert np.isfinite(compute_p_values(SequentialEstimates(robust, np.array([32])))).all()


def test_collinear_predictors_and_a_near_perfect_fit_keep_their_digits():
    # Multiples of 1/1024 keep the ill-conditioned transformation exact.
    rows = np.round(simulate_rows(600, 2) * 1024) / 1024
    first, second, response = rows.T
    transformed = np.column_stack(
        [1.8e9 + first, 2.0**24 * first + second, 2.0**28 * first + response]
    )
    expected = estimate_coefficients(rows, BOUNDS).compute_margin(0.95)[0, 2]
    actual = estimate_coefficients(transformed, BOUNDS).compute_margin(0.95)[0, 2]
    assert actual == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("scale", [1e-90, 1e90])
def test_p_values_do_not_depend_on_units(scale):
    rows = simulate_rows(600, 1)
    np.testing.assert_allclose(
        compute_p_values(estimate_coefficients(rows * [1 / scale, scale], BOUNDS)),
        compute_p_values(estimate_coefficients(rows, BOUNDS)),
        rtol=1e-8,
    )


@pytest.mark.parametrize("multiplier", [0.0, 2.0])
def test_an_aliased_predictor_is_undefined_and_changes_nothing_else(multiplier):
    rows = simulate_rows(600, 1)
    aliased = np.insert(rows, 1, multiplier * rows[:, 0], axis=1)
    expected = [*compute_p_values(estimate_coefficients(rows, BOUNDS)), np.nan]
    np.testing.assert_allclose(compute_p_values(estimate_coefficients(aliased, BOUNDS)), expected)


def test_a_perfect_fit_has_no_error_and_no_test():
    x = np.arange(5.0)
    estimates = estimate_coefficients(np.column_stack([x, 3 * x + 1]), np.arange(6))
    assert estimates.std_error.tolist() == [[0, 0]]
    np.testing.assert_array_equal(estimates.compute_interval(0.95), [[[1, 3]], [[1, 3]]])
    assert np.isnan(compute_p_values(estimates)).all()


@pytest.mark.parametrize("has_intercept", [True, False])
def test_a_predictor_that_varies_in_one_segment_has_about_the_classical_error(has_intercept):
    rows = np.zeros((600, 2))
    rows[45:54, 0], rows[:, 1] = 1, np.random.default_rng(3).normal(size=600)
    std_error = estimate_coefficients(rows, BOUNDS, has_intercept).std_error[0, -1]
    assert 0.28 < std_error < 0.67  # The true one is 1/3.


def test_residuals_that_cancel_in_every_segment_give_a_positive_error():
    estimates = estimate_coefficients(np.tile([[4.0], [6.0]], (300, 1)), BOUNDS)
    low, high = estimates.compute_interval(0.95)
    assert 4.9 < low.item() < 5 < high.item() < 5.1


def test_a_model_of_100_terms_has_about_the_classical_errors():
    rows = np.random.default_rng(4).normal(size=(600, 101))
    estimates = estimate_coefficients(rows, BOUNDS)
    assert np.median(estimates.std_error) == pytest.approx(500**-0.5, rel=0.2)


def test_segments_without_weight_are_ignored():
    rows, weights = simulate_rows(600, 1), np.repeat([0.0, 1.0], [100, 500])
    np.testing.assert_allclose(
        compute_p_values(estimate_coefficients(rows, BOUNDS, weights=weights)),
        compute_p_values(estimate_coefficients(rows[100:], BOUNDS[5:] - 100)),
    )


@pytest.mark.parametrize(
    ("row_count", "bounds"),
    [(7, np.arange(8)), (600, BOUNDS[::10]), (600, BOUNDS[-1:]), (5000, 4400 + BOUNDS)],
    ids=["few rows", "few segments", "no segments", "few rows since an upgrade"],
)
def test_figures_are_undefined_without_enough_data(row_count, bounds):
    estimates = estimate_coefficients(simulate_rows(row_count, 1), bounds)
    figures = [estimates.std_error, estimates.df, estimates.persistence]
    figures += [*estimates.compute_t_test(0.0, "less"), *estimates.compute_interval(0.95)]
    assert np.isnan(figures).all()
