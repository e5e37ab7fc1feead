"""Infers the role of each field of sample rows, for `init`: time, series, filter or reading."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg.core.durations import SECOND_NS, parse_duration
from streamreg.formats.field_paths import KEY_PATH, MEASUREMENT_PATH, TIME_PATH
from streamreg.tools.config_values import (
    Columns,
    Row,
    find_time_columns,
    get_leaf_name,
    has_readings,
    infer_status_filter,
    list_date_orders,
    list_sentinels,
    parse_number,
    to_seconds,
)

_DEVICE_FIELD_PATTERN = re.compile(
    r"sensor|device|machine|asset|host|serial|station|series", re.IGNORECASE
)
_ID_FIELD_PATTERN = re.compile(r"(^|_)id$", re.IGNORECASE)
_COUNTER_FIELD_PATTERN = re.compile(
    r"(?i:(^|_)(id|seq)$|^sequence|^(#|record|index|row|scan|x_value(_\d+)?)$)|[a-z]I[dD]$"
)
_COMMENT_FIELD_PATTERN = re.compile(r"(comment|note|remark)s?", re.IGNORECASE)
_READING_NAME_FIELD_PATTERN = re.compile(
    r"^(metric|name|n|tag|type|measurement|reading|key|variable)$", re.IGNORECASE
)
_VALUE_FIELD_PATTERN = re.compile(r"^(value|val|v|state)$", re.IGNORECASE)
_ELEMENT_PATH_PATTERN = re.compile(r".\[\d+\]")
_PAIRING_DURATIONS = ("1m", "5m", "15m", "1h", "6h", "1d")


def infer_fields(
    rows: list[Row], columns: Columns, keys: Sequence[bytes]
) -> tuple[dict[str, Any], list[str]]:
    """Return the settings that name fields, and the names of the readings, the likeliest first."""
    time_units = find_time_columns(columns)
    settings = _infer_time_settings(columns, time_units) if time_units else {}
    if status_filter := infer_status_filter(columns, len(rows)):
        settings["where"] = status_filter
    columns = {path: columns[path] for path in columns if path not in time_units | status_filter}
    if long_format_paths := _find_long_format_paths(rows, columns):
        name_path, value_path = long_format_paths
        settings["readings"] = {"name": name_path, "value": value_path}
        del columns[name_path], columns[value_path]
        candidates = _group_values(rows, name_path, value_path)
        # An id names the device too, so another id, or the key, probably repeats it.
        is_named_by_id = bool(_ID_FIELD_PATTERN.search(get_leaf_name(name_path)))
        series_path = _find_series_path(columns, keys, requires_device_name=is_named_by_id)
    else:
        series_path = _find_series_path(columns, keys)
        candidates = {path: column for path, column in columns.items() if path != series_path}
    if series_path is not None:
        settings["series"] = series_path
    readings = [name for name, column in candidates.items() if has_readings(column)]
    if not long_format_paths:
        readings = _sort_readings(readings, candidates, has_time=bool(time_units))
    if sentinels := [text for name in readings for text in list_sentinels(candidates[name])]:
        settings["missing"] = list(dict.fromkeys(sentinels))
    return settings, readings


def infer_pairing_duration(rows: list[Row], settings: dict[str, Any], readings: list[str]) -> str:
    """Return a `pair_within` that covers the median age of `readings[0]` at `readings[1]`."""
    if "time" not in settings:
        return _PAIRING_DURATIONS[0]
    column = [row.get(settings["time"]) for row in rows]
    times = to_seconds(column, settings.get("time_unit"), settings.get("date_order"))
    name_path, predictor_times, ages = settings.get("readings", {}).get("name"), {}, []
    for index in np.argsort(times, kind="stable")[: np.isfinite(times).sum()]:
        row = rows[index]
        names = [str(row.get(name_path))] if name_path else row
        series = row.get(str(settings.get("series")))
        if readings[0] in names:
            predictor_times[series] = times[index]
        elif readings[1] in names and series in predictor_times:
            ages.append(times[index] - predictor_times[series])
    age_ns = np.median(ages or [0]) * SECOND_NS
    durations = (text for text in _PAIRING_DURATIONS if parse_duration(text) >= age_ns)
    return next(durations, _PAIRING_DURATIONS[-1])


def _infer_time_settings(columns: Columns, time_units: dict[str, str | None]) -> dict[str, Any]:
    def rank_path(path: str) -> tuple[bool, bool, int, int]:
        # The deepest path is nearest to the readings; an outer one is usually a forwarding time.
        distinct_count = len(set(columns[path]))
        is_element = bool(_ELEMENT_PATH_PATTERN.search(path))
        return distinct_count > 1, not is_element, path.count("."), distinct_count

    path = TIME_PATH if TIME_PATH in time_units else max(time_units, key=rank_path)
    settings: dict[str, Any] = {} if path == TIME_PATH else {"time": path}
    if time_units[path]:
        settings["time_unit"] = time_units[path]
    elif date_orders := list_date_orders(columns[path]):
        settings["date_order"] = date_orders[0] if len(date_orders) == 1 else None
    return settings


def _sort_readings(paths: list[str], columns: Columns, has_time: bool) -> list[str]:
    """Return `paths` with the likeliest predictor first, and the likeliest response second."""
    paths = sorted(paths, key=lambda path: _rank_reading(path, columns[path]))
    if has_time and len(paths) == 2 and _COUNTER_FIELD_PATTERN.search(get_leaf_name(paths[1])):
        return paths[:1]  # Time is a better predictor than a counter.
    # A quantity that only rises, such as a swept load or an elapsed time, is a predictor.
    return sorted(paths[:2], key=lambda path: not _is_increasing(columns[path])) + paths[2:]


def _is_increasing(column: list[Any]) -> bool:
    numbers = [number for number in map(parse_number, column) if number is not None]
    return len(numbers) > 3 and all(left < right for left, right in itertools.pairwise(numbers))


def _rank_reading(path: str, column: list[Any]) -> tuple[bool, bool, bool]:
    """Return a sort key that puts counters, constants and the elements of arrays last."""
    is_counter = bool(_COUNTER_FIELD_PATTERN.search(get_leaf_name(path)))
    is_constant = len(set(map(parse_number, column)) - {None}) == 1
    return is_counter, is_constant, bool(_ELEMENT_PATH_PATTERN.search(path))


def _find_long_format_paths(rows: list[Row], columns: Columns) -> tuple[str, str] | None:
    """Return the paths of the reading's name and value, if each row holds one named reading."""
    name_paths = [path for path in columns if len(set(columns[path])) > 1]
    name_paths.sort(key=lambda path: bool(_ID_FIELD_PATTERN.search(get_leaf_name(path))))
    for value_path in (path for path in columns if _VALUE_FIELD_PATTERN.match(get_leaf_name(path))):
        for path in name_paths:
            leaf_name = get_leaf_name(path)
            is_name = path == MEASUREMENT_PATH or _READING_NAME_FIELD_PATTERN.match(leaf_name)
            if not is_name and not _ID_FIELD_PATTERN.search(leaf_name):
                continue
            groups = list(_group_values(rows, path, value_path).values())
            # An id more often names a series, and a state is more often one field of many.
            is_conventional = is_name and get_leaf_name(value_path).lower() != "state"
            if any(map(has_readings, groups)) and (is_conventional or _has_text_quantity(groups)):
                return path, value_path
    return None


