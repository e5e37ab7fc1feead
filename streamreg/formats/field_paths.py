"""The syntax of field paths, and the reserved paths that name something other than a key.

    path      = (key | subscript) {"." key | ["."] subscript}
    subscript = "[" digits "]" | '["' text '"]' | "['" text "']"

A key is any text with no dot or quote. Brackets that are not a subscript, as in `temp [C]`, are
part of the key.
"""

import re
from collections.abc import Iterable

from streamreg.core.errors import UsageError

# Parts of the Kafka record that surround the value.
KEY_PATH = "$key"
TOPIC_PATH = "$topic"
HEADER_PREFIX = "$header."

VALUE_PATH = "$value"  # the whole value, when it is a JSON or Avro scalar
MEASUREMENT_PATH = "$measurement"  # the measurement name in InfluxDB line protocol
TIME_PATH = "$time"  # the timestamp that line protocol and SenML define
UNIT_PATH = "$unit"  # the unit of a SenML record, which its decoder always returns

MAX_PATH_DEPTH = 32
MAX_ARRAY_INDEX = 9999

# An object's key, or an array's index.
type PathStep = str | int
type PathSteps = tuple[PathStep, ...]

_SUBSCRIPT = r"""\[(?:([0-9]+)|"([^"]*)"|'([^']*)')\]"""
_SUBSCRIPT_PATTERN = re.compile(_SUBSCRIPT)
_SEGMENT_PATTERN = re.compile(
    rf'(?P<key>[^."]*?)(?P<subscripts>(?:{_SUBSCRIPT})*+)(?:(?P<dot>\.)|\Z)'
)


def is_envelope_path(path: str) -> bool:
    """Return whether `path` refers to the record's key, topic or headers."""
    return (
        path in (KEY_PATH, TOPIC_PATH)
        or path.startswith(HEADER_PREFIX)
        or get_path_in_key(path) is not None
    )


def get_path_in_key(path: str) -> str | None:
    """Return the PATH of `$key.PATH` or the subscripts of `$key[...]`, or else None."""
    if path.startswith((f"{KEY_PATH}.", f"{KEY_PATH}[")):
        return path.removeprefix(KEY_PATH).removeprefix(".")
    return None


def parse_path(path: str) -> PathSteps:
    """Return the keys and indices of `path`. `$value` has none. Raises UsageError if invalid."""
    if path == VALUE_PATH:
        return ()
    if any(character == "\\" or character < " " for character in path):
        raise UsageError(f"the field {path!r} has a backslash or control character")
    steps: list[PathStep] = []
    position, has_next_segment = 0, True
    while has_next_segment:
        if (segment := _SEGMENT_PATTERN.match(path, position)) is None:
            raise UsageError(
                f'the field {path!r} has a quote outside a subscript; write a.b, a["b.c"] or a[0]'
            )
        if segment["key"] or not segment["subscripts"]:
            steps.append(segment["key"])
        for digits, *keys in _SUBSCRIPT_PATTERN.findall(segment["subscripts"]):
            steps.append(_parse_index(path, digits) if digits else "".join(keys))
        position, has_next_segment = segment.end(), bool(segment["dot"])
    if any('"' in step for step in steps if isinstance(step, str)):
        raise UsageError(f"the field {path!r} has a quote in a key")
    if len(steps) > MAX_PATH_DEPTH:
        raise UsageError(f"the field {path!r} is nested deeper than the limit of {MAX_PATH_DEPTH}")
    return tuple(steps)


def list_path_alternatives(path: str) -> list[PathSteps]:
    """Return each meaning of `path`. If a message has several, the last takes precedence.

    Keys may contain dots and brackets, as in `DB1.values[0]`. So a path with no quote is also
    tried as one key, and as keys that only its dots separate.
    """
    steps = parse_path(path)
    if not steps or '"' in path:
        return [steps]
    literal_steps: list[PathSteps] = [(path,), tuple(path.split("."))]
    return list(dict.fromkeys(literal_steps if steps in literal_steps else [steps, *literal_steps]))


def format_path(steps: Iterable[PathStep]) -> str:
    """Return a path that `parse_path` reads as `steps`, if they are within its limits."""
    path = ""
    for step in steps:
        if isinstance(step, int):
            path += f"[{step}]"
        elif not step or "." in step or "[" in step or (not path and step.startswith("$")):
            path += f'["{step}"]'
        else:
            path += f".{step}" if path else step
    return path or VALUE_PATH


def _parse_index(path: str, digits: str) -> int:
    if float(digits) > MAX_ARRAY_INDEX:
        raise UsageError(f"the field {path!r} has an index above the limit of {MAX_ARRAY_INDEX}")
    return int(float(digits))
