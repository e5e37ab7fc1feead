"""Converts decoded columns to numbers, times and series names, with a status for each row."""

import functools
import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Bytes, Floats, Ints, Mask
from streamreg.core.binary_arrays import BinaryArray
from streamreg.core.columns import Column, ValueKind
from streamreg.core.date_formats import match_any_date_order
from streamreg.core.durations import NANOSECONDS_PER_UNIT
from streamreg.core.time_zones import load_time_zone, localize_times
from streamreg.core.timestamps import NO_TIME, find_fitting_unit, format_timestamps
from streamreg.formats import float32, values
from streamreg.formats.decimals import get_base64_hint
from streamreg.formats.sentinels import match_sentinels
from streamreg.reporting.rejections import RejectionReason

MAX_NAME_BYTES = 1024
ABSENT_FIELD_TEXT, EMPTY_CELL_TEXT = "is missing or null", "is an empty cell or a missing value"
DATE_ORDER_HINT = "set input.date_order or --date-order to dmy, mdy or ymd"


class FieldStatus(IntEnum):
    """The result of validating one value. The status of several fields is their maximum."""

    VALID = 0
    INVALID = 1
    MISSING_SENTINEL = 2
    ABSENT = 3


class ValidatedColumn[T](NamedTuple):
    """The converted values of a column, and a `FieldStatus` for each row."""

    values: T  # meaningful where the status is VALID
    statuses: Bytes
    describe_error: Callable[[int], tuple[RejectionReason, str]]  # for an INVALID or ABSENT row
    is_ambiguous: Mask | None = None  # local times that occur twice; None if there are none


def validate_numbers(
    path: str,
    column: Column,
    missing_sentinels: Sequence[float | str],
    valid_range: tuple[float, float],
) -> ValidatedColumn[Floats]:
    """Return `column` as floats. A value is valid if it is within `valid_range`, inclusive."""
    numbers = values.to_floats(column)
    minimum, maximum = valid_range
    statuses = _build_statuses(~float32.match_range(numbers, minimum, maximum), column)
    if missing_sentinels:
        statuses[match_sentinels(column, missing_sentinels, numbers)] = FieldStatus.MISSING_SENTINEL

    def describe_error(row: int) -> tuple[RejectionReason, str]:
        if statuses.item(row) == FieldStatus.ABSENT:
            return _describe_absent_field(path)
        value_text = column.format_value(row)
        prefix = f"{path} is {value_text}"
        if not math.isfinite(numbers[row]):
            hint = get_base64_hint(value_text.strip('"'))
            return RejectionReason.NOT_A_NUMBER, f"{prefix}, not a finite number{hint}"
        return (
            RejectionReason.OUT_OF_RANGE,
            f"{prefix}, outside {minimum:g} to {maximum:g} (input.ranges)",
        )

    return ValidatedColumn(numbers, statuses, describe_error)


