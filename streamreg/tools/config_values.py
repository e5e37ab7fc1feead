"""Classifies the sampled values of a field, for `init`: numbers, times and status codes."""

import math
import re
import statistics
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Floats, Ints
from streamreg.core.date_formats import DATE_ORDERS, parse_times
from streamreg.core.timestamps import NO_TIME
from streamreg.formats.field_paths import TIME_PATH
from streamreg.formats.json_non_finite import INFINITY_PLACEHOLDER, NAN_PLACEHOLDER

type Row = dict[str, Any]
type Columns = dict[str, list[Any]]  # the non-null sample values, by path

MAX_EPOCH_SECONDS = 4.1e9
_MIN_EPOCH_SECONDS = 6.3e8
# Between 1990 and 2100, the timestamp ranges of these units do not overlap.
_TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_TIME_FIELD_PATTERN = re.compile(r"time|stamp|date|^ts|^t$|_at$|_ts$|^\[\d+\]$", re.IGNORECASE)
# A version such as 1.10.12 is also a valid date, but has neither of these.
_YEAR_OR_CLOCK_PATTERN = re.compile(r"\d{4}|:")
_QUALITY_FIELD_PATTERN = re.compile(r"q|quality|good|valid", re.IGNORECASE)
_STATUS_CODE_PATH_PATTERN = re.compile(r"(status|error)[._]?code(\.code)?$", re.IGNORECASE)
_MAX_SENTINEL_COUNT = 8
_NON_FINITE_TEXTS = {
    NAN_PLACEHOLDER: "NaN",
    INFINITY_PLACEHOLDER: "Infinity",
    -INFINITY_PLACEHOLDER: "-Infinity",
}


def get_leaf_name(path: str) -> str:
    return path.rpartition(".")[2]


def parse_number(value: Any) -> float | None:
    """Return `value` as a finite number, or None."""
    if isinstance(value, bool) or value in _NON_FINITE_TEXTS:
        return None
    try:
        number = float(str(value).replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def is_numeric(column: list[Any]) -> bool:
    return _is_mostly_true(parse_number(value) is not None for value in column)


def has_readings(column: list[Any]) -> bool:
    """Return whether `column` has numbers, perhaps among a few words such as "unavailable"."""
    number_count = sum(parse_number(value) is not None for value in column)
    is_plausible = number_count >= max(len(column) / 5, 1)
    return is_numeric(column) or (is_plausible and bool(list_sentinels(column)))


def list_sentinels(column: list[Any]) -> list[str]:
    """Return the texts among the numbers of `column`, unless they are too varied to be states."""
    values = (_NON_FINITE_TEXTS.get(value, value) for value in dict.fromkeys(column))
    texts = [value for value in values if isinstance(value, str) and parse_number(value) is None]
    is_too_varied = len(texts) > _MAX_SENTINEL_COUNT or any(map(str.isdigit, "".join(texts)))
    return [] if is_too_varied else texts


def find_time_columns(columns: Columns) -> dict[str, str | None]:
    """Return the unit of each column that holds timestamps, which is None for text."""
    time_units: dict[str, str | None] = {}
    for path, column in columns.items():
        has_time_name = path == TIME_PATH or _TIME_FIELD_PATTERN.search(get_leaf_name(path))
        if not is_numeric(column):
            is_valid = np.any([_parse_texts(column, order) != NO_TIME for order in DATE_ORDERS], 0)
            if _is_mostly_true(is_valid) and (
                has_time_name or _YEAR_OR_CLOCK_PATTERN.search(str(column[is_valid.argmax()]))
            ):
                time_units[path] = None
        elif has_time_name:
            median = statistics.median(parse_number(value) or 0 for value in column)
            for unit, ticks_per_second in _TICKS_PER_SECOND.items():
                if _MIN_EPOCH_SECONDS < median / ticks_per_second < MAX_EPOCH_SECONDS:
                    time_units[path] = unit
    return time_units


def list_date_orders(column: list[Any]) -> list[str]:
    """Return the date orders that read the most of `column`, or none if the order is irrelevant."""
    is_valid = np.array([_parse_texts(column, order) != NO_TIME for order in DATE_ORDERS])
    if (is_valid == is_valid[0]).all() and not (
        is_valid[0] & (_parse_texts(column) == NO_TIME)
    ).any():
        return []
    counts = is_valid.sum(axis=1)
    return [
        order for order, count in zip(DATE_ORDERS, counts, strict=True) if count == counts.max()
    ]


def to_seconds(column: list[Any], unit: str | None, date_order: str | None) -> Floats:
    """Return the Unix seconds of each value, or NaN."""
    if unit:
        return np.array(list(map(parse_number, column)), np.float64) / _TICKS_PER_SECOND[unit]
    times_ns = _parse_texts(column, date_order)
    return np.where(times_ns == NO_TIME, np.nan, times_ns / 1e9)


def infer_status_filter(columns: Columns, row_count: int) -> dict[str, list[Any]]:
    """Return a `where` that drops the rows which a quality flag or a status code marks as bad."""
    conditions: dict[str, list[Any]] = {}
    for path, column in columns.items():
        types = set(map(type, column))
        if (
            types == {bool}
            and any(column)
            and _QUALITY_FIELD_PATTERN.fullmatch(get_leaf_name(path))
        ):
            conditions[path] = [True, None]
        # As in OPC UA, a code that some rows lack is sent only with a bad reading.
        is_sparse_code = types == {int} and len(column) < row_count and HTTPStatus.OK not in column
        if is_sparse_code and _STATUS_CODE_PATH_PATTERN.search(path):
            conditions[path] = [None, 0]
    return conditions


def _parse_texts(column: list[Any], date_order: str | None = None) -> Ints:
    texts = [value.encode() if isinstance(value, str) else None for value in column]
    return parse_times(binary_arrays.from_list(texts), date_order)[0]


def _is_mostly_true(flags: Iterable[object]) -> bool:
    booleans = list(map(bool, flags))
    return sum(booleans) > 0.8 * len(booleans)
