"""Infers the `input` settings from sample messages, for the user to review."""

import csv
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from streamreg.core.errors import UsageError
from streamreg.formats import fields, senml_names
from streamreg.formats.csv_messages import SEPARATORS
from streamreg.tools.config_fields import infer_fields, infer_pairing_duration
from streamreg.tools.config_shared import infer_shared_input
from streamreg.tools.config_values import MAX_EPOCH_SECONDS, Row, is_numeric
from streamreg.tools.measurements import get_measurement_path
lazy from streamreg.tools.config_time_parts import join_time_columns

_RESOLVED_SENML_LABELS = {"n", "u", "v", "vs", "vb", "vd", "s", "t", "ut", "bver"}


@dataclass(frozen=True)
class InferredInput:
    """The settings of the `input` section, and the readings that a formula could use."""

    settings: dict[str, Any]
    readings: list[str]


def infer_input_settings(values: Sequence[bytes], keys: Sequence[bytes]) -> InferredInput:
    """Infer the input settings from the `values` and `keys` of sample messages.

    Raises UsageError if the format is not recognized or there is no numeric field.
    """
    rows, settings = _parse_samples(values)
    if not rows:
        raise UsageError(
            "the samples are not JSON, line protocol, SenML or CSV with numbers, one message a line"
        )
    path_counts = Counter(path for row in rows for path in row if row[path] is not None)
    paths = [path for path, _ in path_counts.most_common()]
    if settings["format"] == "senml":
        field_settings, readings = _infer_senml_fields(rows)
    else:
        columns = {path: [row[path] for row in rows if row.get(path) is not None] for path in paths}
        field_settings, readings = infer_fields(rows, columns, keys)
        measurement_path = get_measurement_path(settings["format"], paths)
        if measurement_path in columns:
            field_settings |= _separate_measurements(
                rows, measurement_path, field_settings, readings
            )
    settings |= field_settings
    if not readings:
        raise UsageError(f"the samples have no numbers to fit; their fields are {', '.join(paths)}")
    is_long_format = "readings" in settings or settings["format"] == "senml"
    if not is_long_format and (shared := infer_shared_input(rows, settings, readings)):
        return InferredInput(settings | shared[0], shared[1])
    if len(readings) >= 2 and (
        is_long_format or not any(readings[0] in row and readings[1] in row for row in rows)
    ):
        settings["pair_within"] = infer_pairing_duration(rows, settings, readings)
    return InferredInput(settings, readings)


def _parse_samples(values: Sequence[bytes]) -> tuple[list[Row], dict[str, Any]]:
    """Detect the format of `values`, and return their rows and the format's settings."""
    if sum(value[:1] == b"\0" for value in values) > len(values) / 2:
        raise UsageError(
            "the samples look like Avro or Protobuf with a schema id: pass --schema-registry URL"
        )
    parsed = [fields.list_json_rows(value) for value in values]
    if sum(bool(rows) for _, rows in parsed) > len(values) / 2:
        rows = [row for _, message_rows in parsed for row in message_rows]
        is_senml = _is_senml(rows)
        settings = {"format": "senml" if is_senml else "json"}
        if array_path_counts := Counter(path for path, _ in parsed if path):
            settings["rows"] = array_path_counts.most_common(1)[0][0]
        return rows, settings
    if rows := [row for value in values for row in fields.list_influx_rows(value)]:
        return rows, {"format": "influx"}
    lines = [line for value in values for line in value.decode("utf-8-sig", "replace").splitlines()]
    return _parse_csv_samples(lines)


def _is_senml(rows: list[Row]) -> bool:
    has_values = any(row.keys() & {"v", "s"} and row.keys() & {"n", "bn"} for row in rows)
    # Resolved records have no base name, but only SenML's labels, and times in seconds.
    is_resolved = all(
        row.keys() <= _RESOLVED_SENML_LABELS
        and isinstance(row.get("n"), str)
        and isinstance(time := row.get("t", 0), int | float)
        and time < MAX_EPOCH_SECONDS
        for row in rows
    )
    return has_values and (is_resolved or any("bn" in row for row in rows))


def _infer_senml_fields(rows: list[Row]) -> tuple[dict[str, Any], list[str]]:
    """Return the settings that differ from SenML's defaults, and the names of the readings."""
    settings: dict[str, Any] = {}
    value_label = "v" if any("v" in row for row in rows) else "s"
    if value_label == "s":
        settings["readings"] = {"name": "n", "value": "s"}
    has_base_names = any("bn" in row for row in rows)
    readings, has_series = [], has_base_names
    for row in rows:
        if value_label in row and (name := str(row.get("n") or row.get("bn") or "")):
            if not (has_base_names and row.get("n")):  # It is a full name.
                *prefix, name = re.split(f"[{senml_names.SEPARATORS}](?=.)", name)
                has_series |= bool(prefix)
            readings.append(name)
    if not has_series:
        settings["series"] = []
    return settings, list(dict.fromkeys(readings))


def _separate_measurements(
    rows: list[Row], measurement_path: str, settings: dict[str, Any], readings: list[str]
) -> dict[str, Any]:
    """Return the settings that keep two measurements with the same field out of one fit."""
    name_path = settings.get("readings", {}).get("name")
    if measurement_path in (name_path, settings.get("series")):
        return {}
    measurements_by_reading = defaultdict(set)
    for row in rows:
        for reading in [str(row.get(name_path))] if name_path else row.keys() & readings:
            measurements_by_reading[reading].add(str(row.get(measurement_path)))
    if any(len(measurements) > 1 for measurements in measurements_by_reading.values()):
        return {"series": [measurement_path, *filter(None, [settings.get("series")])]}
    measurements = set().union(*measurements_by_reading.values())
    if len(measurements) != 1:
        return {}
    return {"where": settings.get("where", {}) | {measurement_path: measurements.pop()}}


def _parse_csv_samples(lines: list[str]) -> tuple[list[Row], dict[str, Any]]:
    separator = next(
        (
            candidate
            for candidate in SEPARATORS
            if sum(candidate in line for line in lines) > len(lines) / 2
        ),
        None,
    )
    if separator is None:
        return [], {}
    cells = ([cell.strip() for cell in line] for line in csv.reader(lines, delimiter=separator))
    table = [line for line in cells if any(line)]
    column_count = statistics.mode(map(len, table)) if table else 0
    table = [line for line in table if len(line) == column_count]
    has_number = [any(is_numeric([cell]) for cell in line) for line in table]
    if not any(has_number):
        return [], {}
    data_start = next(
        (i for i in range(len(table)) if all(has_number[i : i + 3])), has_number.index(True)
    )
    header_lines, table = table[:data_start], table[data_start:]
    # Of the title, name and unit lines above the data, the header has the most distinct cells.
    header = max(
        header_lines[::-1], key=lambda line: len(set(line) - {""}), default=[""] * column_count
    )
    column_names = [name or f"column{i}" for i, name in enumerate(header, 1)]
    rows: list[Row] = [
        {name: cell or None for name, cell in zip(column_names, line, strict=False)}
        for line in table
    ]
    return join_time_columns(rows, column_names), {"format": "csv", "columns": column_names}
