import base64
import decimal
import io
import math
import random
import sys

import fastavro
import pytest
from confluent_kafka import Producer
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from streamreg.core.errors import TransientError, UsageError
from tests.support.deployment import wait_until
from tests.support.harness import ProcessorHarness
from tests.support.registry import MockSchemaRegistry, build_record_schema
from tests.support.samples import SAMPLE_POINTS, assert_fits_sample_points, encode_sample_messages

SIMPLE_SCHEMA = build_record_schema(s="string", x="int", y="float")


@pytest.fixture
def registry():
    with MockSchemaRegistry() as server:
        yield server


def build_engine(registry, **settings):
    registry_settings = {"url": registry.url, "username": "user", "password": "pass"}
    return ProcessorHarness(format="avro", schema_registry=registry_settings, **settings)


def test_error_names_the_missing_avro_extra(registry, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with pytest.raises(UsageError, match="needs the `avro` extra"):
        build_engine(registry).process_messages([b""])


def test_schema_evolution(registry):
    decimal_type = {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2}
    schemas = [
        SIMPLE_SCHEMA,
        build_record_schema(y="double", x="long", s="string"),
        build_record_schema(s="string", x=["null", "double"], y="float", note=["null", "string"]),
        build_record_schema(
            s={"type": "enum", "name": "S", "symbols": ["a"]}, x=decimal_type, y="int"
        ),
        build_record_schema(s="string", x="string", y="int"),
    ]
    value_types = [int, int, float, decimal.Decimal, str]
    rows = zip(schemas, value_types, SAMPLE_POINTS, strict=True)
    values = [
        registry.encode(s, {"s": "a", "x": value_type(x), "y": y}) for s, value_type, (x, y) in rows
    ]
    assert_fits_sample_points(
        build_engine(registry, series="s").process_messages(values).snapshots["m/a"]
    )
    assert registry.authorization_headers == {f"Basic {base64.b64encode(b'user:pass').decode()}"}


def test_record_over_the_recursion_limit_is_rejected(registry):
    recursive_schema = build_record_schema("Link", x="int", y="int", next=["null", "Link"])
    prefix = b"\0" + registry.register_schema(recursive_schema).to_bytes(4)
    values = [prefix + b"\2\4\2" * depth + b"\2\4\0" for depth in (32, 1_000_000, 0)]
    harness = build_engine(registry).process_messages(values)
    assert [(r.offset, r.reason) for r in harness.rejections] == [(1, "malformed")]
    assert "recursion depth of 200" in harness.rejections[0].detail
    assert harness.counters.rows["m"] == 2


def test_oversized_message_is_not_decoded(registry):
    values = [
        registry.encode(SIMPLE_SCHEMA, {"s": "a" * size, "x": 1, "y": 2}) for size in (1, 2**23, 1)
    ]
    harness = build_engine(registry).process_messages(values)
    assert [(r.offset, r.reason) for r in harness.rejections] == [(1, "too_large")]
    assert harness.counters.rows["m"] == 2


def test_schema_references_are_resolved(registry):
    inner, named_types = build_record_schema("Pair", x="int", y="int"), {}
    outer = build_record_schema(rows={"type": "array", "items": "Pair"})
    reference = {"name": "Pair", "subject": "pairs", "version": registry.register_schema(inner)}
    schema_id, body = registry.register_schema(outer, references=[reference]), io.BytesIO()
    fastavro.parse_schema(inner, named_types)
    record = {"rows": [{"x": x, "y": y} for x, y in SAMPLE_POINTS]}
    fastavro.schemaless_writer(body, fastavro.parse_schema(outer, named_types), record)
    harness = build_engine(registry, rows="rows").process_messages(
        [b"\0" + schema_id.to_bytes(4) + body.getvalue(), b"{}"]
    )
    assert_fits_sample_points(harness.snapshots["m/all"])
    assert [(r.offset, r.detail[:8]) for r in harness.rejections] == [(1, "not Avro")]


def test_corrupt_messages_are_rejected_and_a_registry_outage_is_transient(registry):
    valid, rng = registry.encode(SIMPLE_SCHEMA, {"s": "a", "x": 1, "y": 2}), random.Random(1)
    invalid = [b"", b"\0", b"{}", b"\0\0\0\0\x63" + valid[5:], valid[:-1], valid + b"x"]
    random_bodies = [valid[:5] + rng.randbytes(rng.randrange(30)) for _ in range(600)]
    harness = build_engine(registry, series="s").process_messages([*invalid, *random_bodies, valid])
    assert [rejection.offset for rejection in harness.rejections[: len(invalid)]] == list(
        range(len(invalid))
    )
    assert "no Avro schema 99" in harness.rejections[3].detail
    assert harness.snapshots["m/a"]["fit"]["nobs"] == 1
    registry.is_down = True
    with pytest.raises(TransientError, match="schema registry"):
        harness.process_messages([valid])


def test_confluent_serializer_through_kafka_with_a_registry_outage(deployment, registry):
    client = SchemaRegistryClient({"url": registry.url})
    schema = fastavro.schema.to_parsing_canonical_form(SIMPLE_SCHEMA)
    header_settings = {"schema.id.serializer": header_schema_id_serializer}
    serializers = [
        AvroSerializer(client, schema),
        AvroSerializer(client, schema, conf=header_settings),
    ]
    producer = Producer({"bootstrap.servers": deployment.address, "compression.type": "snappy"})
    for index, (x, y) in enumerate(SAMPLE_POINTS):
        context = SerializationContext(deployment.input_topic, MessageField.VALUE, [])
        value = serializers[index % 2]({"s": "a", "x": x, "y": y}, context)
        producer.produce(deployment.input_topic, value, headers=context.headers)
    assert producer.flush(30) == 0
    deployment.settings["input"] |= {"format": "avro", "schema_registry": {"url": registry.url}}
    registry.is_down = True
    instance = deployment.start()
    wait_until(lambda: "cannot read the schema registry" in instance.log)
    registry.is_down = False
    assert_fits_sample_points(instance.wait_for_snapshot("a", 5))
    assert deployment.read_rejections() == []


def encode_long(number):
    fastavro.schemaless_writer(body := io.BytesIO(), "long", number)
    return body.getvalue()


def build_doubling_schema(depth):
    """Return a record that takes no bytes, and has 2 ** depth nested records."""
    schema = build_record_schema("Level0")
    for level in range(1, depth + 1):
        schema = build_record_schema(f"Level{level}", left=schema, right=f"Level{level - 1}")
    return schema


@pytest.mark.parametrize(
    ("field_type", "body"),
    [
        ({"type": "array", "items": "null"}, encode_long(9_000_000) + b"\0"),
        ({"type": "array", "items": build_record_schema("Empty")}, encode_long(9_000_000) + b"\0"),
        (
            {"type": "array", "items": {"type": "enum", "name": "E", "symbols": ["a" * 1000]}},
            encode_long(1000) + bytes(1001),
        ),
        (build_doubling_schema(20), b""),
    ],
    ids=["nulls", "empty records", "long symbols", "nested records"],
)
def test_small_message_cannot_expand_without_bound(registry, field_type, body):
    schema_id = registry.register_schema(build_record_schema(x="int", y="int", extra=field_type))
    valid = registry.encode(SIMPLE_SCHEMA, {"s": "a", "x": 1, "y": 2})
    harness = build_engine(registry).process_messages(
        [b"\0" + schema_id.to_bytes(4) + b"\2\4" + body, valid]
    )
    assert [(r.offset, r.reason) for r in harness.rejections] == [(0, "too_large")]
    assert harness.finish_input().counters.rows["m"] == 1


def test_sparse_records_with_long_names_are_within_the_limit(registry):
    unused_types = {f"{'a' * 200}{index}": ["null", "int"] for index in range(100)}
    items = build_record_schema("Row", x="int", y="int", **unused_types)
    rows = [dict.fromkeys(unused_types) | {"x": x, "y": y} for x, y in SAMPLE_POINTS]
    message = registry.encode(
        build_record_schema(rows={"type": "array", "items": items}), {"rows": rows}
    )
    harness = build_engine(registry, rows="rows").process_messages([message])
    assert_fits_sample_points(harness.snapshots["m/all"])


def test_keys_with_a_schema_id_are_decoded_and_others_are_text(registry):
    keys = [
        registry.encode("string", "7"),
        registry.encode("long", 7),
        registry.encode(build_record_schema(id=["null", "int"]), {"id": 7}),
        b"7",
        b"7",
        b"\0\0\0\0\x63\x02",
    ]
    values = [registry.encode(SIMPLE_SCHEMA, {"s": "", "x": x, "y": y}) for x, y in SAMPLE_POINTS]
    harness = build_engine(registry, series="$key").process_messages([*values, values[0]], keys)
    assert_fits_sample_points(harness.snapshots["m/7"])
    assert [r.detail for r in harness.rejections] == ["the key: the registry has no Avro schema 99"]
    assert "/schemas/ids/1?subject=t-key" in registry.request_paths


def test_field_of_an_avro_key_beside_json_values(registry):
    site_schema = build_record_schema("Site", id="string")
    key = registry.encode(
        build_record_schema(site=site_schema, n="int"), {"site": {"id": "a"}, "n": 1}
    )
    harness = ProcessorHarness(schema_registry={"url": registry.url}, series="$key.site.id")
    values, json_key = encode_sample_messages(), b'{"site": {"id": "a"}}'
    harness.process_messages([*values, values[0]], [key, json_key, key, key, key, key[:-1]])
    assert_fits_sample_points(harness.snapshots["m/a"])
    assert [r.detail[:17] for r in harness.rejections] == ["the key: not Avro"]


@pytest.mark.parametrize(
    ("logical_type", "ticks", "expected"),
    [
        ("timestamp-nanos", 1768464000_000000007, "2026-01-15T08:00:00.000000007Z"),
        ("local-timestamp-nanos", 1768464000_000000007, "2026-01-15T07:00:00.000000007Z"),
        ("timestamp-micros", 1768464000_000007, "2026-01-15T08:00:00.000007Z"),
    ],
)
def test_out_of_range_timestamp_and_nan_affect_only_their_field(
    registry, logical_type, ticks, expected
):
    timestamp = {"type": "long", "logicalType": logical_type}
    schema = build_record_schema(
        at=timestamp,
        expiry=["null", {"type": "long", "logicalType": "timestamp-millis"}],
        unused="float",
        x="int",
        y=["null", "double"],
    )
    record = {"at": ticks, "expiry": 2**63 - 1, "unused": math.nan, "x": 1, "y": 2}
    changes = [{}, {"y": math.nan}, {"y": -math.inf}, {"y": None}, {"at": 2**63 - 1}]
    harness = build_engine(registry, time="at", time_zone="Europe/Berlin")
    harness.process_messages([registry.encode(schema, record | change) for change in changes])
    assert harness.snapshots["m/all"]["event_time"] == expected
    assert harness.reasons == ["not_a_number", "not_a_number", "missing_field", "bad_time"]
