"""Splits Confluent's wire format into the writer schema and the body of each key or value."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple, Protocol

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Ints, Mask
from streamreg.core.binary_arrays import BinaryArray
from streamreg.core.columns import DecodedBatch
from streamreg.core.messages import MessageBatch
from streamreg.formats.decoder import Decoder
from streamreg.formats.headers import read_header
from streamreg.formats.schema_cache import Schemas
from streamreg.formats.schema_registry import REFERENCE_BYTES_BY_MARKER, SchemaRegistry

_PREFIX_BYTES = 5  # byte 0 and a schema id


class SchemaGroup(NamedTuple):
    """The messages of a batch that have one writer schema."""

    schemas: Schemas
    message_indices: Ints
    header_suffix: bytes | None  # what follows the schema id, if that is in a header

    @property
    def schema_type(self) -> str:
        return self.schemas[-1].schema_type


class FramedBatch(NamedTuple):
    """Keys or values without their schema ids. `errors` is keyed by message index."""

    bodies: BinaryArray
    groups: list[SchemaGroup]
    errors: dict[int, str]


class SchemaDecoder(Decoder, Protocol):
    """A Decoder for a format with writer schemas."""

    def decode_framed(self, messages: MessageBatch, framed: FramedBatch) -> DecodedBatch:
        """Like `decode`, but for the bodies of `framed`. A message in no group has no fields."""

    def to_json(self, messages: MessageBatch) -> tuple[BinaryArray, dict[int, str]]:
        """Return each message as JSON with all fields, and the errors by index."""


def resolve_values(messages: MessageBatch, registry: SchemaRegistry) -> FramedBatch:
    """Group the values by schema. One of another type than the registry's format is an error."""
    framed = resolve_schemas(messages, "value", messages.values.lengths >= 0, registry)
    schema_type = registry.format_name.upper()
    for group in framed.groups:
        if group.schema_type != schema_type:
            error = f"not {registry.format_name}: its schema has the type {group.schema_type:.20}"
            framed.errors.update(dict.fromkeys(group.message_indices.tolist(), error))
    return select_schema_type(framed, schema_type)


def resolve_keys(messages: MessageBatch, registry: SchemaRegistry) -> FramedBatch:
    """Group by schema the keys that have a schema id."""
    keys = messages.keys
    has_schema_id = keys.lengths >= _PREFIX_BYTES
    has_schema_id[has_schema_id] = keys.data[keys.starts[has_schema_id]] == 0
    has_header = read_header(messages.headers, "__key_schema_id").lengths >= 0
    has_schema_id |= has_header & (keys.lengths >= 0)
    return resolve_schemas(messages, "key", has_schema_id, registry)


def select_schema_type(framed: FramedBatch, schema_type: str) -> FramedBatch:
    """Return `framed` with only the groups of `schema_type`."""
    return framed._replace(
        groups=[group for group in framed.groups if group.schema_type == schema_type]
    )


def group_strings(strings: BinaryArray, indices: Ints) -> dict[bytes, Ints]:
    """Return `indices` divided by their value in `strings`, which must not be null there."""
    if not len(indices):
        return {}
    selected = strings.take(indices)
    first_string = selected.get_bytes(0) or b""
    if binary_arrays.match_string(selected, first_string).all():
        return {first_string: indices}
    positions_by_string = defaultdict(list)
    for position, string in enumerate(selected.to_list()):
        positions_by_string[string].append(position)
    return {string: indices[positions] for string, positions in positions_by_string.items()}


def resolve_schemas(
    messages: MessageBatch,
    part: Literal["key", "value"],
    is_selected: Mask,
    registry: SchemaRegistry,
) -> FramedBatch:
    """Group the selected keys or values by schema. The bodies of the others are empty."""
    contents = messages.keys if part == "key" else messages.values
    headers = read_header(messages.headers, f"__{part}_schema_id")
    has_header = headers.lengths >= 0
    prefix_lengths = np.clip(contents.lengths, 0, _PREFIX_BYTES) * ~has_header
    prefixes = contents._replace(lengths=prefix_lengths)
    body_lengths = (np.maximum(contents.lengths, 0) - prefix_lengths) * is_selected
    bodies = BinaryArray(contents.data, contents.starts + prefix_lengths, body_lengths)
    groups, errors = [], dict[int, str]()
    for topic, is_in_topic in _iter_topic_masks(messages):
        # Each is a schema reference, the rest of its header, and message indices.
        entries: list[tuple[bytes, bytes | None, Ints]] = []
        indices = np.flatnonzero(is_selected & is_in_topic)
        for prefix, members in group_strings(prefixes, indices[~has_header[indices]]).items():
            entries.append((prefix, None, members))
        for header, members in group_strings(headers, indices[has_header[indices]]).items():
            length = REFERENCE_BYTES_BY_MARKER.get(header[:1], 0)
            entries.append((header[:length], header[length:], members))
        reference_counts: Counter[bytes] = Counter()
        for reference, _, members in entries:
            reference_counts[reference] += len(members)
        schemas, reference_errors = registry.get_schemas(reference_counts, f"{topic}-{part}")
        for reference, header_suffix, members in entries:
            if reference in schemas:
                groups.append(SchemaGroup(schemas[reference], members, header_suffix))
            else:
                errors |= dict.fromkeys(members.tolist(), reference_errors[reference])
    return FramedBatch(bodies, groups, errors)


def _iter_topic_masks(messages: MessageBatch) -> Iterator[tuple[str, Mask]]:
    topics = [each.topic_partition.topic for each in messages.partition_ranges]
    message_counts = [each.message_count for each in messages.partition_ranges]
    for topic in dict.fromkeys(topics):
        yield topic, np.repeat([other == topic for other in topics], message_counts)
