import base64
import contextlib
import random
import sys
from pathlib import Path

import numpy as np
import pytest
from confluent_kafka import Producer
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import json_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError

from streamreg.cli.main import main
from streamreg.core.errors import TransientError, UsageError
from streamreg.formats import row_limits
from tests.support.harness import ProcessorHarness
from tests.support.protobuf import CompiledSchema, frame_message
from tests.support.registry import MockSchemaRegistry, build_record_schema
from tests.support.samples import SAMPLE_POINTS, assert_fits_sample_points

PLANT = CompiledSchema(
    """syntax = "proto3"; package plant;
    import "google/protobuf/timestamp.proto"; import "point.proto";
    message Key { string id = 1; }
    message Line {
      map<string, string> tags = 1;
      message Reading { string s = 1; google.protobuf.Timestamp at = 2; Point point = 3; }
    }""",
    {
        "point.proto": """syntax = "proto3"; package plant; import "quantity.proto";
            message Point { sint32 x = 1; Quantity y = 2; }""",
        "quantity.proto": """syntax = "proto3"; package plant;
            message Quantity { float value = 1; }""",
    },
)
PLANT_SETTINGS = {"time": "at", "fields": {"x": "point.x", "y": "point.y.value"}}
SAMPLE = CompiledSchema(
    """syntax = "proto3";
    import "google/protobuf/duration.proto"; import "google/protobuf/struct.proto";
    import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
    message Sample {
      double x = 1; optional float y = 2; string s = 3; Sample child = 4; repeated Sample rows = 5;
      google.protobuf.Timestamp at = 6; google.protobuf.Duration elapsed = 7;
      google.protobuf.DoubleValue wrapped = 8; google.protobuf.Struct extra = 9;
      map<string, double> gauges = 10; fixed64 serial = 11; bytes raw = 12;
      repeated int32 wave = 13;
    }"""
)
Sample = SAMPLE.get_class("Sample")


@pytest.fixture
def registry():
    with MockSchemaRegistry() as server:
        yield server


@pytest.fixture
def plain_settings(tmp_path):
    return SAMPLE.write_settings(tmp_path, "Sample")


def create_harness(registry, **settings):
    return ProcessorHarness(format="protobuf", schema_registry={"url": registry.url}, **settings)


def encode_sample(**fields):
    return json_format.ParseDict(fields, Sample()).SerializeToString()


def build_plant_readings():
    reading_class = PLANT.get_class("plant.Line.Reading")
    return [
        reading_class(
            s="a", at={"seconds": 1768464000, "nanos": x}, point={"x": x, "y": {"value": y}}
        )
        for x, y in SAMPLE_POINTS
    ]


def list_rejections(harness):
    return [(each.offset, each.reason, each.detail) for each in harness.rejections]


def test_confluent_serializer_through_kafka(deployment, registry, tmp_path, capsys):
    client, readings = SchemaRegistryClient({"url": registry.url}), build_plant_readings()
    producer, key = (
        Producer({"bootstrap.servers": deployment.address}),
        PLANT.get_class("plant.Key"),
    )
    for index, reading in enumerate(readings):
        conf = {"schema.id.serializer": header_schema_id_serializer} if index % 2 else {}
        headers = []
        value, encoded_key = (
            ProtobufSerializer(type(message), client, conf)(
                message, SerializationContext(deployment.input_topic, field, headers)
            )
            for message, field in ((reading, MessageField.VALUE), (key(id="k"), MessageField.KEY))
        )
        producer.produce(deployment.input_topic, value, encoded_key, partition=0, headers=headers)
    assert producer.flush(30) == 0
    deployment.settings["input"] |= PLANT_SETTINGS | {
        "format": "protobuf",
        "schema_registry": {"url": registry.url},
        "series": ["s", "$key", "$key.id"],
    }
    deployment.run_until_caught_up()
    snapshot = deployment.read_latest_snapshots()["m/a/k/k"]
    assert_fits_sample_points(snapshot)
    assert snapshot["event_time"] == "2026-01-15T08:00:00.000000005Z"
    assert deployment.read_rejections() == []

    config_option = ["-c", str(tmp_path / "inferred.yaml")]
    options = ["--topic", deployment.input_topic, "--bootstrap-servers", deployment.address]
    assert main(["init", *options, "--schema-registry", registry.url, *config_option]) == 0
    assert main(["check", *config_option]) == 0
    output = capsys.readouterr().out
    assert '"point":{"x":3,"y":{"value":5.0}}' in output
    assert "series 'k' at 2026-01-15T08:00:00.000000003Z" in output
    assert "In all: 5 read" in output


