"""Runs a task's backfill jobs, in turns with its live input."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from streamreg.config.root import ServiceConfig
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.batch_consumer import OffsetOutOfRangeError
from streamreg.core.allocator import release_freed_memory
from streamreg.core.arrays import Ints, Mask
from streamreg.pipeline.merged_batch import MergedBatch
from streamreg.pipeline.output_buffer import OutputBuffer
from streamreg.pipeline.processor import StreamProcessor
from streamreg.pipeline.watermarks import WatermarkUpdate
from streamreg.runtime.commands.backfill_job import BackfillJob, group_records
from streamreg.runtime.commands.backfill_reader import BackfillReader
from streamreg.runtime.commands.positions import InputPositions, compute_maximum, has_reached
from streamreg.state.command_state import Backfill
from streamreg.windows.base import NO_INDICES

log = logging.getLogger(__name__)

# A job attaches only in a turn that takes it to the live offsets, which needs at least one fetch.
_FINAL_TURN_OFFSET_COUNT, _FINAL_TURN_EXTENSION_SECONDS = 100_000, 0.5


class BackfillRunner:
    """The jobs of a task's shards. Those of a model that is not configured only wait."""

    def __init__(
        self,
        config: ServiceConfig,
        admin: KafkaAdmin,
        processor: StreamProcessor,
        shard_count: int,
        positions: InputPositions,
    ) -> None:
        self._config, self._admin, self._processor = config, admin, processor
        self._shard_count, self._positions = shard_count, positions
        self._has_other_models = len(processor.operators) > 1
        self.jobs: list[BackfillJob] = []
        self._waiting_records: list[tuple[int, Backfill]] = []
        self._reader: BackfillReader | None = None

    @property
    def detached_jobs(self) -> list[BackfillJob]:
        return [job for job in self.jobs if not job.is_attached]

    def close_reader(self) -> None:
        """Drop the buffered rows. The job's next turn fetches them again."""
        reader, self._reader = self._reader, None
        if reader:
            reader.close()

    def load_records(self, records: list[tuple[int, Backfill]]) -> None:
        """Replace the jobs by those of the (shard, record) pairs."""
        self.close_reader()
        models, index = self._processor.operators, self._processor.store.series_index
        self._waiting_records = [each for each in records if each[1].model not in models]
        self.jobs = [
            BackfillJob(group, index, self._shard_count, self._positions)
            for group in group_records([each for each in records if each[1].model in models])
        ]
        for job in self.jobs:
            self._clip_to_log(job)
            self._attach_if_caught_up(job)

    def export_records(self) -> list[tuple[int, Backfill]]:
        """Drop the finished jobs, and return a (shard, record) pair for all that remains."""
        self.jobs = [job for job in self.jobs if not job.is_finished]
        records = [pair for job in self.jobs for pair in job.export_records().items()]
        return self._waiting_records + records

    def filter_live_rows(self, batch: MergedBatch) -> None:
        for job in self.jobs:
            job.filter_live_rows(batch)

    def get_detached_series(self) -> dict[str, Ints]:
        """Return, by model, the series indices that timers and snapshots must skip."""
        parts = defaultdict(list)
        for job in self.detached_jobs:
            parts[job.model].append(job.list_series_indices())
        return {model: np.concatenate(indices) for model, indices in parts.items()}

    def get_lag_by_model(self) -> Counter[str]:
        """Return the number of offsets that each model's detached jobs have yet to read."""
        lag_by_model = Counter[str]()
        for job in self.detached_jobs:
            lag_by_model[job.model] += job.remaining_offset_count
        return lag_by_model

    def get_buffered_series_indices(self) -> Ints:
        return self._reader.merger.get_buffered_series_indices() if self._reader else NO_INDICES

    def find_suppressed_series(self, model: str, series_indices: Ints) -> Mask:
        """Return whether each series is before its `published_offsets`, and so has no outputs."""
        is_suppressed = np.zeros(len(series_indices), np.bool_)
        for job in self.jobs:
            if job.model == model and job.published_offsets:
                is_suppressed |= job.find_covered(series_indices)
        return is_suppressed

    def run_turn(self, deadline_seconds: float) -> Iterator[OutputBuffer]:
        """Advance a detached job until the monotonic deadline. The caller may commit at each yield.

        A job of some series goes before one of a whole model, which would keep it waiting.
        """
        job = min(self.detached_jobs, key=lambda each: each.settings.series is None)
        if job.remaining_offset_count < _FINAL_TURN_OFFSET_COUNT:
            deadline_seconds += _FINAL_TURN_EXTENSION_SECONDS
        try:
            while not job.is_attached and time.monotonic() < deadline_seconds:
                if job.published_offsets and has_reached(job.next_offsets, job.published_offsets):
                    self._end_published_rows(job)
                elif not self._attach_if_caught_up(job):
                    yield from self._process_next_rows(job)
        except OffsetOutOfRangeError:  # Retention has overtaken the reader.
            self.close_reader()
            self._clip_to_log(job)
        if job.is_attached:
            self.close_reader()
            release_freed_memory()  # The reader's buffers take up to about 100 MB.

    def _process_next_rows(self, job: BackfillJob) -> Iterator[OutputBuffer]:
        if self._reader is None or self._reader.job is not job:
            self.close_reader()
            self._reader = BackfillReader(self._config, job, self._processor.split_batch)
        merger = self._reader.merger
        merger.set_barrier(job.target_offsets)
        self._reader.buffer_next_batch()
        while batch := merger.pop_ready_batch(watermark_ns=0):
            outputs = self._processor.process_batch(
                batch._replace(is_reread=self._has_other_models, backfill=job.scope)
            )
            job.next_offsets = merger.processed_offsets
            yield self._select_new_outputs(job, outputs)
        job.next_offsets = merger.processed_offsets

    def _select_new_outputs(self, job: BackfillJob, outputs: OutputBuffer) -> OutputBuffer:
        if job.published_offsets:
            return OutputBuffer()
        if self._has_other_models:
            # A message is rejected or counted once, and the other models have had these.
            outputs.rejections, outputs.rejected_bytes, outputs.counters.duplicates = [], 0, 0
            outputs.counters.rejected.clear()
        return outputs

    def _end_published_rows(self, job: BackfillJob) -> None:
        """Repeat the timers that had fired, and forget the alerts, none of which was published."""
        operator = self._processor.operators[job.model]
        is_covered = job.find_covered(np.arange(self._processor.store.series_index.index_limit))
        other_indices = np.flatnonzero(~is_covered)
        watermark_ns = job.settings.published_watermark_ns
        operator.advance_watermark(WatermarkUpdate(watermark_ns, other_indices, is_caught_up=True))
        if job.settings.was_flushed:
            operator.flush_unscored_rows(np.flatnonzero(is_covered))
        if job.settings.has_scored_buffers:
            operator.mark_buffers_scored(np.flatnonzero(is_covered))
        operator.clear_alerts(np.flatnonzero(is_covered))
        job.published_offsets = None

    def _attach_if_caught_up(self, job: BackfillJob) -> bool:
        job.is_attached = job.published_offsets is None and not job.remaining_offset_count
        return job.is_attached

    def _clip_to_log(self, job: BackfillJob) -> None:
        start_offsets = self._admin.get_start_offsets(job.next_offsets)
        end_offsets = self._admin.get_end_offsets(job.next_offsets, include_open_transactions=True)
        lost_offset_count = sum(
            max(start_offsets[partition] - offset, 0)
            for partition, offset in job.next_offsets.items()
            if offset
        )
        if lost_offset_count:
            log.warning(
                "model %r: %d offsets were deleted before it had read them",
                job.model,
                lost_offset_count,
            )
        job.next_offsets = {
            partition: min(offset, end_offsets[partition])
            for partition, offset in compute_maximum(job.next_offsets, start_offsets).items()
        }
        if job.published_offsets:
            job.published_offsets = {
                partition: min(offset, end_offsets[partition])
                for partition, offset in job.published_offsets.items()
            }
