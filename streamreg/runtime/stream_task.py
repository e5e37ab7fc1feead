"""The processing loop of one assignment: poll, process and commit.

Between commits, memory is ahead of the state topic. So any error ends the task, and the next task
restores the last commit.
"""

import logging
import math
import time

import numpy as np

from streamreg.connectors.kafka.group import GroupAssignment, GroupMember
from streamreg.core.allocator import release_freed_memory
from streamreg.core.arrays import Ints
from streamreg.pipeline.output_buffer import OutputBuffer
from streamreg.pipeline.snapshot_emitter import SnapshotEmitter
from streamreg.pipeline.watermarks import WatermarkTracker, WatermarkUpdate
from streamreg.reporting.snapshot_sequence import SnapshotSequence
from streamreg.runtime.checkpoint import CheckpointCoordinator, CheckpointOffsets
from streamreg.runtime.commands.coordinator import CommandCoordinator
from streamreg.runtime.commit_scheduler import (
    MAX_COMMIT_INTERVAL_SECONDS,
    CommitScheduler,
    exceeds_buffer_limits,
    get_snapshot_limit,
)
from streamreg.runtime.complete_time import CompleteTimeTracker
from streamreg.runtime.health import LifecycleState
from streamreg.runtime.input_processor import InputProcessor
from streamreg.runtime.offset_tracker import Offsets
from streamreg.runtime.restore import RestoredState
from streamreg.runtime.task_monitor import TaskMonitor

log = logging.getLogger(__name__)

# Once caught up, messages accumulate between refreshes of the end offsets, which saves CPU time.
_REFRESH_INTERVAL_SECONDS, _IDLE_SLEEP_SECONDS = 0.1, 0.02
# A backfill and the live input take turns of this length, unless the live input has no lag.
_BACKFILL_TURN_SECONDS = 0.2
# Once caught up, the heap's free memory is returned this often. A backlog leaves hundreds of MB.
_TRIM_INTERVAL_SECONDS = 10.0
# From this fraction of the series limit, a forwarded row may be rejected for exceeding it.
_SERIES_LIMIT_MARGIN_FRACTION = 0.9


