"""Checks the compiled splitter and number parser against `float` and the csv module."""

import csv
import io
import random

import numpy as np
import pytest

from streamreg.connectors.files.byte_masks import BLOCK_BYTES
from streamreg.connectors.files.plain_cells import (
    convert_plain_labels,
    convert_plain_numbers,
    convert_plain_words,
    parse_plain_integers,
    parse_plain_times,
)
from streamreg.connectors.files.row_shapes import _mark_special_bytes, split_text
from streamreg.core import binary_arrays
from streamreg.core.columns import ValueKind
from tests.support.bounds_checks import run_with_bounds_checks


def get_column(text, field_index):
    return text.get_cells(np.array([field_index]), np.zeros(len(text.shapes[0]), np.int64))[0]


def split_cells(cells):
    return get_column(split_text("".join(f"{cell}\n" for cell in cells).encode(), ",", 99)[0], 0)


def test_numbers_equal_those_of_python_to_the_last_bit():
    rng = random.Random(1)
    forms = ["{!r}", "{:.4f}", "{:+.6E}", "{:012.3f}", "{:.18e}", "{:.25f}", '" {:.0f} "']
    cells = [
        rng.choice(forms).format(rng.gauss() * 10.0 ** rng.randint(-80, 80) ** rng.randint(0, 1))
        for _ in range(5000)
    ] + ["-0", ".5", "-.25e3", "+.0", "5.", "inf", "1e400", "9007199254740993"]
    expected = np.array([float(cell.strip('"')) for cell in cells])
    column = convert_plain_numbers(split_cells(cells), [""])
    assert column.has_kind(ValueKind.FLOAT).all()
    assert column.floats.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    "cell", ["--1", "+-1", "1e", "1.2.3", "1 2", "5 V", "-", ".", "-.", ".e1", "ERR", "0x1"]
)
def test_other_text_is_not_a_plain_number(cell):
    assert convert_plain_numbers(split_cells(["1", cell]), ["", "NA"]) is None


def test_missing_texts_are_absent():
    column = convert_plain_numbers(split_cells(["NA", "2", "", '""']), ["", "NA"])
    assert column.has_kind(ValueKind.ABSENT).tolist() == [True, False, True, True]


def test_words_are_labels_unless_a_cell_may_be_a_number():
    column = convert_plain_words(
        split_cells(["idle", "NA", "nil", "Line 2"]), ["NA", "nil"], ["NA"]
    )
    assert convert_plain_words(split_cells(["NA", "nil"]), ["NA", "nil"], ["NA"]) is None
    assert slice_cells(column.texts) == [b"idle", b"", b"nil", b"Line 2"]
    for cell in ("-1", "$5", "NaN", "Infinity"):
        assert convert_plain_words(split_cells(["idle", cell]), [], []) is None


def test_only_trimmed_and_normalized_text_is_a_plain_label():
    column = convert_plain_labels(binary_arrays.from_list([b"a b", b"NA", b"", None]), ["NA"])
    assert [column.texts.get_bytes(row) for row in range(4)] == [b"a b", None, None, None]
    assert convert_plain_labels(binary_arrays.from_list(["Kühlraum".encode()]), [])
    for label in (b"a\t", b" a", *map(str.encode, ["a\u00a0b", "a\u3000", "u\u0308"])):
        assert convert_plain_labels(binary_arrays.from_list([b"b", label]), []) is None


def test_times_are_plain_only_if_all_cells_have_one_form():
    times_ns, is_local = parse_plain_times(split_cells(["1970-01-02", "1970-01-01T00:00:01Z"]))
    assert (times_ns.tolist(), is_local.tolist()) == ([86_400 * 10**9, 10**9], [True, False])
    assert parse_plain_integers(split_cells(["-1", str(2**62 + 1)])).tolist() == [-1, 2**62 + 1]
    for cell in ("NA", "1970-02-30", "01/02/1970", "1.5"):
        assert parse_plain_times(split_cells(["1970-01-02", cell])) is None
        assert parse_plain_integers(split_cells(["1", cell])) is None


def fuzz_splitter(seed):
    rng, accepted_count = random.Random(seed), 0
    tokens = [*',,,,\n\n" 0019.-+eé', "12345678901", '""', ',"a,\n",']
    for _ in range(3000):
        content = "".join(rng.choices(tokens, k=rng.randint(0, 40))) + "\n"
        if not (result := split_text(content.encode(), ",", 99)):
            continue
        accepted_count += 1
        rows = list(csv.reader(io.StringIO(content)))
        for index in range(3):
            cells = get_column(result[0], index)
            texts = [cell.decode().replace('""', '"') for cell in slice_cells(cells)]
            assert texts == ["".join(row[index : index + 1]).strip(" ") for row in rows], content
    assert accepted_count > 300


def slice_cells(cells):
    return [cells.get_bytes(row) or b"" for row in range(cells.size)]


def check_splitter_bounds(seed):
    fuzz_splitter(seed)
    short_block = np.zeros(BLOCK_BYTES - 1, np.uint8)
    with pytest.raises(IndexError):
        _mark_special_bytes(short_block, ord(","), np.empty(1, np.int64))


def test_random_text_is_split_as_by_the_csv_module_within_bounds():
    run_with_bounds_checks(check_splitter_bounds, 1)
