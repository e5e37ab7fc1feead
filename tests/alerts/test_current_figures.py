"""A list of firing alerts has current figures, beside the time at which each fired."""

from datetime import datetime

import numpy as np
import pytest

from streamreg.config.root import Config
from tests.support.changelog import CompactedTopic, save_state
from tests.support.harness import NOW_MS, ProcessorHarness
from tests.support.released_state import RELEASED_CASES
from tests.support.samples import encode_message

START = NOW_MS // 1000


def create_harness(rule, formula="y ~ x", **model):
    model["alerts"] = {"rule": rule}
    return ProcessorHarness(formula, model=model, series="s", time="t", time_unit="s")


def replay_rows(harness, y, x=None, series="a"):
    x = np.zeros(len(y)) if x is None else x
    rows = enumerate(zip(x.tolist(), y.tolist(), strict=True))
    messages = [encode_message(s=series, t=START + t, x=x, y=y) for t, (x, y) in rows]
    return harness.process_messages(messages).finish_input()


def get_listed_alert(harness, kafka_time_ns=None):
    """Return the only firing alert after a restart, which has the time at which it fired."""
    restored = save_state(harness).restore(ProcessorHarness(config=harness.config))
    (alert,) = restored.processor.operators["m"].reader.list_firing_alerts(None, kafka_time_ns)
    (fired,) = harness.alerts
    assert alert.event_time == fired["event_time"]
    return alert, datetime.fromisoformat(alert.value_time).timestamp() - START


@pytest.mark.parametrize(
    ("slope", "ending"),
    [(7, "is 7, above the limit of 2."), (1.5, "within the limit of 2 but not yet back at 1.")],
)
def test_a_slope_is_that_of_the_current_fit(slope, ending):
    x = np.tile([-1.0, 0, 1], 100)
    rule = {"when": "slope", "above": 2, "clear": 1}
    y = np.where(np.arange(300) < 100, 3, slope) * x
    harness = replay_rows(create_harness(rule, window={"rows": 60}, outliers="keep"), y, x)
    alert, value_time = get_listed_alert(harness)
    assert (alert.value, value_time) == (pytest.approx(slope), 299)
    assert alert.message.endswith(ending)


def test_the_time_to_a_crossing_counts_down():
    harness = create_harness({"when": "crossing", "within": "1h"}, "y ~ trend()", threshold=1000)
    y = np.arange(900.0) + np.random.default_rng(1).normal(0, 0.01, 900)
    alert, value_time = get_listed_alert(replay_rows(harness, y))
    assert value_time > 860
    assert alert.value == pytest.approx(1000 - value_time, abs=0.1)


def test_a_bias_is_that_of_the_last_period():
    rule = {"when": "bias", "above": 1, "clear": 0.2, "baseline": "1m", "over": "1m"}
    x = np.tile([-1.0, 1], 121)
    y = x + np.repeat([0, 3, 2, 0.5, 0], [60, 60, 60, 60, 2])
    alert, value_time = get_listed_alert(replay_rows(create_harness(rule, outliers="keep"), y, x))
    assert (alert.value, value_time) == (pytest.approx(0.5), 240)
    assert "within the limit of 1 but not yet back at 0.2" in alert.message


def test_a_silence_grows_with_kafka_time():
    harness = create_harness({"when": "silence", "for": "1m"})
    harness.process_messages([encode_message(s="a", t=START, x=1, y=1)], through_kafka=True)
    harness.advance_watermark((START + 61) * 10**9)
    alert, value_time = get_listed_alert(harness, (START + 660) * 10**9)
    assert (alert.value, value_time) == (660, 660)
    assert alert.message == "a: No reading has come for 11m; the limit is 1m."


def test_a_silence_in_history_grows_with_the_time_of_other_series():
    harness = create_harness({"when": "silence", "for": "1m"})
    replay_rows(replay_rows(harness, np.zeros(100)), np.zeros(400), series="b")
    assert get_listed_alert(harness)[0].value == 300


def test_a_slope_that_the_release_stored_is_current_before_any_new_row():
    case = RELEASED_CASES["unpaired"]
    harness = ProcessorHarness(config=Config.model_validate(case["settings"]))
    CompactedTopic({k: v for _, k, v in case["records"] if k.startswith("page/")}).restore(harness)
    readers = [operator.reader for operator in harness.processor.operators.values()]
    alerts = [each for r in readers for each in r.list_firing_alerts() if each.when == "slope"]
    assert alerts
    for alert in alerts:
        snapshot = case["snapshots"][f"{alert.model}/{alert.series}"]
        assert alert.value == pytest.approx(snapshot["coefficients"][2]["estimate"])
        assert alert.value_time == snapshot["event_time"]
