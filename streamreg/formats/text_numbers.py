"""Converts between numbers and their decimal text."""

import contextlib

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Bytes, Floats, Ints, Mask
from streamreg.core.binary_arrays import BinaryArray, get_slice, read_byte
from streamreg.core.jit import helper, kernel
from streamreg.formats.json_templates.scalars import (
    ABSENT,
    FLOAT,
    INTEGER,
    PADDING_BYTES,
    TEXT,
    read_number,
)

_MAX_NUMBER_BYTES, _MAX_INTEGER_BYTES = 64, 20
_PLUS, _MINUS, _POINT, _ZERO, _NINE = b"+-.09"
_SIGN_BIT = -(2**63)
# Without the underscore, which Python allows between digits.
_IS_NUMBER_BYTE = np.isin(np.arange(256), list(b"0123456789+-.eE \t\r\ninftyINFTY"))


def parse_floats(texts: BinaryArray) -> Floats:
    """Return the value of each text, or NaN if it is not a number."""
    kinds, integers = _read_numbers(texts, is_exact=False)
    floats = np.where(kinds == FLOAT, integers.view(np.float64), np.nan)
    for row, text in _list_undecided_texts(texts, kinds):
        with contextlib.suppress(ValueError):
            floats[row] = float(text)
    return floats


def parse_integers(texts: BinaryArray) -> tuple[Ints, Mask]:
    """Return the value of each text, and a mask of the texts that are integers."""
    kinds, integers = _read_numbers(texts, is_exact=True)
    is_integer = kinds == INTEGER
    for row, text in _list_undecided_texts(texts, kinds):
        with contextlib.suppress(ValueError, OverflowError):
            integers[row], is_integer[row] = int(text), True
    return integers * is_integer, is_integer


def format_integers(integers: Ints) -> BinaryArray:
    data = np.empty(len(integers) * _MAX_INTEGER_BYTES, np.uint8)
    texts = BinaryArray(data, *np.empty((2, len(integers)), np.int64))
    _write_integers(integers, texts)
    return texts


def _read_numbers(texts: BinaryArray, is_exact: bool) -> tuple[Bytes, Ints]:
    """Return the kinds and integers of a Column, in which TEXT may still be a number."""
    kinds, integers = np.empty(texts.size, np.uint8), np.empty(texts.size, np.int64)
    scratch = np.empty(_MAX_NUMBER_BYTES + 1 + PADDING_BYTES, np.uint8)
    _read_texts(texts, is_exact, scratch, kinds, integers)
    return kinds, integers


def _list_undecided_texts(texts: BinaryArray, kinds: Bytes) -> list[tuple[int, bytes]]:
    rows = np.flatnonzero(kinds == TEXT)
    return list(zip(rows.tolist(), texts.take(rows).to_list(), strict=True)) if len(rows) else []


@kernel
def _write_integers(integers: Ints, texts: BinaryArray) -> None:
    ten = np.uint64(10)
    for row in range(len(integers)):
        start = end = (row + 1) * _MAX_INTEGER_BYTES
        magnitude = np.uint64(abs(integers[row]))
        while magnitude or start == end:
            start -= 1
            texts.data[start], magnitude = _ZERO + np.int64(magnitude % ten), magnitude // ten
        if integers[row] < 0:
            start -= 1
            texts.data[start] = _MINUS
        texts.starts[row], texts.lengths[row] = start, end - start


@kernel
def _read_texts(
    texts: BinaryArray, is_exact: bool, scratch: Bytes, kinds: Bytes, integers: Ints
) -> None:
    for row in range(len(kinds)):
        data, start, kinds[row] = texts.data, texts.starts[row], ABSENT
        end = start + texts.lengths[row]
        if not start < end <= start + _MAX_NUMBER_BYTES:
            continue
        sign = read_byte(data, start)
        first = start + (((sign == _MINUS) | (sign == _PLUS)) & (start + 1 < end))
        lacks_zero = read_byte(data, first) == _POINT  # as in .5, which Stata and bc write
        if (
            lacks_zero
            or end + PADDING_BYTES > len(data)
            or _can_continue_number(read_byte(data, end))
        ):
            scratch[0], scratch[first - start] = sign, _ZERO
            end = binary_arrays.append_bytes(scratch, first - start + lacks_zero, data[first:end])
            data, start, scratch[end] = scratch, 0, 0
        kind, integers[row] = _read_text(data, start, end, is_exact)
        if kind != TEXT or _has_only_number_bytes(texts.data[get_slice(texts, row)]):
            kinds[row] = kind


@helper
def _read_text(data: Bytes, start: int, end: int, is_exact: bool) -> tuple[int, int]:
    """Read a number as JSON has it, or with a plus sign or leading zeros. Any other is TEXT."""
    sign = read_byte(data, start)
    start += (sign == _MINUS) | (sign == _PLUS)
    while read_byte(data, start) == _ZERO and _ZERO <= read_byte(data, start + 1) <= _NINE:
        start += 1
    position, kind, integer = read_number(data, start, end, is_exact)
    if position != end or read_byte(data, start) == _MINUS:
        return TEXT, 0
    if sign != _MINUS:
        return kind, integer
    return kind, -integer if kind == INTEGER else integer | _SIGN_BIT


@helper
def _can_continue_number(byte: int) -> bool:
    return _ZERO <= byte <= _NINE or byte == _POINT


@helper
def _has_only_number_bytes(text: Bytes) -> bool:
    for byte in text:  # noqa: SIM110 (numba cannot compile all() of a generator)
        if not _IS_NUMBER_BYTE[byte]:
            return False
    return True
