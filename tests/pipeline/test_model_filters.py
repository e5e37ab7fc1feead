"""A model's own `where` in the stream processor."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from streamreg.config.comparison import list_conflicts
from streamreg.config.summary import summarize_config
from streamreg.core.errors import UsageError
from streamreg.pipeline.counters import ProcessingCounters
from streamreg.runtime.rejection_logger import RejectionLogger
from tests.support.changelog import CompactedTopic, save_state
from tests.support.harness import NOW_MS, ProcessorHarness, make_config
from tests.support.model_rows import (
    INPUT,
    assert_fits_match,
    encode_rows,
    make_frame,
    process_frame,
)

RUNNING = {"where": "mode != 'off'"}
SILENCE = {"alerts": {"quiet": {"when": "silence", "for": "30s"}}}


def make_day_and_night(seed):
    """Return 180 s of one series, which is off from 60 s to 150 s."""
    frame = make_frame(seed, 180, "a").assign(mode="normal")
    frame.loc[60:149, "mode"] = "off"
    return frame


def process_live(harness, frame):
    """Send each row at its event time, shifted to the present, and fire the timers after it."""
    frame = frame.assign(t=frame.t - frame.t.iloc[0] + NOW_MS // 1000)
    for message, time_seconds in zip(encode_rows(frame), frame.t, strict=True):
        harness.process_messages([message], timestamps=[time_seconds * 1000], through_kafka=True)
        harness.advance_watermark(time_seconds * 10**9)
    return time_seconds * 10**9


@pytest.mark.parametrize("settings", [{}, SILENCE, {"scores": True, "restart": {"field": "k"}}])
def test_filtered_rows_are_counted_whatever_their_values(settings):
    frame = make_frame(1).assign(load=lambda rows: rows.x - 1, k=1)
    is_kept = (frame["mode"] != "off") & (frame.load > 0.5)
    sent = frame.astype({"y": object}).rename(columns={"mode": "state"})
    sent.loc[~is_kept, "y"] = np.resize([0, None, "N/A", 1e35, -999], (~is_kept).sum())
    model = {"where": "mode != 'off' & load > 0.5"} | settings
    harness = process_frame(sent, "log(y) ~ x", model, 67, fields={"mode": "state"}, missing=-999)
    counters = harness.counters
    assert (counters.filtered_rows["m"], counters.missing["m"]) == ((~is_kept).sum(), 0)
    assert not harness.rejections
    assert_fits_match(harness, frame[is_kept], "np.log(y) ~ x")


def test_each_model_counts_its_own_rows():
    models = {"m": {"formula": "y ~ x", "where": "x > 2"}, "n": {"formula": "z ~ 1"}}
    messages = [b'{"x": 3, "y": 1}', b'{"x": 1}', b"{}", b'{"z": 1}', b'{"x": 3}', b"{", None]
    harness = ProcessorHarness(models=models).process_messages(messages).finish_input()
    assert (harness.counters.rows, harness.counters.filtered_rows) == ({"m": 1, "n": 1}, {"m": 2})
    assert harness.reasons == ["missing_field", "malformed"]


@pytest.mark.parametrize("settings", [{}, SILENCE])
def test_filtered_values_do_not_widen_the_ranges(settings):
    frame = make_day_and_night(2)
    frame.loc[:9, "mode"] = "off"
    frame.loc[frame["mode"] == "off", "y"] = 65535
    frame.loc[[10, 160], "y"] = 1e7, 50000
    harness = process_frame(frame, "y ~ x", RUNNING | settings, 23)
    assert harness.reasons == ["outlier"] * 2
    assert_fits_match(harness, frame[frame["mode"] != "off"].drop([10, 160]), "y ~ x")


def test_condition_is_evaluated_after_the_join():
    frame = make_frame(3, step_seconds=10)
    states = frame[["s", "t", "mode"]].iloc[::3].assign(t=lambda rows: rows.t - 3)
    joined = pd.merge_asof(frame.drop(columns="mode"), states, on="t", by="s").dropna()
    responses = joined[["s", "t", "y"]].astype({"y": object})
    is_off = joined["mode"] == "off"
    responses.loc[is_off, "y"] = np.resize([0, "N/A"], is_off.sum())
    responses.loc[invalid_row := joined.index[~is_off][20], "y"] = "N/A"
    messages = pd.concat([states, frame[["s", "t", "x"]], responses])
    harness = process_frame(
        messages.sort_values("t", kind="stable"), "log(y) ~ x", RUNNING, 71, pair_within="5m"
    )
    assert harness.reasons == ["not_a_number"]
    assert harness.counters.filtered_rows["m"] == is_off.sum()
    assert_fits_match(harness, joined[~is_off].drop(invalid_row), "np.log(y) ~ x")


@pytest.mark.parametrize(("batch_size", "settings"), [(31, {}), (1000, {"scores": True})])
def test_responses_that_are_filtered_after_the_join_are_not_screened(batch_size, settings):
    frame, topic = make_day_and_night(7), CompactedTopic()
    frame.loc[30, "mode"] = "off"
    frame.loc[frame["mode"] == "off", "y"] = 65535
    frame.loc[outlier_rows := [0, 160, 161, 179], "y"] = 1e7, 50000, 50001, 60000
    messages = pd.concat([frame[["s", "t", "mode"]], frame.drop(columns="mode")])
    messages = encode_rows(messages.sort_values("t", kind="stable"))
    harness = ProcessorHarness(model=RUNNING | settings, pair_within="0s", **INPUT)
    for start in range(0, len(messages), batch_size):
        topic.commit(harness.process_messages(messages[start : start + batch_size]))
        if start > 300:
            topic.restore(harness)
    assert harness.finish_input().reasons == ["outlier"] * 4
    assert_fits_match(harness, frame[frame["mode"] != "off"].drop(outlier_rows), "y ~ x")


def test_filtered_sensor_is_not_silent_and_does_not_expire():
    model = RUNNING | SILENCE | {"restart": {"alert": "quiet"}}
    harness = ProcessorHarness(model=model, expire_after="50s", **INPUT)
    end_ns = process_live(harness, make_day_and_night(4)[::6])
    assert (harness.alerts, harness.deletions, harness.counters.restarts) == ([], [], {})
    harness.advance_watermark(end_ns + 31 * 10**9)
    assert [alert["state"] for alert in harness.alerts] == ["firing"]
    assert harness.snapshots["m/a"]["fit"]["nobs"] == 15


def test_filtered_rows_close_a_tumbling_window():
    harness = ProcessorHarness(model=RUNNING | SILENCE | {"window": {"tumbling": "1m"}}, **INPUT)
    process_live(harness, (frame := make_day_and_night(5))[:140:6])
    assert [window["fit"]["nobs"] for window in harness.closed_windows] == [10]
    later_rows = frame[140:].assign(t=NOW_MS // 1000 + np.arange(140, 180))
    harness.process_messages(encode_rows(later_rows)).finish_input()
    assert [window["fit"]["nobs"] for window in harness.closed_windows] == [10]
    assert harness.snapshots["m/a"]["fit"]["nobs"] == 30


def test_model_whose_rows_are_all_filtered_is_logged_with_its_condition(caplog):
    counters = ProcessingCounters(messages=1000, filtered_rows=Counter(m=1000))
    caplog.set_level("INFO")
    RejectionLogger(make_config(model=RUNNING)).record_commit(counters, [])
    assert caplog.messages == ["model m: no row since this start has passed where: mode != 'off'"]
    assert caplog.records[0].levelname == "INFO"


@pytest.mark.parametrize(
    "change", [{"where": "x > 2"}, {"where": None}, {"levels": {"mode": ["normal", "off"]}}]
)
def test_where_and_levels_define_the_state(change):
    model = {"where": "x > 1", "levels": {"mode": ["off", "normal"]}}
    configs = [
        make_config("y ~ factor(mode)", model=model | settings, **INPUT)
        for settings in ({}, {"where": "x>1"}, change)
    ]
    original, equivalent, changed = map(summarize_config, configs)
    assert original == equivalent
    (setting,) = change
    assert list_conflicts(original, changed)[0].startswith(f"model 'm' has {setting} ")
    assert list_conflicts(changed, original)
    harness = ProcessorHarness(config=configs[0]).process_messages(encode_rows(make_frame(6, 9)))
    with pytest.raises(UsageError, match=f"model 'm' was learned with {setting} = "):
        save_state(harness).restore(ProcessorHarness(config=configs[2]))
