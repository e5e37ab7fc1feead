"""Messages that are not one flat row each: arrays, long format, SenML and CSV."""

import json
import random

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamreg.core.messages import TopicPartition
from tests.support.changelog import CompactedTopic
from tests.support.harness import NOW_MS, ProcessorHarness
from tests.support.oracle import assert_matches_statsmodels
from tests.support.samples import (
    SAMPLE_POINTS,
    assert_fits_sample_points,
    encode_message,
    encode_sample_messages,
)

ROWS = [{"x": x, "y": y} for x, y in SAMPLE_POINTS]
LONG_FORMAT_SETTINGS = {"readings": {"name": "n", "value": "v"}}


def encode_json(document):
    return json.dumps(document).encode()


def test_arrays_mix_with_flat_messages_and_invalid_rows_are_isolated():
    values = [
        encode_json(
            {
                "s": "a",
                "data": {"rows": [ROWS[0], {"x": 1, "y": "?"}, ROWS[1], {"x": True, "y": 1}]},
            }
        ),
        encode_json([{"s": "a", **ROWS[2]}, 7]),
        encode_json({"s": "a", "data": {"rows": []}}),
        b"[1, 2",
        encode_json({"s": "a", **ROWS[3]}),
        encode_json({"s": "other", "data": {"rows": [{"s": "a", **ROWS[4]}]}}),
    ]
    harness = ProcessorHarness(series="s", rows="data.rows").process_messages(values)
    assert_fits_sample_points(harness.snapshots["m/a"])
    actual = [(r.offset, r.reason, r.counted_by) for r in harness.rejections]
    assert actual == [(0, "not_a_number", ("m",)), (3, "malformed", ())]
    assert (harness.counters.messages, harness.counters.filtered) == (6, 1)


@pytest.mark.parametrize("size", [15, 16, 70_000])
def test_long_arrays(size):
    harness = ProcessorHarness().process_messages(
        [encode_json([ROWS[0]] * size), *encode_sample_messages() * 60]
    )
    assert harness.snapshots["m/all"]["fit"]["nobs"] == size + 300


@pytest.mark.parametrize(
    ("where", "accepted_count"),
    [({"k": 1}, 2), ({"k": "1"}, 2), ({"k": True}, 1), ({"k": ["a", 2.5]}, 2), ({"k": "*"}, 6)],
)
def test_where_filters_rows(where, accepted_count):
    values = [encode_message(x=1, y=1, k=kind) for kind in (1, "1", True, "a", 2.5, {}, None)]
    harness = ProcessorHarness(where=where).process_messages([*values, b"{"])
    assert (harness.counters.rows["m"], harness.counters.filtered) == (
        accepted_count,
        7 - accepted_count,
    )
    assert harness.reasons == ["malformed"]


def test_a_series_from_a_key_with_an_envelope():
    keys = [encode_json({"schema": {}, "payload": {"id": 7}})] * 5 + [b"plain"]
    harness = ProcessorHarness(series=["$topic", "$key.payload.id"]).process_messages(
        encode_sample_messages() + encode_sample_messages()[:1], keys
    )
    assert_fits_sample_points(harness.snapshots["m/t/7"])
    assert harness.reasons == ["missing_field"]


@pytest.mark.parametrize("order", ["by row", "by name"])
def test_repeated_readings_in_a_message_are_pivoted_in_order(order):
    readings = [{"n": name, "v": row[name]} for row in ROWS for name in "xy"] + [{"n": "z", "v": 1}]
    if order == "by name":
        readings.sort(key=lambda reading: reading["n"])
    harness = ProcessorHarness(**LONG_FORMAT_SETTINGS).process_messages(
        [encode_json(readings), encode_json({"n": "z", "v": 1})]
    )
    assert_fits_sample_points(harness.snapshots["m/all"])
    assert (harness.rejections, harness.counters.filtered) == ([], 1)


def test_fields_in_separate_messages_suggest_pair_within():
    harness = ProcessorHarness(**LONG_FORMAT_SETTINGS).process_messages(
        [encode_message(n="x", v=1), encode_message(n="y", v=1)]
    )
    assert harness.reasons == ["missing_field"] * 2
    assert all("input.pair_within" in rejection.detail for rejection in harness.rejections)


