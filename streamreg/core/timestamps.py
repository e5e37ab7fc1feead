"""Timestamps: Unix nanoseconds in memory, and ISO 8601 text in input and output.

This module has the only parser of timestamp text. Messages, files, the library and HTTP use it.

    timestamp = date [("T" | " ") time] [spaces] [zone]
    date      = YYYY-MM-DD | YYYY-Www[-D]
    time      = hh[:mm[:ss[("." | ",") digits]]]
    zone      = "Z" | "UTC" | ("+" | "-") hh[:mm[:ss]]

- Each "-" in a date and each ":" is optional. Letter case and surrounding whitespace are ignored.
- Without a zone, the time is local. It is parsed as if in UTC, and core/time_zones.py converts it.
- Digits beyond nanoseconds are truncated.
- 24:00:00 is the end of the day, and a leap second equals the second that follows it.
- Leading zeros after a separator may be omitted if the seconds and the zone are present, since
  the text then cannot be a truncated timestamp.
"""

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Bytes, Floats, Ints, Mask
from streamreg.core.binary_arrays import BinaryArray, read_byte
from streamreg.core.durations import NANOSECONDS_PER_UNIT
from streamreg.core.jit import helper, kernel

NO_TIME = int(np.iinfo(np.int64).min)
MAX_TIME_NS = 9_200_000_000 * 10**9  # Limit on the magnitude of numeric times, to fit in int64.

_MIN_YEAR, _MAX_YEAR = 1678, 2261  # the whole years that int64 nanoseconds cover
# About 1990 to 2200. The ratio is under 1000, so a number is in this range in one unit at most.
_PLAUSIBLE_TIMES_NS = (6.3e17, 7.3e18)
_INVALID = -(2**31)  # Returned by the field parsers; below any valid day, time or offset.
_TAB, _CARRIAGE_RETURN, _SPACE, _PLUS, _COMMA, _HYPHEN, _POINT, _ZERO, _COLON = b"\t\r +,-.0:"
_C, _T, _U, _W, _Z = b"ctuwz"
_LOWERCASE_BIT = 0x20
_MINUS_SIGN = tuple("\u2212".encode())


def parse_timestamp(text: str) -> int:
    """Return the Unix nanoseconds of `text`, or NO_TIME if it is invalid or out of range."""
    return _parse_one(text.encode("utf-8", "replace"))


def parse_timestamps(texts: BinaryArray) -> Ints:
    """Apply `parse_timestamp` to each UTF-8 string of `texts`. A null gives NO_TIME."""
    return parse_clock_times(texts)[0]


def parse_clock_times(texts: BinaryArray) -> tuple[Ints, Mask]:
    """Return `parse_timestamps(texts)`, and the mask of the valid ones that have no zone."""
    times_ns, is_local = np.empty(texts.size, np.int64), np.empty(texts.size, np.bool_)
    _parse_many(texts, times_ns, is_local)
    return times_ns, is_local


def warm_up_timestamp_parser() -> None:
    """Load or compile both parsing kernels, so that no message or request waits for them."""
    parse_timestamp("")
    parse_timestamps(binary_arrays.from_list([]))


def convert_float_times(values: Floats, unit_ns: int) -> Ints:
    """Convert in-range `values`, in units of `unit_ns`, to Unix nanoseconds.

    Rounds to the precision of the float, so that 1790000000.1 s ends in exactly 100 ms.
    """
    whole_units = np.floor(values)
    precision_ns = 10 ** np.ceil(np.log10(np.maximum(np.spacing(np.abs(values)) * unit_ns, 1)))
    fraction_ns = np.rint((values - whole_units) * unit_ns / precision_ns) * precision_ns
    times_ns: Ints = whole_units.astype(np.int64) * unit_ns + fraction_ns.astype(np.int64)
    return times_ns


def find_fitting_unit(number: float) -> str | None:
    """Return the unit in which `number` is a plausible Unix time, if there is one."""
    minimum_ns, maximum_ns = _PLAUSIBLE_TIMES_NS
    for unit in ("s", "ms", "us", "ns"):
        if (
            minimum_ns / NANOSECONDS_PER_UNIT[unit]
            <= number
            <= maximum_ns / NANOSECONDS_PER_UNIT[unit]
        ):
            return unit
    return None


def format_timestamp(time_ns: int) -> str | None:
    """Apply `format_timestamps` to one time."""
    return format_timestamps(np.array([time_ns]))[0]


