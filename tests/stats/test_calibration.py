"""A short seeded calibration, whose bounds allow for sampling error."""

import numpy as np
import pytest
from scipy import signal

from benchmarks.calibration.fleet import Fleet
from streamreg import OnlineOLS

pytestmark = pytest.mark.filterwarnings("error")


def simulate_noise(rho: float, shape: tuple[int, int], seed: int) -> np.ndarray:
    """Return stationary AR(1) series of variance 1."""
    first, shocks = np.split(np.random.default_rng(seed).normal(size=shape), [1], axis=1)
    return signal.lfilter([1], [1, -rho], np.hstack([first, np.sqrt(1 - rho**2) * shocks]))


def build_time(shape: tuple[int, int]) -> np.ndarray:
    return np.broadcast_to(np.arange(float(shape[1])), shape)


@pytest.mark.parametrize(("rho", "white_sd"), [(0.0, 0), (0.9, 0), (0.99, 1), (0.999, 1)])
def test_a_robust_test_rarely_finds_a_trend_in_noise(rho, white_sd):
    shape = 600, 1000
    y = simulate_noise(rho, shape, 1) + white_sd * simulate_noise(0, shape, 2)
    assert 1 < Fleet({"time": build_time(shape)}, y).learn_until().measure_rejection_percent() < 10


def test_a_robust_test_allows_for_noise_that_grows_with_the_predictor():
    x = simulate_noise(0.9, (600, 1000), 3)
    fleet = Fleet({"x": x}, x * simulate_noise(0, x.shape, 4)).learn_until()
    assert fleet.measure_rejection_percent() < 8 < 20 < fleet.measure_rejection_percent("classical")


def test_a_robust_test_finds_a_rise_of_two_standard_deviations():
    x = build_time((600, 1000))
    fleet = Fleet({"time": x}, 0.002 * x + simulate_noise(0.9, x.shape, 5)).learn_until()
    assert fleet.measure_rejection_percent() > 83


def test_a_sequential_test_holds_when_read_after_every_row():
    x = build_time((100, 512))
    y = simulate_noise(0.99, x.shape, 6) + simulate_noise(0, x.shape, 7)
    assert Fleet({"time": x}, y).measure_ever_percent() <= 6


@pytest.mark.parametrize("rho", [0.0, 0.9, 0.999])
def test_the_default_test_finds_a_clean_fit_of_64_rows(rho):
    x = simulate_noise(rho, (300, 64), 8)
    y = 10 * x / x.std(axis=1, keepdims=True) + simulate_noise(0, x.shape, 9)
    assert Fleet({"x": x}, y).learn_until().measure_rejection_percent(method=None) == 100


def test_the_default_test_finds_the_rise_of_co2_at_mauna_loa(shared_data):
    y = np.loadtxt(shared_data / "co2" / "co2-mm-mlo.csv", delimiter=",", skiprows=1, usecols=2)
    fleet = Fleet({"time": build_time((1, len(y)))}, y[None]).learn_until()
    assert fleet.measure_rejection_percent(method=None) == 100


@pytest.mark.parametrize("rho", [0.0, 0.9])
def test_a_migrated_series_has_about_the_interval_of_one_that_was_not(rho):
    x = build_time((60, 11_000))
    y = simulate_noise(rho, x.shape, 11)
    migrated, reference = (Fleet({"time": x}, y).learn_until(10_000) for _ in range(2))
    migrated.discard_segments()
    margin, expected = (
        fleet.learn_until().get_results().get_estimates("robust").compute_margin(0.95)
        for fleet in (migrated, reference)
    )
    np.testing.assert_allclose(np.median(margin / expected, axis=0), 1, atol=0.3)


def test_a_migrated_series_does_not_take_slow_noise_for_a_trend():
    x = build_time((60, 11_000))
    fleet = Fleet({"time": x}, simulate_noise(0.9995, x.shape, 12) + simulate_noise(0, x.shape, 13))
    fleet.learn_until(10_000).discard_segments()
    assert fleet.learn_until().measure_rejection_percent() < 12


def test_robust_intervals_widen_away_from_the_data():
    for seed in range(20):
        x, noise = simulate_noise(0.99, (2, 5000), seed)
        model = OnlineOLS("y ~ x", ordered=True)
        model.learn_many({"x": x, "y": x + noise})
        points = x.mean() + x.std() * np.array([-8, -4, 0, 4, 8])
        with pytest.warns(UserWarning, match="extrapolating"):
            bounds = model.results().predict({"x": points}).robust
        for widths in (bounds.conf_high - bounds.conf_low, bounds.pred_high - bounds.pred_low):
            assert np.sign(np.diff(widths)).tolist() == [-1, -1, 1, 1]


def test_a_perfect_fit_has_robust_intervals_of_no_width():
    model = OnlineOLS("y ~ x", ordered=True)
    model.learn_many({"x": np.arange(40.0), "y": 2 * np.arange(40.0)})
    bounds = model.results().predict({"x": 30.0}).robust
    assert (bounds.conf_low, bounds.pred_high) == (60, 60)
