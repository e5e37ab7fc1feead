"""Paths read keys with dots, array elements and strings that hold JSON, in every setting."""

import contextlib
import json
import math
import random

import numpy as np
import pytest

from streamreg.core import binary_arrays
from streamreg.core.errors import UsageError
from streamreg.core.messages import TopicPartition, build_message_batch
from streamreg.formats.field_paths import format_path, list_path_alternatives, parse_path
from streamreg.formats.headers import read_header
from streamreg.formats.json_messages import JsonDecoder
from streamreg.formats.row_counts import count_json_rows
from streamreg.formats.workers import WorkerPool
from tests.formats.test_json_messages import decode_rows, get_value
from tests.support.bounds_checks import run_with_bounds_checks
from tests.support.harness import ProcessorHarness

X, Y = [1.5, 2.0, 4.0, 7.0], [3.0, 2.5, 8.0, 11.0]
KEYS = ["a", "b.c", "NaN", "d e"]
SCALARS = [None, True, 7, -2.5, math.nan, math.inf, -math.inf, "NaN", 'a "Infinity" \\', "[1,", ""]


@pytest.mark.parametrize(
    ("path", "expected_steps"),
    [
        ("a.b", ("a", "b")),
        ('a["b.c"].d', ("a", "b.c", "d")),
        ("a['b.c'][10][0]", ("a", "b.c", 10, 0)),
        ('["0"].[0]', ("0", 0)),
        ("temp [C].a[-1]", ("temp [C]", "a[-1]")),
        ("$value", ()),
    ],
)
def test_path_is_parsed(path, expected_steps):
    assert parse_path(path) == expected_steps


@pytest.mark.parametrize(
    ("path", "error"),
    [
        ('a["b', "quote outside a subscript"),
        ("a['\"']", "quote in a key"),
        ("a\\.b", "backslash"),
        (f"a[{'9' * 5000}]", "index above the limit of 9999"),
        ("a" + "[0]" * 32, "deeper than the limit of 32"),
    ],
    ids=lambda value: value[:12],
)
def test_invalid_path_is_refused(path, error):
    with pytest.raises(UsageError, match=error):
        parse_path(path)


def fuzz_path_parser(path_count):
    rng, tokens = random.Random(1), [*"a.[]\"'$0\\ é\n", "[1]", '["x.y"]', "['z']", "$value"]
    for _ in range(path_count):
        path = "".join(rng.choices(tokens, k=rng.randrange(1, 9)))
        try:
            steps = parse_path(path)
        except UsageError:
            assert set(path) & set('"\\\n')
            continue
        assert parse_path(format_path(steps)) == steps
        assert steps in list_path_alternatives(path)


def test_fuzzed_paths_round_trip_or_are_refused():
    fuzz_path_parser(3000)


def test_brackets_and_dots_may_be_part_of_a_key():
    values = [b'{"db.v[0]": 1}', b'{"db": {"v[0]": 2}}', b'{"db": {"v": [3]}}']
    assert decode_rows(values, ["db.v[0]"]) == [[1], [2], [3]]


def test_two_spellings_of_a_path_read_the_same_value():
    values = [b'{"a": {"b": 1}}', b'{"a.b": 2}']
    assert decode_rows(values, ["a.b", 'a["b"]', '["a.b"]']) == [[1, 1, None], [2, None, 2]]


