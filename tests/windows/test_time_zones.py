"""Windows and `bias` periods in the calendar of `input.time_zone`, against zoneinfo."""

import itertools
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from streamreg.core.errors import UsageError
from tests.support.changelog import save_state
from tests.support.harness import ProcessorHarness
from tests.support.samples import encode_message

HOUR = timedelta(hours=1)
ROW_INTERVAL = timedelta(minutes=15)


def create_harness(time_zone, window=None, **model):
    zone_settings = {"time_zone": time_zone} if time_zone else {}
    return ProcessorHarness(model={"window": window, **model}, time="t", **zone_settings)


def list_times(first_day, day_count):
    start = datetime.fromisoformat(first_day).replace(tzinfo=UTC)
    return [start + i * ROW_INTERVAL for i in range(day_count * 96)]


def build_messages(times, get_offset=lambda time: 0):
    return [
        encode_message(t=time.isoformat(), x=i % 7, y=i % 7 + i % 3 / 10 + get_offset(time))
        for i, time in enumerate(times)
    ]


def get_bounds(snapshot):
    return tuple(datetime.fromisoformat(snapshot["window"][key]) for key in ("start", "end"))


@pytest.mark.parametrize(
    ("length", "get_key"),
    [
        ("1d", lambda local: local.date()),
        ("7d", lambda local: local.isocalendar()[:2]),
        ("8h", lambda local: (local.date(), local.hour // 8)),
        ("3h", lambda local: (local.date(), local.hour // 3)),
    ],
)
@pytest.mark.parametrize(
    ("time_zone", "first_day"),
    [
        ("Europe/Berlin", "2025-03-20"),
        ("Europe/Berlin", "2025-10-16"),
        ("Asia/Kolkata", "2025-01-01"),
        ("America/Santiago", "2025-08-28"),  # Midnight is skipped.
        ("America/Havana", "2025-10-23"),  # Midnight is repeated.
        ("Pacific/Chatham", "2025-09-18"),  # 02:45 becomes 03:45.
        ("Pacific/Apia", "2011-12-20"),  # A day is skipped.
        ("Etc/UTC", "2025-01-01"),
    ],
)
def test_tumbling_windows_follow_the_local_calendar(time_zone, first_day, length, get_key):
    times, zone = list_times(first_day, 24), ZoneInfo(time_zone)
    harness = create_harness(time_zone, {"tumbling": length})
    harness.process_messages(build_messages(times))
    groups = [list(g) for _, g in itertools.groupby(times, lambda t: get_key(t.astimezone(zone)))]
    expected = [(g[0], g[-1] + ROW_INTERVAL, g[-1], len(g)) for g in groups[1:-1]]
    actual = [
        (*get_bounds(s), datetime.fromisoformat(s["event_time"]), s["fit"]["nobs"])
        for s in harness.closed_windows[1:]
    ]
    assert (actual, harness.rejections) == (expected, [])


@pytest.mark.parametrize(("time_zone", "minute"), [("Europe/Berlin", 0), ("Asia/Kolkata", 30)])
def test_hour_windows_start_on_the_local_hour_and_last_one_hour(time_zone, minute):
    harness = create_harness(time_zone, {"tumbling": "1h"})
    harness.process_messages(build_messages(list_times("2025-10-25", 3)))
    bounds = map(get_bounds, harness.closed_windows)
    assert {(start.minute, end - start) for start, end in bounds} == {(minute, HOUR)}


@pytest.mark.parametrize(("time_zone", "hours"), [(None, 24), (None, 168), ("Asia/Kolkata", 7)])
def test_other_windows_are_aligned_to_the_epoch(time_zone, hours):
    harness = create_harness(time_zone, {"tumbling": f"{hours}h"})
    harness.process_messages(build_messages(list_times("2025-03-20", 15)))
    starts = [start.timestamp() for start, _ in map(get_bounds, harness.closed_windows)]
    assert {start % (hours * 3600) for start in starts} == {0}


def test_sliding_window_has_whole_local_days():
    harness = create_harness("Europe/Berlin", {"sliding": "3d", "step": "1d"})
    harness.process_messages(build_messages(list_times("2025-03-25", 7)[:-8]))
    snapshot = harness.snapshots["m/all"]
    bounds = snapshot["window"]["start"], snapshot["window"]["end"]
    assert bounds == ("2025-03-28T23:00:00Z", "2025-03-31T22:00:00Z")
    assert snapshot["fit"]["nobs"] == 71 * 4


def test_bias_delay_counts_a_short_day_as_a_day():
    rule = {"when": "bias", "above": 0.5, "baseline": "2d", "over": "1d", "for": "2d"}
    harness = create_harness("Europe/Berlin", alerts={"drifted": rule})
    drift_start = datetime(2025, 3, 29, tzinfo=ZoneInfo("Europe/Berlin"))
    messages = build_messages(list_times("2025-03-24", 10), lambda time: time >= drift_start)
    (alert,) = harness.process_messages(messages).alerts
    assert alert["event_time"] == "2025-03-30T22:00:00Z"
    assert alert["value"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("stored_zone", "new_zone"), list(itertools.permutations([None, "Etc/UTC", "Europe/Berlin"], 2))
)
@pytest.mark.parametrize("time_settings", [{"time": "t"}, {}], ids=["field", "kafka"])
def test_state_of_another_time_zone_is_refused(stored_zone, new_zone, time_settings):
    stored, restored = (
        ProcessorHarness(model={"window": {"tumbling": "7d"}}, time_zone=zone, **time_settings)
        for zone in (stored_zone, new_zone)
    )
    topic = save_state(stored.process_messages(build_messages(list_times("2025-03-24", 1))))
    with pytest.raises(UsageError, match=r"input\.time_zone"):
        topic.restore(restored)
