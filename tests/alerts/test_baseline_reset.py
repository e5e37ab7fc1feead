"""`reset_baselines` and `clear_alerts`, which change a series' rules and keep its fit."""

import numpy as np
import pytest

from streamreg.pipeline.output_buffer import OutputBuffer
from tests.support.changelog import CompactedTopic
from tests.support.harness import NOW_MS, ProcessorHarness
from tests.support.samples import encode_message

START, HOUR = 1_742_774_400, 3600
RULES = {
    "drifted": {"when": "bias", "above": 0.5, "baseline": "1d", "over": "1d"},
    "steep": {"when": "slope", "above": 1},
    "silent": {"when": "silence", "for": "2h"},
}
HOURS = np.arange(7 * 24)
X = np.random.default_rng(2).normal(20, 3, len(HOURS))
Y = 2 * X + np.sin(HOURS) / 10 + 1.0 * (HOURS >= 24) + 2.0 * (HOURS >= 120)


def process_hours(harness, start, stop):
    messages = [
        encode_message(s=name, t=START + hour * HOUR, x=X[hour], y=Y[hour])
        for hour in range(start, stop)
        for name in "ab"
    ]
    return harness.process_messages(messages, through_kafka=True)


def create_firing_harness():
    model = {"alerts": RULES, "outliers": "keep"}
    harness = ProcessorHarness(model=model, series="s", time="t", time_unit="s", lateness="0s")
    process_hours(harness, 0, 72).alerts.clear()
    return harness, np.array([harness.processor.store.series_index.find_index("a")])


def list_transitions(harness):
    return [(alert["series"], alert["alert"], alert["state"]) for alert in harness.alerts]


def test_reset_baselines_resolves_bias_and_measures_against_the_next_rows():
    (harness, series_indices), topic = create_firing_harness(), CompactedTopic()
    topic.commit(harness)
    operator = harness.processor.operators["m"]
    assert operator.has_baselines
    alerts = operator.reset_baselines(series_indices, NOW_MS * 10**6, "recalibrated")
    topic.commit(harness.record_outputs(OutputBuffer(alerts=alerts)))
    topic.restore(harness)
    process_hours(harness, 72, len(HOURS))

    assert list_transitions(harness) == [("a", "drifted", "resolved"), ("a", "drifted", "firing")]
    assert harness.alerts[0]["message"] == "a: recalibrated"
    # Row 71 was still in the reorder buffer.
    residuals = Y - np.polyval(np.polyfit(X[71:95], Y[71:95], 1), X)
    assert harness.alerts[1]["value"] == pytest.approx(residuals[120:144].mean())
    assert harness.snapshots["m/a"]["fit"]["nobs"] == len(HOURS) - 1


def test_conditions_that_still_hold_fire_again_after_clear_alerts():
    harness, series_indices = create_firing_harness()
    operator, watermark_ns = harness.processor.operators["m"], (NOW_MS // 1000 + 3 * HOUR) * 10**9
    operator.clear_alerts(series_indices)
    process_hours(harness, 72, 74)
    assert list_transitions(harness) == [("a", "drifted", "firing"), ("a", "steep", "firing")]
    harness.advance_watermark(watermark_ns).alerts.clear()
    operator.clear_alerts(series_indices)
    assert list_transitions(harness.advance_watermark(watermark_ns)) == [("a", "silent", "firing")]
