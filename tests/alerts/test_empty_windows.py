"""Alerts that read a sliding or tumbling window end when that window is empty."""

from datetime import datetime

import numpy as np
import pytest

from tests.support.changelog import CompactedTopic
from tests.support.harness import NOW_MS, ProcessorHarness
from tests.support.samples import encode_message

START, WINDOW, LATENESS = NOW_MS // 1000, 600, 10
SLIDING, TUMBLING = {"sliding": "10m"}, {"tumbling": "10m"}
RULES = {
    "steep": {"when": "slope", "above": 0.5},
    "due": {"when": "crossing", "within": "1h"},
}


def create_harness(window, rules=RULES):
    model = {"window": window, "alerts": rules, "threshold": 2500}
    return ProcessorHarness('y ~ trend("1s")', model=model, series="s", time="t", time_unit="s")


def build_rows(series, times, slope=1.0, clock_offset=0):
    """Return (arrival time, message) pairs."""
    noise = np.random.default_rng(5).normal(0, 0.1, len(times))
    return [
        (t, encode_message(s=series, t=START + t + clock_offset, y=slope * t + error))
        for t, error in zip(times, noise.tolist(), strict=True)
    ]


def replay_rows(harness, rows):
    return harness.process_messages([message for _, message in sorted(rows)]).finish_input()


def send_rows(harness, rows, end, is_backfill=False):
    """Send a batch each minute, with a restart every 7. A backfill arrives a year later."""
    topic = CompactedTopic()
    for time in range(0, end, 60):
        batch = [row for row in sorted(rows) if time - 60 < row[0] <= time]
        # A backfill takes 20 s of Kafka time in all, which only releases the held rows.
        now = START + (365 * 86_400 + 20 * time // end if is_backfill else time)
        if batch:
            timestamps = [1000 * (now if is_backfill else START + t) for t, _ in batch]
            messages = [message for _, message in batch]
            harness.process_messages(messages, timestamps=timestamps, through_kafka=True)
        if time % 420 == 0:
            topic.commit(harness)
            topic.restore(harness)
        harness.advance_watermark(now * 10**9).advance_watermark(now * 10**9)
    return harness


def list_transitions(harness, series="a", alert="steep"):
    return [
        (each["state"], datetime.fromisoformat(each["event_time"]).timestamp() - START)
        for each in harness.alerts
        if (each["series"], each["alert"]) == (series, alert)
    ]


def sort_alerts(harness):
    return sorted(harness.alerts, key=lambda alert: (alert["series"], alert["alert"]))


@pytest.mark.parametrize("window", [SLIDING, TUMBLING])
def test_replay_a_backfill_and_the_live_service_resolve_alike(window):
    rows = [
        *build_rows("stops", range(0, 500, 5)),
        *build_rows("resumes", [*range(0, 400, 5), 1500, 1505, 1510]),
        *build_rows("steady", range(0, 1600, 5), slope=0),
    ]
    replayed = replay_rows(create_harness(window), rows)
    for series, last_time in (("stops", 495), ("resumes", 395)):
        for alert in RULES:
            fired, resolved = list_transitions(replayed, series, alert)
            assert (fired[0], resolved) == ("firing", ("resolved", last_time + WINDOW))
    assert replayed.alerts[-1]["message"] == (
        "stops: No reading is left in the 10m window, so the rule cannot be evaluated."
    )
    for is_backfill in (False, True):
        harness = send_rows(create_harness(window), rows, 1700, is_backfill)
        assert sort_alerts(harness) == sort_alerts(replayed)


def test_the_live_timer_waits_for_the_window_the_lateness_and_queued_rows():
    harness = send_rows(create_harness(SLIDING), build_rows("a", range(0, 301, 5)), 400)
    deadline = START + 300 + WINDOW + LATENESS
    for time, buffered_indices, count in [(-1, [], 1), (99, [0], 1), (0, [], 2), (999, [], 2)]:
        harness.advance_watermark((deadline + time) * 10**9, buffered_indices)
        assert len(list_transitions(harness)) == count


def test_a_series_with_a_slow_clock_is_not_idle():
    rows = build_rows("a", range(0, 900, 5), clock_offset=-3600)
    rows += build_rows("b", range(0, 900, 5), slope=0)
    harness = replay_rows(create_harness(SLIDING), rows)
    assert [state for state, _ in list_transitions(harness)] == ["firing"]


@pytest.mark.parametrize("is_live", [False, True])
def test_a_pending_alert_starts_again_after_an_empty_window(is_live):
    harness = create_harness(SLIDING, {"steep": RULES["steep"] | {"for": "5m"}})
    rows = build_rows("a", [*range(0, 200, 5), *range(1000, 1500, 5)])
    harness = send_rows(harness, rows, 1600) if is_live else replay_rows(harness, rows)
    ((state, time),) = list_transitions(harness)
    assert state == "firing"
    assert 1300 <= time <= 1360


@pytest.mark.parametrize(
    ("window", "resume_time", "expected"),
    [
        ({"sliding": "10m", "step": "5m"}, 595, []),
        ({"sliding": "10m", "step": "5m"}, 600, [("resolved", 600)]),
        (TUMBLING, 794, []),
        (TUMBLING, 795, [("resolved", 795)]),
        ({"half_life": "1m"}, 3000, []),
    ],
)
def test_the_shortest_gap_that_empties_a_window(window, resume_time, expected):
    rows = build_rows("a", [*range(0, 200, 5), resume_time])
    assert list_transitions(replay_rows(create_harness(window), rows))[1:] == expected


def test_a_window_empties_while_only_predictors_arrive():
    model = {"window": SLIDING, "alerts": {"steep": RULES["steep"]}}
    harness = ProcessorHarness(model=model, series="s", time="t", time_unit="s", pair_within="1s")
    rows = [(t, encode_message(s="a", t=START + t, x=t % 7)) for t in range(0, 1000, 5)]
    rows += [(t, encode_message(s="a", t=START + t, y=t % 7 + t % 2 / 9)) for t in range(0, 300, 5)]
    assert list_transitions(send_rows(harness, rows, 1000))[1:] == [("resolved", 295 + WINDOW)]
