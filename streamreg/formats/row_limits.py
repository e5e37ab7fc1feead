"""Limits on what messages expand to, which bound the memory that decoding them takes.

A message is never split, because its rows share an offset and are committed together.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints
from streamreg.core.binary_arrays import BinaryArray
from streamreg.core.columns import DecodedBatch, OversizedMessageDetail, ValueKind
from streamreg.core.messages import MessageBatch
from streamreg.formats.decoder import Decoder

# A cell is one field of one row, and takes about 32 bytes until it has been validated.
MAX_MESSAGE_CELL_COUNT, MAX_BATCH_CELL_COUNT = 2**23, 2**19
# Text that rows inherit from their message is hashed and copied once for each row.
MAX_MESSAGE_TEXT_BYTES, MAX_BATCH_TEXT_BYTES = 64 * 2**20, 16 * 2**20
# A row's offset, timestamps and series take as much memory as this many fields.
_OVERHEAD_CELL_COUNT = 4


class OversizedBatchError(Exception):
    """A batch must be split before it is decoded."""

    def __init__(self, message_fractions: Floats) -> None:
        super().__init__(f"the batch is {message_fractions.sum():.1f} times the size limit")
        self.message_fractions = message_fractions  # of a batch's size limit, by message


class RowLimits(NamedTuple):
    """The limits for rows of `field_count` fields."""

    field_count: int

    @property
    def max_message_row_count(self) -> int:
        return MAX_MESSAGE_CELL_COUNT // (self.field_count + _OVERHEAD_CELL_COUNT)

    @property
    def max_batch_row_count(self) -> int:
        return max(MAX_BATCH_CELL_COUNT // (self.field_count + _OVERHEAD_CELL_COUNT), 1)


class RowLimitedDecoder(NamedTuple):
    """A Decoder that applies `limits` to the result of `count_rows` before it calls `decoder`."""

    decoder: Decoder
    count_rows: Callable[[BinaryArray], Ints]
    limits: RowLimits

    def decode(self, messages: MessageBatch) -> DecodedBatch:
        row_counts = self.count_rows(messages.values)
        if row_counts.max(initial=1) == 1:
            return self.decoder.decode(messages)
        errors = check_row_counts(row_counts, self.limits)
        return self.decoder.decode(clear_messages(messages, errors)).with_message_errors(errors)


def check_row_counts(row_counts: Ints, limits: RowLimits) -> dict[int, str]:
    """Return the error of each message with too many rows, and set its row count to 1.

    Raises OversizedBatchError if the other messages have too many together.
    """
    errors: dict[int, str] = {
        index: OversizedMessageDetail(
            f"the message has {row_counts[index]:,} rows, over the limit of "
            f"{limits.max_message_row_count:,} for {limits.field_count} fields; send fewer in each"
        )
        for index in np.flatnonzero(row_counts > limits.max_message_row_count).tolist()
    }
    row_counts[list(errors)] = 1
    require_batch_within_limit(row_counts, limits.max_batch_row_count)
    return errors


def require_batch_within_limit(message_sizes: Ints | Floats, max_batch_size: int) -> None:
    """Raise OversizedBatchError if several `message_sizes` sum to over `max_batch_size`."""
    if len(message_sizes) > 1 and message_sizes.sum() > max_batch_size:
        raise OversizedBatchError(message_sizes / max_batch_size)


def check_text_bytes(decoded: DecodedBatch) -> dict[int, str]:
    """Return the error of a message that is alone in `decoded` and over MAX_MESSAGE_TEXT_BYTES.

    Raises OversizedBatchError if several messages are over MAX_BATCH_TEXT_BYTES.
    """
    if decoded.message_indices is None:
        return {}
    row_bytes = np.zeros(len(decoded.message_indices), np.int64)
    for column in decoded.columns.values():
        if (is_text := column.has_kind(ValueKind.TEXT)).any():
            row_bytes += column.text_lengths * is_text
    if (total_bytes := row_bytes.sum()) <= MAX_BATCH_TEXT_BYTES:
        return {}
    require_batch_within_limit(
        np.bincount(decoded.message_indices, row_bytes), MAX_BATCH_TEXT_BYTES
    )
    detail = (
        f"the rows of the message have {total_bytes:,} bytes of text, with what they inherit "
        f"from it, over the limit of {MAX_MESSAGE_TEXT_BYTES // 2**20} MiB"
    )
    return {0: OversizedMessageDetail(detail)} if total_bytes > MAX_MESSAGE_TEXT_BYTES else {}


def clear_messages(messages: MessageBatch, errors: Mapping[int, str]) -> MessageBatch:
    """Return the batch with an empty key and value at each index in `errors`."""
    if not errors:
        return messages
    is_kept = np.ones(messages.size, np.bool_)
    is_kept[list(errors)] = False
    keys, values = (
        column._replace(lengths=column.lengths * is_kept)
        for column in (messages.keys, messages.values)
    )
    return messages._replace(keys=keys, values=values)
