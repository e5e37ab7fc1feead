"""`lag()` and `diff()` in the stream processor, against pandas' shift."""

import numpy as np
import pandas as pd
import pytest

from tests.support.changelog import CompactedTopic
from tests.support.harness import NOW_MS, ProcessorHarness
from tests.support.model_rows import (
    INPUT,
    assert_fits_match,
    encode_rows,
    make_frame,
    process_frame,
)

FORMULA, ORACLE = "y ~ lag(x, 2) + I(lag(y) + diff(x))", "y ~ x2 + I(y1 + dx)"


def add_lags(frame, keys="s"):
    groups = frame.groupby(keys)
    return frame.assign(x2=groups.x.shift(2), y1=groups.y.shift(), dx=groups.x.diff())


@pytest.mark.parametrize(
    ("batch_size", "model"),
    [(2, {}), (1000, {}), (23, {"scores": True}), (23, {"restart": {"step_above": 1e9}})],
)
def test_disordered_and_damaged_rows_across_restores(batch_size, model):
    frame, rng, topic = make_frame(1, 40), np.random.default_rng(1), CompactedTopic()
    sent = frame.astype({"x": object, "y": object})
    sent.loc[[20, 31, 44], "x"], sent.loc[[25, 52], "y"] = [None, -999, "N/A"], [-999, 1e9]
    sent.loc[61, ["x", "y"]] = None
    frame.loc[[20, 31, 44, 52, 61], "x"] = frame.loc[[25, 52, 61], "y"] = np.nan
    sent = pd.concat([sent, sent.loc[[10, 35, 52]]])
    messages = encode_rows(sent.iloc[(sent.t + rng.uniform(0, 4, len(sent))).argsort()])
    model = model | {"where": "mode != 'off'"}
    harness = ProcessorHarness(FORMULA, model=model, missing=-999, lateness="5s", **INPUT)
    for index, start in enumerate(range(0, len(messages), batch_size)):
        topic.commit(harness.process_messages(messages[start : start + batch_size]))
        if index % 16 == 0:
            topic.restore(harness)
    assert_fits_match(harness.finish_input(), add_lags(frame).query("mode != 'off'"), ORACLE)
    counted_by = {each.detail[:11]: each.counted_by for each in harness.rejections}
    assert counted_by['x is "N/A",'] == ()
    assert (harness.counters.duplicates, harness.counters.rejected["outlier"]) == (3, 1)


def test_first_rows_are_counted_and_late_rows_are_rejected():
    frame = make_frame(2, 40, "a")
    harness = process_frame(frame.loc[[*range(10), *range(11, 30), 10, *range(30, 40)]], FORMULA)
    (rejection,) = harness.rejections
    assert (rejection.reason, rejection.offset) == ("late", 29)
    assert (harness.counters.without_lag["m"], harness.counters.rows["m"]) == (2, 37)
    assert_fits_match(harness, add_lags(frame.drop(10)), ORACLE)


def test_rows_without_a_time_field_keep_their_order():
    frame = make_frame(3, 40)
    frame.loc[[30, 41], "y"] = np.nan
    assert_fits_match(process_frame(frame, FORMULA, time=None), add_lags(frame), ORACLE)


def test_row_is_learned_without_a_field_that_is_only_lagged():
    frame = make_frame(4, 40, "a")
    frame.loc[20, "x"] = np.nan
    harness = process_frame(frame.fillna(-999), "y ~ lag(x, 2)", missing=-999)
    assert (harness.counters.without_lag["m"], harness.counters.missing["m"]) == (3, 0)
    assert_fits_match(harness, add_lags(frame), "y ~ x2")


def test_condition_and_factor_may_be_lagged():
    frame = make_frame(5)
    frame.loc[50, "mode"] = "defrost"
    model = {"where": "diff(x) > 0", "levels": {"mode": ["boost", "normal", "off"]}}
    harness = process_frame(frame, "y ~ factor(lag(mode))", model)
    frame = add_lags(frame).assign(m1=frame.replace("defrost", None).groupby("s")["mode"].shift())
    assert harness.counters.filtered_rows["m"] == (frame.dx < 0).sum()
    assert_fits_match(harness, frame[frame.dx > 0], "y ~ C(m1)")


def test_lags_follow_the_join():
    frame = make_frame(6, step_seconds=10)
    predictors = frame[["s", "t", "x"]].assign(t=frame.t - 2).drop([40, 77])
    responses = frame[["s", "t", "y"]].assign(y=frame.y.mask(frame.index == 100, -999))
    messages = pd.concat([predictors, responses]).sort_values("t", kind="stable")
    harness = process_frame(messages, FORMULA, None, 19, pair_within="5s", missing=-999)
    joined = pd.merge_asof(responses.replace(-999, np.nan), predictors, on="t", by="s", tolerance=5)
    assert (harness.counters.unpaired["m"], harness.rejections) == (2, [])
    assert_fits_match(harness, add_lags(joined), ORACLE)


@pytest.mark.parametrize(
    ("outlier_rows", "has_timers"), [([2], False), ([0], True), ([3, 5], True), ([7], True)]
)
def test_outlier_among_the_first_rows_keeps_its_position(outlier_rows, has_timers):
    frame = make_frame(7, 16, "a", step_seconds=60)
    frame["t"] += NOW_MS // 1000 - frame.t[0]
    frame.loc[outlier_rows, "y"] = 1e12
    harness = ProcessorHarness(FORMULA, **INPUT)
    for message, time_seconds in zip(encode_rows(frame), frame.t, strict=True):
        harness.process_messages([message], timestamps=[time_seconds * 1000], through_kafka=True)
        if has_timers:
            harness.advance_watermark((time_seconds + 50) * 10**9)
    frame.loc[outlier_rows, ["x", "y"]] = np.nan
    assert harness.finish_input().reasons == ["outlier"] * len(outlier_rows)
    assert_fits_match(harness, add_lags(frame), ORACLE)


def test_restart_by_field_and_deletion_clear_the_history():
    frame = make_frame(8, 60).assign(serial=lambda rows: rows.index // 70)
    harness = process_frame(frame, FORMULA, {"restart": {"field": "serial"}})
    assert_fits_match(harness, add_lags(frame, ["s", "serial"]).query("serial == 1"), ORACLE)
    harness.processor.delete_series("m", np.arange(2), 0, "reset")
    harness.process_messages(encode_rows(frame[:40])).finish_input()
    assert_fits_match(harness, add_lags(frame[:40]), ORACLE)


def test_residual_alert_uses_a_baseline_with_lags():
    frame = make_frame(9, 150, "a")
    frame.loc[120, "y"] += 12
    model = {"baseline": "100s", "alerts": {"spike": {"when": "residual", "above_sigma": 6}}}
    harness = process_frame(frame, "y ~ I(x + lag(x, 2) / 9)", model, 31)
    fired_times = [alert["event_time"] for alert in harness.alerts if alert["state"] == "firing"]
    assert pd.to_datetime(fired_times).tolist() == [pd.Timestamp(frame.t[120], unit="s", tz="UTC")]
    assert harness.snapshots["m/a"]["baseline"]["nobs"] == 100
