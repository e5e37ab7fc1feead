"""Reads a file as `writeDelimitedTo` writes it: each message after its length, as a varint."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from streamreg.core.binary_arrays import BinaryArray, as_byte_array
from streamreg.core.errors import StreamregError
from streamreg.core.messages import BATCH_BYTES, MessageBatch, TopicPartition, build_message_batch
from streamreg.formats.protobuf_wire import MAX_VARINT_BYTES, find_delimited_messages

MAX_DELIMITED_BYTES = 64 * 2**20
_FORMAT_HINT = "each Protobuf message in a file must follow its length, as a varint"


def read_delimited_messages(
    file: BinaryIO, name: str, record_timestamp_ms: int
) -> Iterator[MessageBatch]:
    """Yield batches of the messages, numbered from 1. Raises StreamregError if one is cut off."""
    first_number, remainder = 1, b""
    while content := file.read(max(BATCH_BYTES, len(remainder))):
        data = as_byte_array(remainder + content)
        starts, lengths = np.empty((2, len(data)), np.int64)
        count, end = find_delimited_messages(data, starts, lengths)
        if count:
            values = BinaryArray(data, starts[:count].copy(), lengths[:count].copy())
            yield build_message_batch(
                values, TopicPartition(name, 0), first_number, record_timestamp_ms
            )
        first_number, remainder = first_number + count, data[end:].tobytes()
        if len(remainder) > MAX_DELIMITED_BYTES + MAX_VARINT_BYTES:
            raise StreamregError(
                f"{name}, message {first_number}: longer than the limit of "
                f"{MAX_DELIMITED_BYTES // 2**20} MiB; {_FORMAT_HINT}"
            )
    if remainder:
        raise StreamregError(f"{name}, message {first_number}: cut off; {_FORMAT_HINT}")
