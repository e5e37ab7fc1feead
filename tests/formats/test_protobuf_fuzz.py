"""Compares the Protobuf decoder with the official parser, on valid and on corrupted messages."""

import base64
import random
import tempfile

import numpy as np
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from streamreg.core import binary_arrays
from streamreg.core.columns import ValueKind
from streamreg.core.messages import TopicPartition, build_message_batch
from streamreg.formats.field_paths import format_path
from streamreg.formats.protobuf import ProtobufDecoder
from streamreg.formats.protobuf_wire import find_delimited_messages, measure_message_indexes
from streamreg.formats.row_limits import RowLimits
from streamreg.formats.spec import FormatSpec, ProtobufSpec
from tests.support.bounds_checks import run_with_bounds_checks
from tests.support.protobuf import CompiledSchema

SCALAR_TYPES = [
    *("double", "float", "int32", "int64", "uint32", "uint64", "sint32", "sint64"),
    *("fixed32", "fixed64", "sfixed32", "sfixed64", "bool", "string", "bytes", "Mode"),
]
SYNTAXES = {
    'syntax = "proto3";': ("", "optional double extra = 90;"),
    'syntax = "proto2";': (
        "optional",
        """optional double extra = 90 [default = -2.5]; optional string tag = 91 [default = "x"];
        optional uint64 big = 92 [default = 18446744073709551615];
        optional Mode start = 93 [default = BOOST];
        repeated group Lot = 94 { optional sint32 size = 1; optional Item item = 2; }""",
    ),
    'edition = "2023";': (
        "",
        """double extra = 90 [features.field_presence = IMPLICIT];
        string tag = 91 [features.utf8_validation = NONE];
        Item delimited = 92 [features.message_encoding = DELIMITED];""",
    ),
}
MAP_KEYS = {Field.TYPE_STRING: ["", "a.b"], Field.TYPE_SINT32: [0, 7]}


def build_schema(syntax):
    label, extra_fields = SYNTAXES[syntax]
    fields = [
        f"{label} {name} one_{i} = {i + 1}; repeated {name} many_{i} = {i + 21};"
        for i, name in enumerate(SCALAR_TYPES)
    ]
    return CompiledSchema(f"""{syntax}
        enum Mode {{ OFF = 0; BOOST = 5; REVERSE = -1; }}
        message Item {{
          {"".join(fields)} {extra_fields}
          {label} Item child = 50; repeated Item items = 536870911;
          oneof choice {{ sint64 number = 60; Item nested = 61; Mode mode = 62; }}
          map<string, double> by_name = 70; map<sint32, Item> by_number = 71;
        }}""")


def list_paths(message_type, depth):
    paths = []
    for field in message_type.fields:
        element_type, subscripts = field.message_type, [(0,), (2,)] if field.is_repeated else [()]
        if is_map(field):
            key, value = field.message_type.fields
            element_type, subscripts = value.message_type, [(k,) for k in MAP_KEYS[key.type]]
        for steps in [(field.name, *subscript) for subscript in subscripts]:
            paths.append(steps)
            if element_type and depth:
                paths += [steps + rest for rest in list_paths(element_type, depth - 1)]
    return paths


def is_map(field):
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def generate_scalar(rng, field):
    if field.enum_type:
        return rng.choice(field.enum_type.values).number
    bit_count = rng.choice([0, 3, 7, 31, 63])
    return {
        Field.CPPTYPE_DOUBLE: rng.choice([0.0, -0.0, rng.gauss(), float("nan")]),
        Field.CPPTYPE_FLOAT: rng.choice([0.0, -999.9, float("inf")]),
        Field.CPPTYPE_INT32: rng.getrandbits(min(bit_count, 31)) ^ -rng.getrandbits(1),
        Field.CPPTYPE_INT64: rng.getrandbits(bit_count) ^ -rng.getrandbits(1),
        Field.CPPTYPE_UINT32: rng.getrandbits(min(bit_count + 1, 32)),
        Field.CPPTYPE_UINT64: rng.getrandbits(bit_count + 1),
        Field.CPPTYPE_BOOL: rng.random() < 0.5,
        Field.CPPTYPE_STRING: rng.choice(["", "a", "°C \u20ac \ud7ff \U0010ffff"]).encode(),
    }[field.cpp_type]


def fill_message(rng, message, depth):
    fields = list(message.DESCRIPTOR.fields)
    containers = [field for field in fields if field.message_type or field.containing_oneof]
    for field in rng.choices(fields, k=rng.randrange(4)) + rng.choices(containers, k=depth):
        value = getattr(message, field.name)
        if is_map(field):
            key_field, value_field = field.message_type.fields
            key = rng.choice(MAP_KEYS[key_field.type])
            if value_field.message_type:
                fill_message(rng, value[key], max(depth - 1, 0))
            else:
                value[key] = generate_scalar(rng, value_field)
        elif field.message_type:
            for _ in range(rng.randrange(1, 4)):
                child = value.add() if field.is_repeated else value
                child.SetInParent()
                fill_message(rng, child, depth - 1) if depth else None
        elif field.is_repeated:
            value.extend(generate_scalar(rng, field) for _ in range(rng.randrange(5)))
        else:
            setattr(message, field.name, generate_scalar(rng, field))
    return message


