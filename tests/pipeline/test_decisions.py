"""When a test gives a verdict, and the reason when it does not."""

import numpy as np
import pytest

from streamreg import OnlineOLS
from tests.support.harness import ProcessorHarness
from tests.support.samples import encode_message

START_SECONDS = 1_800_000_000
WINDOWS = [None, {"half_life": "7d"}, {"sliding": "30d"}, {"tumbling": "7d"}, {"rows": 500}]


def get_tests(responses, formula="y ~ x", interval_seconds=1, **model):
    """Return the tests of rows whose x is the row number."""
    harness = ProcessorHarness(formula, model=model, time="t", time_unit="s")
    rows = [
        encode_message(t=START_SECONDS + index * interval_seconds, x=index, y=response)
        for index, response in enumerate(responses.tolist())
    ]
    return harness.process_messages(rows).finish_input().snapshots["m/all"]["tests"]


def get_outcomes(*arguments, **settings):
    """Return each test's `reject`, or its reason where that is null."""
    tests = get_tests(*arguments, **settings)
    assert all((test["reject"] is None) == ("reason" in test) for test in tests)
    return [test.get("reason", test["reject"]) for test in tests]


def generate_rise(row_count, slope=1.0):
    return slope * np.arange(row_count) + np.random.default_rng(0).normal(size=row_count)


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_the_default_test_has_a_decision_from_32_rows(window):
    assert get_outcomes(generate_rise(32, slope=3), window=window) == [True]
    assert get_outcomes(generate_rise(32, slope=0), window=window) == [False]
    assert get_outcomes(generate_rise(4), window=window) == ["too_few_rows"]


def test_the_sequential_test_has_no_decision_before_32_rows():
    assert get_outcomes(generate_rise(31)) == ["too_few_rows"]


@pytest.mark.parametrize(
    ("responses", "status"),
    [([1, 2], "insufficient_data"), ([5] * 40, "constant_response"), (range(40), "perfect_fit")],
)
def test_an_undefined_statistic_has_the_status_as_its_reason(responses, status):
    assert get_outcomes(np.array(responses)) == [status]


def test_only_an_aliased_term_lacks_a_decision():
    assert get_outcomes(generate_rise(64), "y ~ x + I(2 * x)") == [True, "rank_deficient"]


@pytest.mark.parametrize("formula", ['y ~ trend("1h")', "y ~ I(trend() / 2)"])
def test_a_time_term_waits_for_min_span(formula):
    assert get_outcomes(generate_rise(144), formula, 600) == ["span_too_short"]
    assert get_outcomes(generate_rise(145), formula, 600) == [True]
    assert get_outcomes(generate_rise(61), formula, 60, min_span="1h") == [True]
    assert get_outcomes(generate_rise(60), formula, 60, min_span="1h") == ["span_too_short"]


def test_min_span_does_not_apply_to_windows_covariates_or_classical_tests():
    responses, formula = generate_rise(100), "y ~ trend()"
    tests = [{"term": "trend()", "method": method} for method in ("classical", "robust")]
    assert get_outcomes(responses, formula, tests=tests) == [True, "span_too_short"]
    assert get_outcomes(responses, formula, window={"half_life": "1h"}) == [True]
    assert get_outcomes(responses, 'y ~ x + fourier("10s", 1)') == [True, *["span_too_short"] * 2]


def test_a_random_walk_is_too_slow_for_a_decision():
    responses = np.random.default_rng(1).normal(size=1000).cumsum()
    (test,) = get_tests(responses)
    assert (test["reject"], test["reason"]) == (None, "noise_too_slow")
    assert test["p_value"] > 0.05
    assert get_outcomes(responses + np.arange(1000)) == [True]


def test_the_library_gives_the_reason():
    model = OnlineOLS("y ~ trend()", time="t", time_unit="s", ordered=True)
    model.learn_many({"t": START_SECONDS + np.arange(100), "y": generate_rise(100)})
    test = model.results().test("trend()", method="sequential")
    assert (test.reject, test.reason) == (None, "span_too_short")
    assert test.conclusion == "Cannot test trend() = 0: the rows span less than min_span."
    assert model.results().test("trend()", method="sequential", min_span="1m").reject


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("window", [None, {"half_life": "20s"}, {"sliding": "1m"}], ids=str)
def test_near_constant_rows_give_no_warning(window):
    rng = np.random.default_rng(0)
    for _ in range(60):
        row_count = rng.integers(1, 300)
        scales = rng.choice([0, 1e-300, 1e-160, 4e-15, 1e-12, 1], (2, 1))
        is_changed = rng.random((2, row_count)) < rng.choice([0.005, 0.05, 0.5], (2, 1))
        x, y = rng.choice([0, 20.1], (2, 1)) + scales * is_changed
        model = OnlineOLS("y ~ x", time="t", time_unit="s", ordered=True, window=window)
        model.learn_many({"t": START_SECONDS + np.arange(row_count), "x": x, "y": y})
        fit = model.results()
        assert all(test["reject"] is not None or test["reason"] for test in fit.snapshot()["tests"])
        fit.predict({"x": x[-1]})