def format_timestamps(times_ns: Ints) -> list[str | None]:
    """Format in UTC with 0, 3, 6 or 9 decimals, the fewest that are exact. NO_TIME gives None."""
    texts = np.datetime_as_string(times_ns.view("datetime64[ns]")).tolist()
    return [None if text == "NaT" else _strip_trailing_zeros(text) + "Z" for text in texts]


def _strip_trailing_zeros(text: str) -> str:
    return text.removesuffix(".000000000").removesuffix("000").removesuffix("000")


@kernel
def _parse_one(text: bytes) -> int:
    # numba unboxes bytes directly, which is several times faster than wrapping them in an array.
    return _parse_text(text, 0, len(text))[0]  # type: ignore[arg-type]


@kernel
def _parse_many(texts: BinaryArray, times_ns: Ints, is_local: Mask) -> None:
    for index in range(len(times_ns)):
        start = texts.starts[index]
        end = start + texts.lengths[index]
        times_ns[index], is_local[index] = _parse_text(texts.data, start, end)


@helper
def _parse_text(data: Bytes, start: int, end: int) -> tuple[int, bool]:
    """Return the Unix nanoseconds of data[start:end] or NO_TIME, and whether it is local."""
    while start < end and _is_whitespace(read_byte(data, start)):
        start += 1
    while start < end and _is_whitespace(read_byte(data, end - 1)):
        end -= 1
    epoch_day, position, is_date_padded = _parse_date(data, start, end)
    seconds, fraction_ns, has_seconds, is_time_padded = 0, 0, False, True
    separator = _peek_byte(data, position, end)
    is_separator = separator == _SPACE or separator | _LOWERCASE_BIT == _T
    if is_separator and _is_digit(_peek_byte(data, position + 1, end)):
        seconds, position, has_seconds, is_time_padded = _parse_clock(data, position + 1, end)
        if has_seconds:
            fraction_ns, position = _parse_fraction(data, position, end)
    has_zone = position < end
    offset_seconds = _parse_zone(data, position, end) if has_zone else 0
    if min(epoch_day, seconds, offset_seconds) == _INVALID:
        return NO_TIME, False
    if not (is_date_padded and is_time_padded) and not (has_seconds and has_zone):
        return NO_TIME, False
    return (epoch_day * 86_400 + seconds - offset_seconds) * 10**9 + fraction_ns, not has_zone


@helper
def _parse_date(data: Bytes, start: int, end: int) -> tuple[int, int, bool]:
    """Return the days since 1970 or _INVALID, the next position, and whether it is zero-padded."""
    year, position = _parse_digits(data, start, end, 4)
    if not _MIN_YEAR <= year <= _MAX_YEAR:
        return _INVALID, end, True
    marker_position = position + (_peek_byte(data, position, end) == _HYPHEN)
    if _peek_byte(data, marker_position, end) | _LOWERCASE_BIT == _W:
        epoch_day, position = _parse_week_date(data, marker_position + 1, end, year)
        return epoch_day, position, True
    month, position, is_month_padded = _parse_field(data, position, end, _HYPHEN)
    day, position, is_day_padded = _parse_field(data, position, end, _HYPHEN)
    if not 1 <= month <= 12 or day < 1:
        return _INVALID, end, True
    epoch_day = _get_month_start(year, month) + day - 1
    if day > 28 and epoch_day >= _get_month_start(year, month + 1):
        return _INVALID, end, True
    return epoch_day, position, is_month_padded and is_day_padded


@helper
def _parse_week_date(data: Bytes, start: int, end: int, year: int) -> tuple[int, int]:
    """Parse ww[-D]. Return the days since 1970 or _INVALID, and the next position."""
    week, position = _parse_digits(data, start, end, 2)
    weekday = 1
    if _peek_byte(data, position, end) == _HYPHEN:
        weekday, position = _parse_digits(data, position + 1, end, 1)
    elif _is_digit(_peek_byte(data, position, end)):
        weekday, position = _parse_digits(data, position, end, 1)
    # A week belongs to the year of its Thursday, and 1970-01-01 was a Thursday.
    year_start = _get_month_start(year, 1)
    thursday = year_start + -year_start % 7 + 7 * (week - 1)
    if week < 1 or thursday >= _get_month_start(year + 1, 1) or not 1 <= weekday <= 7:
        return _INVALID, end
    return thursday + weekday - 4, position


