"""Decodes whole Kafka records: the value in its format, and the key, topic and headers."""

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.columns import Column, DecodedBatch, OversizedMessageDetail, build_text_column
from streamreg.core.messages import MessageBatch
from streamreg.formats.decoder_factory import build_value_decoder
from streamreg.formats.field_paths import HEADER_PREFIX, TOPIC_PATH
from streamreg.formats.headers import read_header
from streamreg.formats.message_keys import KeyDecoder
from streamreg.formats.row_limits import RowLimits, check_text_bytes, clear_messages
from streamreg.formats.spec import FormatSpec
from streamreg.formats.workers import WorkerPool

# Limit on key plus value. A broker's default limit is 1 MB for each batch, after compression.
MAX_MESSAGE_BYTES = 8 * 2**20


class MessageDecoder:
    """A Decoder for `spec` that also enforces the size limits and adds the envelope fields."""

    def __init__(self, spec: FormatSpec, workers: WorkerPool, limits: RowLimits) -> None:
        self.value_decoder = build_value_decoder(spec, workers, limits)
        self._key_decoder, self._paths = KeyDecoder(spec, workers, limits), spec.paths

    def decode(self, messages: MessageBatch) -> DecodedBatch:
        decoded = self._decode_except(messages, _check_message_bytes(messages))
        size_errors = check_text_bytes(decoded)
        return self._decode_except(messages, size_errors) if size_errors else decoded

    def _decode_except(self, messages: MessageBatch, size_errors: dict[int, str]) -> DecodedBatch:
        messages = clear_messages(messages, size_errors)
        decoded = self.value_decoder.decode(messages)
        columns, message_indices = dict(decoded.columns), decoded.message_indices
        key_columns, key_errors = self._key_decoder.decode(messages)
        for path, column in (key_columns | self._decode_topic_and_headers(messages)).items():
            columns[path] = column if message_indices is None else column.take(message_indices)
        errors = key_errors | messages.get_read_errors() | size_errors
        return decoded._replace(columns=columns).with_message_errors(errors)

    def _decode_topic_and_headers(self, messages: MessageBatch) -> dict[str, Column]:
        """Return columns with one row for each message."""
        columns = {}
        for path in self._paths:
            if path == TOPIC_PATH:
                columns[path] = _build_topic_column(messages)
            elif path.startswith(HEADER_PREFIX):
                header_name = path.removeprefix(HEADER_PREFIX)
                columns[path] = build_text_column(read_header(messages.headers, header_name))
        return columns


def _build_topic_column(messages: MessageBatch) -> Column:
    ranges = messages.partition_ranges
    topics = binary_arrays.from_list([each.topic_partition.topic.encode() for each in ranges])
    range_indices = np.repeat(np.arange(len(ranges)), [each.message_count for each in ranges])
    return build_text_column(topics.take(range_indices))


def _check_message_bytes(messages: MessageBatch) -> dict[int, str]:
    """Return the error of each message over MAX_MESSAGE_BYTES, by index."""
    keys, values = messages.keys, messages.values
    if keys.lengths.max(initial=0) + values.lengths.max(initial=0) <= MAX_MESSAGE_BYTES:
        return {}
    sizes = np.maximum(keys.lengths, 0) + np.maximum(values.lengths, 0)
    is_within_limit, limit = sizes <= MAX_MESSAGE_BYTES, f"{MAX_MESSAGE_BYTES // 2**20} MiB"
    return {
        index: OversizedMessageDetail(
            f"the message has {sizes[index]:,} bytes, over the limit of {limit}"
        )
        for index in np.flatnonzero(~is_within_limit).tolist()
    }
