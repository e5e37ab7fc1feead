"""Decodes Protobuf: plain messages of one type, or messages in Confluent's wire format.

The official library resolves the schemas, and kernels read the wire format into columns. Fields are
matched by name in each message's writer schema, so schemas may evolve.
"""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import numpy as np
from google.protobuf import json_format, timestamp_pb2
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from streamreg.core import binary_arrays
from streamreg.core.arrays import Ints
from streamreg.core.binary_arrays import BinaryArray
from streamreg.core.columns import Column, DecodedBatch, overlay_columns
from streamreg.core.messages import MessageBatch
from streamreg.formats.protobuf_columns import ColumnReader
from streamreg.formats.protobuf_framing import TypedBatch, assign_types
from streamreg.formats.protobuf_nodes import MessageNode, RepeatedNode
from streamreg.formats.protobuf_schemas import load_message_type
from streamreg.formats.protobuf_validation import validate_messages
from streamreg.formats.protobuf_wire import measure_message_indexes
from streamreg.formats.row_limits import RowLimits, check_row_counts, require_batch_within_limit
from streamreg.formats.schema_framing import FramedBatch, resolve_values
from streamreg.formats.schema_registry import SchemaRegistry
from streamreg.formats.spec import FormatSpec
from streamreg.formats.workers import WorkerPool

# A value that is read takes 24 bytes, and may have had only one in its message.
_MAX_BATCH_VALUE_COUNT = 2**21
_SCHEMA_ID_HINT = "; it may start with a schema id: use schema_registry in place of input.protobuf"


class _Group(NamedTuple):
    """The valid messages of one type."""

    message_indices: Ints
    root: MessageNode
    rows: RepeatedNode | None


