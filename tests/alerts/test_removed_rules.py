"""A firing alert is resolved once when its rule or its model leaves the configuration."""

import copy

import pytest

from streamreg.config.root import Config
from tests.support.changelog import CompactedTopic, save_state
from tests.support.harness import NOW_MS, ProcessorHarness
from tests.support.released_state import RELEASED_CASES
from tests.support.samples import encode_message

START = NOW_MS // 1000
STEEP, SILENT = {"when": "slope", "above": 1}, {"when": "silence", "for": "1m"}
RULE_NAME = "too steep/latch.firing"  # It resembles the name of a stored column.


def create_harness(alerts=None, model="m", **input_settings):
    models = {model: {"formula": "y ~ x", "window": {"rows": 40}, "alerts": alerts or {}}}
    settings = {"series": "s", "time": "t", "time_unit": "s", "lateness": 0} | input_settings
    return ProcessorHarness(models=models, **settings)


def send_rows(harness, slopes, start=0):
    messages = [
        encode_message(s=series, t=START + t, x=t % 9, y=slope * (t % 9) + t % 2 / 10)
        for t in range(start, start + 100)
        for series, slope in slopes.items()
    ]
    return harness.process_messages(messages, through_kafka=True).finish_input()


def restart(topic, harness):
    topic.commit(topic.restore(harness))
    return harness


def list_published(harness):
    return sorted((alert["series"], alert["alert"], alert["state"]) for alert in harness.alerts)


def list_firing(harness):
    readers = [operator.reader for operator in harness.processor.operators.values()]
    alerts = [alert for reader in readers for alert in reader.list_firing_alerts()]
    return sorted([alert.model, alert.series, alert.alert] for alert in alerts)


@pytest.mark.parametrize(
    ("alerts", "model", "reason"),
    [
        ({}, "m", "The rule was removed from the configuration, or renamed."),
        ({"renamed": STEEP}, "m", "The rule was removed from the configuration, or renamed."),
        ({RULE_NAME: SILENT}, "m", "The rule's `when` was changed from slope to silence."),
        ({}, "other", "The model is no longer in the configuration."),
    ],
)
def test_only_the_latest_row_counts_and_a_rule_put_back_is_not_firing(alerts, model, reason):
    original, topic = create_harness({RULE_NAME: STEEP}), CompactedTopic(shard_count=1)
    topic.commit(send_rows(original, {"a": 2, "recovers": 2, "b": 3, "flat": 0, "rises": 0}))
    topic.commit(send_rows(original, {"recovers": 0, "rises": 2}, start=100))
    assert [page.is_patch for page in topic.pages if page.table_name == "series"] == [False, True]

    topic.restore(create_harness(alerts, model))  # It crashes before its first commit.
    edited = restart(topic, create_harness(alerts, model))
    assert list_published(edited) == [(name, RULE_NAME, "resolved") for name in ("a", "b", "rises")]
    resolved = next(alert for alert in edited.alerts if alert["series"] == "b")
    assert (resolved["message"], resolved["when"]) == (f"b: {reason}", "slope")
    assert (resolved["value"], resolved["limit"]) == (pytest.approx(3, abs=0.01), None)
    assert topic.last_changes.page_counts == [len(topic)]
    assert restart(topic, create_harness(alerts, model)).alerts == []

    reverted = restart(topic, create_harness({RULE_NAME: STEEP}))
    assert (reverted.alerts, list_firing(reverted)) == ([], [])
    assert reverted.snapshots == original.snapshots
    assert list_published(send_rows(reverted, {"a": 2}, start=100)) == [("a", RULE_NAME, "firing")]


def test_a_renamed_silence_rule_fires_for_a_series_that_is_still_silent():
    original = send_rows(create_harness({"old": SILENT}), {"a": 0})
    topic = save_state(original.advance_watermark((START + 61) * 10**9))
    renamed = restart(topic, create_harness({"new": SILENT}))
    renamed.advance_watermark((START + 62) * 10**9)
    actual = [(alert["alert"], alert["state"], alert["value"]) for alert in renamed.alerts]
    assert actual == [("old", "resolved", 60), ("new", "firing", 60)]


def test_the_alert_of_a_deleted_series_is_not_resolved_again():
    original = send_rows(create_harness({"steep": STEEP}), {"kept": 2, "deleted": 2})
    topic = CompactedTopic(shard_count=1)
    topic.commit(original)
    indices = original.processor.store.series_index.find_indices(["deleted"])
    topic.commit(original.record_outputs(original.processor.delete_series("m", indices, 0, "")))
    assert list_published(restart(topic, create_harness())) == [("kept", "steep", "resolved")]


@pytest.mark.parametrize("removes_models", [False, True])
def test_the_alerts_that_the_release_stored_are_resolved(removes_models):
    case = RELEASED_CASES["unpaired"]
    topic = CompactedTopic({k: v for _, k, v in case["records"] if k.startswith("page/")})
    original = ProcessorHarness(config=Config.model_validate(case["settings"]))
    snapshots = topic.restore(original).snapshots
    settings = copy.deepcopy(case["settings"])
    for model in settings["models"].values():
        del model["alerts"]
    if removes_models:
        settings["models"] = {"other": {"formula": "y ~ x"}}
    edited = restart(topic, ProcessorHarness(config=Config.model_validate(settings)))
    resolved = [[alert["model"], alert["series"], alert["alert"]] for alert in edited.alerts]
    assert sorted(resolved) == case["firing_alerts"]
    assert list_firing(topic.restore(original)) == []
    if removes_models:
        assert original.snapshots == snapshots
