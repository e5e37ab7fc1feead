"""The rule for gross values, with hinges, levels and pooled devices whose effects are large."""

import numpy as np
import pandas as pd
import pytest

from tests.support.changelog import CompactedTopic
from tests.support.harness import ProcessorHarness
from tests.support.model_rows import (
    INPUT,
    assert_fits_match,
    encode_rows,
    make_frame,
    process_frame,
)

LEVELS = {"levels": {"mode": ["off", "normal", "boost"]}}
LEVEL_ORACLE = "y ~ x + C(mode, Treatment('off'))"
POOL = {"series": []}


def list_outliers(harness):
    assert set(harness.reasons) <= {"outlier"}
    return sorted(rejection.offset for rejection in harness.rejections)


def make_pool_frame(device_names, round_count=30):
    """Return a frame in which the values of the device `z` are 1,000 times the others'."""
    frame = make_frame(5, round_count, device_names, step_seconds=60)
    frame.loc[frame.s == "z", ["x", "y"]] *= 1000
    return frame


@pytest.mark.parametrize("term", ["pmax(x - 5, 0)", "pmax(x, 5)", "I((x > 5) * (x - 5))"])
def test_isolated_rows_beyond_a_hinge_are_learned_and_glitches_are_not(term):
    frame = make_frame(1, 80, "a")
    frame.loc[[20, 40, 60], "x"] = 5.001, 9, 12
    frame["hinge"] = np.maximum(frame.x - 5, 0)
    frame["y"] += 2000 * frame.hinge
    frame.loc[30, "y"], frame.loc[50, "x"] = 1e4, 65535
    harness = process_frame(frame, f"y ~ {term}")
    assert list_outliers(harness) == [30, 50]
    oracle = "y ~ I(hinge + 5)" if term == "pmax(x, 5)" else "y ~ hinge"
    assert_fits_match(harness, frame.drop([30, 50]), oracle)


def test_hinge_of_a_paired_field_is_judged_after_the_join():
    frame = make_frame(2, 40, "a")
    frame.loc[30, ["x", "y"]] = 9, 8000
    readings = frame.melt(["s", "t"], ["x", "y"]).sort_values("t", kind="stable")
    settings = {"readings": {"name": "variable", "value": "value"}, "pair_within": "0s"}
    harness = process_frame(readings, "y ~ pmax(x - 5, 0)", **settings)
    assert_fits_match(harness, frame, "y ~ I((x > 5) * (x - 5))")


def test_new_combination_of_known_levels_is_learned():
    frame = make_frame(3, 60, "a")
    frame.loc[frame["mode"] == "boost", "x"] = 1
    frame.loc[45, ["mode", "x", "y"]] = "boost", 4, 1e4
    harness = process_frame(frame, "y ~ mode * I(x > 3)", LEVELS)
    assert_fits_match(harness, frame, "y ~ C(mode, Treatment('off')) * I(x > 3)")


@pytest.mark.parametrize("batch_size", [5, 100])
@pytest.mark.parametrize("level_rows", [[2, 20, 21], [50, 51, 52]])
def test_glitch_in_the_first_row_of_a_level_is_rejected(level_rows, batch_size):
    frame = make_frame(4, 70, "a").replace("boost", "normal")
    frame.loc[level_rows, "mode"] = "boost"
    frame.loc[level_rows, "y"] = 1e6, 2000, 2001
    harness = process_frame(frame, "y ~ mode", LEVELS, batch_size)
    assert list_outliers(harness) == level_rows[:1]


def make_rare_level_frame(responses_by_row):
    """Return a frame with y near 100, and with the level `boost` only in the given rows."""
    frame = make_frame(7, 120, "a").replace("boost", "normal")
    frame["y"] += 90
    frame.loc[list(responses_by_row), "mode"] = "boost"
    frame.loc[list(responses_by_row), "y"] = list(responses_by_row.values())
    return frame


def process_rare_level(frame, is_paired, batch_size=7):
    if not is_paired:
        return process_frame(frame, "y ~ x + mode", LEVELS, batch_size)
    messages = pd.concat([frame[["s", "t", "mode"]], frame.drop(columns="mode")])
    messages = messages.sort_values("t", kind="stable")
    return process_frame(messages, "y ~ x + mode", LEVELS, batch_size, pair_within="0s", lateness=0)


