"""Local times in the hour that repeats give the fit of the same rows with their offsets."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from streamreg.runtime.repartition_batches import decode_batch, encode_batch
from tests.support.changelog import CompactedTopic
from tests.support.harness import ProcessorHarness
from tests.support.oracle import assert_matches_statsmodels
from tests.support.registry import MockSchemaRegistry, build_record_schema
from tests.support.samples import encode_message

ZONE = "Europe/Berlin"
TRANSITION = datetime(2026, 10, 25, 1, tzinfo=UTC)  # 03:00 CEST becomes 02:00 CET.


def make_rows(minutes, decimals=6, seed=0):
    """Return (minutes since the transition, reading) pairs."""
    generator = random.Random(seed)
    return [
        (minute, round(20 + minute / 600 + generator.gauss(0, 0.3), decimals)) for minute in minutes
    ]


def encode_row(row, series="a", zone=ZONE, transition=TRANSITION):
    time = (transition + timedelta(minutes=row[0])).astimezone(ZoneInfo(zone))
    return encode_message(s=series, t=time.replace(tzinfo=None).isoformat(), y=row[1])


def create_harness(zone=ZONE, **settings):
    return ProcessorHarness('y ~ trend("1h")', series="s", time="t", time_zone=zone, **settings)


def assert_fits_rows(harness, rows, series="a", transition=TRANSITION):
    minutes, readings = zip(*rows, strict=True)
    hours = [transition.timestamp() / 3600 + minute / 60 for minute in minutes]
    snapshot = harness.finish_input().snapshots[f"m/{series}"]
    assert_matches_statsmodels(snapshot, hours, readings, rel=1e-4)


def to_timestamps_ms(minutes):
    return [int(TRANSITION.timestamp() + 60 * minute) * 1000 for minute in minutes]


@pytest.mark.parametrize("decimals", [6, 0])
@pytest.mark.parametrize("interval", [1, 10, 15, 30, 45, 60, 90, 120])
@pytest.mark.parametrize("phase", [0, 7, 40])
def test_a_regular_sensor(interval, phase, decimals):
    rows = make_rows(range(phase - 600, 300, interval), decimals)
    assert_fits_rows(create_harness().process_messages(list(map(encode_row, rows))), rows)


@pytest.mark.parametrize("seed", range(10))
def test_an_irregular_sensor(seed):
    generator, minutes = random.Random(seed), [-300.0]
    while minutes[-1] < 200:
        minutes.append(minutes[-1] + generator.randrange(60, 3000) / 60)
    rows = make_rows(minutes)
    assert_fits_rows(create_harness().process_messages(list(map(encode_row, rows))), rows)


@pytest.mark.parametrize(
    "minutes",
    [
        pytest.param([*range(-180, -30, 10), *range(10, 120, 10)], id="gap at the transition"),
        pytest.param([-60, 0, 60, 120], id="starts in the repeated hour"),
        pytest.param(sorted([*range(-240, 180, 60)] * 3), id="three rows each hour"),
        pytest.param([*range(180, 240, 10), *range(-180, 180, 10)], id="late upload"),
        pytest.param([*range(-180, 120, 10)] * 2, id="two files"),
    ],
)
def test_other_schedules(minutes):
    rows = make_rows(minutes)
    assert_fits_rows(create_harness().process_messages(list(map(encode_row, rows))), rows)


@pytest.mark.parametrize("interval", [10, 60])
@pytest.mark.parametrize("repeated_count", [1, 3, 6, 16])
def test_retransmissions_at_any_point_are_duplicates(interval, repeated_count):
    rows, harness = make_rows(range(-1200, 181, interval)), create_harness()
    stops = [index + 1 for index, (minute, _) in enumerate(rows) if -70 <= minute <= 70]
    for stop in stops:
        sent_rows = rows[:stop] + rows[stop - repeated_count :]
        harness.process_messages([encode_row(row, str(stop)) for row in sent_rows])
    for stop in stops:
        assert_fits_rows(harness, rows, str(stop))


@pytest.mark.parametrize("distance", [1, 2])
def test_a_row_that_is_overtaken_at_any_point_keeps_its_time(distance):
    rows, harness = make_rows(range(-180, 120, 10)), create_harness()
    for index in range(9, 26):
        sent_rows = rows.copy()
        sent_rows.insert(index + distance, sent_rows.pop(index))
        harness.process_messages([encode_row(row, str(index)) for row in sent_rows])
        assert_fits_rows(harness, rows, str(index))


@pytest.mark.parametrize("wrong_time", ["1970-01-01T00:00:07", "2026-10-26T02:30:00"])
def test_a_wrong_date_affects_no_other_row(wrong_time):
    rows, harness = make_rows(range(-180, 120, 10)), create_harness()
    for index in range(11, 25):
        messages = [encode_row(row, str(index)) for row in rows]
        messages.insert(index, encode_message(s=str(index), t=wrong_time, y=20))
        assert_fits_rows(harness.process_messages(messages), rows, str(index))


def test_batching_and_restarts_change_nothing():
    rows = make_rows(range(-240, 180, 60)) + make_rows(range(-90, 90, 10), seed=1)
    messages = [encode_row(row, "ab"[index >= 7]) for index, row in enumerate(rows)]
    messages = [message for message in messages for _ in range(2)]
    harness, topic = create_harness(), CompactedTopic()
    for message in messages:
        topic.commit(harness.process_messages([message]))
        topic.restore(harness)
    assert_fits_rows(harness, rows[:7])
    assert_fits_rows(harness, rows[7:], "b")
    assert harness.snapshots == create_harness().process_messages(messages).finish_input().snapshots


def test_rows_forwarded_to_a_peer_are_resolved_there():
    rows, harness = make_rows(range(-180, 120, 10)), create_harness()
    batch = harness.decode_messages(list(map(encode_row, rows)))
    encoded = encode_batch(harness.config, batch, batch.is_accepted, include_raw_messages=True)
    harness.record_outputs(harness.processor.process_batch(decode_batch(harness.config, encoded)))
    assert_fits_rows(harness, rows)


def test_the_kafka_timestamp_decides_where_row_order_cannot():
    minutes = [*range(-240, -60, 10), *range(20, 120, 10)]
    rows, harness = make_rows(minutes), create_harness()
    timestamps = to_timestamps_ms(minute + 0.5 for minute in minutes)
    harness.process_messages(list(map(encode_row, rows)), timestamps=timestamps, through_kafka=True)
    assert_fits_rows(harness, rows)


def test_the_kafka_timestamp_of_a_delayed_series_is_ignored():
    minutes = range(-240, 120, 10)
    rows, harness = make_rows(minutes), create_harness()
    timestamps = to_timestamps_ms(minute + 60 for minute in minutes)
    harness.process_messages(list(map(encode_row, rows)), timestamps=timestamps, through_kafka=True)
    assert_fits_rows(harness, rows)


def test_times_with_an_offset_and_numbers_are_not_affected():
    rows = make_rows([-120, -90, -60, -10, -55, -50, 0, 30])
    times = [TRANSITION + timedelta(minutes=minute) for minute, _ in rows]
    harness = ProcessorHarness(
        'y ~ trend("1h")', series="s", time="t", time_zone=ZONE, time_unit="s"
    )
    for time, (_, reading) in zip(times, rows, strict=True):
        by_series = {"a": time.astimezone(ZoneInfo(ZONE)).isoformat(), "b": time.timestamp()}
        harness.process_messages(
            [encode_message(s=s, t=t, y=reading) for s, t in by_series.items()]
        )
    assert_fits_rows(harness, rows, "a")
    assert_fits_rows(harness, rows, "b")


@pytest.mark.parametrize("logical_type", ["local-timestamp-millis", "timestamp-millis"])
def test_avro_timestamps(logical_type):
    rows, messages = make_rows(range(-180, 120, 10)), []
    schema = build_record_schema(
        s="string", t={"type": "long", "logicalType": logical_type}, y="double"
    )
    with MockSchemaRegistry() as registry:
        for minute, reading in rows:
            offset_minutes = (120 if minute < 0 else 60) * logical_type.startswith("local")
            (time_ms,) = to_timestamps_ms([minute + offset_minutes])
            messages.append(registry.encode(schema, {"s": "a", "t": time_ms, "y": reading}))
        registry_settings = {"url": registry.url, "username": "user", "password": "pass"}
        harness = create_harness(format="avro", schema_registry=registry_settings)
        assert_fits_rows(harness.process_messages(messages), rows)


def test_a_shift_of_half_an_hour():
    zone, transition = "Australia/Lord_Howe", datetime(2026, 4, 4, 15, tzinfo=UTC)
    rows = make_rows(range(-120, 120, 10))
    messages = [encode_row(row, "a", zone, transition) for row in rows]
    assert_fits_rows(create_harness(zone).process_messages(messages), rows, "a", transition)