@helper
def _parse_clock(data: Bytes, start: int, end: int) -> tuple[int, int, bool, bool]:
    """Parse hh[:mm[:ss]], as a time of day or as the magnitude of a UTC offset.

    Returns the seconds or _INVALID, the next position, whether the seconds field is present,
    and whether all fields are zero-padded.
    """
    is_hour_padded = _peek_byte(data, start + 1, end) != _COLON
    hour, position = _parse_digits(data, start, end, 2 if is_hour_padded else 1)
    minute, second, is_minute_padded, is_second_padded = 0, 0, True, True
    if _starts_clock_field(_peek_byte(data, position, end)):
        minute, position, is_minute_padded = _parse_field(data, position, end, _COLON)
    has_seconds = _starts_clock_field(_peek_byte(data, position, end))
    if has_seconds:
        second, position, is_second_padded = _parse_field(data, position, end, _COLON)
    is_end_of_day = hour == 24 and minute == 0 and second == 0
    if is_end_of_day and has_seconds:
        is_end_of_day = _parse_fraction(data, position, end)[0] == 0
    if not (is_end_of_day or (0 <= hour < 24 and 0 <= minute < 60 and 0 <= second <= 60)):
        return _INVALID, end, False, True
    is_padded = is_hour_padded and is_minute_padded and is_second_padded
    return 3600 * hour + 60 * minute + second, position, has_seconds, is_padded


@helper
def _parse_fraction(data: Bytes, position: int, end: int) -> tuple[int, int]:
    """Return the nanoseconds of an optional decimal fraction, and the next position."""
    mark = _peek_byte(data, position, end)
    if mark not in (_POINT, _COMMA) or not _is_digit(_peek_byte(data, position + 1, end)):
        return 0, position
    fraction_ns, digit_weight_ns, position = 0, 10**8, position + 1
    while _is_digit(_peek_byte(data, position, end)):
        fraction_ns += (read_byte(data, position) - _ZERO) * digit_weight_ns
        digit_weight_ns, position = digit_weight_ns // 10, position + 1
    return fraction_ns, position


@helper
def _parse_zone(data: Bytes, position: int, end: int) -> int:
    """Return the UTC offset in seconds, or _INVALID unless the zone extends to `end`."""
    while _peek_byte(data, position, end) == _SPACE:
        position += 1
    first = _peek_byte(data, position, end)
    if first | _LOWERCASE_BIT == _Z and position + 1 == end:
        return 0
    second, third = _peek_byte(data, position + 1, end), _peek_byte(data, position + 2, end)
    lowercase = first | _LOWERCASE_BIT, second | _LOWERCASE_BIT, third | _LOWERCASE_BIT
    if lowercase == (_U, _T, _C) and position + 3 == end:
        return 0
    if (first, second, third) == _MINUS_SIGN:
        position += 2
    elif first not in (_PLUS, _HYPHEN):
        return _INVALID
    seconds, position, _, is_padded = _parse_clock(data, position + 1, end)
    if position != end or not is_padded or not 0 <= seconds < 86_400:
        return _INVALID
    return seconds if first == _PLUS else -seconds


@helper
def _parse_field(data: Bytes, position: int, end: int, separator: int) -> tuple[int, int, bool]:
    """Parse two digits, or `separator` and one or two digits.

    Returns the value or _INVALID, the next position, and whether there were two digits.
    """
    is_padded = True
    if _peek_byte(data, position, end) == separator:
        position += 1
        is_padded = _is_digit(_peek_byte(data, position + 1, end))
    value, position = _parse_digits(data, position, end, 2 if is_padded else 1)
    return value, position, is_padded


@helper
def _parse_digits(data: Bytes, start: int, end: int, digit_count: int) -> tuple[int, int]:
    """Return the value of exactly `digit_count` digits or _INVALID, and the next position."""
    value = 0
    for position in range(start, start + digit_count):
        byte = _peek_byte(data, position, end)
        if not _is_digit(byte):
            return _INVALID, end
        value = 10 * value + byte - _ZERO
    return value, start + digit_count


@helper
def _get_month_start(year: int, month: int) -> int:
    """Return the days from 1970-01-01 to the first of `month`, which may be 13."""
    # Years are counted from March, so that a leap day is the last day of its year.
    if month <= 2:
        year, month = year - 1, month + 12
    leap_day_count = year // 4 - year // 100 + year // 400
    return 365 * year + leap_day_count + (153 * (month - 3) + 2) // 5 - 719_468


@helper
def _peek_byte(data: Bytes, position: int, end: int) -> int:
    """Return the byte at `position`, or -1 at or after `end`."""
    return read_byte(data, position) if position < end else -1


@helper
def _starts_clock_field(byte: int) -> bool:
    return byte == _COLON or _is_digit(byte)


@helper
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


@helper
def _is_whitespace(byte: int) -> bool:
    return byte == _SPACE or _TAB <= byte <= _CARRIAGE_RETURN
