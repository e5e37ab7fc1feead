import random
from datetime import datetime

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import signal

from tests.support.changelog import CompactedTopic, save_state
from tests.support.harness import NOW_MS, ProcessorHarness, make_config
from tests.support.samples import encode_message

START, HOUR, DAY = 1_700_006_400, 3600, 86_400
TREND = 'y ~ trend("1h")'


def create_harness(formula="y ~ x", lateness="10s", **model):
    return ProcessorHarness(
        formula, model=model, series="s", time="t", time_unit="s", lateness=lateness
    )


def build_messages(times, y, x=None, s="a"):
    x = np.zeros(len(y)) if x is None else x
    return [
        encode_message(s=s, t=START + int(t), x=float(a), y=float(b))
        for t, a, b in zip(times, x, y, strict=True)
    ]


def parse_elapsed_seconds(text):
    return datetime.fromisoformat(text).timestamp() - START


def list_transitions(harness):
    return [
        (alert["state"], parse_elapsed_seconds(alert["event_time"])) for alert in harness.alerts
    ]


def test_a_slope_fires_once_after_its_delay_and_resolves_at_its_clear_level():
    rule = {"when": "slope", "above": 2, "clear": 1, "for": "3h"}
    harness = create_harness(TREND, window={"rows": 3}, alerts={"fast": rule})
    # A burst that is too short, a long one, a dip that stays above `clear`, and then calm.
    rates = np.repeat([0, 5, 0, 5, 1.5, 5, 0], [5, 2, 5, 8, 4, 4, 5])
    harness.process_messages(
        build_messages(np.arange(len(rates)) * HOUR, rates.cumsum())
    ).finish_input()
    assert list_transitions(harness) == [("firing", 16 * HOUR), ("resolved", 29 * HOUR)]
    assert harness.alerts[0]["message"] == (
        'a: The coefficient of trend("1h") is 5, above the limit of 2 for 3h.'
    )


def test_a_fit_with_few_rows_does_not_fire_by_chance():
    generator, harness = (
        np.random.default_rng(1),
        create_harness(alerts={"low": {"when": "slope", "below": -1}}),
    )
    for series in range(100):
        harness.process_messages(
            build_messages(
                np.arange(40) * HOUR, generator.normal(size=40), generator.normal(size=40), series
            )
        )
    assert harness.finish_input().alerts == []


def test_bias_is_the_mean_error_of_the_frozen_fit():
    rule = {"when": "bias", "above": 0.5, "baseline": "2d", "over": "1d", "for": "2d"}
    x = np.random.default_rng(1).normal(size=10 * 24)
    drift = np.repeat([0, 0, 1, 0, -0.7, -0.8, -0.9, 0.2, 0, 0], 24)
    harness = (
        create_harness(alerts={"drifted": rule})
        .process_messages(build_messages(np.arange(240) * HOUR, 3 * x + drift, x))
        .finish_input()
    )
    assert list_transitions(harness) == [("firing", 6 * DAY), ("resolved", 8 * DAY)]
    assert [alert["value"] for alert in harness.alerts] == pytest.approx([-0.8, 0.2])


@pytest.mark.parametrize(("rho", "step"), [(0, 4), (0.9, 4), (0, -1000)])
def test_a_step_is_detected_and_then_learned_but_a_spike_is_not(rho, step):
    generator, harness = (
        np.random.default_rng(2),
        create_harness(alerts={"changed": {"when": "change"}}),
    )
    x = generator.normal(size=6000)
    y = x + signal.lfilter([(1 - rho**2) ** 0.5], [1, -rho], generator.normal(size=6000))
    y[3000:] += step
    y[1000] += 30
    (fired, at), (resolved, resolved_at) = list_transitions(
        harness.process_messages(build_messages(range(6000), y, x)).finish_input()
    )
    assert (fired, resolved) == ("firing", "resolved")
    assert 3000 < at < 3300
    assert resolved_at == at + 480


def test_a_crossing_alert_stays_until_the_level_is_back():
    rule = {"when": "crossing", "within": "10h"}
    harness = create_harness(TREND, threshold=100.5, window={"rows": 30}, alerts={"due": rule})
    y = np.concatenate([np.arange(150), np.full(60, 150), np.zeros(60)])
    (fired, at), (resolved, resolved_at) = list_transitions(
        harness.process_messages(build_messages(np.arange(270) * HOUR, y)).finish_input()
    )
    assert (fired, at, resolved) == ("firing", 91 * HOUR, "resolved")
    assert resolved_at > 210 * HOUR
    assert "reaches 100.5 in 9.5h" in harness.alerts[0]["message"]


def test_silence_in_a_file_ignores_a_slow_clock():
    harness = create_harness(alerts={"quiet": {"when": "silence", "for": "1m"}})
    for t in range(0, 600, 10):
        present = {
            "steady": t,
            "slow": t - DAY,
            "gap": t * (not 100 < t < 300),
            "gone": t * (t < 400),
        }
        harness.process_messages(
            [row for s, at in present.items() if at for row in build_messages([at], [0], s=s)]
        )
    actual = [
        (alert["series"], *event)
        for alert, event in zip(
            harness.finish_input().alerts, list_transitions(harness), strict=True
        )
    ]
    assert actual == [("gap", "firing", 160), ("gap", "resolved", 300), ("gone", "firing", 450)]