def generate_value(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(SCALARS)
    if rng.random() < 0.5:
        value = [generate_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    else:
        value = {key: generate_value(rng, depth - 1) for key in rng.sample(KEYS, 3)}
    return json.dumps(value) if rng.random() < 0.3 else value


def follow_steps(value, steps):
    """The oracle, which uses the standard library's parser."""
    for step in steps:
        if isinstance(value, str) and value.startswith(("{", "[")):
            with contextlib.suppress(ValueError):
                value = json.loads(value)
        if isinstance(value, list):
            value = dict(enumerate(value))
        value = value.get(step) if isinstance(value, dict) else None
    return ... if isinstance(value, dict | list) else value


def decode_batch(values, paths, rows_path):
    messages = build_message_batch(binary_arrays.from_list(values), TopicPartition("t", 0), 0, 0)
    with contextlib.closing(WorkerPool(1)) as workers:
        return JsonDecoder(paths, paths, rows_path, workers).decode(messages)


def mutate_bytes(rng, content):
    content = bytearray(content[: rng.randrange(2 * len(content))])
    for _ in range(rng.randrange(3) if content else 0):
        content[rng.randrange(len(content))] = rng.choice(b'{}[]",:\\NIu \n\xff\xa1\xb1\0')
    return bytes(content)


def fuzz_decoder(tree_count):
    """Valid messages match the oracle among mutated ones, and no row count is underestimated."""
    rng = random.Random(2)
    for _ in range(tree_count):
        routes = [("a", *rng.choices([*KEYS, 0, 2], k=3)) for _ in range(4)]
        paths = list(dict.fromkeys(map(format_path, routes)))
        documents = [{"a": generate_value(rng, 3)} for _ in range(20)]
        values = [json.dumps(document).encode() for document in documents]
        values = [each for value in values for each in (value, mutate_bytes(rng, value))]
        decoded = decode_batch(values, paths, None)
        message_indices = decoded.message_indices
        rows = np.arange(40) if message_indices is None else message_indices.searchsorted(range(40))
        for path in paths:
            actual = [get_value(decoded.columns[path], row) for row in rows[::2]]
            assert repr(actual) == repr([follow_steps(d, parse_path(path)) for d in documents])
        rows_path = format_path(routes[0][: rng.randrange(4)])
        message_indices = decode_batch(values, ["NaN"], rows_path).message_indices
        max_row_counts = count_json_rows(binary_arrays.from_list(values), rows_path)
        assert message_indices is None or (np.bincount(message_indices) <= max_row_counts).all()
        for header in (b"\xa1\x02ab", b"\xb1\0\0\0\2ab") * 5:
            section = mutate_bytes(rng, build_header_section(header))
            texts = read_header(binary_arrays.from_list([section]), "id")
            assert texts.starts[0] + texts.lengths[0] <= len(section)


def test_fuzzed_messages_match_the_standard_library_and_stay_within_bounds():
    run_with_bounds_checks(fuzz_decoder, 60)


def test_json_in_a_string_has_the_depth_limit():
    texts = [f'{{"z": {"[" * depth}"[["{"]" * depth}, "x": 1}}' for depth in (127, 128, 10**5)]
    values = [json.dumps({"a": text}).encode() for text in texts]
    assert decode_rows(values, ["a.x"]) == [[1], [None], [None]]


def test_row_count_includes_escaped_commas():
    value = b'{"a": "\\u005b1\\u002c2\\u002c3]"}'
    assert len(decode_batch([value], ["$value"], "a").message_indices) == 3
    assert count_json_rows(binary_arrays.from_list([value]), "a")[0] >= 3


def assert_fit_matches(harness, series):
    assert harness.rejections == []
    estimates = [each["estimate"] for each in harness.snapshots[f"m/{series}"]["coefficients"]]
    assert estimates == pytest.approx(np.polyfit(X, Y, 1)[::-1])


def test_paths_work_in_series_time_where_rows_and_key():
    rows = [[1_700_000_000 + i, {"v.x": X[i]}, json.dumps([0, Y[i]]), "ok"] for i in range(4)]
    body = {"sets": [None, [*rows, [1_700_000_009, {"v.x": 1}, "[0, 99]", "bad"]]]}
    harness = ProcessorHarness(
        rows="body.sets[1]",
        series=['$key["site.id"]', "$key.ids[1]", "tags[0]"],
        time="[0]",
        time_unit="s",
        where={"[3]": "ok"},
        fields={"x": '[1]["v.x"]', "y": "[2][1]"},
    ).process_messages(
        [json.dumps({"body": json.dumps(body), "tags": ["t"]}).encode()],
        keys=[b'{"site.id": "s", "ids": [0, 9007199254740993]}'],
    )
    assert_fit_matches(harness.finish_input(), "s/9007199254740993/t")


@pytest.mark.parametrize(
    ("document", "settings"),
    [
        ([X[0], Y[0]], {"fields": {"x": "[0]", "y": "[1]"}}),
        ([[X[0], Y[0]]], {"fields": {"x": "[0]", "y": "[1]"}, "rows": "$value"}),
        (json.dumps({"x": X[0], "y": Y[0]}), {}),
        (json.dumps([{"x": X[0], "y": Y[0]}]), {}),
    ],
)
def test_message_may_be_an_array_or_a_string(document, settings):
    batch = ProcessorHarness(**settings).decode_messages([json.dumps(document).encode()])
    assert sorted(batch.fields.ravel()) == [X[0], Y[0]]


def test_index_into_the_rows_is_refused():
    with pytest.raises(UsageError, match=r"'a\[0\].x' indexes the array of input.rows"):
        decode_batch([], ["a[0].x"], "a")


def test_connect_decimal_is_decoded_in_an_array_and_beside_nan():
    decimal = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "1"}}
    schema = {"type": "struct", "fields": [{"field": "v", "type": "array", "items": decimal}]}
    value = json.dumps({"schema": schema, "payload": {"v": ["AA==", "1234"], "z": math.nan}})
    harness = ProcessorHarness("y ~ 1", fields={"y": "payload.v[1]"})
    expected = int.from_bytes(b"\xd7\x6d\xf8", signed=True) / 10
    assert harness.decode_messages([value.encode()]).fields.item() == expected


def test_non_finite_number_is_rejected_only_by_the_models_that_use_it():
    models = {"m": {"formula": "y ~ x"}, "n": {"formula": "z ~ x"}}
    rows = zip(X, Y, [math.nan, math.inf, -math.inf, 1.0], strict=True)
    values = [json.dumps({"x": x, "y": y, "z": z}).encode() for x, y, z in rows]
    harness = ProcessorHarness(models=models).process_messages(values).finish_input()
    assert harness.counters.rows == {"m": 4, "n": 1}
    assert [rejection.detail for rejection in harness.rejections] == [
        f"z is {text}, not a finite number" for text in ("nan", "inf", "-inf")
    ]


def build_header_section(value):
    """Return one header named `id`. Counts and lengths are zigzag varints."""
    return b"\x02\x04id" + bytes([2 * len(value)]) + value


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (b"\xa1\x06pump-3", b"pump-3"),
        (b"\xb1\0\0\0\x06pump-3", b"pump-3"),
        (b"\xa1\x00", b""),
        (b"\xa1\x07pump-3", b"\xa1\x07pump-3"),
        (b"\xb1\0", b"\xb1\0"),
        (b"pump-3", b"pump-3"),
    ],
)
def test_amqp_string_header_is_decoded(value, expected):
    sections = binary_arrays.from_list([build_header_section(value)])
    assert read_header(sections, "id").to_list() == [expected]
