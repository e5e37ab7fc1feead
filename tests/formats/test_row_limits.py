"""Messages that expand to many rows are split into bounded batches, or rejected unparsed."""

import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamreg.config.validation_spec import build_validation_spec
from streamreg.core import binary_arrays
from streamreg.core.messages import build_message_batch
from streamreg.formats import avro, avro_transcoding, row_limits
from streamreg.formats.message_decoder import MAX_MESSAGE_BYTES
from streamreg.formats.row_counts import count_json_rows
from streamreg.pipeline.decode_pool import DecodePool
from tests.support.harness import NOW_MS, PARTITION, ProcessorHarness
from tests.support.registry import MockSchemaRegistry, build_record_schema


def encode_objects(points):
    return [{"x": x, "y": y} for x, y in points]


def encode_readings(points):
    return [{"n": name, "v": v} for point in points for name, v in zip("xy", point, strict=True)]


# The input settings, and the function that encodes (x, y) pairs as one message.
FORMATS = {
    "array": ({}, lambda points: json.dumps(encode_objects(points))),
    "rows": ({"rows": "a.b"}, lambda points: json.dumps({"a": {"b": encode_objects(points)}})),
    "readings": (
        {"readings": {"name": "n", "value": "v"}},
        lambda points: json.dumps(encode_readings(points)),
    ),
    "senml": (
        {"format": "senml"},
        lambda points: json.dumps([each | {"bn": "all"} for each in encode_readings(points)]),
    ),
    "influx": (
        {"format": "influx"},
        lambda points: "".join(f"m x={x},y={y}\n" for x, y in points),
    ),
    "csv": (
        {"format": "csv", "columns": ["x", "y"]},
        lambda points: "".join(f"{x},{y}\n" for x, y in points),
    ),
}


def process_through_pool(harness, values):
    """Process `values` as one fetched batch, and return the offsets of each decoded batch."""
    messages = build_message_batch(binary_arrays.from_list(values), PARTITION, 0, NOW_MS)
    offsets = []
    with DecodePool(build_validation_spec(harness.config)) as pool:
        for batch in pool.decode_batches([messages]):
            offsets.append(batch.messages.offsets)
            harness.record_outputs(harness.processor.process_batch(batch))
    return offsets


def measure_peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("format_name", FORMATS)
def test_batches_are_split_between_messages_and_every_row_is_learned(monkeypatch, format_name):
    monkeypatch.setattr(row_limits, "MAX_BATCH_CELL_COUNT", 600)
    settings, encode_points = FORMATS[format_name]
    rng, row_counts = np.random.default_rng(0), [3, 1, 400, 20, 30, 1, 45, 45, 45, 250, 2]
    groups = [rng.normal(size=(row_count, 2)) for row_count in row_counts]
    harness = ProcessorHarness(**settings)
    values = [encode_points(points.tolist()).encode() for points in groups]
    batch_offsets = process_through_pool(harness, [*values, b"{"])

    assert all(len(offsets) <= 100 or offsets[0] == offsets[-1] for offsets in batch_offsets)
    distinct_offsets = np.concatenate([np.unique(offsets) for offsets in batch_offsets])
    assert distinct_offsets.tolist() == list(range(len(groups) + 1))
    assert [(each.offset, each.reason) for each in harness.rejections] == [(11, "malformed")]
    snapshot = harness.snapshots["m/all"]
    assert snapshot["fit"]["nobs"] == sum(row_counts)
    expected_slope = np.polyfit(*np.concatenate(groups).T, 1)[0]
    assert snapshot["coefficients"][1]["estimate"] == pytest.approx(expected_slope, rel=1e-10)


