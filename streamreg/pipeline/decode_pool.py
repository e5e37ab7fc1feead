"""Decodes and validates batches concurrently, and returns them in submission order."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence, Set
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.messages import BATCH_BYTES, MAX_BATCH_BYTES, MessageBatch, TopicPartition
from streamreg.core.resource_limits import get_cpu_count
from streamreg.formats.message_decoder import MessageDecoder
from streamreg.formats.row_limits import OversizedBatchError, RowLimits
from streamreg.formats.workers import WorkerPool
from streamreg.pipeline.observations import ObservationBatch
from streamreg.pipeline.validation_spec import ValidationSpec
from streamreg.pipeline.validator import MessageValidator
from streamreg.reporting.rejections import MAX_PAYLOAD_BYTES

# More workers would exceed the throughput of the single thread that fetches and updates state.
_MAX_WORKER_COUNT = 4
# Each message may become a rejection, which takes about 1 KB.
_MAX_BATCH_MESSAGE_COUNT = 2**15
# Past this size of the queue, no partition is skipped.
_MAX_PENDING_BYTES = 128 * 2**20
# A model's masks take 2 bytes a row, and a JSON path is written out for each row.
_MODELS_PER_FIELD, _PATH_BYTES_PER_FIELD = 16, 16


@dataclass(eq=False)
class _PendingBatch:
    messages: MessageBatch
    future: Future[ObservationBatch] | None = None

    @property
    def estimated_bytes(self) -> int:
        return self.messages.buffer_bytes + (BATCH_BYTES if self.future else 0)


class DecodePool:
    """A FIFO queue of batches that threads and worker processes decode and validate.

    One thread submits and pops. It bounds memory by calling `pop_batch` whenever `is_full`.
    Popping every finished batch instead would leave the workers idle while those are processed.

    A batch with too many rows is split between messages. A part with one message, which may be
    far larger than any other, is decoded only when it is popped.
    """

    def __init__(self, spec: ValidationSpec) -> None:
        worker_count = min(get_cpu_count(), _MAX_WORKER_COUNT)
        limits = RowLimits(_count_fields(spec))
        self._max_message_count = min(limits.max_batch_row_count, _MAX_BATCH_MESSAGE_COUNT)
        self._workers = WorkerPool(worker_count)
        self.decoder = MessageDecoder(spec.format, self._workers, limits)
        self.validator = MessageValidator(spec)
        # The caller's thread is the bottleneck, so it keeps a core, and decodes when it would wait.
        self._executor = ThreadPoolExecutor(max(worker_count - 1, 1), "decode")
        self._capacity = worker_count + 1
        self._pending: deque[_PendingBatch] = deque()
        # The batches of these partitions stay in the queue, and those of others overtake them.
        self.skipped_partitions: Set[TopicPartition] = frozenset()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._executor.shutdown(cancel_futures=True)
        self._workers.close()

    @property
    def has_pending(self) -> bool:
        """Whether `pop_batch` has a batch to return."""
        return bool(self._list_eligible_batches())

    @property
    def is_full(self) -> bool:
        """Whether a batch should be popped before the next is submitted."""
        batches = self._list_eligible_batches()
        return (
            len(batches) > self._capacity
            or sum(each.messages.buffer_bytes for each in batches)
            > self._capacity * MAX_BATCH_BYTES
        )

    def decode_batch(self, messages: MessageBatch) -> ObservationBatch:
        """Decode and validate `messages` on the calling thread, bypassing the queue.

        Raises OversizedBatchError if there are several messages, and they expand to too many rows.
        """
        decoded = self.decoder.decode(messages)
        batch = self.validator.validate_batch(_truncate_large_messages(messages), decoded)
        return batch._replace(messages=_drop_unquoted_columns(batch.messages))

    def decode_batches(self, batches: Iterable[MessageBatch]) -> Iterator[ObservationBatch]:
        """Pass all of `batches` through the queue."""
        for messages in batches:
            self.submit_batch(messages)
            while self.is_full:
                yield self.pop_batch()
        while self.has_pending:
            yield self.pop_batch()

    def submit_batch(self, messages: MessageBatch) -> None:
        """Queue `messages` for decoding. Does not block."""
        parts = [messages]
        if messages.size > self._max_message_count:
            parts = messages.split(np.full(messages.size, 1 / self._max_message_count))
        self._pending.extend(map(_PendingBatch, parts))
        self._start_decoding()

    def pop_batch(self) -> ObservationBatch:
        """Block until the oldest pending batch is ready, and return it or raise its exception."""
        while True:
            self._start_decoding()
            index = self._pending.index(batch := self._list_eligible_batches()[0])
            del self._pending[index]
            while batch.future and not batch.future.done() and self._steal_batch():
                pass
            try:
                return batch.future.result() if batch.future else self.decode_batch(batch.messages)
            except OversizedBatchError as error:
                for part in reversed(batch.messages.split(error.message_fractions)):
                    self._pending.insert(index, _PendingBatch(part))

    def _start_decoding(self) -> None:
        for batch in islice(self._list_eligible_batches(), self._capacity + 1):
            if batch.future is None and batch.messages.size > 1:
                batch.future = self._executor.submit(self._decode_for_future, batch.messages)

    def _steal_batch(self) -> bool:
        """Decode the newest queued batch on this thread. Return False if all have been started."""
        for batch in reversed(self._pending):
            if batch.future and batch.future.cancel():
                batch.future = Future()
                try:
                    batch.future.set_result(self._decode_for_future(batch.messages))
                except Exception as error:  # It is raised when the batch is popped.
                    batch.future.set_exception(error)
                return True
        return False

    def _decode_for_future(self, messages: MessageBatch) -> ObservationBatch:
        try:
            return self.decode_batch(messages)
        except OversizedBatchError as error:
            message_fractions = error.message_fractions
        # A future keeps its traceback, whose frames would keep the decoded columns in memory.
        raise OversizedBatchError(message_fractions)

    def _list_eligible_batches(self) -> Sequence[_PendingBatch]:
        """Return the batches with a partition that is not skipped, and their predecessors."""
        if (
            not self.skipped_partitions
            or sum(batch.estimated_bytes for batch in self._pending) > _MAX_PENDING_BYTES
        ):
            return self._pending
        skipped, batches = set(self.skipped_partitions), []
        for batch in reversed(self._pending):
            partitions = {each.topic_partition for each in batch.messages.partition_ranges}
            if not partitions <= skipped:
                batches.append(batch)
                skipped -= partitions
        return batches[::-1]


def _count_fields(spec: ValidationSpec) -> int:
    """Return the width of a row. With `input.readings`, each reading has a column as well."""
    return (
        sum(1 + len(path.encode()) // _PATH_BYTES_PER_FIELD for path in spec.format.paths)
        + (len(spec.field_paths) if spec.long_format else 0)
        + len(spec.models) // _MODELS_PER_FIELD
    )


def _drop_unquoted_columns(messages: MessageBatch) -> MessageBatch:
    """Replace the headers and the timestamps by nulls that take no memory."""
    nulls = np.broadcast_to(np.int64(-1), messages.size)
    headers = messages.values._replace(starts=nulls, lengths=nulls)
    return messages._replace(headers=headers, record_timestamps_ms=nulls)


def _truncate_large_messages(messages: MessageBatch) -> MessageBatch:
    """Keep only what a rejection would quote, if that frees most of the batch's memory."""
    if messages.buffer_bytes <= 4 * MAX_PAYLOAD_BYTES * messages.size:
        return messages
    keys, values = (
        binary_arrays.concatenate(
            [column._replace(lengths=np.minimum(column.lengths, MAX_PAYLOAD_BYTES + 1))]
        )
        for column in (messages.keys, messages.values)
    )
    return messages._replace(keys=keys, values=values)