@pytest.mark.parametrize("answer", ["descriptor", "text", "error"])
def test_imports_and_nested_message_indexes(registry, answer):
    schema_id = PLANT.register(registry, has_descriptors=answer != "text")
    registry.fails_to_serialize = answer == "error"
    # Python counts the entry type of `tags`, which gives [1, 1]. Java does not, which gives [1, 0].
    values = [
        frame_message(schema_id, reading, b"\4\2\2" if index % 2 else b"\4\2\0")
        for index, reading in enumerate(build_plant_readings())
    ]
    harness = create_harness(registry, series="s", **PLANT_SETTINGS).process_messages(values)
    assert_fits_sample_points(harness.snapshots["m/a"])


def test_message_indexes_that_serializers_give_two_meanings_are_rejected(registry):
    schema = CompiledSchema(
        """syntax = "proto3"; message Line {
          map<string, string> tags = 1;
          message Inlet { double x = 1; double y = 2; }
          message Outlet { double y = 1; double x = 2; }
        }"""
    )
    # [0, 1] is Outlet to Java's serializer, and Inlet to Python's.
    reading = schema.get_class("Line.Outlet")(x=1, y=2)
    value = frame_message(schema.register(registry), reading, b"\4\0\2")
    (rejection,) = create_harness(registry).process_messages([value]).rejections
    assert "[0, 1] mean Line.Inlet or Line.Outlet" in rejection.detail


def test_text_as_confluent_writes_it(registry):
    text = """syntax = "proto3"; import "confluent/meta.proto";
    import "confluent/type/decimal.proto"; import "google/type/latlng.proto";
    message Row {
      repeated .Row.GaugesEntry gauges = 1;
      confluent.type.Decimal y = 2 [
        (confluent.field_meta) = {params: [{key: "scale", value: "2"}]}];
      google.type.LatLng position = 3;
      message GaugesEntry { option map_entry = true; string key = 1; double value = 2; }
    }"""
    schema_id = registry.add_entry({"schemaType": "PROTOBUF", "schema": text})
    row_class = CompiledSchema(
        """syntax = "proto3"; message Decimal { bytes value = 1; int32 scale = 3; }
        message Row { map<string, double> gauges = 1; Decimal y = 2; }"""
    ).get_class("Row")
    rows = [
        row_class(gauges={"x": x, "z": 9}, y={"value": (100 * y).to_bytes(2), "scale": 2})
        for x, y in SAMPLE_POINTS
    ]
    harness = create_harness(registry, fields={"x": "gauges.x"})
    harness.process_messages([frame_message(schema_id, row) for row in rows])
    assert_fits_sample_points(harness.snapshots["m/all"])


def test_schema_evolution_in_one_batch(registry):
    declarations = [
        "string s = 1; int32 x = 2; float y = 3;",
        "double y = 1; sint64 x = 7; string s = 2; string note = 3;",
        "enum S { a = 0; } S s = 1; optional fixed32 x = 2; oneof v { uint64 y = 3; }",
        "string s = 1; int32 x = 2;",
    ]
    schemas = [CompiledSchema(f'syntax = "proto3"; message M {{ {d} }}') for d in declarations]
    versions = [(schema.register(registry), schema.get_class("M")) for schema in schemas]
    values = [
        frame_message(schema_id, message_class(s="a", x=x, y=y))
        for (x, y), (schema_id, message_class) in zip(SAMPLE_POINTS, versions[:3] * 2, strict=False)
    ]
    values.insert(2, frame_message(versions[3][0], versions[3][1](s="a", x=1)))
    harness = create_harness(registry, series="s").process_messages(values)
    assert_fits_sample_points(harness.snapshots["m/a"])
    assert [rejection[:2] for rejection in list_rejections(harness)] == [(2, "missing_field")]


def test_each_unreadable_message_is_one_rejection_and_an_outage_is_transient(registry):
    schema_id, sample = SAMPLE.register(registry), Sample(x=1, y=2)
    valid = frame_message(schema_id, sample)
    invalid_ids = [
        registry.add_entry({"schemaType": "PROTOBUF", "schema": text})
        for text in ("message M { Unknown u = 1; ", base64.b64encode(b"\x1a\x01x").decode())
    ]
    causes_by_value = {
        b"{}": "does not start with byte 0",
        frame_message(99, sample): "the registry has no Protobuf schema 99",
        registry.encode(build_record_schema(x="int"), {"x": 1}): "its schema has the type AVRO",
        frame_message(invalid_ids[0], sample): "schema is invalid: line 1: Expected",
        frame_message(invalid_ids[1], sample): "schema is invalid: Depends on file 'x'",
        valid[:5]: "message indexes after its schema id are invalid",
        frame_message(schema_id, sample, b"\x01"): "message indexes after its schema id",
        frame_message(schema_id, sample, b"\2\2"): "no type at the message indexes [1]",
        valid[:-1]: "of the type Sample: at byte 9, field 2 is cut off",
        valid + b"\x1a\x01\xff": "string field 3 is not valid UTF-8",
    }
    harness = create_harness(registry).process_messages([*causes_by_value, None, valid])
    assert harness.reasons == ["malformed"] * len(causes_by_value)
    for rejection, cause in zip(harness.rejections, causes_by_value.values(), strict=True):
        assert cause in rejection.detail
    assert (harness.counters.rows["m"], harness.counters.tombstones) == (1, 1)
    registry.is_down = True
    with pytest.raises(TransientError, match="schema registry"):
        harness.process_messages([valid])


