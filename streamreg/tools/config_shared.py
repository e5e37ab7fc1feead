"""Recognizes shared readings in sample rows, for `init`."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from streamreg.core.durations import SECOND_NS, parse_duration
from streamreg.tools.config_values import Row, to_seconds

_DURATIONS = ("1m", "5m", "15m", "1h", "6h", "1d")


def infer_shared_input(
    rows: list[Row], settings: dict[str, Any], readings: list[str]
) -> tuple[dict[str, Any], list[str]] | None:
    """Return `series` and `shared` with the readings, a shared one first, if `rows` need them.

    They do if some rows lack the field that names the others' devices, and have other readings.
    """
    rows = [{path: value for path, value in row.items() if value is not None} for row in rows]
    for series_path in _list_label_paths(rows, settings):
        device_rows = [row for row in rows if series_path in row]
        station_rows = [row for row in rows if series_path not in row]
        device_paths, station_paths = set().union(*device_rows), set().union(*station_rows)
        shared_fields = [name for name in readings if name in station_paths - device_paths]
        own_fields = [name for name in readings if name in device_paths - station_paths]
        own_fields = [name for name in own_fields if name != series_path]
        if shared_fields and own_fields and _is_interleaved(device_rows, series_path):
            key_paths = [
                path
                for path in _list_label_paths(station_rows, settings)
                if all(path in row for row in rows)
                and _is_shared_key(path, series_path, device_rows, station_rows)
            ][:1]
            within = _infer_max_age(station_rows, key_paths, settings)
            shared = {"key": key_paths, "fields": shared_fields, "within": within}
            readings = [shared_fields[0], *own_fields, *shared_fields[1:]]
            return {"series": series_path, "shared": shared}, readings
    return None


def _list_label_paths(rows: list[Row], settings: dict[str, Any]) -> list[str]:
    """Return the paths that have only texts or integers, with the inferred series first."""
    paths = [
        path
        for path in dict.fromkeys(itertools.chain.from_iterable(rows))
        if path != settings.get("time")
        and all(type(row.get(path, "")) in (str, int) for row in rows)
    ]
    return sorted(paths, key=lambda path: path != settings.get("series"))


def _is_interleaved(rows: list[Row], path: str) -> bool:
    """Return whether the values take turns, unlike those of a status or of an integer reading."""
    values = [row[path] for row in rows]
    change_count = sum(first != second for first, second in itertools.pairwise(values))
    is_named = all(isinstance(value, str) for value in values) or path.lower().endswith("id")
    return is_named and 2 * change_count > len(values) > len(set(values))


def _is_shared_key(
    path: str, series_path: str, device_rows: list[Row], station_rows: Iterable[Row]
) -> bool:
    """Return whether each series has one value of `path`, and a station has such a value."""
    pairs = {(row[series_path], row[path]) for row in device_rows}
    keys = {key for _, key in pairs}
    return len(pairs) == len(dict(pairs)) and any(row[path] in keys for row in station_rows)


def _infer_max_age(rows: list[Row], key_paths: list[str], settings: dict[str, Any]) -> str:
    """Return a duration that covers the median interval between a key's readings."""
    column = [row.get(settings.get("time", "")) for row in rows]
    times = to_seconds(column, settings.get("time_unit"), settings.get("date_order"))
    times_by_key = defaultdict(list)
    for row, time in zip(rows, times.tolist(), strict=True):
        times_by_key[tuple(row[path] for path in key_paths)].append(time)
    intervals = np.concatenate([np.diff(np.unique(each)) for each in times_by_key.values()])
    intervals = intervals[np.isfinite(intervals)]
    interval_ns = np.median(intervals) * SECOND_NS if len(intervals) else 0
    return next((each for each in _DURATIONS if parse_duration(each) >= interval_ns), "1d")
