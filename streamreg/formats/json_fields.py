"""Lists the fields of a JSON document, each by a path that reads it."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from streamreg.core.errors import UsageError
from streamreg.formats.field_paths import (
    MAX_PATH_DEPTH,
    PathSteps,
    format_path,
    list_path_alternatives,
)
from streamreg.formats.json_non_finite import replace_non_finite_numbers
from streamreg.formats.json_types import PARSE_ERRORS

MAX_LISTED_ELEMENT_COUNT = 16  # of each array


def parse_document(content: bytes) -> Any:
    """Return the value of the JSON `content`, or None if it is invalid. NaN is a placeholder."""
    with contextlib.suppress(*PARSE_ERRORS, RecursionError):
        return msgspec.json.decode(replace_non_finite_numbers(content))
    return None


def iter_values(
    value: Any, steps: PathSteps = (), expands_arrays: bool = True
) -> Iterator[tuple[PathSteps, Any]]:
    """Yield each scalar under `value`, also in strings of JSON, and each unexpanded array."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        value = parse_document(value.encode()) or value
    children: Iterable[tuple[str | int, Any]]
    if isinstance(value, dict):
        children = value.items()
    elif isinstance(value, list) and expands_arrays:
        children = enumerate(value[:MAX_LISTED_ELEMENT_COUNT])
    else:
        yield steps, value
        return
    for step, child in children if len(steps) < MAX_PATH_DEPTH else ():
        yield from iter_values(child, (*steps, step), expands_arrays)


def flatten_value(value: Any, steps: PathSteps = ()) -> dict[str, Any]:
    """Return the scalars under `value`, which is at `steps`, by path."""
    return {path: item for each, item in iter_values(value, steps) if (path := choose_path(each))}


@functools.lru_cache(maxsize=4096)
def choose_path(steps: PathSteps) -> str | None:
    """Return the simplest path that reads `steps`, or None if a key cannot be written in one."""
    dotted_path = ".".join(map(str, steps))
    is_usable = bool(dotted_path) and not dotted_path.startswith("$")
    for path in [dotted_path] * is_usable + [format_path(steps)]:
        with contextlib.suppress(UsageError):
            if steps in list_path_alternatives(path):
                return path
    return None