def test_absent_scalar_is_zero_and_absent_optional_is_missing(plain_settings):
    values = [encode_sample(y=0), encode_sample(x=1), None, encode_sample(x=1, y=-999.9)]
    values += [encode_sample(x="NaN", y=1), frame_message(1, Sample())]
    harness = ProcessorHarness(missing=[-999.9], **plain_settings).process_messages(values)
    assert harness.reasons == ["missing_field", "not_a_number", "malformed"]
    assert "use schema_registry" in harness.rejections[2].detail
    assert (harness.counters.rows["m"], harness.counters.missing["m"]) == (1, 1)
    # An empty message has every default, unlike a tombstone.
    harness = ProcessorHarness("x ~ 1", **plain_settings).process_messages([b"", None])
    assert harness.counters.rows["m"] == 1


@pytest.mark.parametrize(
    ("path", "fields", "expected"),
    [
        ("wrapped", {"wrapped": 0}, 0),
        ("elapsed", {"elapsed": "-1.250s"}, -1.25),
        ("at.seconds", {"at": "1970-01-01T00:01:00Z"}, 60),
        ("extra.a[1].b", {"extra": {"a": [None, {"b": 2.5}]}}, 2.5),
        ("s.a[1]", {"s": '{"a": [1, 7.5]}'}, 7.5),
        ("raw[0]", {"raw": base64.b64encode(b"[4, 5]").decode()}, 4),
        ("child.x", {"child": {}}, 0),
    ],
)
def test_value_at_path(plain_settings, path, fields, expected):
    harness = ProcessorHarness("v ~ 1", fields={"v": path}, **plain_settings)
    harness.process_messages([b"", encode_sample(**fields)])
    assert harness.reasons == ["missing_field"]
    assert harness.snapshots["m/all"]["fit"]["response_mean"] == expected


def test_series_names_and_invalid_timestamps(plain_settings):
    at = {"at": "2026-01-15T08:00:00.5Z"}
    values = [encode_sample(y=1, serial=2**64 - 1, raw="AP8=", child=at, **at)]
    values += [encode_sample(y=1, raw="AP8=", child=at, at="0001-01-01T00:00:00Z")]
    harness = ProcessorHarness(series=["serial", "raw", "child.at"], time="at", **plain_settings)
    harness.process_messages(values)
    assert list(harness.snapshots) == ["m/18446744073709551615/AP8=/2026-01-15T08:00:00.500Z"]
    assert harness.reasons == ["bad_time"]


def test_rows_inherit_only_what_they_lack(plain_settings):
    values = [
        encode_sample(x=9, y=4, rows=[{"x": 1, "y": 2}, {"x": 2}], child={"s": "a"}),
        encode_sample(x=9, y=9, child={"s": "a"}),
        b"\xff",
        encode_sample(rows=[{"x": x, "y": y, "child": {"s": "a"}} for x, y in SAMPLE_POINTS[2:]]),
    ]
    harness = ProcessorHarness(rows="rows", series="child.s", **plain_settings)
    assert_fits_sample_points(harness.process_messages(values).snapshots["m/a"])
    assert [rejection[:2] for rejection in list_rejections(harness)] == [(2, "malformed")]


def test_map_entries_as_named_readings(plain_settings):
    values = [encode_sample(gauges={"x": x, "other": 0, "y": y}) for x, y in SAMPLE_POINTS]
    readings = {"name": "key", "value": "value"}
    harness = ProcessorHarness(rows="gauges", readings=readings, **plain_settings)
    assert_fits_sample_points(harness.process_messages(values).snapshots["m/all"])


