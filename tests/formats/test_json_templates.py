"""The template path must equal the JSON library bit for bit, whatever it has learned."""

import json
import random
import struct
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pytest

from streamreg.core import binary_arrays
from streamreg.core.columns import ValueKind
from streamreg.core.messages import TopicPartition, build_message_batch
from streamreg.formats.json_entries import build_batch
from streamreg.formats.json_library import parse_messages
from streamreg.formats.json_messages import JsonDecoder
from streamreg.formats.json_paths import build_key_tree
from streamreg.formats.json_templates.learner import MAX_STEP_COUNT
from streamreg.formats.json_templates.reader import TemplateReader
from streamreg.formats.workers import call_in_process
from tests.support.bounds_checks import run_with_bounds_checks

NO_WORKERS = SimpleNamespace(call_with_writer=call_in_process)
# The paths, and the path of the rows. Every second path keeps exact integers.
SELECTIONS = [
    (["a", "b", "é"], None),
    (["a.b", "b", "a.c.a", "a"], None),
    (["a[1]", "b[0].c", "c[40]", "c[2]"], None),
    (["[0]", "[2].a"], None),
    (["$value"], None),
    (["a", "b", "c.a"], "c.b"),
    (["[0]", "b"], "a"),
    ([], None),
]
KEYS = ['"a"', '"b"', '"c"', '"a.b"', '"é"', '"\\u00e9"', '"\\u0061"', '"a rather long unused key"']
ESCAPES = r"\" \\ \/ \n \t \u0000 \u00e9 \u20AC"
STRING_PARTS = [*"ab {[:,é€😀\x7f", "sensor-17", *ESCAPES.split()]
EDGE_VALUES = (
    "0 -0 -0.0 -0e0 0.0 1E2 1e+2 1e-0 9007199254740993 9223372036854775807 -9223372036854775808 "
    "9223372036854775808 18446744073709551617 0.00000000000000000000012345678901234567 1e64 1e-65 "
    "1.7976931348612341e308 1e999 5e-324 0.1000000000000000055511151231257827 1e00000002 "
    'null true false NaN Infinity -Infinity "" "{\\"b\\":1}" "\\ud83d\\ude00" "\\ud800"'
)
MUTATIONS = [bytes([byte]) for byte in b'{}[]",:\\-+.eE019 \n\0\x1f\x80\xc3\xff'] + [b""]


def generate_number(rng):
    value = rng.gauss(0, 1) * 10 ** rng.randint(-30, 30)
    integer = rng.randrange(-(10 ** rng.randint(1, 18)), 10 ** rng.randint(1, 18))
    return rng.choice([repr(value), f"{value:.{rng.randint(0, 17)}E}", str(integer), "21.375"])


def generate_value(rng, depth, space):
    if depth and rng.random() < 0.1:
        return json.dumps(generate_value(rng, depth, space), ensure_ascii=False)
    if depth and rng.random() < 0.4 + 0.15 * depth:
        if rng.random() < 0.35:
            count = rng.choice([0, 1, 2, 3, 4]) if depth > 1 or rng.random() < 0.9 else 42
            items = (generate_value(rng, depth - 1, space) for _ in range(count))
            return f"[{f',{space}'.join(items)}]"
        keys = (rng.sample if rng.random() < 0.9 else rng.choices)(KEYS, k=rng.randrange(4))
        members = (f"{key}:{space}{generate_value(rng, depth - 1, space)}" for key in keys)
        return f"{{{space}{f',{space}'.join(members)}}}"
    if (kind := rng.random()) < 0.15:
        return f'"{"".join(rng.choices(STRING_PARTS, k=rng.randrange(6)))}"'
    return rng.choice(EDGE_VALUES.split()) if kind < 0.3 else generate_number(rng)


def mutate_message(rng, message):
    start = rng.randrange(len(message) + 1)
    end = rng.choice([start, start + 1, start + 1, len(message)])
    return message[:start] + rng.choice(MUTATIONS) + message[end:]


def list_rows(decoded):
    """Return everything that is defined in `decoded`, with floats as their bits."""
    columns = {}
    for path, column in decoded.columns.items():
        is_scalar = np.isin(column.kinds, [ValueKind.FLOAT, ValueKind.INTEGER, ValueKind.BOOLEAN])
        integers = (column.integers * is_scalar).tolist()
        columns[path] = list(zip(column.kinds, integers, column.texts.to_list(), strict=True))
    return columns, decoded.errors, *(each is not None and each.tolist() for each in decoded[2:])