@pytest.mark.parametrize(("row", "is_paired"), [(0, False), (50, False), (50, True)])
@pytest.mark.parametrize("value", [1.234e9, -5e12, 65535, -32768, 6553.5, -9999])
def test_implausible_value_in_an_isolated_first_row_of_a_level_is_rejected(value, row, is_paired):
    frame = make_rare_level_frame({row: value, 80: 101, 100: 103})
    harness = process_rare_level(frame, is_paired)
    assert harness.reasons == ["outlier"]
    assert_fits_match(harness, frame.drop(row), LEVEL_ORACLE)


def test_implausible_value_at_a_new_level_is_learned_if_a_run_confirms_it():
    frame = make_rare_level_frame({row: 1e9 + row for row in [50, 51, 52, 53, 54, 80]})
    harness = process_frame(frame, "y ~ mode", LEVELS, 7)
    assert not harness.rejections
    assert harness.snapshots["m/a"]["fit"]["nobs"] == len(frame)


@pytest.mark.parametrize(("row", "is_paired"), [(2, False), (50, False), (50, True)])
def test_unconfirmed_value_does_not_widen_the_limit_of_other_levels(row, is_paired):
    frame = make_rare_level_frame({row: 50_000, 90: 51_000, 100: 49_000})
    frame.loc[70, "y"] = 20_000
    harness = process_rare_level(frame, is_paired)
    assert harness.reasons == ["outlier"]
    assert_fits_match(harness, frame.drop(70), LEVEL_ORACLE)


@pytest.mark.parametrize("batch_size", [1, 1000])
@pytest.mark.parametrize(
    ("responses_by_row", "outlier_row"),
    [({50: 5000, 70: 500_000, 90: 5100}, 70), ({50: 5000, 70: 101, 90: 5100}, 90)],
)
def test_second_row_of_a_level_is_judged_by_the_first(responses_by_row, outlier_row, batch_size):
    harness = process_rare_level(make_rare_level_frame(responses_by_row), False, batch_size)
    assert list_outliers(harness) == [outlier_row]


def test_error_code_in_the_first_row_beyond_a_hinge_is_rejected():
    frame = make_frame(1, 80, "a")
    frame.loc[[30, 50, 70], ["x", "y"]] = [9, 65535], [9, 8000], [8, 6000]
    assert list_outliers(process_frame(frame, "y ~ pmax(x - 5, 0)")) == [30]


def test_error_code_in_the_only_row_of_a_pooled_device_is_rejected():
    frame = make_pool_frame("abc")
    frame.loc[40, ["s", "y"]] = "new", 65535
    assert list_outliers(process_frame(frame, "y ~ x", POOL)) == [40]


@pytest.mark.parametrize("device_names", ["zabcd", "abcdefghijkz"])
def test_pooled_device_of_another_scale_is_learned_through_restores(device_names):
    frame, topic = make_pool_frame(device_names), CompactedTopic()
    frame.loc[1, "y"] = 1e9
    harness, messages = ProcessorHarness(model=POOL, **INPUT), encode_rows(frame)
    for start in range(0, len(messages), 37):
        topic.commit(harness.process_messages(messages[start : start + 37]))
        topic.restore(harness)
    assert list_outliers(harness.finish_input()) == [1]
    assert_fits_match(harness, frame.drop(1).assign(s="all"), "y ~ x")


def test_step_of_one_pooled_device_is_learned():
    frame = make_pool_frame("abz")
    frame.loc[(frame.s == "z") & (frame.index < 45), ["x", "y"]] /= 1000
    assert_fits_match(process_frame(frame, "y ~ x", POOL), frame.assign(s="all"), "y ~ x")


def test_pool_does_not_wait_for_a_device_that_has_stopped_or_is_slow():
    frame = make_pool_frame("abcz", 60)
    frame = frame[np.where(frame.s == "z", frame.index % 80 == 79, True)]
    frame = frame[(frame.s != "c") | (frame.index <= 30)].copy()
    frame.loc[30, "y"] = 1e4
    harness = ProcessorHarness(model=POOL, **INPUT).process_messages(encode_rows(frame))
    assert_fits_match(harness, frame.drop(30).assign(s="all"), "y ~ x")


def test_last_row_from_a_fast_clock_does_not_erase_a_pooled_half_life():
    frame = make_frame(6, 40, "abcd", step_seconds=60)
    frame.loc[frame.s == "d", "t"] += 86_400
    harness = process_frame(frame, "y ~ x", POOL | {"window": {"half_life": "10m"}})
    estimates = [each["estimate"] for each in harness.snapshots["m/all"]["coefficients"]]
    weights = 2 ** ((frame.t - frame.t.iloc[-2]) / 600) * (frame.s != "d")
    expected = np.polyfit(frame.x, frame.y, 1, w=np.sqrt(weights))[::-1]
    assert estimates == pytest.approx(expected, abs=0.2)
