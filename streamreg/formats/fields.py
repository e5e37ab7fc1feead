"""Lists every field of one message, for the `init` and `check` commands."""

import contextlib
import re
from typing import Any

from streamreg.core import binary_arrays
from streamreg.core.messages import TopicPartition, build_message_batch
from streamreg.formats.connect_envelope import DecimalRewriter
from streamreg.formats.field_paths import MEASUREMENT_PATH, PathSteps
from streamreg.formats.influx import InfluxDecoder
from streamreg.formats.json_fields import choose_path, flatten_value, iter_values, parse_document

_INFLUX_KEY = re.compile(r"(?<!\\)[, ]((?:[^\s,=\\]|\\.)+)=")


def list_json_rows(content: bytes) -> tuple[str | None, list[dict[str, Any]]]:
    """Return the `input.rows` that the message likely needs, and each row's fields by path."""
    document = parse_document(DecimalRewriter(None).rewrite_message(content))
    if document is None:
        return None, []
    # Kafka Connect's envelope describes the payload, in arrays that do not hold rows.
    if isinstance(document, dict) and {"schema", "payload"} <= document.keys():
        del document["schema"]
    values = dict(iter_values(document, expands_arrays=False))
    # If the message itself has several measurements, its arrays are supplementary.
    if sum(isinstance(value, float) for value in values.values()) < 2:
        for steps, items in values.items():
            item_types = set(map(type, items)) if isinstance(items, list) else None
            if item_types in ({dict}, {list}) and (rows_path := choose_path(steps)):
                message_fields = _flatten_values(
                    {key: values[key] for key in values if key != steps}
                )
                rows = [message_fields | flatten_value(item) for item in items]
                return rows_path if steps or item_types == {list} else None, rows
    return None, [_flatten_values(values)]


def _flatten_values(values: dict[PathSteps, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for steps, value in values.items():
        fields |= flatten_value(value, steps)
    return fields


def list_influx_rows(content: bytes) -> list[dict[str, Any]]:
    """Return the fields of each valid line. Numbers are floats, except in tags."""
    text = content.decode(errors="replace")
    keys = [re.sub(r"\\([ ,=])", r"\1", key) for key in _INFLUX_KEY.findall(text)]
    tags = {
        key
        for line in text.splitlines()
        for key in _INFLUX_KEY.findall(re.split(r"(?<!\\) ", line)[0])
    }
    messages = build_message_batch(binary_arrays.from_list([content]), TopicPartition("", 0), 0, 0)
    columns, errors, message_indices, _ = InfluxDecoder(keys).decode(messages)
    rows = []
    for row in set(range(0 if message_indices is None else len(message_indices))) - errors.keys():
        cells = {path: column.texts.get_bytes(row) for path, column in columns.items()}
        fields: dict[str, Any] = {
            path: cell.decode(errors="replace") for path, cell in cells.items() if cell is not None
        }
        for path in fields.keys() - tags - {MEASUREMENT_PATH}:
            with contextlib.suppress(ValueError):
                fields[path] = float(fields[path])
        rows.append(fields)
    return rows