def _has_text_quantity(groups: list[list[Any]]) -> bool:
    """Return whether a group has only texts, other than those found among another's numbers."""
    has_numbers = [any(parse_number(value) is not None for value in group) for group in groups]
    known_values = set().union(*itertools.compress(groups, has_numbers))
    return any(len(group) > 1 and not known_values.issuperset(group) for group in groups)


def _group_values(rows: list[Row], name_path: str, value_path: str) -> Columns:
    values_by_name = defaultdict(list)
    for row in rows:
        if row.get(name_path) is not None and row.get(value_path) is not None:
            values_by_name[str(row[name_path])].append(row[value_path])
    return values_by_name


def _find_series_path(
    columns: Columns, keys: Sequence[bytes], requires_device_name: bool = False
) -> str | None:
    label_paths = [
        path
        for path, column in columns.items()
        if all(type(value) in (str, int) for value in column)
        and not _ELEMENT_PATH_PATTERN.search(path)
    ]
    name_matched_paths = [
        path
        for path in label_paths
        if _DEVICE_FIELD_PATTERN.search(get_leaf_name(path))
        or (_ID_FIELD_PATTERN.search(get_leaf_name(path)) and not requires_device_name)
    ]
    # A column of unique values identifies messages rather than series, so it sorts last.
    name_matched_paths.sort(key=lambda path: len(set(columns[path])) == len(columns[path]) > 1)
    # A field that many rows lack, such as an error text, would have those rows rejected.
    min_value_count = 0.8 * max(map(len, columns.values()), default=0)
    categorical_paths = [
        path
        for path in label_paths
        if not has_readings(columns[path])
        and not _COMMENT_FIELD_PATTERN.fullmatch(get_leaf_name(path))
        and 1 < len(set(columns[path])) < len(columns[path]) >= min_value_count
    ]
    key_paths = (
        [KEY_PATH] if keys and all(key.isascii() and key[:1].isalnum() for key in keys) else []
    )
    other_paths = [] if requires_device_name else [*key_paths, *categorical_paths]
    return next(iter([*name_matched_paths, *other_paths]), None)