class ProtobufDecoder:
    """A SchemaDecoder. With `spec.protobuf`, `decode` reads plain messages."""

    def __init__(self, spec: FormatSpec, workers: WorkerPool, limits: RowLimits) -> None:
        self._reader, self._limits = ColumnReader(spec, workers), limits
        self._type_source: Descriptor | SchemaRegistry
        if spec.protobuf:
            self._type_source = load_message_type(spec.protobuf)
            self._reader.require_paths(self._type_source)
        else:
            assert spec.schema_registry is not None
            self._type_source = SchemaRegistry(spec.schema_registry, "Protobuf")
        self._load_kernels()

    def decode(self, messages: MessageBatch) -> DecodedBatch:
        return self._decode_typed(self._assign_types(messages))

    def decode_framed(self, messages: MessageBatch, framed: FramedBatch) -> DecodedBatch:
        return self._decode_typed(assign_types(framed))

    def to_json(self, messages: MessageBatch) -> tuple[BinaryArray, dict[int, str]]:
        bodies, indices_by_type, errors = self._assign_types(messages)
        lines = [b""] * messages.size
        for message_type, indices in indices_by_type.items():
            for index in indices.tolist():
                try:
                    lines[index] = _convert_to_json(message_type, bodies.get_bytes(index) or b"")
                except (DecodeError, json_format.Error, TypeError, ValueError) as error:
                    errors[index] = str(error)
        return binary_arrays.from_list(lines), errors

    def _load_kernels(self) -> None:
        """Warm-up has no message with a schema id, so it would not reach them."""
        message_type, bodies = timestamp_pb2.Timestamp.DESCRIPTOR, binary_arrays.from_list([b""])
        measure_message_indexes(bodies)
        validate_messages(message_type, bodies)
        self._reader.build_root(message_type, bodies).get_child("seconds")
        self._reader.read_json(bodies, ())

    def _assign_types(self, messages: MessageBatch) -> TypedBatch:
        if isinstance(self._type_source, SchemaRegistry):
            return assign_types(resolve_values(messages, self._type_source))
        indices = np.flatnonzero(messages.values.lengths >= 0)
        return TypedBatch(messages.values, {self._type_source: indices}, {})

    def _decode_typed(self, batch: TypedBatch) -> DecodedBatch:
        valid_indices, errors = self._validate(batch)
        groups = self._build_groups(batch.bodies, valid_indices)
        if size_errors := check_row_counts(_count_rows(groups, batch.bodies.size), self._limits):
            errors |= size_errors
            groups = self._build_groups(
                batch.bodies,
                {key: np.setdiff1d(each, [*size_errors]) for key, each in valid_indices.items()},
            )
        return self._read_rows(groups, batch.bodies.size).with_message_errors(errors)

    def _validate(self, batch: TypedBatch) -> tuple[dict[Descriptor, Ints], dict[int, str]]:
        """Return the indices of each type's valid messages, and the errors of all others."""
        bodies, errors = batch.bodies, dict(batch.errors)
        valid_indices, value_counts = {}, np.zeros(bodies.size, np.int64)
        for message_type, indices in batch.indices_by_type.items():
            type_errors, value_counts[indices] = validate_messages(
                message_type, bodies.take(indices)
            )
            valid_indices[message_type] = np.delete(indices, list(type_errors))
            for position, error in type_errors.items():
                index = int(indices[position])
                is_framed = (
                    message_type is self._type_source and not bodies.data[bodies.starts[index]]
                )
                errors[index] = error + _SCHEMA_ID_HINT * is_framed
        require_batch_within_limit(value_counts, _MAX_BATCH_VALUE_COUNT)
        return valid_indices, errors

    def _build_groups(
        self, bodies: BinaryArray, indices_by_type: Mapping[Descriptor, Ints]
    ) -> list[_Group]:
        groups = []
        for message_type, indices in indices_by_type.items():
            root = self._reader.build_root(message_type, bodies.take(indices))
            groups.append(_Group(indices, root, self._reader.find_rows(root)))
        return groups

    def _read_rows(self, groups: list[_Group], message_count: int) -> DecodedBatch:
        """A row of `input.rows` inherits each field that it lacks from its message."""
        row_counts = _count_rows(groups, message_count)
        first_rows, row_count = row_counts.cumsum() - row_counts, int(row_counts.sum())
        is_ignored = np.zeros(row_count, np.bool_)
        layers: dict[str, list[tuple[Ints, Column]]] = {path: [] for path in self._reader.paths}
        for indices, root, rows in groups:
            if rows is None:
                for path, column in self._reader.read_columns(root).items():
                    layers[path].append((first_rows[indices], column))
                continue
            parents = np.repeat(np.arange(len(indices)), row_counts[indices])
            row_indices = first_rows[indices][parents] + _rank_within_runs(row_counts[indices])
            is_element = rows.element_counts[parents] > 0
            is_ignored[row_indices] = ~is_element & rows.is_present[parents]
            for path, column in self._reader.read_columns(root).items():
                layers[path].append((row_indices, column.take(parents)))
            for path, column in self._reader.read_columns(rows.elements).items():
                layers[path].append((row_indices[is_element], column))
        columns = {path: overlay_columns(row_count, layers.pop(path)) for path in list(layers)}
        if all(group.rows is None for group in groups):
            return DecodedBatch(columns, {})
        message_indices = np.repeat(np.arange(message_count), row_counts)
        return DecodedBatch(columns, {}, message_indices, is_ignored)


def _count_rows(groups: list[_Group], message_count: int) -> Ints:
    row_counts = np.ones(message_count, np.int64)
    for indices, _, rows in groups:
        if rows is not None:
            row_counts[indices] = np.maximum(rows.element_counts, 1)
    return row_counts


def _rank_within_runs(run_lengths: Ints) -> Ints:
    ranks: Ints = np.arange(run_lengths.sum())
    return ranks - np.repeat(run_lengths.cumsum() - run_lengths, run_lengths)


def _convert_to_json(message_type: Descriptor, body: bytes) -> bytes:
    fields = json_format.MessageToDict(
        GetMessageClass(message_type).FromString(body),
        always_print_fields_with_no_presence=True,
        preserving_proto_field_name=True,
        descriptor_pool=message_type.file.pool,
        unquote_int64_if_possible=True,
    )
    if isinstance(fields, dict):  # The library lists last the fields that have their default.
        fields = {
            name: fields[name] for name in message_type.fields_by_name if name in fields
        } | fields
    return msgspec.json.encode(fields)
