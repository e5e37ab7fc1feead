import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamreg.core import binary_arrays
from streamreg.core.columns import ValueKind
from streamreg.core.messages import TopicPartition, build_message_batch
from streamreg.formats.json_messages import JsonDecoder
from streamreg.formats.workers import WorkerPool

LONG_KEY = "k" * 300
PATHS = ["a", "b.c", "b.d.e", LONG_KEY]


def decode_rows(values, paths=PATHS, workers=None):
    """Return each message's fields, or its error."""
    with contextlib.closing(WorkerPool(1)) as default_workers:
        messages = build_message_batch(
            binary_arrays.from_list(values), TopicPartition("t", 0), 0, 0
        )
        columns, errors, message_indices, _ = JsonDecoder(
            paths, paths, None, workers or default_workers
        ).decode(messages)
    rows = (
        range(len(values))
        if message_indices is None
        else message_indices.searchsorted(range(len(values)))
    )
    return [errors.get(row) or [get_value(columns[path], row) for path in paths] for row in rows]


def get_value(column, row):
    return {
        ValueKind.ABSENT: lambda: None,
        ValueKind.FLOAT: lambda: float(column.floats[row]),
        ValueKind.INTEGER: lambda: int(column.integers[row]),
        ValueKind.TEXT: lambda: column.texts.get_bytes(row).decode(),
        ValueKind.BOOLEAN: lambda: bool(column.integers[row]),
        ValueKind.OBJECT: lambda: ...,
        ValueKind.ARRAY: lambda: ...,
    }[column.kinds[row]]()


def get_path_value(document, path):
    for key in path.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return ... if isinstance(document, dict | list) else document


SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
    | st.sampled_from(["x" * 40, "x" * 300, "x" * 70_000])
)
LEAVES = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(st.text(), SCALARS, max_size=2)


def build_object_strategy(**keys):
    return st.fixed_dictionaries({}, optional=keys | {"other": LEAVES})


DOCUMENTS = build_object_strategy(
    a=LEAVES,
    b=SCALARS | build_object_strategy(c=LEAVES, d=SCALARS | build_object_strategy(e=LEAVES)),
    **{LONG_KEY: LEAVES},
)


@given(st.lists(DOCUMENTS, max_size=20), st.sampled_from([None, 2]))
def test_fields_match_the_standard_library(batch, indent):
    actual = decode_rows([json.dumps(document, indent=indent).encode() for document in batch])
    expected = [[get_path_value(document, path) for path in PATHS] for document in batch]
    assert repr(actual) == repr(expected)


@given(st.lists(st.binary(max_size=30) | st.text('{}[]":,a1 \n\\').map(str.encode), max_size=20))
def test_invalid_message_does_not_affect_adjacent_messages(invalid_values):
    values = [
        value for i, invalid in enumerate(invalid_values) for value in (invalid, b'{"a": %d}' % i)
    ]
    assert decode_rows(values, ["a"])[1::2] == [[i] for i in range(len(invalid_values))]


@pytest.mark.parametrize(
    ("value", "error"),
    [
        (b"", "empty or cut off"),
        (b'{"a": 1', "empty or cut off"),
        (b"\xff", "invalid character"),
        (b'{"a": "\xff"}', "UTF-8"),
        (b'{"a": Nan}', "invalid character"),
        (b'{"a": 1e999}', "out of range"),
        (b'{"a": 1}{"a": 2}', "trailing characters"),
        (b'{"a": "line\nbreak"}', "invalid character"),
        (b'{"z": ' + b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_malformed_message_has_an_error(value, error):
    assert error in decode_rows([value], ["a"])[0]


def test_depth_limit_ignores_brackets_in_strings():
    def build_nested(depth, text=""):
        inner = b"[" * (depth - 1) + json.dumps(text).encode() + b"]" * (depth - 1)
        return b'{"text": %s, "z": %s, "a": 1}' % (json.dumps(text).encode(), inner)

    texts = ["", '"[' * 200, "]" * 200 + "\\"]
    wide = json.dumps({"z": [[]] * 500, "a": 1}).encode()
    assert decode_rows([wide, *(build_nested(128, text) for text in texts)], ["a"]) == [[1]] * 4
    depth_error = "JSON is nested too deeply: the limit is 128 levels"
    assert decode_rows([*(build_nested(129, text) for text in texts), wide], ["a"]) == [
        *[depth_error] * 3,
        [1],
    ]


def test_invalid_messages_do_not_combine_into_valid_json():
    two_values, first_half, second_half = b'{"a": 1}{"a": 2}', b'{"a": {"b": {}', b"{}}}"
    assert all(
        isinstance(row, str) for row in decode_rows([two_values, first_half, second_half], ["a"])
    )
    in_a_string = [b'{"z": "}', b'{"}', two_values]
    assert all(isinstance(row, str) for row in decode_rows(in_a_string, ["a"]))


def test_byte_order_mark_dotted_key_and_many_fields():
    assert decode_rows([b'\xef\xbb\xbf{"PT08.S1": 1}'], ["PT08.S1"]) == [[1]]
    fields = {f"f{i}": i for i in range(40)}
    assert decode_rows([json.dumps(fields).encode()], list(fields)) == [list(range(40))]
