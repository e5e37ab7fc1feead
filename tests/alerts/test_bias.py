"""The period that a `bias` alert judges, and the rows that its baseline cannot predict."""

import numpy as np
import pytest

from tests.support.changelog import CompactedTopic, save_state
from tests.support.harness import ProcessorHarness
from tests.support.samples import encode_message

START, HOUR = 1_742_774_400, 3600  # 2025-03-24T00:00:00Z
RULE = {"when": "bias", "above": 0.5, "baseline": "2d", "over": "1d"}


def create_harness(formula="y ~ x", rule=RULE, **input_settings):
    model = {"alerts": {"drifted": rule}, "outliers": "keep"}
    return ProcessorHarness(formula, model=model, time="t", time_unit="s", **input_settings)


def build_hourly_messages(**columns):
    return [
        encode_message(t=START + hour * HOUR, **dict(zip(columns, map(float, row), strict=True)))
        for hour, row in enumerate(zip(*columns.values(), strict=True))
    ]


def list_firing(harness):
    return harness.processor.operators["m"].reader.list_firing_alerts()


@pytest.mark.parametrize("intercept", [1, 0])
@pytest.mark.parametrize("multiplier", [0, 1.8], ids=["constant", "aliased"])
def test_rows_that_the_baseline_cannot_predict_are_counted_and_not_scored(multiplier, intercept):
    generator, hours = np.random.default_rng(5), np.arange(6 * 24)
    x = generator.normal(20, 3, len(hours))
    # The heater is on for all of day 2, and for six hours of each later day.
    is_heated = (hours // 24 == 2) | ((hours >= 72) & (hours % 24 < 6))
    z = multiplier * x + 32 * intercept + is_heated
    y = 2 * x + 10 * is_heated + (hours >= 96) + generator.normal(0, 0.1, len(hours))
    messages, topic = build_hourly_messages(x=x, z=z, y=y), CompactedTopic()
    harness = create_harness(f"y ~ {intercept} + x + z")
    for start in range(0, len(messages), 25):
        topic.commit(harness.process_messages(messages[start : start + 25]))
        topic.restore(harness)

    (alert,) = harness.finish_input().alerts
    design = np.column_stack([np.full(len(x), intercept), x])
    residuals = y - design @ np.linalg.lstsq(design[:48], y[:48])[0]
    assert alert["value"] == pytest.approx(residuals[102:120].mean())
    assert (alert["period_start"], alert["scored_rows"], alert["unscored_rows"]) == (
        "2025-03-28T00:00:00Z",
        18,
        6,
    )
    assert "leaves out 6 of the period's 24 rows" in alert["message"]
    assert harness.snapshots["m/all"]["unscored_rows"] == {"drifted": is_heated.sum()}


def test_a_constant_response_in_the_baseline_leaves_every_row_scored():
    hours = np.arange(80)
    harness = create_harness().process_messages(build_hourly_messages(x=hours, y=hours >= 48))
    assert [(alert["value"], alert["unscored_rows"]) for alert in harness.alerts] == [(1, 0)]
    assert "unscored_rows" not in harness.snapshots["m/all"]


@pytest.mark.parametrize(
    ("time_zone", "over", "step_hour", "phrase", "start", "end"),
    [
        (None, "1d", 96, "On 2025-03-28 (UTC),", "03-28T00", "03-29T00"),
        ("Europe/Berlin", "1d", 143, "On 2025-03-30 (Europe/Berlin),", "03-29T23", "03-30T22"),
        ("Asia/Tokyo", "7d", 159, "From 2025-03-31 through 2025-04-06 (", "03-30T15", "04-06T15"),
        (
            "Europe/Berlin",
            "1h",
            144,
            "From 2025-03-30 01:00:00 CET to 2025-03-30 03:00:00 CEST,",
            "03-30T00",
            "03-30T01",
        ),
        # The first period starts where the baseline ends.
        ("Asia/Tokyo", "1d", 48, "From 2025-03-26 09:00:00 JST to", "03-26T00", "03-26T15"),
    ],
)
def test_an_alert_names_its_period(time_zone, over, step_hour, phrase, start, end):
    hours = np.arange(340)
    messages = build_hourly_messages(x=hours % 5, y=hours % 5 + (hours >= step_hour))
    harness = create_harness(rule=RULE | {"over": over}, time_zone=time_zone)
    (alert,) = harness.process_messages(messages).alerts
    assert alert["message"].startswith(f"all: {phrase}")
    assert alert["period_start"] == f"2025-{start}:00:00Z"
    assert alert["period_end"] == alert["event_time"] == f"2025-{end}:00:00Z"


def test_a_list_has_the_latest_period_after_a_restart_and_an_edit():
    hours = np.arange(5 * 24 + 2)
    messages = build_hourly_messages(x=hours % 5, y=np.maximum(hours // 24 - 1, 0))
    topic = save_state(create_harness().process_messages(messages))
    edited = topic.restore(create_harness(rule=RULE | {"above": 4, "clear": 1, "over": "6h"}))
    (alert,) = list_firing(edited)
    assert (alert.event_time, alert.period_end) == ("2025-03-27T00:00:00Z", "2025-03-29T00:00:00Z")
    assert alert.message == (
        "all: On 2025-03-28 (UTC), y was on average 3 above its baseline fit, "
        "within the limit of 4 but not yet back at 1."
    )


def test_the_error_of_a_logarithm_is_also_given_in_percent():
    hours = np.arange(80)
    messages = build_hourly_messages(x=hours % 5, y=np.where(hours < 48, 200, 50))
    (alert,) = create_harness("log10(y) ~ x").process_messages(messages).alerts
    assert (
        "log10(y) was on average 0.6021 below its baseline fit (y was 75% below" in alert["message"]
    )