def test_live_silence_fires_once_and_waits_for_rows_that_are_only_queued():
    harness, now = (
        create_harness(alerts={"quiet": {"when": "silence", "for": "1m"}}),
        NOW_MS // 1000,
    )
    harness.process_messages(build_messages([now - START], [0]), through_kafka=True)
    for elapsed_seconds, buffered_indices, alerts in [
        (60, [], 0),
        (61, [0], 0),
        (61, [], 1),
        (99, [], 1),
    ]:
        assert (
            len(harness.advance_watermark((now + elapsed_seconds) * 10**9, buffered_indices).alerts)
            == alerts
        )
    restored = save_state(harness).restore(ProcessorHarness(config=harness.config))
    firing = restored.processor.operators["m"].reader.list_firing_alerts()
    assert [alert.alert for alert in firing] == ["quiet"]
    harness.process_messages(
        build_messages([now - START + 100], [0]), timestamps=[NOW_MS + 100_000], through_kafka=True
    ).advance_watermark((now + 100) * 10**9)
    assert list_transitions(harness) == [
        ("firing", now - START + 60),
        ("resolved", now - START + 100),
    ]


EVERY_KIND = {
    "slope": {"when": "slope", "above": 0.5, "for": "5m"},
    "bias": {"when": "bias", "above": 1, "baseline": "10m", "over": "2m"},
    "change": {"when": "change"},
    "crossing": {"when": "crossing", "within": "1h"},
    "silence": {"when": "silence", "for": "1m"},
}


@pytest.mark.parametrize(
    "window", [None, {"half_life": "5m"}, {"sliding": "10m"}, {"tumbling": "10m"}, {"rows": 300}]
)
def test_alerts_do_not_depend_on_batches_disorder_or_restarts(window):
    generator, times = random.Random(4), np.delete(np.arange(5000), range(4000, 4100))
    y = np.random.default_rng(4).normal(0, 0.3, len(times)) + np.interp(
        times, [1500, 2000, 3000], [0, 4, 0]
    )
    values, model = (
        build_messages(times, y),
        {"threshold": 5, "window": window, "alerts": EVERY_KIND},
    )
    unbatched = create_harness(TREND, **model).process_messages(values).finish_input()
    assert {alert["alert"] for alert in unbatched.alerts} == set(EVERY_KIND)

    arrived = sorted(
        range(len(times)), key=lambda i: times[i] + generator.uniform(0, 9) * (i < 3900)
    )
    batched, topic = create_harness(TREND, **model), CompactedTopic()
    for start in range(0, len(values), 333):
        batched.process_messages([values[i] for i in arrived[start : start + 333]])
        topic.commit(batched)
        topic.restore(batched)

    def sort_by_rule(harness):
        return sorted(harness.alerts, key=lambda alert: alert["alert"])

    assert sort_by_rule(batched.finish_input()) == sort_by_rule(unbatched)
    assert (batched.snapshots, batched.closed_windows) == (
        unbatched.snapshots,
        unbatched.closed_windows,
    )


def test_editing_or_removing_a_rule_keeps_the_fit_and_the_held_rows():
    x = np.arange(100.0)
    harness = create_harness(alerts={"steep": {"when": "slope", "above": 1}}).process_messages(
        build_messages(range(100), 2 * x, x)
    )
    assert (list_transitions(harness)[0][0], harness.snapshots["m/a"]["fit"]["nobs"]) == (
        "firing",
        89,
    )
    topic = save_state(harness)
    for alerts, states in [
        ({"steep": {"when": "slope", "above": 3}}, ["resolved"]),
        ({}, ["resolved"]),
    ]:
        edited = create_harness(alerts=alerts)
        topic.restore(edited)
        edited.process_messages(build_messages(range(100, 200), 2 * x, x)).finish_input()
        assert edited.snapshots["m/a"]["fit"]["nobs"] == 200
        assert [alert["state"] for alert in edited.alerts] == states


@pytest.mark.parametrize(
    ("model", "error_pattern"),
    [
        ({"alerts": {"a": {"when": "slope", "term": "tmp", "above": 1}}}, "did you mean 'temp'"),
        ({"alerts": {"a": {"when": "slope", "above": 1}}}, "needs a term"),
        ({"alerts": {"a": {"when": "slope", "term": "z"}}}, "either above or below"),
        (
            {"alerts": {"a": {"when": "slope", "term": "z", "above": 1, "clear": 2}}},
            "clear must not",
        ),
        ({"alerts": {"a": {"when": "crossing", "within": "1d"}}}, "have a threshold"),
        ({"alerts": {"a": {"when": "silence", "fro": "1d"}}}, "did you mean 'for'"),
        ({"threshold": 8}, "one plain trend"),
        (
            {"window": {"rows": 9}, "tests": [{"term": "z", "method": "sequential"}]},
            "not valid in a window",
        ),
        ({"window": {"sliding": "1h", "step": "7m"}}, "whole number of steps"),
        ({"window": {"halflife": "1h"}}, "did you mean 'half_life'"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(model, error_pattern):
    with pytest.raises(ValidationError, match=error_pattern):
        make_config("y ~ temp + z", model=model)
