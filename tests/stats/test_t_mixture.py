"""Mixtures of t distributions, against SciPy's t distribution."""

import numpy as np
import pytest
from scipy import stats

from streamreg.stats.t_mixture import TMixture


@pytest.fixture
def mixture() -> TMixture:
    rng = np.random.default_rng(1)
    shape = 300, 2, 4
    probability = np.exp(rng.uniform(-30, 0, (300, 4)))
    return TMixture(
        probability / probability.sum(axis=1, keepdims=True),
        10 ** rng.uniform(-3, 3, shape),
        rng.uniform(1, 33, shape),
    )


def compute_expected_tail(mixture: TMixture, values: np.ndarray) -> np.ndarray:
    tails = stats.t.sf(values[..., None] / mixture.scale, mixture.df)
    return (mixture.probability[:, None] * tails).sum(axis=2)


def test_upper_tail_matches_scipy(mixture):
    rng = np.random.default_rng(2)
    values = rng.normal(size=(300, 2)) * 10 ** rng.uniform(-3, 6, (300, 2))
    values[0] = 0, np.inf
    expected = compute_expected_tail(mixture, values)
    np.testing.assert_allclose(mixture.compute_upper_tail(values), expected, rtol=1e-9)


@pytest.mark.parametrize("tail_probability", [1e-40, 1e-6, 0.025, 0.4999, 0.5, 0.9])
def test_quantile_inverts_the_upper_tail(mixture, tail_probability):
    quantiles = mixture.compute_upper_quantile(tail_probability)
    np.testing.assert_allclose(
        compute_expected_tail(mixture, quantiles), tail_probability, rtol=1e-9
    )