class Comparison:
    def __init__(self, paths, rows_path=None):
        self.tree = build_key_tree(paths, paths[::2], rows_path)
        self.decoder = JsonDecoder(paths, paths[::2], rows_path, NO_WORKERS)
        self.reader = TemplateReader(self.tree)

    def check_messages(self, messages):
        """Assert that the decoder equals the library, and return the fraction that matched."""
        values = binary_arrays.from_list(messages)
        decoded = self.decoder.decode(build_message_batch(values, TopicPartition("t", 0), 0, 0))
        entries, errors = parse_messages(values, self.tree, NO_WORKERS)
        assert list_rows(decoded) == list_rows(build_batch(entries, self.tree, errors))
        return 1 - len(self.reader.read_messages(values)[1]) / len(messages)


def compare_random_messages(seed, batch_count):
    rng = random.Random(seed)
    for paths, rows_path in SELECTIONS:
        comparison, matched_fractions = Comparison(paths, rows_path), []
        for _ in range(batch_count):
            space, prefix = rng.choice(["", "", " ", "\r\n\t"]), rng.choice(["", "", "", "\ufeff"])
            messages = [
                f"{prefix}{generate_value(rng, rng.randint(1, 3), space)}{space}".encode()
                for _ in range(24)
            ]
            matched_fractions.append(comparison.check_messages(messages))
            for _ in range(4):
                mutated = [mutate_message(rng, message) for message in rng.sample(messages, 8)]
                comparison.check_messages([*mutated, None, *messages[:2]])
        assert max(matched_fractions) > 0.3


def test_templates_equal_the_library():
    compare_random_messages(seed=1, batch_count=8)


def test_fuzzed_messages_stay_within_bounds():
    run_with_bounds_checks(compare_random_messages, 2, 4)


def test_numbers_are_correctly_rounded():
    rng, comparison = random.Random(3), Comparison(["unused", "x"])
    ordinary = [generate_number(rng) for _ in range(10_000)]
    near_ties = []
    for _ in range(5_000):
        low = rng.uniform(1, 10) * 10.0 ** rng.randint(-20, 20)
        tie = (Decimal(low) + Decimal(np.nextafter(low, np.inf))) / 2
        near_ties.append(f"{tie:.{rng.randint(16, 18)}e}")
    # About a tenth of the latter are exact ties, which are left to the library.
    for texts, min_matched_fraction in [(ordinary, 0.99), (near_ties, 0.85)]:
        messages = [b'{"x":%s}' % text.encode() for text in texts]
        assert comparison.check_messages(messages) > min_matched_fraction
        entries, unmatched = comparison.reader.read_messages(binary_arrays.from_list(messages))
        expected = np.array([struct.unpack("q", struct.pack("d", float(t)))[0] for t in texts])
        assert not np.delete(entries.integers[1] != expected, unmatched).any()


def build_reading(rng):
    return {"id": f"ä/{rng.randrange(99)}", "x": rng.gauss(0, 1), "ok": True, "y": None}


def shuffle_keys(rng):
    members = [*build_reading(rng).items(), *((f"channel_{i}", i) for i in range(20))]
    return dict(rng.sample(members, len(members)))


@pytest.mark.parametrize(
    "build_document",
    [
        build_reading,
        shuffle_keys,
        lambda rng: rng.choice([build_reading(rng), {"x": float("nan"), "more": {"y": "°C"}}]),
        lambda rng: build_reading(rng) | {"gateways": [{"rssi": -80}] * rng.randrange(9)},
        lambda rng: [build_reading(rng) for _ in range(rng.randrange(30))],
        lambda rng: {"id": "a", "data": json.dumps({"z": rng.random(), "unit": "kPa", "y": [1]})},
    ],
    ids=["flat", "shuffled keys", "two shapes", "ragged arrays", "rows", "JSON in a string"],
)
def test_usual_messages_match_from_the_first_batch(build_document):
    rng = random.Random(4)
    messages = [json.dumps(build_document(rng)).encode() for _ in range(300)]
    assert Comparison(["id", "x", "y", "data.z"]).check_messages(messages) > 0.99


def test_a_new_shape_is_learned_after_keys_that_never_repeat():
    reader = TemplateReader(build_key_tree(["x"], [], None))
    members = (b'"key %d":0' % index for index in range(2 * MAX_STEP_COUNT))
    crowded = binary_arrays.from_list([b"{%s}" % b",".join(members)])
    for _ in range(3):
        assert len(reader.read_messages(crowded)[1]) == 1
    usual = binary_arrays.repeat_string(b'{"x":1,"note":"%s"}' % (b"n" * 1000), 100_000)
    assert any(len(reader.read_messages(usual)[1]) == 0 for _ in range(20))
