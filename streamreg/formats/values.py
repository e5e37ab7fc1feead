"""Converts decoded columns to numbers, timestamps and labels."""

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.binary_arrays import BinaryArray
from streamreg.core.columns import Column, ValueKind
from streamreg.core.date_formats import parse_times
from streamreg.core.timestamps import MAX_TIME_NS, NO_TIME, convert_float_times
from streamreg.formats.text_numbers import format_integers, parse_floats, parse_integers


def to_floats(column: Column) -> Floats:
    """Return each row as a float, which is not finite if the row has no number."""
    is_float = column.has_kind(ValueKind.FLOAT)
    if is_float.all():
        return column.floats
    if column.has_kind(ValueKind.TEXT).all():
        return parse_floats(column.texts)
    values = np.where(is_float, column.floats, np.nan)
    np.copyto(values, column.integers, where=column.has_kind(ValueKind.INTEGER))
    text_rows = np.flatnonzero(column.has_kind(ValueKind.TEXT))
    if len(text_rows):
        values[text_rows] = parse_floats(column.take(text_rows).texts)
    return values


def to_times_ns(column: Column, unit_ns: int | None) -> Ints:
    """Return Unix nanoseconds from timestamp text or from numbers in `unit_ns`, or NO_TIME."""
    return to_clock_times_ns(column, unit_ns)[0]


def to_clock_times_ns(
    column: Column, unit_ns: int | None, date_order: str | None = None
) -> tuple[Ints, Mask]:
    """Return `to_times_ns(column, unit_ns)`, and the mask of the texts that have no offset."""
    if (is_timestamp := column.has_kind(ValueKind.TIMESTAMP)).any():
        times_ns, is_local = to_clock_times_ns(column.keep_rows(~is_timestamp), unit_ns, date_order)
        return np.where(is_timestamp, column.integers, times_ns), is_local
    if unit_ns is None:
        times_ns = np.full(len(column.kinds), NO_TIME)
    else:
        times_ns = _convert_numeric_times(column, unit_ns)
    is_text, is_local = column.has_kind(ValueKind.TEXT), np.zeros(len(times_ns), np.bool_)
    if is_text.any() and (is_unparsed := is_text & (times_ns == NO_TIME)).any():
        texts = column.texts.take(is_unparsed)
        times_ns[is_unparsed], is_local[is_unparsed] = parse_times(texts, date_order)
    return times_ns, is_local


def to_labels(column: Column) -> BinaryArray:
    """Return texts unchanged and integers in decimal. Rows of other kinds are null."""
    texts = column.texts
    if not (is_integer := column.has_kind(ValueKind.INTEGER)).any():
        return texts
    decimals = format_integers(column.integers[is_integer])
    if is_integer.all():
        return decimals
    indices = np.arange(texts.size)
    indices[is_integer] = texts.size + np.arange(decimals.size)
    return binary_arrays.concatenate([texts, decimals]).take(indices)


def _convert_numeric_times(column: Column, unit_ns: int) -> Ints:
    integers, is_integer, limit = (
        column.integers,
        column.has_kind(ValueKind.INTEGER),
        MAX_TIME_NS // unit_ns,
    )
    if is_integer.all() and -limit <= integers.min(initial=0) <= integers.max(initial=0) <= limit:
        return integers * unit_ns
    if (is_text := column.has_kind(ValueKind.TEXT)).any():
        integers = integers.copy()
        integers[is_text], is_integer[is_text] = parse_integers(column.texts.take(is_text))
    is_valid = is_integer & (integers >= -limit) & (integers <= limit)
    times_ns = np.where(is_valid, integers * unit_ns, NO_TIME)
    if (other_rows := np.flatnonzero(~is_integer & ~column.has_kind(ValueKind.ABSENT))).size:
        floats = to_floats(column.take(other_rows))
        is_in_range = np.abs(floats) <= limit
        times_ns[other_rows[is_in_range]] = convert_float_times(floats[is_in_range], unit_ns)
    return times_ns
