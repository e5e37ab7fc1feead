"""Decodes JSON that may come from Kafka Connect, whose converter writes decimals in base64."""

import string
from collections.abc import Sequence

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Ints, Mask
from streamreg.core.columns import Column, DecodedBatch, ValueKind
from streamreg.core.messages import MessageBatch
from streamreg.formats import connect_envelope
from streamreg.formats.decoder import Decoder

_IS_BASE64_BYTE = np.isin(
    np.arange(256), list(f"{string.ascii_letters}{string.digits}+/=".encode())
)
_BASE64_GROUP_BYTES = 4
_ENVELOPE_KEYS = (connect_envelope.PAYLOAD_KEY, *connect_envelope.ROW_KEYS)


class ConnectDecoder:
    """A Decoder that adds Connect's decimals to `json_decoder`.

    Only a batch in which a reading looks like base64 or is an object takes the slower path, which
    rewrites those messages and decodes the batch again.
    """

    def __init__(
        self, json_decoder: Decoder, reading_paths: Sequence[str], rows_path: str | None
    ) -> None:
        row_paths = [f"{rows_path}.{path}" for path in reading_paths] if rows_path else []
        self._json_decoder = json_decoder
        self._key_tree = connect_envelope.build_key_tree([*reading_paths, *row_paths])
        self._reading_paths = reading_paths if _has_envelope_key(self._key_tree) else ()

    def decode(self, messages: MessageBatch) -> DecodedBatch:
        decoded = self._json_decoder.decode(messages)
        masks = [
            _find_possible_decimals(column)
            for path in self._reading_paths
            if (column := decoded.columns[path]).kinds.max(initial=0) >= ValueKind.TEXT.value
        ]
        if not masks or not len(rows := np.flatnonzero(np.any(masks, axis=0))):
            return decoded
        if not _has_connect_key(messages.values.pack_bytes().tobytes()):
            return decoded
        indices = rows if decoded.message_indices is None else decoded.message_indices[rows]
        return self._json_decoder.decode(self._rewrite_messages(messages, np.unique(indices)))

    def _rewrite_messages(self, messages: MessageBatch, indices: Ints) -> MessageBatch:
        """Return `messages` with those at `indices` rewritten, if they may be Connect's."""
        rewriter = connect_envelope.DecimalRewriter(self._key_tree)
        contents = {
            index: rewriter.rewrite_message(content)
            for index, content in zip(
                indices.tolist(), messages.values.take(indices).to_list(), strict=True
            )
            if _has_connect_key(content)
        }
        sources = np.arange(messages.size)
        sources[list(contents)] = messages.size + np.arange(len(contents))
        parts = [messages.values, binary_arrays.from_list(list(contents.values()))]
        return messages._replace(values=binary_arrays.concatenate(parts).take(sources))


def _has_envelope_key(key_tree: connect_envelope.KeyTree) -> bool:
    return any(key in _ENVELOPE_KEYS or _has_envelope_key(each) for key, each in key_tree.items())


def _has_connect_key(content: bytes) -> bool:
    """A backslash follows the key in a string that holds JSON."""
    return any(key in content for key in (b'"schema"', b'"op"', b'"schema\\', b'"op\\'))


def _find_possible_decimals(column: Column) -> Mask:
    """Return the mask of the objects, and of the texts that have base64's length and start."""
    is_possible = column.has_kind(ValueKind.OBJECT)
    rows = np.flatnonzero(column.has_kind(ValueKind.TEXT))
    lengths = column.text_lengths[rows]
    rows = rows[(lengths > 0) & (lengths % _BASE64_GROUP_BYTES == 0)]
    for offset in range(_BASE64_GROUP_BYTES):
        rows = rows[_IS_BASE64_BYTE[column.text_data[column.integers[rows] + offset]]]
    is_possible[rows] = True
    return is_possible
