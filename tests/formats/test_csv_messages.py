"""CSV messages and numbers in text, against Python's `csv`, `float` and `int`."""

import csv
import io
import math
import random

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.messages import TopicPartition, build_message_batch
from streamreg.formats.csv_messages import CsvDecoder
from streamreg.formats.text_numbers import format_integers, parse_floats, parse_integers
from tests.support.bounds_checks import run_with_bounds_checks

CELLS = ["", "a", "ID", "x", "Y", "1,5", " é ", '"b;c"', ' "d""e"f', 'g"', '"h\ni"', '"', "|"]
NUMBER_PARTS = [*"0159.eE+- _:", "00", "12345678", "9007199254740993", "inf", "nan"]


def split_message(message):
    """Return the stripped cells of each line, or None if no separator gives three in all."""
    try:
        text = message.decode("utf-8-sig")
    except UnicodeDecodeError:
        return None
    for separator in "\t;|,":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        lines = list(filter(any, ([cell.strip() for cell in line] for line in reader)))
        if {len(line) for line in lines} == {3}:
            mark = "." if separator == ";" else ","
            return [[name, x, y.replace(",", mark)] for name, x, y in lines]
    return None


def generate_message(rng):
    separator, line_end = rng.choice("\t;|,"), rng.choice(["\n", "\r\n", "\n\n"])
    lines = [
        separator.join(rng.choices(CELLS, k=rng.choice([3] * 8 + [1, 4])))
        if rng.random() < 0.9
        else separator.join(["Id", " x", '"y"'])
        for _ in range(rng.randrange(4))
    ]
    prefix = rng.choice([b""] * 8 + [b"\xef\xbb\xbf", b"\xff"])
    return prefix + (line_end.join(lines) + rng.choice(["", line_end])).encode()


def check_random_messages(rng):
    messages = [generate_message(rng) for _ in range(rng.randint(1, 20))]
    batch = build_message_batch(binary_arrays.from_list(messages), TopicPartition("t", 0), 0, 0)
    decoded = CsvDecoder(["id", "x", "y"], ["y", "id"], ["y"]).decode(batch)
    names, readings = (decoded.columns[path].texts.to_list() for path in ("id", "y"))
    for index, message in enumerate(messages):
        rows, lines = np.flatnonzero(decoded.message_indices == index), split_message(message)
        assert (rows[0] in decoded.errors) == (lines is None), message
        for row, line in zip(rows, lines or [["", "", ""]], strict=True):
            assert [names[row].decode(), readings[row].decode()] == line[::2], message
            assert decoded.is_ignored[row] == ([cell.lower() for cell in line] == ["id", "x", "y"])


def convert_text(number_type, text):
    try:
        return None if "_" in text else number_type(text)
    except ValueError:
        return None


def check_random_numbers(rng):
    texts = ["".join(rng.choices(NUMBER_PARTS, k=rng.randrange(5))) for _ in range(40)]
    array = binary_arrays.from_list([text.encode() for text in texts])
    for text, number, integer, is_integer in zip(
        texts, parse_floats(array).tolist(), *parse_integers(array), strict=True
    ):
        expected = convert_text(float, text)
        assert number.hex() == (math.nan if expected is None else expected).hex(), text
        expected = convert_text(int, text)
        is_in_range = expected is not None and -(2**63) <= expected < 2**63
        assert (integer, is_integer) == (expected if is_in_range else 0, is_in_range), text


def check_random_input(seed, round_count):
    integers = [0, 7, -7, 10, 2**63 - 1, -(2**63)]
    assert format_integers(np.array(integers)).to_list() == [b"%d" % each for each in integers]
    rng = random.Random(seed)
    for _ in range(round_count):
        check_random_messages(rng)
        check_random_numbers(rng)


def test_fuzzed_messages_and_numbers_match_python_and_stay_within_bounds():
    run_with_bounds_checks(check_random_input, 1, 300)