def test_bare_numbers_with_a_topic_for_each_reading():
    harness = ProcessorHarness(
        readings={"name": "$topic", "value": "$value"}, series="$key", pair_within="1s"
    )
    for offset, row in enumerate(ROWS):
        for topic in "yx":
            batch = harness.decode_messages(
                [b" %d\n" % row[topic]], [b"a"], [5000 * offset], TopicPartition(topic, 0)
            )
            harness.processor.process_batch(batch)
    assert_fits_sample_points(harness.finish_input().snapshots["m/a"])


def test_senml_bases_end_with_their_pack_and_small_times_are_relative():
    packs = [
        [
            {"bn": "a", "bv": 10, "bt": -60, "n": "y", "v": 1, "t": 0.5},
            {"n": "label", "vs": "text"},
        ],
        [{"bn": "b", "n": "y", "v": 2}],
        [{"n": "y", "v": 3}],
        [{"bn": "c", "bver": 11, "n": "y", "v": 3}],
        [{"bn": "c", "n": "y", "v": 3, "t": "soon"}],
    ]
    harness = ProcessorHarness("y ~ trend()", format="senml").process_messages(
        list(map(encode_json, packs)), None, [NOW_MS] * 5
    )
    actual = {
        name: (s["fit"]["response_mean"], s["event_time"]) for name, s in harness.snapshots.items()
    }
    assert actual == {"m/a": (11, "2027-01-15T07:59:00.500Z"), "m/b": (2, "2027-01-15T08:00:00Z")}
    assert harness.reasons == ["missing_field", "malformed", "bad_time"]


def test_csv_dialects_are_detected():
    values = [
        b"\xef\xbb\xbfS,X,Y\r\na,1,2\r\n\r\n",
        b'"a", 2, "4"',
        b"a;3,0;5",
        b"a\t4\t4\na\t5\t5",
        b"s,x,y",
    ]
    harness = ProcessorHarness(format="csv", columns=["s", "x", "y"], series="s")
    harness.process_messages([*values, b"a,1,2,3", b"a,,2", b"\xff", b'"a,1,2', None])
    assert_fits_sample_points(harness.snapshots["m/a"])
    assert harness.reasons == ["malformed", "missing_field", "malformed", "malformed"]
    assert "found 4 values, but input.columns names 3" in harness.rejections[0].detail
    assert (harness.counters.filtered, harness.counters.tombstones) == (1, 1)


@settings(max_examples=20)
@given(st.integers(0, 999))
def test_pairing_equals_an_as_of_join_despite_reordering_and_restarts(seed):
    generator, pair_within_seconds, rows = random.Random(seed), 3, []
    for time in range(150):
        rows += [
            (s, time, n, generator.random())
            for s in "ab"
            for n in "xzy"
            if generator.random() < 0.4
        ]
    rows_by_arrival = sorted(rows, key=lambda row: row[1] + generator.uniform(0, 5))
    time_settings = {
        "time": "t",
        "time_unit": "s",
        "lateness": "5s",
        "pair_within": f"{pair_within_seconds}s",
    }
    harness, topic = ProcessorHarness("y ~ x + z", series="s", **time_settings), CompactedTopic()
    for start in range(0, len(rows_by_arrival), 70):
        harness.process_messages(
            [
                encode_message(s=s, t=t, **{n: v})
                for s, t, n, v in rows_by_arrival[start : start + 70]
            ]
        )
        topic.commit(harness)
        topic.restore(harness)
    harness.finish_input()

    table = pd.DataFrame(rows, columns=["s", "t", "name", "value"])
    joined, *predictors = (
        table[table["name"] == n].rename(columns={"value": n})[["s", "t", n]] for n in "yxz"
    )
    for predictor in predictors:
        joined = pd.merge_asof(joined, predictor, on="t", by="s", tolerance=pair_within_seconds)
    assert harness.counters.unpaired["m"] == len(joined) - len(joined.dropna())
    for series, pairs in joined.dropna().groupby("s"):
        assert_matches_statsmodels(harness.snapshots[f"m/{series}"], pairs[["x", "z"]], pairs["y"])