def test_enum_is_a_factor_and_a_condition_by_name(tmp_path):
    schema = CompiledSchema(
        """syntax = "proto3"; enum Mode { IDLE = 0; BOOST = 1; FAULT = 2; }
        message M { Mode mode = 1; double x = 2; double y = 3; }"""
    )
    rows = [(x % 3, x, 2 * x + 5 * (x % 3) ** 2) for x in range(12)]
    values = [schema.get_class("M")(mode=m, x=x, y=y).SerializeToString() for m, x, y in rows]
    model = {"levels": {"mode": ["IDLE", "BOOST"]}, "where": 'mode != "FAULT"'}
    settings = schema.write_settings(tmp_path, "M")
    harness = ProcessorHarness("y ~ factor(mode)", model=model, **settings)
    coefficients = harness.process_messages(values).snapshots["m/all"]["coefficients"]
    assert harness.rejections == []
    assert [each["estimate"] for each in coefficients] == pytest.approx([9, 7])


def test_message_with_the_default_series_is_a_shared_reading(plain_settings):
    values = []
    for index, (x, y) in enumerate(SAMPLE_POINTS):
        values.append(encode_sample(at=f"2026-01-15T08:0{index}:00Z", wrapped=x))
        values.append(encode_sample(at=f"2026-01-15T08:0{index}:10Z", s="a", y=y))
    plain_settings |= {"fields": {"x": "wrapped"}, "shared": {"fields": ["x"], "within": "30s"}}
    harness = ProcessorHarness(series="s", time="at", **plain_settings)
    assert_fits_sample_points(harness.process_messages(values).finish_input().snapshots["m/a"])
    assert harness.rejections == []


def test_corrupted_descriptors_only_reject_their_messages(registry):
    rng, content = random.Random(1), SAMPLE.files["main.proto"].SerializeToString()
    variants = [
        content.replace(b"\x05value", b"\x05other"),
        content.replace(b"\x03key", b"\x03kay"),
    ]
    while len(variants) < 40:
        index = rng.randrange(len(content))
        variant = content[:index] + bytes([rng.randrange(20)]) + content[index + 1 :]
        with contextlib.suppress(DecodeError):  # It would be compiled as text, which is slow.
            FileDescriptorProto.FromString(variant)
            variants.append(variant)
    entries = [{"schemaType": "PROTOBUF", "schema": base64.b64encode(v).decode()} for v in variants]
    sample = Sample(y=1, gauges={"x": 2})
    values = [frame_message(registry.add_entry(entry), sample) for entry in entries]
    harness = create_harness(registry, fields={"x": "gauges.x"}).process_messages(values)
    assert 0 < harness.counters.rows["m"] == len(values) - len(harness.rejections) < len(values)


def test_nesting_limit_is_that_of_the_official_parser(plain_settings):
    def nest_messages(depth):
        child = sample = Sample(y=1)
        for _ in range(depth):
            (child := child.child).SetInParent()
        return sample.SerializeToString()

    values = [nest_messages(100), nest_messages(101), b"\x7b" * 100_000]
    Sample.FromString(values[0])
    with pytest.raises(DecodeError):
        Sample.FromString(values[1])
    harness = ProcessorHarness(**plain_settings).process_messages(values)
    assert [(r.offset, "limit of 100 levels" in r.detail) for r in harness.rejections] == [
        (1, True),
        (2, True),
    ]


def test_row_and_value_limits(plain_settings, monkeypatch):
    monkeypatch.setattr(row_limits, "MAX_MESSAGE_CELL_COUNT", 600)
    values = [encode_sample(y=1, rows=[{}] * row_count) for row_count in (3, 101, 100)]
    harness = ProcessorHarness(rows="rows", **plain_settings).process_messages(values)
    assert [rejection[:2] for rejection in list_rejections(harness)] == [(1, "too_large")]
    assert harness.finish_input().counters.rows["m"] == 103
    with pytest.raises(row_limits.OversizedBatchError) as error:
        harness.decode_messages([b"\x6a\x80\x80\x40" + bytes(2**20)] * 3)
    assert error.value.message_fractions == pytest.approx(np.full(3, 0.5), rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "protobuf_settings", "message"),
    [
        ({}, {"descriptor_set": "absent.desc"}, "cannot read absent.desc"),
        ({}, {"descriptor_set": str(Path(__file__))}, "is not a descriptor set; write it with"),
        ({}, {"message": "Sampel"}, "has no type 'Sampel'; did you mean 'Sample'"),
        ({"series": "serail"}, {}, "Sample has no field 'serail'; did you mean 'serial'"),
        ({"rows": "child"}, {}, "Sample has no repeated field 'child'"),
    ],
)
def test_invalid_settings(plain_settings, settings, protobuf_settings, message):
    plain_settings["protobuf"] |= protobuf_settings
    with pytest.raises(UsageError, match=message):
        ProcessorHarness(**plain_settings, **settings).process_messages([b""])


def test_error_names_the_missing_protobuf_extra(plain_settings, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.protobuf", None)
    with pytest.raises(UsageError, match="needs the `protobuf` extra"):
        ProcessorHarness(**plain_settings).process_messages([b""])