def validate_times(
    path: str,
    column: Column,
    unit: str | None,
    time_zone: str | None,
    default_times_ns: Ints | None,
    record_timestamps_ns: Ints,
    max_ahead_ns: int,
    date_order: str | None = None,
) -> ValidatedColumn[Ints]:
    """Return `column` in Unix nanoseconds. An absent value takes `default_times_ns`, if given.

    Text with no offset is in `time_zone`. A local time that occurs twice gives the first.
    """
    unit_ns, is_ambiguous = NANOSECONDS_PER_UNIT[unit] if unit else None, None
    times_ns, is_local = values.to_clock_times_ns(column, unit_ns, date_order)
    if time_zone and is_local.any():
        times_ns, is_repeated = localize_times(load_time_zone(time_zone), times_ns, is_local)
        is_ambiguous = is_repeated if is_repeated.any() else None
    is_future = (
        (record_timestamps_ns >= 0)
        & (times_ns > record_timestamps_ns)
        & (times_ns - record_timestamps_ns > max_ahead_ns)
    )
    statuses = _build_statuses(is_future | (times_ns == NO_TIME), column)
    if default_times_ns is not None:
        is_absent = column.has_kind(ValueKind.ABSENT)
        times_ns, statuses = np.where(is_absent, default_times_ns, times_ns), statuses * ~is_absent
    get_numbers = functools.cache(lambda: values.to_floats(column))
    get_date_mask = functools.cache(lambda: match_any_date_order(column.texts))

    def describe_error(row: int) -> tuple[RejectionReason, str]:
        if statuses.item(row) == FieldStatus.ABSENT:
            return _describe_absent_field(path)
        if is_future[row]:
            event_time, timestamp = format_timestamps(
                np.array([times_ns[row], record_timestamps_ns[row]])
            )
            limit = f"more than input.max_ahead after its arrival at {timestamp}"
            return RejectionReason.FUTURE_TIME, f"{path} is {event_time}, {limit}"
        prefix = f"{path} is {column.format_value(row)}"
        if not math.isfinite(get_numbers()[row]):
            if get_date_mask()[row]:
                cause = (
                    f"which is not a date in the order {date_order}"
                    if date_order
                    else "which does not show the order of day, month and year"
                )
                return RejectionReason.BAD_TIME, f"{prefix}, {cause}; {DATE_ORDER_HINT}"
            return (
                RejectionReason.BAD_TIME,
                f"{prefix}, not an ISO 8601 time such as 2027-01-15T08:00:00Z",
            )
        if unit is None:
            remedy = "set input.time_unit to s, ms, us or ns"
            return RejectionReason.NO_TIME_UNIT, f"{prefix}, a number: {remedy}"
        detail = f"{prefix}, which in {unit} is no date from 1679 to 2261"
        if fitting_unit := find_fitting_unit(get_numbers()[row]):
            detail += f"; the time unit that fits is {fitting_unit}"
        return RejectionReason.BAD_TIME, detail

    return ValidatedColumn(times_ns, statuses, describe_error, is_ambiguous)


def validate_series_names(path: str, column: Column) -> ValidatedColumn[BinaryArray]:
    """Return `column` as byte strings. A valid name has 1 to `MAX_NAME_BYTES` bytes."""
    names = values.to_labels(column)
    statuses = _build_statuses((names.lengths <= 0) | (names.lengths > MAX_NAME_BYTES), column)

    def describe_error(row: int) -> tuple[RejectionReason, str]:
        if statuses.item(row) == FieldStatus.ABSENT:
            return _describe_absent_field(path)
        return RejectionReason.BAD_SERIES, (
            f"{path} is {column.format_value(row)}; a series is named by an integer, "
            f"or by 1 to {MAX_NAME_BYTES} bytes of UTF-8 text"
        )

    return ValidatedColumn(names, statuses, describe_error)


def validate_utf8(names: ValidatedColumn[BinaryArray]) -> ValidatedColumn[BinaryArray]:
    """Mark names that are not UTF-8 as INVALID, in place, and return `names`.

    Required for bytes that no decoder has read as text, such as Kafka keys.
    """
    if not _is_utf8(names.values.pack_bytes(b" ").tobytes()):
        names.statuses[~np.array(list(map(_is_utf8, names.values.to_list())))] = FieldStatus.INVALID
    return names


def join_series_names(parts: Sequence[BinaryArray]) -> BinaryArray:
    """Join `parts` with '/'. Within a part, '%' and '/' are percent-encoded to avoid collisions."""
    if len(parts) == 1:
        return parts[0]
    return binary_arrays.join_rows(list(map(_escape_separators, parts)), b"/")


def _escape_separators(part: BinaryArray) -> BinaryArray:
    content = part.pack_bytes().tobytes()
    if b"/" not in content and b"%" not in content:
        return part
    escaped = [name.replace(b"%", b"%25").replace(b"/", b"%2F") for name in part.to_list()]
    return binary_arrays.from_list(escaped)


def _build_statuses(is_invalid: Mask, column: Column) -> Bytes:
    statuses = is_invalid.astype(np.uint8)
    if is_invalid.any():
        statuses[column.has_kind(ValueKind.ABSENT)] = FieldStatus.ABSENT
    return statuses


def _is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return True


def _describe_absent_field(path: str) -> tuple[RejectionReason, str]:
    return RejectionReason.MISSING_FIELD, f"{path} {ABSENT_FIELD_TEXT}"
