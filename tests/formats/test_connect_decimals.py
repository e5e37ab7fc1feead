import base64
import json
from fractions import Fraction

import pytest

from tests.cli.runner import run_cli
from tests.support.harness import ProcessorHarness
from tests.support.registry import MockSchemaRegistry, build_record_schema
from tests.support.samples import SAMPLE_POINTS, assert_fits_sample_points, encode_message

DECIMAL_NAME = "org.apache.kafka.connect.data.Decimal"
VARIABLE_SCALE = {"type": "struct", "name": "io.debezium.data.VariableScaleDecimal"}
EVENT_FIELDS = {"x": "payload.after.x", "y": "payload.after.y"}


def encode_unscaled(integer):
    return integer.to_bytes(integer.bit_length() // 8 + 1, signed=True)


def encode_base64(integer):
    return base64.b64encode(encode_unscaled(integer)).decode()


def build_decimal_schema(scale):
    return {"type": "bytes", "name": DECIMAL_NAME, "parameters": {"scale": str(scale)}}


def build_struct_schema(**schemas):
    return {"type": "struct", "fields": [each | {"field": key} for key, each in schemas.items()]}


def encode_event(x, y, y_schema):
    schema = build_struct_schema(after=build_struct_schema(x={"type": "int32"}, y=y_schema))
    return encode_message(schema=schema, payload={"op": "c", "after": {"x": x, "y": y}})


def encode_sample_events():
    return [
        encode_event(1, encode_base64(200), build_decimal_schema(2)),
        encode_event(2, encode_base64(4 * 10**30), build_decimal_schema(30)),
        encode_event(3, {"scale": 4, "value": encode_base64(50_000)}, VARIABLE_SCALE),
        encode_event(4, 4.0, build_decimal_schema(2)),  # decimal.format=NUMERIC
        encode_event(5, "0005", {"type": "string"}),
    ]


def process_messages(messages, formula="y ~ x", **settings):
    return ProcessorHarness(formula, **settings).process_messages(messages).finish_input()


def test_each_message_is_decoded_by_its_own_schema():
    harness = process_messages([b"{", *encode_sample_events(), None], fields=EVENT_FIELDS)
    assert_fits_sample_points(harness.snapshots["m/all"])
    assert (harness.reasons, harness.counters.tombstones) == (["malformed"], 1)


@pytest.mark.parametrize("decode", [json.loads, bytes.decode])
def test_an_envelope_may_be_nested_as_an_object_or_a_string(decode):
    messages = [encode_message(body=decode(event)) for event in encode_sample_events()]
    fields = {name: f"body.{path}" for name, path in EVENT_FIELDS.items()}
    assert_fits_sample_points(process_messages(messages, fields=fields).snapshots["m/all"])


def test_fit_decodes_decimals():
    formula, content = "payload.after.y ~ payload.after.x", b"\n".join(encode_sample_events())
    assert_fits_sample_points(run_cli("fit", "-", formula, "--json", stdin=content).snapshot)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1234", Fraction(0xD76DF8 - 2**24, 100)),
        ("1E10", Fraction(0xD44D74 - 2**24, 100)),
        ("/w==", Fraction(-1, 100)),
    ],
)
def test_base64_is_twos_complement_even_if_it_parses_as_a_number(text, expected):
    harness = process_messages(
        [encode_event(1, text, build_decimal_schema(2))], "y ~ 1", fields=EVENT_FIELDS
    )
    assert harness.snapshots["m/all"]["fit"]["response_mean"] == float(expected)


def test_decimals_in_an_array_of_rows():
    items = build_struct_schema(y=build_decimal_schema(1))
    message = encode_message(
        schema=build_struct_schema(rows={"type": "array", "items": items}),
        payload={"rows": [{"x": x, "y": encode_base64(10 * y)} for x, y in SAMPLE_POINTS]},
    )
    assert_fits_sample_points(process_messages([message], rows="payload.rows").snapshots["m/all"])


@pytest.mark.parametrize(
    ("message", "path"),
    [
        ({"y": "AMg="}, "y"),
        ({"y": "AYag"}, "y"),
        ({"op": "c", "after": {"y": "1234"}}, "after.y"),
        ({"op": "c", "after": {"y": {"scale": 2, "value": "AMg="}}}, "after.y"),
        ({"schema": None, "payload": {"op": "u", "after": {"y": "1E10"}}}, "payload.after.y"),
        ({"schema": {"type": "bytes"}, "payload": "1234"}, "payload"),
        ({"schema": build_decimal_schema("two"), "payload": "1234"}, "payload"),
        ({"schema": build_decimal_schema(2), "payload": "1234" * 2**18}, "payload"),
    ],
    ids=range(8),
)
def test_base64_without_a_usable_schema_is_rejected(message, path):
    harness = process_messages([json.dumps(message).encode()], "y ~ 1", fields={"y": path})
    (rejection,) = harness.rejections
    assert rejection.reason == "not_a_number"
    assert "decimal.handling.mode" in rejection.detail


@pytest.mark.parametrize(
    ("message", "path"),
    [
        ({"y": "1234"}, "y"),
        ({"schema": "v2", "op": "set", "payload": {"y": "1234"}}, "payload.y"),
        ({"after": {"y": "1234"}}, "after.y"),
        ({"op": "c", "after": {"y": "1234.000"}}, "after.y"),
    ],
)
def test_quoted_numbers_are_still_numbers(message, path):
    harness = process_messages([json.dumps(message).encode()], "y ~ 1", fields={"y": path})
    assert harness.snapshots["m/all"]["fit"]["response_mean"] == 1234


def test_a_word_gets_no_base64_hint():
    (rejection,) = process_messages([encode_message(x=1, y="high")]).rejections
    assert rejection.detail == 'y is "high", not a finite number'


def test_init_writes_a_configuration_that_reads_decimals(tmp_path):
    samples_path, config_path = tmp_path / "samples.jsonl", tmp_path / "config.yaml"
    samples_path.write_bytes(b"\n".join(encode_sample_events()))
    assert run_cli("init", samples_path, "-c", config_path).status == 0
    assert_fits_sample_points(run_cli("replay", samples_path, "-c", config_path).snapshot)


def test_avro_decimals_of_connect_are_decoded_and_plain_bytes_rejected():
    variable_scale = build_record_schema("VariableScaleDecimal", scale="int", value="bytes")
    variable_scale["namespace"] = "io.debezium.data"
    connect_only = {
        "type": "bytes",
        "connect.name": DECIMAL_NAME,
        "connect.parameters": {"scale": "1"},
    }
    logical = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    rows = [
        (["null", variable_scale], 1, {"scale": 3, "value": encode_unscaled(2000)}),
        (variable_scale, 2, {"scale": 0, "value": encode_unscaled(4)}),
        (connect_only, 3, encode_unscaled(50)),
        (["null", connect_only], 4, encode_unscaled(40)),
        (logical, 5, encode_unscaled(500)),
        ("bytes", 6, base64.b64decode("1234")),
        (logical, 7, b"\x7f" * 2**20),
    ]
    with MockSchemaRegistry() as registry:
        messages = [
            registry.encode(build_record_schema(x="int", y=y_type), {"x": x, "y": y})
            for y_type, x, y in rows
        ]
        harness = process_messages(messages, format="avro", schema_registry={"url": registry.url})
    assert_fits_sample_points(harness.snapshots["m/all"])
    assert harness.reasons == ["not_a_number", "malformed"]
