"""Renders inferred input settings as a commented config.yaml."""

import json
import re
from collections import Counter
from typing import Any

from streamreg.formula.expressions import IDENTIFIER_PATTERN
from streamreg.tools.config_inference import InferredInput

_COMMENTS_BY_KEY = {
    "format": "json, influx, senml, avro, protobuf or csv",
    "schema_registry": "where the messages' schemas are",
    "protobuf": "the type of the messages",
    "columns": "the values of a line, in order",
    "rows": "the array that holds the rows",
    "where": "other rows are filtered out",
    "readings": "one reading a row, named by a field",
    "series": "one fit for each value of this field",
    "time": "event time; without it, the Kafka timestamp",
    "time_unit": "chosen from the size of the sampled times: check it",
    "date_order": "the only order that reads the sampled dates",
    "missing": "values that mean no reading",
    "pair_within": "a response takes the latest predictors, no older than this",
    "shared": "a row with no series feeds every series that has its key",
    "fields": "short names for the formula",
}


def render_config(inferred: InferredInput, topic: str, servers: str) -> str:
    """Return the text of a config.yaml with one model of the first two readings."""
    names = _create_aliases(inferred.readings)
    aliases = {name: path for name, path in names.items() if name != path}
    settings = inferred.settings | ({"fields": aliases} if aliases else {})
    if shared := settings.get("shared"):
        shared_names = [name for name, path in names.items() if path in shared["fields"]]
        settings["shared"] = shared | {"fields": shared_names}
    first_name, *other_names = names
    response, predictor = (other_names[0], first_name) if other_names else (first_name, "trend()")
    lines = [
        "# Written by `streamreg init` from samples. `streamreg check` shows how they are read.",
        _append_comment(
            f"name: {_format_yaml_value(f'{topic}-regression')}",
            "the consumer group, and the prefix of its topics",
        ),
        "kafka:",
        f"  bootstrap_servers: {_format_yaml_value(servers)}",
        "input:",
        f"  topics: {_format_yaml_value([topic])}",
        *(_format_setting(key, settings[key]) for key in _COMMENTS_BY_KEY if key in settings),
        "models:",
        f"  # A first guess. The readings are: {', '.join(names)}",
        f"  {_format_yaml_value(response)}:",
        _append_comment(
            f"    formula: {_format_yaml_value(f'{response} ~ {predictor}')}",
            "response ~ predictors, as in R",
        ),
        _append_comment("    # window: {half_life: 1d}", "without a window, all history counts"),
        "output:",
        _append_comment(
            f"  topic: {_format_yaml_value(f'{topic}-snapshots')}", "created if it does not exist"
        ),
    ]
    return "\n".join([*lines, ""])


def _format_setting(key: str, value: Any) -> str:
    if key == "date_order" and value is None:
        comment = "REQUIRED: the samples do not show the order of day, month and year"
        return _append_comment("  # date_order: dmy, mdy or ymd", comment)
    return _append_comment(f"  {key}: {_format_yaml_value(value)}", _COMMENTS_BY_KEY[key])


def _create_aliases(paths: list[str]) -> dict[str, str]:
    """Return `paths` keyed by unique identifiers that a formula can use."""
    names: dict[str, str] = {}
    leaf_counts = Counter(_join_last_keys(path, 1) for path in paths)
    for path in paths:
        name = _join_last_keys(path, 1 if leaf_counts[_join_last_keys(path, 1)] == 1 else 2)
        name = name if re.fullmatch(IDENTIFIER_PATTERN, name) else f"x{name}"
        while name in names or (name != path and name in paths):
            name += "_"
        names[name] = path
    return names


def _join_last_keys(path: str, key_count: int) -> str:
    # A dot before a digit is a decimal point, as in PM2.5.
    keys = re.split(r'\.(?!\d)|\["', path)
    return re.sub(r"\W+", "_", "_".join(keys[-key_count:])).strip("_")


def _format_yaml_value(value: Any) -> str:
    """Format `value` in flow style. JSON quoting is valid YAML, and keeps a string a string."""
    if isinstance(value, list):
        return f"[{', '.join(map(_format_yaml_value, value))}]"
    if isinstance(value, dict):
        return (
            "{"
            + ", ".join(
                f"{_format_yaml_value(key)}: {_format_yaml_value(item)}"
                for key, item in value.items()
            )
            + "}"
        )
    if not isinstance(value, str):
        return json.dumps(value)
    is_plain_scalar = re.fullmatch(
        r"[A-Za-z_][\w.-]*( ~ [\w()]+)?", value
    ) and value.lower() not in (
        "true",
        "false",
        "null",
    )
    return value if is_plain_scalar else json.dumps(value, ensure_ascii=not value.isprintable())


def _append_comment(setting: str, comment: str) -> str:
    return f"{setting:<38}  # {comment}"
