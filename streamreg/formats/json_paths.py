"""Builds the tree of keys that the JSON parser selects from field paths."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from streamreg.core.errors import UsageError
from streamreg.formats.field_paths import PathStep, PathSteps, list_path_alternatives, parse_path
from streamreg.formats.json_types import KeyNode

_ROW_ARRAY_COLUMN = -2
# A positional node decodes its unused elements too, which up to this index beats a `NestedParser`.
_MAX_POSITIONAL_INDEX = 31

# The steps to a value, and the index of the column that receives it.
_Route = tuple[PathSteps, int]


class KeyTree(NamedTuple):
    """What to select from a message, and the columns that receive it."""

    root: KeyNode
    row_tree: KeyNode
    column_count: int
    # A path has several columns only if it shares a value with another. The last takes precedence.
    column_indices_by_path: dict[str, list[int]]


def build_key_tree(
    paths: Sequence[str], exact_paths: Collection[str], rows_path: str | None
) -> KeyTree:
    """Return the tree of `paths`.

    A message has rows if it has an array at `rows_path`, or if it is an array that no path indexes.
    """
    alternatives = {path: list_path_alternatives(path) for path in paths}
    path_counts = Counter(
        keys for each in alternatives.values() for keys in set(map(_to_keys, each))
    )
    columns: dict[str | PathSteps, int] = {}
    routes: list[_Route] = []
    column_indices: dict[str, list[int]] = {}
    for path, each in alternatives.items():
        is_shared = any(path_counts[_to_keys(steps)] > 1 for steps in each)
        indices = [
            columns.setdefault(_to_keys(steps) if is_shared else path, len(columns))
            for steps in each
        ]
        routes += zip(each, indices, strict=True)
        column_indices[path] = list(dict.fromkeys(indices))
    exact_columns = {index for path in exact_paths for index in column_indices[path]}
    row_tree = _build_node("", routes, exact_columns, None)
    if rows_steps := parse_path(rows_path) if rows_path else ():
        for path, each in alternatives.items():
            if _indexes_array(each[0], rows_steps):
                raise UsageError(
                    f"the field {path!r} indexes the array of input.rows; write its path in a row"
                )
        routes.append((rows_steps, _ROW_ARRAY_COLUMN))
    root = _build_node("", routes, exact_columns, row_tree)
    # With `rows_path`, an index at the start of a field's path refers to a row.
    root_paths = [rows_steps] if rows_path else [steps for steps, _ in routes]
    if not any(_indexes_array(steps, ()) for steps in root_paths):
        root = root._replace(row_tree=row_tree)
    return KeyTree(root, row_tree, len(columns), column_indices)


def _indexes_array(steps: PathSteps, array_steps: PathSteps) -> bool:
    depth = len(array_steps)
    return len(steps) > depth and steps[:depth] == array_steps and isinstance(steps[depth], int)


def _to_key(step: PathStep) -> str:
    return step if isinstance(step, str) else f"[{step}]"


def _to_keys(steps: PathSteps) -> PathSteps:
    return tuple(map(_to_key, steps))


def _build_node(
    key: str, routes: list[_Route], exact_columns: set[int], row_tree: KeyNode | None
) -> KeyNode:
    own_columns = [column_index for steps, column_index in routes if not steps]
    child_routes: dict[str, list[_Route]] = {}
    array_indices: dict[str, int] = {}
    for steps, target in routes:
        if steps:
            child_key = _to_key(steps[0])
            child_routes.setdefault(child_key, []).append((steps[1:], target))
            if isinstance(steps[0], int):
                array_indices[child_key] = steps[0]
            if target == _ROW_ARRAY_COLUMN:  # Rows must follow their message's own fields.
                child_routes[child_key] = child_routes.pop(child_key)
    leads_to_rows = any(target == _ROW_ARRAY_COLUMN for _, target in routes)
    max_index = max(array_indices.values(), default=-1)
    has_keys = len(array_indices) < len(child_routes)
    if max_index <= _MAX_POSITIONAL_INDEX and not (has_keys or leads_to_rows):
        array_indices = {_to_key(index): index for index in range(max_index + 1)}
        child_routes = {each: child_routes.get(each, []) for each in array_indices}
    children = tuple(
        _build_node(child_key, each, exact_columns, row_tree)._replace(
            array_index=array_indices.get(child_key)
        )
        for child_key, each in child_routes.items()
    )
    column_index = max([-1, *own_columns])
    return KeyNode(
        key,
        None,
        column_index,
        column_index in exact_columns,
        children,
        row_tree if _ROW_ARRAY_COLUMN in own_columns else None,
    )
