"""Converts the time values that library users pass to Unix nanoseconds."""

import datetime
import numbers
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from streamreg.core import binary_arrays
from streamreg.core.arrays import Ints, Mask
from streamreg.core.date_formats import match_any_date_order, parse_times, to_text_array
from streamreg.core.errors import UsageError
from streamreg.core.time_zones import convert_to_utc, load_time_zone
from streamreg.core.timestamps import (
    MAX_TIME_NS,
    NO_TIME,
    convert_float_times,
    find_fitting_unit,
    parse_timestamp,
)

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_MICROSECOND = datetime.timedelta(microseconds=1)
_TIME_RANGE = np.array([-MAX_TIME_NS, MAX_TIME_NS], "datetime64[ns]")


def to_times_ns(
    field_name: str, values: Any, unit_ns: int | None, time_zone: str | None = None
) -> Ints:
    """Convert a time or a column of times, by the rules for a single value."""
    dtype: Any = getattr(values, "dtype", None)
    # Without a dtype, a timezone-aware pandas column would become an array of objects.
    array = np.asarray(values, f"datetime64[{dtype.unit}]" if getattr(dtype, "tz", None) else None)
    if array.ndim > 1:
        raise UsageError(f"{field_name} has shape {array.shape}, but should be one column")
    if array.dtype.kind == "M" and dtype is not None:
        has_zone = getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None)
        return _localize(_convert_datetimes(field_name, array), not has_zone, time_zone)
    if array.dtype.kind == "M":  # numpy has cast the items to one unit, which can overflow.
        return _convert_items(field_name, list(values), unit_ns, time_zone)
    if array.dtype.kind not in "fiu":
        items = array.ravel().tolist()
        return _convert_items(field_name, items, unit_ns, time_zone).reshape(array.shape)
    unit_ns = _require_unit(field_name, unit_ns)
    finite = np.nan_to_num(array)
    for extreme in (finite.min(initial=0), finite.max(initial=0)):
        _require_range(field_name, extreme.item(), unit_ns)
    if array.dtype.kind != "f":
        return array.astype(np.int64) * unit_ns
    return np.where(
        np.isnan(array), NO_TIME, convert_float_times(finite.astype(np.float64), unit_ns)
    )


def to_time_ns(
    field_name: str, value: Any, unit_ns: int | None, time_zone: str | None = None
) -> int:
    """Convert text, a datetime, or a number in `unit_ns`. A missing value gives NO_TIME.

    A time with no offset is in `time_zone`, or UTC. Raises UsageError if `value` is invalid or out
    of range.
    """
    # learn_one calls this for each row. Exact type checks spare the common types the others.
    value_type = type(value)
    if value_type is str:
        return _parse_text(field_name, value, time_zone)
    if value_type is int:
        return _convert_number(field_name, value, unit_ns)
    if value is None or value_type.__name__ == "NAType" or value != value:
        return NO_TIME
    if value_type is float:
        return _convert_number(field_name, value, unit_ns)
    if isinstance(value, datetime.datetime):
        elapsed = (value if value.tzinfo else value.replace(tzinfo=datetime.UTC)) - _EPOCH
        time_ns: int = elapsed // _MICROSECOND * 1000 + getattr(value, "nanosecond", 0)
        if abs(time_ns) > MAX_TIME_NS:
            raise _build_range_error(field_name)
        if time_zone and not value.tzinfo:
            return int(convert_to_utc(load_time_zone(time_zone), time_ns, bool(value.fold)))
        return time_ns
    if isinstance(value, np.datetime64):
        return int(to_times_ns(field_name, value, unit_ns, time_zone))
    if isinstance(value, numbers.Real) and value_type is not bool:
        return _convert_number(field_name, cast(float, value), unit_ns)
    return _parse_text(field_name, value, time_zone)


def _convert_items(
    field_name: str, items: list[Any], unit_ns: int | None, time_zone: str | None
) -> Ints:
    """Texts are parsed together, which for most forms is far faster than one at a time."""
    texts = [item.encode(errors="replace") if type(item) is str else b"" for item in items]
    times_ns = _localize(*parse_times(binary_arrays.from_list(texts)), time_zone)
    rows = np.flatnonzero(times_ns == NO_TIME).tolist()
    times_ns[rows] = [to_time_ns(field_name, items[row], unit_ns, time_zone) for row in rows]
    return times_ns


def _localize(times_ns: Ints, is_local: Mask | bool, time_zone: str | None) -> Ints:
    """A local time that occurs twice is taken as its first occurrence."""
    if time_zone is None:
        return times_ns
    is_converted = is_local & (times_ns != NO_TIME)
    utc_times_ns = convert_to_utc(load_time_zone(time_zone), np.where(is_converted, times_ns, 0))
    return np.where(is_converted, utc_times_ns, times_ns)


def _convert_datetimes(field_name: str, array: NDArray[np.datetime64]) -> Ints:
    # The range is checked in the array's unit, since a cast to a finer one can overflow.
    if not np.can_cast(_TIME_RANGE.dtype, array.dtype):
        minimum, maximum = _TIME_RANGE.astype(array.dtype)
        if ((array < minimum) | (array > maximum)).any():
            raise _build_range_error(field_name)
    return array.astype("datetime64[ns]").view(np.int64)


def _parse_text(field_name: str, value: object, time_zone: str | None) -> int:
    """Parse str(value), which is also ISO 8601 for a datetime.date."""
    text = str(value)
    if time_zone is None and (time_ns := parse_timestamp(text)) != NO_TIME:
        return time_ns
    time_ns = int(_localize(*parse_times(to_text_array(text)), time_zone)[0])
    if time_ns == NO_TIME and match_any_date_order(to_text_array(text))[0]:
        raise UsageError(
            f"{field_name} has the value {value!r:.60}, which does not show the order of day, "
            "month and year; pass a datetime, as from pandas.to_datetime(..., dayfirst=True)"
        )
    if time_ns == NO_TIME:
        raise UsageError(
            f"{field_name} has the value {value!r:.60}, not an ISO 8601 time in the years 1679 "
            "to 2261"
        )
    return time_ns


def _convert_number(field_name: str, value: float, unit_ns: int | None) -> int:
    unit_ns = _require_unit(field_name, unit_ns)
    _require_range(field_name, value, unit_ns)
    if (whole_units := int(value)) == value:
        return whole_units * unit_ns
    return int(convert_float_times(np.array(float(value)), unit_ns))


def _require_unit(field_name: str, unit_ns: int | None) -> int:
    if unit_ns is None:
        raise UsageError(
            f'{field_name} holds numbers: give their time_unit, as "s", "ms", "us" or "ns"'
        )
    return unit_ns


def _require_range(field_name: str, value: float, unit_ns: int) -> None:
    limit = MAX_TIME_NS // unit_ns
    if not -limit <= value <= limit:
        unit = find_fitting_unit(value)
        hint = f'; {value} fits time_unit="{unit}"' if unit else "; is time_unit right?"
        raise _build_range_error(field_name, hint)


def _build_range_error(field_name: str, hint: str = "") -> UsageError:
    return UsageError(f"{field_name} has a time outside the years 1679 to 2261{hint}")
