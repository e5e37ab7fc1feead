import base64
from datetime import UTC, datetime

import pytest

from tests.support.harness import NOW_MS, ProcessorHarness
from tests.support.samples import (
    SAMPLE_POINTS,
    assert_fits_sample_points,
    encode_message,
    encode_sample_messages,
    parse_strict_json,
)

START_SECONDS = 1_790_000_000


def test_invalid_values_are_rejected_and_valid_rows_are_fitted():
    invalid = [b'{"x": 1, "y": %s}' % y for y in (b"NaN", b"1e999", b"true")]
    values = encode_sample_messages()
    harness = ProcessorHarness().process_messages(values[:2] + invalid + values[2:])
    assert_fits_sample_points(harness.snapshots["m/all"])
    assert [rejection.offset for rejection in harness.rejections] == [2, 3, 4]


def test_a_tombstone_is_counted_and_not_rejected():
    harness = ProcessorHarness().process_messages(
        [None, *encode_sample_messages(), b"", b"\xff", b'{"x": 1, "y"']
    )
    assert_fits_sample_points(harness.snapshots["m/all"])
    assert (harness.counters.tombstones, harness.counters.rejected) == (1, {"malformed": 3})


@pytest.mark.parametrize(
    ("change", "reason", "detail"),
    [
        ({"y": None}, "missing_field", "y is missing or null"),
        ({"y": "high"}, "not_a_number", 'y is "high"'),
        ({"y": "nan"}, "not_a_number", 'y is "nan"'),
        ({"y": [1]}, "not_a_number", "an array or object"),
        ({"y": 3.4e38}, "out_of_range", "outside -1e+30 to 1e+30"),
        ({"x": 101}, "out_of_range", "outside -5 to 100"),
        ({"x": -1}, "undefined_term", "log(x) is undefined or too large at x = -1"),
        ({"s": None}, "missing_field", "s is missing"),
        ({"s": ""}, "bad_series", "1 to 1024 bytes"),
        ({"s": "x" * 1025}, "bad_series", "1 to 1024 bytes"),
        ({"s": 1.5}, "bad_series", "s is 1.5"),
        ({"t": "noon"}, "bad_time", "ISO 8601"),
        ({"t": True}, "bad_time", "t is true"),
        ({"t": START_SECONDS * 1000}, "bad_time", "which in s is no date"),
        ({"t": "2099-01-01T00:00:00Z"}, "future_time", "input.max_ahead"),
    ],
)
def test_a_rejection_has_its_reason_and_detail(change, reason, detail):
    harness = ProcessorHarness(
        "y ~ log(x)", series="s", time="t", time_unit="s", ranges={"x": [-5, 100]}
    )
    valid = {"s": "a", "t": START_SECONDS, "x": 1, "y": 1}
    harness.process_messages([encode_message(**valid), encode_message(**valid | change)])
    (rejection,) = harness.rejections
    assert (rejection.reason, rejection.offset) == (reason, 1)
    assert detail in rejection.detail
    assert [snapshot["fit"]["nobs"] for snapshot in harness.snapshots.values()] == [1]


def test_a_future_timestamp_affects_no_other_row():
    harness = ProcessorHarness(series="s", time="t", time_unit="ms")
    future_message = encode_message(s="a", t="2099-01-01T00:00:00Z", x=9, y=9)
    harness.process_messages(
        [
            future_message,
            *encode_sample_messages(s="a", t=NOW_MS),
            *encode_sample_messages(s="b", t=NOW_MS),
        ]
    )
    assert harness.reasons == ["future_time"]
    assert_fits_sample_points(harness.snapshots["m/a"])
    assert_fits_sample_points(harness.snapshots["m/b"])


def test_a_numeric_time_requires_a_unit():
    harness = ProcessorHarness(time="t").process_messages(encode_sample_messages(t=START_SECONDS))
    assert harness.reasons == ["no_time_unit"] * 5


