"""Finds each message's type from the message indexes that follow its schema id.

They are zigzag varints: a count, and an index for each level of nesting. A count of 0 means [0].
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from google.protobuf.descriptor import Descriptor

from streamreg.core.arrays import Ints
from streamreg.core.binary_arrays import BinaryArray
from streamreg.formats.protobuf_compiler import InvalidSchemaError
from streamreg.formats.protobuf_schemas import find_message_type
from streamreg.formats.protobuf_wire import measure_message_indexes
from streamreg.formats.schema_framing import FramedBatch, group_strings

_MAX_INDEXES_BYTES = 256


class TypedBatch(NamedTuple):
    """Plain messages, with the ascending indices of each type's, and the others' errors."""

    bodies: BinaryArray
    indices_by_type: dict[Descriptor, Ints]
    errors: dict[int, str]


def assign_types(framed: FramedBatch) -> TypedBatch:
    """Return the bodies of `framed` without their message indexes."""
    bodies, errors = framed.bodies, dict(framed.errors)
    prefixes = bodies._replace(lengths=measure_message_indexes(bodies))
    parts_by_type = defaultdict(list)
    for schemas, message_indices, header_suffix in framed.groups:
        if header_suffix is None:
            indices_by_prefix = group_strings(prefixes, message_indices)
        else:
            prefixes.lengths[message_indices] = 0
            indices_by_prefix = {header_suffix: message_indices}
        for prefix, indices in indices_by_prefix.items():
            try:
                parts_by_type[find_message_type(schemas, _parse_indexes(prefix))].append(indices)
            except InvalidSchemaError as error:
                errors |= dict.fromkeys(indices.tolist(), str(error))
    return TypedBatch(
        BinaryArray(
            bodies.data, bodies.starts + prefixes.lengths, bodies.lengths - prefixes.lengths
        ),
        {key: np.sort(np.concatenate(parts)) for key, parts in parts_by_type.items()},
        errors,
    )


def _parse_indexes(content: bytes) -> list[int]:
    numbers, value, shift = [], 0, 0
    for byte in content if len(content) <= _MAX_INDEXES_BYTES else b"":
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append((value >> 1) ^ -(value & 1))
            value = shift = 0
    if shift or not numbers or numbers[0] != len(numbers) - 1:
        raise InvalidSchemaError(
            "not Protobuf: the message indexes after its schema id are invalid"
        )
    return numbers[1:] or [0]