@pytest.mark.parametrize(
    ("format_name", "prefix", "row", "suffix"),
    [
        ("array", b"[", b"0,", b"0]"),
        ("array", b"\xef\xbb\xbf [", b"{},", b"{}]"),
        ("array", b"[", b"[],", b"[]]"),
        ("rows", b'{"x": 1, "y": 2, "a": {"b": [', b"{},", b"{}]}}"),
        ("rows", b'{"a": {"\\u0062": [', b"0,", b"0]}}"),
        ("readings", b"[", b"{},", b"{}]"),
        ("senml", b"[", b"{},", b"{}]"),
        ("influx", b"", b"m\n", b""),
        ("csv", b"", b",1\n", b""),
    ],
)
def test_a_message_with_too_many_rows_is_rejected_unparsed(format_name, prefix, row, suffix):
    settings, encode_points = FORMATS[format_name]
    valid = encode_points([(1, 2), (2, 3)]).encode()
    harness = ProcessorHarness(duplicates="keep", **settings)
    harness.process_messages([valid, b"{"])  # This loads the kernels.
    harness.rejections.clear()
    oversized = prefix + row * ((MAX_MESSAGE_BYTES - 100) // len(row)) + suffix
    peak_bytes = measure_peak_bytes(process_through_pool, harness, [valid, oversized, valid])
    (rejection,) = harness.rejections
    assert (rejection.offset, rejection.reason) == (1, "too_large")
    assert "rows, over the limit of" in rejection.detail
    assert harness.counters.rows["m"] == 6
    assert peak_bytes < 3 * MAX_MESSAGE_BYTES


def test_the_row_limit_is_exact_and_falls_with_the_field_count(monkeypatch):
    monkeypatch.setattr(row_limits, "MAX_MESSAGE_CELL_COUNT", 600)
    values = [json.dumps([{"x": x, "y": 1} for x in range(n)]).encode() for n in (100, 101)]
    harness = ProcessorHarness().process_messages(values)
    assert harness.counters.rows["m"] == 100
    assert [rejection.detail for rejection in harness.rejections] == [
        "the message has 101 rows, over the limit of 100 for 2 fields; send fewer in each"
    ]
    assert ProcessorHarness("y ~ x + z").process_messages(values).reasons == ["too_large"] * 2


def test_a_long_array_that_holds_no_rows_is_not_limited():
    value = b'{"wave": [%s0], "rows": [{"x": 1, "y": 2}]}' % (b"0," * 2_000_000)
    harness = ProcessorHarness(rows="rows").process_messages([value])
    assert (harness.counters.rows["m"], harness.rejections) == (1, [])


def test_a_key_with_too_many_rows_is_not_parsed():
    harness, value = ProcessorHarness(series="$key.id"), b'{"x": 1, "y": 2}'
    harness.process_messages([value], keys=[b'{"id": "a"}'])
    keys = [b"[%s0]" % (b"0," * 4_000_000)]
    assert measure_peak_bytes(harness.process_messages, [value], keys) < 3 * MAX_MESSAGE_BYTES
    assert harness.reasons == ["missing_field"]


def test_text_that_rows_inherit_is_limited():
    def encode_message(name_bytes):
        return json.dumps({"s": "a" * name_bytes, "x": 1, "y": 2, "r": [{}] * 10_000}).encode()

    harness = ProcessorHarness(series="s", rows="r")
    values = [encode_message(name_bytes) for name_bytes in (1000, 1000, 1_000_000, 1000)]
    assert max(map(len, process_through_pool(harness, values))) == 10_000
    (rejection,) = harness.rejections
    assert (rejection.offset, rejection.reason) == (2, "too_large")
    assert "10,000,000,000 bytes of text" in rejection.detail
    assert harness.counters.rows["m"] == 30_000


def test_senml_base_values_that_records_inherit_are_limited():
    pack = json.dumps([{"bn": "a", "bv": "1" * 10**6}, *[{"n": "x", "v": 1}] * 1000]).encode()
    harness = ProcessorHarness(format="senml").process_messages([pack])
    assert harness.reasons == ["too_large"]


def test_avro_is_split_by_its_decoded_size(monkeypatch):
    for module in (avro, avro_transcoding):
        monkeypatch.setattr(module, "MAX_OUTPUT_BYTES", 500)
    schema = build_record_schema(x="int", y="int")
    with MockSchemaRegistry() as registry:
        harness = ProcessorHarness(format="avro", schema_registry={"url": registry.url})
        prefix = registry.encode(schema, {"x": 0, "y": 0})[:5]
        values = [prefix + bytes([2 * (row % 10), 2 * (row % 7)]) for row in range(300)]
        batch_offsets = process_through_pool(harness, values)
    assert max(map(len, batch_offsets)) < 40
    assert np.concatenate(batch_offsets).tolist() == list(range(300))
    assert harness.counters.rows["m"] == 300


def test_the_terms_of_a_wide_model_are_never_evaluated_for_all_rows_at_once():
    formula = "y ~ " + " + ".join(f"I(x + {term})" for term in range(100))
    harness, row_count = ProcessorHarness(formula), 100_000
    harness.decode_messages([b'[{"x": 1, "y": 2}]'])  # This loads the kernels.
    value = b"[%s]" % b",".join([b'{"x": 1, "y": 2}'] * row_count)
    assert measure_peak_bytes(harness.decode_messages, [value]) < 100 * 8 * row_count


def test_a_flood_of_malformed_messages_is_split():
    harness = ProcessorHarness()
    assert max(map(len, process_through_pool(harness, [b"0"] * 70_000))) <= 2**15
    assert [rejection.offset for rejection in harness.rejections] == list(range(70_000))


TEXTS = st.text('ab,[]{}"\\', max_size=5)
JSON_VALUES = st.recursive(
    st.none() | st.integers() | TEXTS, lambda each: st.lists(each) | st.dictionaries(TEXTS, each)
)


@given(st.lists(JSON_VALUES, max_size=8), JSON_VALUES)
def test_json_row_counts_equal_the_parsed_lengths(rows, other):
    documents = [rows, {"a": {"rows": rows}}, {"other": other, "a": {"rows": rows}}]
    messages = binary_arrays.from_list([json.dumps(each).encode() for each in documents])
    top_level, nested, with_other = count_json_rows(messages, "a.rows").tolist()
    assert top_level == nested == max(len(rows), 1) <= with_other