@pytest.mark.parametrize(
    ("unit", "format_time"),
    [
        ("s", lambda t: t),
        ("s", lambda t: t + 0.1),
        ("ms", lambda t: t * 1000),
        ("ms", lambda t: str(t * 1000)),
        ("us", lambda t: t * 10**6),
        (None, lambda t: datetime.fromtimestamp(t, UTC).isoformat()),
        ("ms", lambda t: datetime.fromtimestamp(t + 7200, UTC).strftime("%F %T+02:00")),
    ],
)
def test_a_trend_is_per_second_in_every_time_format(unit, format_time):
    harness = ProcessorHarness("y ~ trend()", time="t", time_unit=unit)
    snapshot = harness.process_messages(
        [encode_message(t=format_time(START_SECONDS + x), y=y) for x, y in SAMPLE_POINTS]
    ).snapshots["m/all"]
    assert snapshot["coefficients"][1]["estimate"] == pytest.approx(0.6, rel=1e-14)
    assert snapshot["event_time"] in ("2026-09-21T14:13:25Z", "2026-09-21T14:13:25.100Z")


def test_nanosecond_times_keep_full_precision():
    harness = ProcessorHarness("y ~ trend()", time="t", time_unit="ns")
    harness.process_messages(
        [encode_message(t=18 * 10**17 + 100 * x, y=y) for x, y in SAMPLE_POINTS]
    )
    snapshot = harness.snapshots["m/all"]
    assert snapshot["coefficients"][1]["estimate"] == pytest.approx(6e6, rel=1e-12)
    assert snapshot["fit"]["r_squared"] == pytest.approx(0.6, rel=1e-12)
    assert snapshot["event_time"] == "2027-01-15T08:00:00.000000500Z"


def test_without_a_time_field_the_kafka_timestamp_is_the_time():
    harness = ProcessorHarness('y ~ trend("1m")')
    harness.process_messages(
        [encode_message(y=y) for _, y in [*SAMPLE_POINTS, SAMPLE_POINTS[0]]],
        timestamps=[60_000 * x for x, _ in SAMPLE_POINTS] + [-1],
    )
    assert_fits_sample_points(harness.snapshots["m/all"])
    assert harness.reasons == ["bad_time"]


def test_composite_series_names_do_not_collide():
    harness = ProcessorHarness(series=["site", "meta.id"])
    for site, sensor in [("a", 7), ("a", "7"), ("a/b", "c"), ("a", "b/c")]:
        harness.process_messages(encode_sample_messages(site=site, meta={"id": sensor}))
    counts = {name: snapshot["fit"]["nobs"] for name, snapshot in harness.snapshots.items()}
    assert counts == {"m/a/7": 10, "m/a%2Fb/c": 5, "m/a/b%2Fc": 5}


def test_series_from_the_key():
    keys = ["pümp".encode()] * 5 + [None, b"\xff"]
    harness = ProcessorHarness(series="$key").process_messages(
        encode_sample_messages() + encode_sample_messages()[:2], keys
    )
    assert_fits_sample_points(harness.snapshots["m/pümp"])
    assert harness.reasons == ["missing_field", "bad_series"]


def test_named_paths_and_numbers_as_text():
    harness = ProcessorHarness(fields={"x": "payload.temp_c"})
    harness.process_messages(
        [encode_message(payload={"temp_c": f" {x}.0"}, y=y) for x, y in SAMPLE_POINTS]
    )
    assert_fits_sample_points(harness.snapshots["m/all"])


def test_models_accept_rows_independently():
    harness = ProcessorHarness(
        models={"m": {"formula": "y ~ x"}, "n": {"formula": "z ~ x"}}, missing=-200
    )
    values = [
        encode_message(x=x, y=y, z=z)
        for (x, y), z in zip(SAMPLE_POINTS, [1, None, -200, "?", 2], strict=True)
    ]
    harness.process_messages([*values, encode_message(x=1, y=-200), encode_message(x=1)])
    assert_fits_sample_points(harness.snapshots["m/all"])
    assert (harness.counters.rows, harness.counters.missing) == ({"m": 5, "n": 2}, {"m": 1, "n": 1})
    actual = [(r.offset, r.reason, r.counted_by) for r in harness.rejections]
    assert actual == [(3, "not_a_number", ("m",)), (6, "missing_field", ())]


def test_the_copy_of_a_rejected_message_is_bounded():
    harness = ProcessorHarness().process_messages(
        [b"\x01" * 900_000, b"\xff\x00"], [b"\x02" * 900_000, None]
    )
    large, binary = (rejection.to_json() for rejection in harness.rejections)
    assert len(large) < 500_000
    assert parse_strict_json(large)["truncated"]
    assert base64.b64decode(parse_strict_json(binary)["value_base64"]) == b"\xff\x00"
