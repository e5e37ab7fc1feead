"""Reads the configured paths of Protobuf messages of one type into columns."""

import dataclasses
import functools

import numpy as np
from google.protobuf.descriptor import Descriptor

from streamreg.core import binary_arrays
from streamreg.core.binary_arrays import BinaryArray
from streamreg.core.columns import Column, ValueKind
from streamreg.core.errors import UsageError, suggest_name
from streamreg.core.messages import TopicPartition, build_message_batch
from streamreg.core.timestamps import format_timestamps
from streamreg.formats.field_paths import PathSteps, format_path, is_envelope_path, parse_path
from streamreg.formats.json_messages import JsonDecoder
from streamreg.formats.protobuf_nodes import (
    MessageNode,
    Node,
    RepeatedNode,
    ScalarNode,
    build_root_node,
)
from streamreg.formats.protobuf_paths import find_node, read_column, unwrap_container
from streamreg.formats.protobuf_scalars import replace_with_texts
from streamreg.formats.spec import EXPLICIT_PREFIX, FormatSpec
from streamreg.formats.workers import WorkerPool

_MAX_HINT_DEPTH, _MAX_HINT_COUNT = 3, 200


class ColumnReader:
    """Reads `paths`, which are those of `spec` within a message's value. Thread-safe."""

    def __init__(self, spec: FormatSpec, workers: WorkerPool) -> None:
        self._spec, self._workers = spec, workers
        self.paths = {path: parse_path(path) for path in spec.paths if not is_envelope_path(path)}
        self.paths |= {
            EXPLICIT_PREFIX + path: self.paths[path]
            for path in spec.explicit_paths
            if path in self.paths
        }
        self._rows_steps = parse_path(spec.rows_path) if spec.rows_path else None
        self._field_names = {
            step for steps in (*self.paths.values(), self._rows_steps or ()) for step in steps
        }

    def build_root(self, message_type: Descriptor, bodies: BinaryArray) -> MessageNode:
        """Return the node of the validated `bodies`."""
        return build_root_node(message_type, bodies, self._field_names)

    def find_rows(self, root: MessageNode) -> RepeatedNode | None:
        """Return the node of `input.rows`, if that is a repeated field or a map in this type."""
        if self._rows_steps is None or not (match := find_node(root, self._rows_steps)):
            return None
        node = unwrap_container(match[0], is_list=True)
        return node if isinstance(node, RepeatedNode) else None

    def read_columns(self, node: Node) -> dict[str, Column]:
        """Return the column of each path that the type of `node` has."""
        if self._spec.unwraps_record and isinstance(node, MessageNode):
            fields = node.message_type.fields
            node = node.get_child(fields[0].name) if len(fields) == 1 else node
        return {
            path: self._read_path(path, *match)
            for path, steps in self.paths.items()
            if (match := find_node(node, steps))
        }

    def require_paths(self, message_type: Descriptor) -> None:
        """Raise UsageError for a path that no message of `message_type` can have."""
        spec, root = self._spec, self.build_root(message_type, binary_arrays.from_list([]))
        rows, name = self.find_rows(root), message_type.full_name
        if spec.rows_path and rows is None:
            repeated_names = [field.name for field in message_type.fields if field.is_repeated]
            hint = f"; {suggest_name(spec.rows_path, repeated_names)}" if repeated_names else ""
            raise UsageError(f"input.rows: {name} has no repeated field {spec.rows_path!r}{hint}")
        nodes = [root] if rows is None else [rows.elements, root]
        for path, steps in self.paths.items():
            # With `input.readings`, a `restart.field` may be the name of a reading.
            if path not in spec.reading_names and not any(find_node(n, steps) for n in nodes):
                types = [node.message_type for node in nodes if isinstance(node, MessageNode)]
                known_paths = [each for t in types for each in _list_paths(t, _MAX_HINT_DEPTH)]
                nested_paths = [each for each in known_paths if each.endswith(f".{path}")]
                hint = suggest_name(next(iter(nested_paths), path), known_paths)
                raise UsageError(f"input.protobuf: {name} has no field {path!r}; {hint}")

    def _read_path(self, path: str, node: Node, remaining_steps: PathSteps) -> Column:
        if remaining_steps:
            assert isinstance(node, ScalarNode)
            return self.read_json(node.read_bytes(), remaining_steps)
        if path.startswith(EXPLICIT_PREFIX) and isinstance(node, ScalarNode):
            node = dataclasses.replace(node, has_default=np.zeros_like(node.has_default))
        column = read_column(node, is_reading=path in self._spec.reading_paths)
        is_timestamp = column.has_kind(ValueKind.TIMESTAMP)
        if path != self._spec.time_path and is_timestamp.any():
            texts = format_timestamps(column.integers)
            return replace_with_texts(column, is_timestamp, lambda row: texts[row] or "")
        return column

    def read_json(self, documents: BinaryArray, steps: PathSteps) -> Column:
        """Read a path in strings that hold JSON. Each is wrapped, so that an array is one row."""
        opening, closing = (binary_arrays.repeat_string(s, documents.size) for s in (b'{"":', b"}"))
        values = binary_arrays.join_rows([opening, documents, closing], b"")
        path = format_path(("", *steps))
        messages = build_message_batch(values, TopicPartition("", 0), 0, 0)
        return JsonDecoder([path], [path], None, self._workers).decode(messages).columns[path]


@functools.lru_cache(100)
def _list_paths(message_type: Descriptor, max_depth: int) -> list[str]:
    paths = []
    for field in message_type.fields:
        paths.append(field.name)
        if field.message_type is not None and not field.is_repeated and max_depth > 1:
            child_paths = _list_paths(field.message_type, max_depth - 1)
            paths += [f"{field.name}.{path}" for path in child_paths]
    return paths[:_MAX_HINT_COUNT]