def generate_body(rng, writer_classes):
    """Concatenated messages merge. Writers of each syntax give packed and unpacked fields."""
    messages = [fill_message(rng, rng.choice(writer_classes)(), 2) for _ in range(rng.randrange(4))]
    body = bytearray().join(each.SerializeToString(deterministic=True) for each in messages)
    for _ in range(rng.choice([0, 0, 1, 1, 3]) if body else 0):
        start = rng.randrange(len(body) + 1)
        replacement = rng.choice([b"", b"\0", b"\xff" * 10, *[rng.randbytes(1)] * 5])
        body[start : start + rng.choice([0, 1, 1, 1, 1, 1000])] = replacement
    return bytes(body)


def read_expected(message, steps):
    """Return the value at `steps` by the official API."""
    name, *steps = steps
    field, value = message.DESCRIPTOR.fields_by_name[name], getattr(message, name)
    if field.is_repeated:
        subscript, *steps = steps
        if subscript not in (value if is_map(field) else range(len(value))):
            return None
        value, field = value[subscript], field.message_type.fields[1] if is_map(field) else field
    elif field.has_presence and not message.HasField(name) and not field.has_default_value:
        return None
    if field.message_type:
        return read_expected(value, steps) if steps else ValueKind.OBJECT
    if field.enum_type and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    if field.type == Field.TYPE_BYTES:
        return base64.b64encode(value).decode()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value) if type(value) is int and value >= 2**63 else value


def list_values(column):
    cells = column.kinds, column.integers, column.floats
    return [
        (None, number, integer, text.decode(), bool(integer), ValueKind.OBJECT)[kind]
        for kind, integer, number, text in zip(
            *(each.tolist() for each in cells), column.texts.to_list(), strict=True
        )
    ]


def has_unknown_map_field(message):
    """upb drops a map entry that has an unknown field. The C++ and Java parsers keep it."""
    if any(field.field_number in (70, 71) for field in UnknownFieldSet(message)):
        return True
    for field, value in message.ListFields():
        if field.message_type and field.name != "by_name":
            children = value.values() if is_map(field) else value if field.is_repeated else [value]
            if any(map(has_unknown_map_field, children)):
                return True
    return False


def compare_with_official_parser(message_count, path_count, seed):
    rng, schemas = random.Random(seed), list(map(build_schema, SYNTAXES))
    classes = [schema.get_class("Item") for schema in schemas]
    for schema, message_class in zip(schemas, classes, strict=True):
        all_steps = list_paths(message_class.DESCRIPTOR, 0)
        all_steps += rng.sample(list_paths(message_class.DESCRIPTOR, 1), path_count)
        all_steps += rng.sample(list_paths(message_class.DESCRIPTOR, 2), path_count // 4)
        steps_by_path = {format_path(steps): steps for steps in all_steps}
        with tempfile.TemporaryDirectory() as directory:
            settings = ProtobufSpec(*schema.write_settings(directory, "Item")["protobuf"].values())
            spec = FormatSpec("protobuf", tuple(steps_by_path), protobuf=settings)
            decoder = ProtobufDecoder(spec, None, RowLimits(1))
        bodies = [generate_body(rng, [*classes, message_class]) for _ in range(message_count)]
        values = binary_arrays.from_list(bodies)
        assert (measure_message_indexes(values) <= values.lengths).all()
        for data in map(binary_arrays.as_byte_array, bodies):
            assert find_delimited_messages(data, *np.empty((2, len(data)), int))[1] <= len(data)
        decoded = decoder.decode(build_message_batch(values, TopicPartition("t", 0), 0, 0))
        actual = {path: list_values(column) for path, column in decoded.columns.items()}
        assert message_count / 5 < len(decoded.errors) < message_count * 4 / 5
        for index, body in enumerate(bodies):
            try:
                message = message_class.FromString(body)
            except DecodeError:
                assert index in decoded.errors, body
                continue
            assert index not in decoded.errors, (body, decoded.errors[index])
            for path, steps in () if has_unknown_map_field(message) else steps_by_path.items():
                expected = read_expected(message, steps)
                assert repr(actual[path][index]) == repr(expected), (path, expected, body)


def test_decoder_matches_the_official_parser_within_bounds():
    run_with_bounds_checks(compare_with_official_parser, 300, 60, 1)