class StreamTask:
    """Passes merged batches to the stream processor, and commits its outputs and state."""

    def __init__(
        self,
        member: GroupMember,
        assignment: GroupAssignment,
        restored: RestoredState,
        input_processor: InputProcessor,
        coordinator: CheckpointCoordinator,
        commands: CommandCoordinator,
        monitor: TaskMonitor,
        output_interval_seconds: float,
        silence_grace_seconds: float,
    ) -> None:
        self._member, self._assignment = member, assignment
        self._processor, self._changelog = restored.processor, restored.changelog
        self._needs_early_commit = restored.needs_early_commit
        self._outputs = restored.outputs  # not yet passed to a commit
        self._input, self._merger = input_processor, input_processor.merger
        self._coordinator, self._monitor = coordinator, monitor
        self._commands, self._backfills = commands, commands.backfills
        self._next_backfill_seconds = self._next_trim_seconds = 0.0
        self._emitter = SnapshotEmitter(self._processor, output_interval_seconds)
        self._scheduler = CommitScheduler(output_interval_seconds)
        self._watermarks = WatermarkTracker(commands.restored_kafka_time_ns)
        self._complete_time = CompleteTimeTracker()
        self._next_refresh_seconds = time.monotonic() + _REFRESH_INTERVAL_SECONDS
        self._timers_start_seconds = time.monotonic() + silence_grace_seconds
        self._report_running_backfills()
        self._apply_backpressure()

    @property
    def phase(self) -> LifecycleState:
        return LifecycleState.RUNNING if self._input.is_fetching else LifecycleState.RESTORING

    def run_once(self) -> None:
        """Poll once, process the batches that are ready, and commit if a commit is due."""
        wake_seconds = self._scheduler.due_seconds
        if self._merger.needs_new_barrier:
            wake_seconds = min(wake_seconds, self._next_refresh_seconds)
        is_backfilling = bool(self._backfills.detached_jobs)
        self._input.poll(0 if is_backfilling else max(wake_seconds - time.monotonic(), 0))
        if self._member.assignment is not self._assignment:
            self._coordinator.wait_for_commit()
            return

        self._outputs.counters.forwarded += self._input.buffer_polled_input()
        self._input.buffer_peer_input()
        self._process_ready_batches()
        self._apply_backpressure()
        if is_backfilling:
            self._run_backfill_turn()
        has_backlog = self._input.has_backlog
        if not has_backlog:
            self._scheduler.end_backlog()
        if not has_backlog or self._coordinator.has_finished_commit:
            self._coordinator.wait_for_commit()

        now_seconds = time.monotonic()
        if now_seconds >= self._scheduler.due_seconds:
            self._advance_barrier()
            self._monitor.run_checks(now_seconds)
            self._run_periodic_commit(now_seconds)
        elif self._merger.needs_new_barrier and (
            has_backlog or now_seconds >= self._next_refresh_seconds
        ):
            self._advance_barrier()
        elif self._input.fetchable_lag == 0 and not is_backfilling:
            time.sleep(min(_IDLE_SLEEP_SECONDS, self._scheduler.due_seconds - now_seconds))

    def has_reached(self, stop_offsets: Offsets) -> bool:
        """Return whether all before `stop_offsets` is processed here and committed by the peers."""
        return self._input.has_reached(stop_offsets) and not self._backfills.detached_jobs

    def finish_input(self) -> None:
        """Treat the input as ended, and publish every resulting output."""
        self._advance_barrier()
        self._advance_watermark(is_end_of_input=True)
        self.flush(math.inf)

    def flush(self, deadline_seconds: float) -> None:
        """Commit the fetched input, then publish pending snapshots until the monotonic deadline."""
        self._outputs.counters.forwarded += self._input.drain_decode_pool()
        self._input.buffer_peer_input()
        self._process_ready_batches()
        self._advance_barrier()
        self._start_commit(self._collect_snapshots(time.monotonic(), ignore_interval=True))
        while self._emitter.has_more and (now_seconds := time.monotonic()) < deadline_seconds:
            self._start_commit(self._collect_snapshots(now_seconds, ignore_interval=True))
        self._coordinator.wait_for_commit()

    def _process_ready_batches(self) -> None:
        watermarks = self._watermarks
        # A transaction's rows arrive when it ends, so its duration is not their series' silence.
        is_delayed = bool(self._input.end_offsets.transactional_partitions)
        min_time_ns = watermarks.get_kafka_time() if is_delayed else watermarks.watermark_ns
        while batch := self._merger.pop_ready_batch(min_time_ns):
            self._backfills.filter_live_rows(batch)
            outputs = self._processor.process_batch(batch)
            for each in batch.slices:
                watermarks.record_processed(
                    each.partition,
                    each.batch.record_timestamps_ns[each.rows],
                    each.series_indices[each.rows],
                )
            self._buffer_outputs(outputs)

    def _run_backfill_turn(self) -> None:
        now_seconds = time.monotonic()
        if now_seconds >= self._scheduler.due_seconds:
            # A due commit goes first, but with many snapshots waiting one is always due.
            is_due = now_seconds >= self._next_backfill_seconds + MAX_COMMIT_INTERVAL_SECONDS / 2
        else:
            is_due = now_seconds >= self._next_backfill_seconds or self._input.fetchable_lag == 0
        if is_due:
            for outputs in self._backfills.run_turn(now_seconds + _BACKFILL_TURN_SECONDS):
                self._buffer_outputs(outputs)
            self._report_running_backfills()
            self._next_backfill_seconds = time.monotonic() + _BACKFILL_TURN_SECONDS

    def _report_running_backfills(self) -> None:
        self._processor.set_running_backfills([job.scope for job in self._backfills.detached_jobs])

    def _buffer_outputs(self, outputs: OutputBuffer) -> None:
        """Keep `outputs` for the next commit, and start that early if much is uncommitted."""
        self._outputs.extend(outputs)
        if self._needs_early_commit() or exceeds_buffer_limits(
            self._outputs, self._changelog.dirty_bytes, self._coordinator.dirty_byte_limit
        ):
            self._start_commit(SnapshotSequence())

    def _advance_barrier(self) -> None:
        self._input.refresh_end_offsets()
        self._next_refresh_seconds = time.monotonic() + _REFRESH_INTERVAL_SECONDS
        self._process_ready_batches()

    def _apply_backpressure(self) -> None:
        processor = self._processor
        is_near_series_limit = (
            processor.store.series_index.series_count
            >= _SERIES_LIMIT_MARGIN_FRACTION * processor.series_limit
        )
        self._input.apply_backpressure(
            needs_raw_messages=is_near_series_limit or processor.rejects_valid_rows
        )

    def _run_periodic_commit(self, now_seconds: float) -> None:
        """Fire the timers, expire idle series, execute commands, commit, and schedule the next."""
        self._scheduler.start_interval(now_seconds)
        if not self._input.is_fetching:
            return
        has_backlog, expired_fit_count = self._input.has_backlog, 0
        if now_seconds >= self._timers_start_seconds:
            update = self._advance_watermark()
            if not has_backlog:
                expired_fit_count = self._expire_idle_series(update)
        self._execute_commands()

        # No row is processed between a deletion and its commit, so a freed index is not reused
        # before the deletion has been recorded.
        self._start_commit(self._collect_snapshots(now_seconds))

        if has_backlog:
            duration_seconds = time.monotonic() - now_seconds
            duration_seconds += self._coordinator.last_commit_duration_seconds
            self._scheduler.defer_for_backlog(now_seconds, duration_seconds)
            return
        self._coordinator.wait_for_commit()
        if expired_fit_count:
            log.info("expired %s fits of idle series", f"{expired_fit_count:,}")
        if now_seconds >= self._next_trim_seconds:
            release_freed_memory()
            self._next_trim_seconds = now_seconds + _TRIM_INTERVAL_SECONDS
        self._apply_backpressure()
        emitter = self._emitter
        self._scheduler.request_commit_by(
            now_seconds if emitter.has_more else emitter.next_due_seconds
        )

    def _advance_watermark(self, is_end_of_input: bool = False) -> WatermarkUpdate:
        """Fire the timers for silence. The end offsets must have just been refreshed."""
        lag_by_partition = self._input.get_lag_by_partition(self._input.processed_offsets)
        lagging_partitions = {partition for partition, lag in lag_by_partition.items() if lag}
        if not is_end_of_input:
            lagging_partitions |= self._input.end_offsets.transactional_partitions
        update = self._watermarks.advance_watermark(
            lagging_partitions,
            self._get_buffered_series_indices(),
            is_end_of_input,
        )
        detached_series = self._backfills.get_detached_series()
        complete_time_ns = self._complete_time.advance_time(
            self._input.end_offsets.high_watermarks, self._input.processed_offsets
        )
        self._outputs.extend(
            self._processor.advance_watermark(update, detached_series, complete_time_ns)
        )
        return update

    def _expire_idle_series(self, update: WatermarkUpdate) -> int:
        """Delete the series past `input.expire_after`. Return the (model, series) pair count."""
        outputs = self._processor.expire_idle_series(update, self._backfills.get_detached_series())
        self._record_deletions(outputs)
        return sum(len(deletion.series_indices) for deletion in outputs.deletions)

    def _execute_commands(self) -> None:
        watermark_ns = self._watermarks.watermark_ns
        self._record_deletions(
            self._commands.execute_requests(watermark_ns, self._get_buffered_series_indices)
        )
        self._report_running_backfills()

    def _record_deletions(self, outputs: OutputBuffer) -> None:
        for deletion in outputs.deletions:
            self._emitter.reset_series(deletion.model, deletion.series_indices)
            self._merger.delete_series(deletion.freed_indices)
        self._outputs.extend(outputs)

    def _get_buffered_series_indices(self) -> Ints:
        backfill_indices = self._backfills.get_buffered_series_indices()
        return np.concatenate([self._merger.get_buffered_series_indices(), backfill_indices])

    def _collect_snapshots(
        self, now_seconds: float, ignore_interval: bool = False
    ) -> SnapshotSequence:
        limit = get_snapshot_limit(self._input.has_backlog)
        return self._emitter.collect_due_snapshots(
            now_seconds,
            limit,
            ignore_interval=ignore_interval,
            skipped_series=self._backfills.get_detached_series(),
        )

    def _start_commit(self, snapshots: SnapshotSequence) -> None:
        processed_offsets = self._input.processed_offsets
        group_offsets = self._input.get_group_offsets(processed_offsets)
        total_lag = sum(self._input.get_lag_by_partition(group_offsets).values())
        outputs, self._outputs = self._outputs, OutputBuffer()
        self._commands.commit(
            self._coordinator,
            outputs,
            snapshots,
            CheckpointOffsets(processed_offsets, group_offsets, total_lag),
            self._watermarks.get_kafka_time(),
        )
