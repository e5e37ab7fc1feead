"""A fit whose rows lack some of its declared levels."""

import numpy as np
import pytest

from tests.support.changelog import save_state
from tests.support.harness import ProcessorHarness
from tests.support.oracle import assert_matches_statsmodels
from tests.support.samples import encode_message

LEVELS = ["off", "eco", "boost"]
EFFECTS = dict(zip(LEVELS, [0, 10, 30], strict=True))
START_SECONDS = 1_700_006_400


def make_rows(levels, row_count, first_index=0, slope=2):
    random = np.random.default_rng(first_index)
    return [
        {
            "t": START_SECONDS + 60 * index,
            "mode": (mode := levels[index % len(levels)]),
            "x": (x := random.uniform(0, 10)),
            "y": slope * x + EFFECTS[mode] + random.normal(),
        }
        for index in range(first_index, first_index + row_count)
    ]


def create_harness(formula="y ~ x + factor(mode)", levels=LEVELS, **model):
    model["levels"] = {"mode": levels}
    return ProcessorHarness(formula, model=model, time="t", time_unit="s", lateness=0)


def process_rows(harness, rows):
    """Return the snapshot after `rows`."""
    harness.process_messages([encode_message(**row) for row in rows]).finish_input()
    return harness.snapshots["m/all"]


def approximate_floats(value):
    if isinstance(value, dict):
        return {key: approximate_floats(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(approximate_floats, value))
    return pytest.approx(value, rel=1e-6) if isinstance(value, float) else value


def drop_undefined_terms(snapshot):
    terms = {each["term"] for each in snapshot["coefficients"] if each["estimate"] is not None}
    return snapshot | {
        name: [each for each in snapshot[name] if each["term"] in terms]
        for name in ("coefficients", "tests")
    }


@pytest.mark.parametrize("present", [["off", "boost"], ["eco", "boost"]])
@pytest.mark.parametrize(
    ("formula", "window"),
    [
        ("y ~ x + factor(mode)", None),
        ("y ~ x + factor(mode)", {"half_life": "2h"}),
        ("y ~ x + x:factor(mode)", {"rows": 150}),
        ("y ~ 0 + factor(mode) + x", None),
    ],
)
def test_the_figures_are_those_of_a_model_with_only_the_other_levels(formula, window, present):
    rows = make_rows(present, 200)
    actual = process_rows(create_harness(formula, window=window), rows)
    expected = process_rows(create_harness(formula, present, window=window), rows)
    assert actual.pop("absent_levels") == {"factor(mode)": [e for e in LEVELS if e not in present]}
    assert (actual.pop("status"), expected.pop("status")) == ("rank_deficient", "ok")
    assert drop_undefined_terms(actual) == approximate_floats(expected)


def test_the_first_level_that_remains_in_a_window_is_the_reference():
    harness = create_harness(window={"sliding": "1h"})
    assert process_rows(harness, make_rows(LEVELS, 100))["status"] == "ok"
    rows = make_rows(["eco", "boost"], 100, 100)
    snapshot = drop_undefined_terms(process_rows(harness, rows))
    assert snapshot["coefficients"][2]["term"] == "factor(mode)boost"
    predictors = [[row["x"], row["mode"] == "boost"] for row in rows[-60:]]
    assert_matches_statsmodels(snapshot, predictors, [row["y"] for row in rows[-60:]])


def test_absent_levels_need_no_rows_and_hide_no_constant_response():
    rows = make_rows(["boost"], 3)
    snapshot = drop_undefined_terms(process_rows(create_harness(), rows))
    assert_matches_statsmodels(snapshot, [row["x"] for row in rows], [row["y"] for row in rows])
    stuck_rows = [row | {"y": 5} for row in rows]
    assert process_rows(create_harness(), stuck_rows)["status"] == "constant_response"


@pytest.mark.parametrize("new_level", ["off", "boost"])
def test_the_first_row_at_a_level_has_no_prediction(new_level):
    rules = {"spike": {"when": "residual", "above_sigma": 6}}
    harness = create_harness(
        "y ~ factor(mode)", out_of_sample=True, outliers={"sigma": 6}, alerts=rules
    )
    present = [level for level in LEVELS if level != new_level]
    before = process_rows(harness, make_rows(present, 60, slope=0))["out_of_sample"]
    save_state(harness).restore(harness)
    snapshot = process_rows(harness, make_rows([new_level], 10, 60, slope=0))
    assert snapshot["out_of_sample"]["nobs"] == before["nobs"] + 9
    assert snapshot["out_of_sample"]["rmse"] < 2
    assert (snapshot["status"], harness.alerts, harness.rejections) == ("ok", [], [])


def test_a_baseline_scores_no_row_at_a_level_that_it_lacks():
    rules = {
        "bias": {"when": "bias", "above": 3, "over": "10m"},
        "spike": {"when": "residual", "above_sigma": 6},
        "change": {"when": "change"},
    }
    harness = create_harness("y ~ factor(mode)", baseline="10h", alerts=rules)
    rows = make_rows(["eco", "boost"], 600, slope=0) + make_rows(LEVELS, 600, 600, slope=0)
    snapshot = process_rows(harness, rows)
    estimates = [each["estimate"] for each in snapshot["baseline"]["coefficients"]]
    assert estimates == pytest.approx([10, None, 20], abs=0.3)
    assert (snapshot["unscored_rows"], harness.alerts) == ({"bias": 200}, [])


def test_a_slope_alert_on_a_level_waits_for_the_reference_level():
    rules = {
        "level": {"when": "slope", "term": "factor(mode)eco", "below": 0},
        "high": {"when": "slope", "term": "factor(mode)boost", "above": 25},
        "steep": {"when": "slope", "term": "x", "above": 1},
    }
    harness = create_harness(alerts=rules)
    process_rows(harness, make_rows(["eco", "boost"], 60))
    assert [alert["alert"] for alert in harness.alerts] == ["steep"]
    process_rows(harness, make_rows(["off"], 20, 60))
    assert [alert["alert"] for alert in harness.alerts] == ["steep", "high"]


def test_a_threshold_is_forecast_without_the_reference_level():
    rows = make_rows(["eco", "boost"], 200, slope=0)
    rows = [row | {"y": row["y"] + index / 10} for index, row in enumerate(rows)]
    harness = create_harness("y ~ trend() + factor(mode)", threshold={"above": 60})
    crossing = process_rows(harness, rows)["crossing"]
    # At the mean of the levels, y is 20 + index / 10.
    minutes = (np.datetime64(crossing["time"][:-1], "s").astype(int) - START_SECONDS) / 60
    assert (crossing["state"], minutes) == ("approaching", pytest.approx(400, abs=10))
