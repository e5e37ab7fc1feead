"""Reads retained input again, outside the consumer group, for one backfill job."""

import contextlib
from collections.abc import Callable

from streamreg.config.root import ServiceConfig
from streamreg.config.validation_spec import build_validation_spec
from streamreg.connectors.kafka.batch_consumer import BatchConsumer, limit_partition_fetches
from streamreg.connectors.kafka.polled_batches import PollQueue
from streamreg.pipeline.decode_pool import DecodePool
from streamreg.pipeline.observations import UNCOUNTED_OFFSET, ObservationBatch, PartitionSlice
from streamreg.pipeline.partition_buffer import compute_buffer_fractions
from streamreg.pipeline.partition_merger import PartitionMerger
from streamreg.runtime.commands.backfill_job import BackfillJob

_POLL_TIMEOUT_SECONDS = 0.02
_MAX_FETCH_WAIT_MS = 20  # A request that waits for one partition delays those that resume.


class BackfillReader(contextlib.ExitStack):
    """Fills `merger` with the job's rows. It reads every partition, so it needs no peer."""

    def __init__(
        self,
        config: ServiceConfig,
        job: BackfillJob,
        split_batch: Callable[[ObservationBatch], list[PartitionSlice]],
    ) -> None:
        super().__init__()
        self.job, self._split_batch = job, split_batch
        self.merger, self._polls = PartitionMerger(job.next_offsets), PollQueue()
        settings = limit_partition_fetches(config.kafka, len(job.next_offsets))
        self._consumer = BatchConsumer(
            config.kafka, fetch_max_wait_ms=_MAX_FETCH_WAIT_MS, **settings
        )
        self.callback(self._consumer.close)
        self._consumer.assign(job.next_offsets)
        self._decode_pool = self.enter_context(DecodePool(build_validation_spec(config)))

    def buffer_next_batch(self) -> None:
        """Add a batch to the merger, or else wait briefly for one to be fetched."""
        merger, pool = self.merger, self._decode_pool
        pool.skipped_partitions = merger.full_partitions - merger.required_partitions
        self._consumer.set_paused_partitions(pool.skipped_partitions)
        if not self._polls.count_readable(pool.skipped_partitions):
            timeout_seconds = 0 if pool.has_pending else _POLL_TIMEOUT_SECONDS
            self._polls.append_poll(self._consumer.poll(timeout_seconds))
        while not pool.is_full and (messages := self._polls.pop_batch(pool.skipped_partitions)):
            pool.submit_batch(messages)
        if pool.has_pending:
            self._buffer_batch(pool.pop_batch())

    def _buffer_batch(self, batch: ObservationBatch) -> None:
        batch = self.job.select_candidates(batch)
        slices = self._split_batch(batch)
        for partition_slice in slices:
            self.job.drop_other_series(partition_slice)
        fractions = compute_buffer_fractions(batch)
        self.merger.add_slices(
            each._replace(buffer_fraction=fraction, first_counted_offset=UNCOUNTED_OFFSET)
            for each, fraction in zip(slices, fractions, strict=True)
        )
