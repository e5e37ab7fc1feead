"""Decodes Avro in Confluent's wire format.

Each message is read with its writer schema and fields are matched by name, so schemas may evolve. A
logical timestamp becomes ISO 8601 text, and so needs no `time_unit`.
"""

from collections.abc import Iterable

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.binary_arrays import BinaryArray, as_byte_array
from streamreg.core.columns import DecodedBatch, OversizedMessageDetail
from streamreg.core.messages import MessageBatch
from streamreg.formats.avro_schemas import FieldSelection
from streamreg.formats.avro_transcoding import MAX_OUTPUT_BYTES, transcode_to_json_lines
from streamreg.formats.decoder import Decoder
from streamreg.formats.field_paths import list_path_alternatives
from streamreg.formats.row_limits import OversizedBatchError
from streamreg.formats.schema_framing import FramedBatch, resolve_values
from streamreg.formats.schema_registry import SchemaRegistry
from streamreg.formats.spec import FormatSpec
from streamreg.formats.workers import WorkerPool

_MIN_WORKER_MESSAGE_COUNT = 500
# Of the messages after an early end of the output, whose sizes are only estimated.
_MAX_PART_COUNT = 64


class AvroDecoder:
    """A SchemaDecoder that transcodes Avro to JSON and passes it to `json_decoder`."""

    def __init__(self, spec: FormatSpec, json_decoder: Decoder, workers: WorkerPool) -> None:
        assert spec.schema_registry is not None
        self._registry = SchemaRegistry(spec.schema_registry, "Avro")
        self._json_decoder, self._workers = json_decoder, workers
        self._unwraps_record = spec.unwraps_record
        paths = [*spec.paths, *filter(None, [spec.rows_path])]
        selection = FieldSelection(
            used_names=frozenset(key for keys in _list_keys(paths) for key in keys),
            reading_names=frozenset(keys[-1] for keys in _list_keys(spec.reading_paths) if keys),
        )
        self._selection = None if spec.unwraps_record else selection

    def decode(self, messages: MessageBatch) -> DecodedBatch:
        return self.decode_framed(messages, resolve_values(messages, self._registry))

    def decode_framed(self, messages: MessageBatch, framed: FramedBatch) -> DecodedBatch:
        lines, errors = self._transcode(framed, self._selection)
        return self._json_decoder.decode(messages._replace(values=lines)).with_message_errors(
            errors
        )

    def to_json(self, messages: MessageBatch) -> tuple[BinaryArray, dict[int, str]]:
        return self._transcode(resolve_values(messages, self._registry), None)

    def _transcode(
        self, framed: FramedBatch, selection: FieldSelection | None
    ) -> tuple[BinaryArray, dict[int, str]]:
        bodies = framed.bodies
        schema_indices = np.full(bodies.size, -1)
        for schema_index, group in enumerate(framed.groups):
            schema_indices[group.message_indices] = schema_index
        arguments = (
            bodies.pack_bytes().data,
            bodies.lengths.tolist(),
            schema_indices.tolist(),
            [tuple(dict.fromkeys(each.text for each in group.schemas)) for group in framed.groups],
            selection,
            self._unwraps_record,
        )
        if bodies.size >= _MIN_WORKER_MESSAGE_COUNT:
            text, (errors, size_errors) = self._workers.call_with_copy(
                transcode_to_json_lines, *arguments
            )
        else:
            text, (errors, size_errors) = transcode_to_json_lines(*arguments)
        lines = binary_arrays.split_lines(as_byte_array(text))
        if remaining_count := bodies.size - lines.size:
            fractions = lines.lengths / MAX_OUTPUT_BYTES
            estimate = min(float(fractions.mean()), _MAX_PART_COUNT / remaining_count)
            raise OversizedBatchError(np.append(fractions, np.full(remaining_count, estimate)))
        errors |= {row: OversizedMessageDetail(error) for row, error in size_errors.items()}
        return lines, errors | framed.errors


def _list_keys(paths: Iterable[str]) -> list[list[str]]:
    """Return the keys, without array indices, of each meaning of `paths`."""
    return [
        [step for step in steps if isinstance(step, str)]
        for path in paths
        for steps in list_path_alternatives(path)
    ]
