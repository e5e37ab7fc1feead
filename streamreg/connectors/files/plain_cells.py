"""Converts the columns that need no rule for locales, units or Unicode normalization."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Ints, Mask
from streamreg.core.binary_arrays import BinaryArray
from streamreg.core.columns import Column, build_number_column, build_text_column
from streamreg.core.timestamps import NO_TIME, parse_clock_times
from streamreg.formats.string_series import to_string_series
from streamreg.formats.text_numbers import parse_floats, parse_integers

_SPACE, _MAX_ASCII_BYTE, _LOWERCASE_BIT = ord(" "), 127, 0x20
_YEAR_LENGTH = 4
# A no-break space or a full-width digit would split a series in two.
CONFUSABLE_CHARACTERS = {"\u00a0": " "} | {chr(0xFF10 + digit): str(digit) for digit in range(10)}
_WIDE_SPACES = "\x85\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


def convert_plain_numbers(cells: BinaryArray, missing_texts: Sequence[str]) -> Column | None:
    """Return floats, or None unless each trimmed cell is missing or a number with no locale."""
    numbers = parse_floats(cells)
    if not (is_unparsed := np.isnan(numbers)).any():
        return build_number_column(numbers)
    rows = np.flatnonzero(is_unparsed)
    is_missing = _match_texts(cells.take(rows), missing_texts)
    if len(other_rows := rows[~is_missing]):
        # NaN may be the cell's value, or it may be too long for `parse_floats`.
        texts = to_string_series(cells.take(other_rows))
        if (other_numbers := texts.cast(float, strict=False)).has_nulls():
            return None
        numbers[other_rows], is_unparsed[other_rows] = other_numbers.to_numpy(), False
    numbers[is_unparsed] = 0
    return build_number_column(numbers).keep_rows(~is_unparsed)


def convert_plain_words(
    cells: BinaryArray, missing_texts: Sequence[str], missing_levels: Sequence[str]
) -> Column | None:
    """Return labels if each of the trimmed `cells` starts with a letter and is not NaN or inf.

    One of them must not be in `missing_texts`, and then only `missing_levels` are missing.
    """
    if cells.size and (cells.get_bytes(0) or b"")[:1].isdigit():  # the usual case
        return None
    filled = cells.take(cells.lengths > 0)
    first_letters = filled.data[filled.starts] | _LOWERCASE_BIT
    if not ((first_letters >= ord("a")) & (first_letters <= ord("z"))).all():
        return None
    if _match_texts(filled, missing_texts).all():
        return None
    is_similar = (filled.lengths == len("inf")) | (filled.lengths == len("infinity"))
    is_similar &= (first_letters == ord("i")) | (first_letters == ord("n"))
    if is_similar.any():
        numbers = to_string_series(filled.take(is_similar)).cast(float, strict=False)
        if numbers.count():
            return None
    return convert_plain_labels(cells, missing_levels)


def convert_plain_labels(cells: BinaryArray, missing_texts: Sequence[str]) -> Column | None:
    """Return texts, or None if a cell needs normalizing or may need trimming."""
    if len(cells.data) > np.maximum(cells.lengths, 0).sum():  # It has other columns.
        cells = binary_arrays.from_packed(cells.pack_bytes(), cells.lengths)
    data, starts, lengths = cells
    if data.max(initial=0) > _MAX_ASCII_BYTE:
        text = str(data, "utf-8")
        if not unicodedata.is_normalized("NFC", text) or any(
            character in text for character in (*CONFUSABLE_CHARACTERS, *_WIDE_SPACES)
        ):
            return None
    if data.min(initial=_MAX_ASCII_BYTE) <= _SPACE:
        _, starts, lengths = cells.take(lengths > 0)
        if (np.minimum(data[starts], data[starts + lengths - 1]) <= _SPACE).any():
            return None
    is_missing = _match_texts(cells, ["", *missing_texts])
    if is_missing.any():
        cells = cells._replace(lengths=np.where(is_missing, -1, cells.lengths))
    return build_text_column(cells)


def parse_plain_integers(cells: BinaryArray) -> Ints | None:
    """Return the values of `cells`, or None unless all are integers."""
    if not parse_integers(cells.take(slice(1)))[1].all():  # Dates would be slow to refuse.
        return None
    integers, is_integer = parse_integers(cells)
    return integers if is_integer.all() else None


def parse_plain_times(cells: BinaryArray) -> tuple[Ints, Mask] | None:
    """Return the result of `parse_clock_times`, or None unless all are ISO 8601 with hyphens."""
    if (cells.lengths <= _YEAR_LENGTH).any():
        return None
    if (cells.data[cells.starts + _YEAR_LENGTH] != ord("-")).any():
        return None
    times_ns, is_local = parse_clock_times(cells)
    return None if (times_ns == NO_TIME).any() else (times_ns, is_local)


def _match_texts(cells: BinaryArray, texts: Sequence[str]) -> Mask:
    """Return the mask of the `cells` that are one of `texts`. A null matches the empty text."""
    matches = (cells.lengths <= 0) & ("" in texts)
    for text in filter(None, texts):
        matches |= binary_arrays.match_string(cells, text.encode(errors="surrogateescape"))
    return matches
