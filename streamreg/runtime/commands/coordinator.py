"""Gives a task's commands exactly-once effect, and answers them.

Each shard's position in the command topic is stored in the transaction that has the command's
effects and its reply.
"""

import logging
import time
from collections.abc import Callable, Mapping

import msgspec
import numpy as np

from streamreg.config.root import ServiceConfig
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.transactions import ProducerRecord
from streamreg.core.arrays import Ints
from streamreg.core.errors import suggest_name
from streamreg.pipeline.output_buffer import OutputBuffer
from streamreg.pipeline.processor import StreamProcessor
from streamreg.reporting.snapshot_sequence import SnapshotSequence
from streamreg.runtime.checkpoint import CheckpointCoordinator, CheckpointOffsets
from streamreg.runtime.commands.backfills import BackfillRunner
from streamreg.runtime.commands.executor import CommandExecutor
from streamreg.runtime.commands.inbox import CommandInbox
from streamreg.runtime.commands.lookup import answer_lookup
from streamreg.runtime.commands.messages import Command, Lookup, Reply, encode_message
from streamreg.runtime.commands.positions import InputPositions
from streamreg.state.codec import ShardCheckpoint
from streamreg.state.command_state import Backfill, CommandState

log = logging.getLogger(__name__)

_PROGRESS_INTERVAL_SECONDS = 5.0


class CommandCoordinator:
    """The commands and backfills of the shards in `checkpoints`. Use it on the task's thread."""

    def __init__(
        self,
        config: ServiceConfig,
        admin: KafkaAdmin,
        processor: StreamProcessor,
        checkpoints: Mapping[int, ShardCheckpoint],
        positions: InputPositions,
    ) -> None:
        self._config, self._processor, self._positions = config, processor, positions
        self.restored_kafka_time_ns = max(each.kafka_time_ns or 0 for each in checkpoints.values())
        self._shard_count = shard_count = next(iter(checkpoints.values())).shard_count
        stored = {shard: each.commands or CommandState([]) for shard, each in checkpoints.items()}
        self._models_by_shard = {
            shard: sorted({*state.models, *config.models}) for shard, state in stored.items()
        }
        self.inbox = CommandInbox(config, admin, {s: each.position for s, each in stored.items()})
        self.backfills = BackfillRunner(config, admin, processor, shard_count, positions)
        records = self._list_initial_backfills(stored)
        self.backfills.load_records(records)
        baselines = [(s, each) for s, state in stored.items() for each in state.pending_baselines]
        self._executor = CommandExecutor(
            processor, self.backfills, positions, shard_count, baselines
        )
        self._replies: list[Reply] = []
        self._log_messages: list[str] = []
        # The (command id, shard) pairs that are complete once no detached job has them.
        self._unanswered: set[tuple[str, int]] = set()
        self._resume_commands(records)
        self._next_progress_seconds = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
        self._backfilling_models: set[str] = set()  # as last logged
        self._note_backfilling_models()

    def execute_requests(
        self, watermark_ns: int, get_buffered_series_indices: Callable[[], Ints]
    ) -> OutputBuffer:
        """Answer the new lookups, and execute one command at most. A commit must follow."""
        watermark_ns = max(watermark_ns, self.restored_kafka_time_ns)  # of earlier tasks' timers
        self.inbox.fetch_requests()
        outputs = OutputBuffer()
        while pending := self.inbox.pop_request():
            request, shards = pending
            reply, configured = Reply(request.id, shards, self._shard_count), self._config.models
            models = list(configured) if request.model is None else [request.model]
            if request.model is not None and request.model not in configured:
                error = (
                    f"unknown model {request.model!r}; {suggest_name(request.model, configured)}"
                )
                self._replies.append(msgspec.structs.replace(reply, error=error))
            elif isinstance(request, Lookup):
                self._replies.append(answer_lookup(reply, request, self._processor, models))
            else:
                outputs = self._execute_command(
                    request, shards, models, watermark_ns, get_buffered_series_indices()
                )
                break
        outputs.extend(self._executor.take_due_baselines(watermark_ns))
        return outputs

    def commit(
        self,
        checkpoints: CheckpointCoordinator,
        outputs: OutputBuffer,
        snapshots: SnapshotSequence,
        offsets: CheckpointOffsets,
        kafka_time_ns: int,
    ) -> None:
        """Call `checkpoints.commit` with the command states and replies, and log what it holds."""
        offsets = offsets._replace(command_states=self._export_states())
        checkpoints.commit(outputs, snapshots, offsets, kafka_time_ns, self._pop_replies())
        self._note_backfilling_models()
        if self._log_messages:
            checkpoints.wait_for_commit()
            for message in self._log_messages:
                log.info("%s", message)
            self._log_messages.clear()

    def _resume_commands(self, records: list[tuple[int, Backfill]]) -> None:
        """Answer the command of each stored backfill, even of one that is restored as attached.

        A record does not say whether its reply was sent, and a client ignores a second one.
        """
        for shard, record in records:
            if record.command_id and record.model in self._config.models:
                self._unanswered.add((record.command_id, shard))
            elif record.command_id:
                error = (
                    f"model {record.model!r} was removed from the configuration. "
                    "The command continues if the model is put back"
                )
                reply = Reply(record.command_id, [shard], self._shard_count, error=error)
                self._replies.append(reply)

    def _note_backfilling_models(self) -> None:
        models = {job.model for job in self.backfills.detached_jobs}
        for model in sorted(self._backfilling_models - models):
            self._log_messages.append(f"model {model!r} has caught up with the input")
        for model in sorted(models - self._backfilling_models):
            self._log_messages.append(f"model {model!r} is learning from the retained input")
        self._backfilling_models = models

    def _export_states(self) -> dict[int, CommandState]:
        records, baselines = self.backfills.export_records(), self._executor.pending_baselines
        return {
            shard: CommandState(
                models,
                self.inbox.positions[shard],
                [record for each, record in records if each == shard],
                [baseline for each, baseline in baselines if each == shard],
            )
            for shard, models in self._models_by_shard.items()
        }

    def _pop_replies(self) -> list[ProducerRecord]:
        replies, self._replies = self._replies, []
        backfilling = self._list_backfilling_commands()
        completed, self._unanswered = self._unanswered - backfilling, backfilling
        for command_id in {command_id for command_id, _ in completed}:
            shards = sorted(shard for each, shard in completed if each == command_id)
            replies.append(Reply(command_id, shards, self._shard_count))
        if backfilling and time.monotonic() > self._next_progress_seconds:
            self._next_progress_seconds = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
            replies += (
                Reply(job.settings.command_id, job.shards, self._shard_count, count)
                for job in self.backfills.detached_jobs
                if job.settings.command_id and (count := job.remaining_offset_count)
            )
        topic = self._config.commands_topic
        return [ProducerRecord(topic, 0, None, encode_message(reply)) for reply in replies]

    def _execute_command(
        self,
        command: Command,
        shards: list[int],
        models: list[str],
        watermark_ns: int,
        buffered_series_indices: Ints,
    ) -> OutputBuffer:
        outputs = OutputBuffer()
        self._unanswered |= {(command.id, shard) for shard in shards}
        if names_by_shard := self._executor.group_names(command, shards):
            for model in models:
                outputs.extend(
                    self._executor.execute_command(
                        command, model, names_by_shard, watermark_ns, buffered_series_indices
                    )
                )
            names = [name for each in names_by_shard.values() for name in each or ()]
            self._log_messages.append(f"executed command {command.id}: {command.describe(names)}")
        return outputs

    def _list_backfilling_commands(self) -> set[tuple[str, int]]:
        return {
            (job.settings.command_id, shard)
            for job in self.backfills.detached_jobs
            for shard in job.shards
            if job.settings.command_id
        }

    def _list_initial_backfills(
        self, states: Mapping[int, CommandState]
    ) -> list[tuple[int, Backfill]]:
        """Return the stored backfills, and one for each model that has been added or removed."""
        records = [(shard, each) for shard, state in states.items() for each in state.backfills]
        index, models = self._processor.store.series_index, self._processor.store.models
        for name, model in self._config.models.items():
            if model.start == "earliest":
                series_indices = np.flatnonzero(models[name].series.is_present)
                learned_shards = set(index.get_shards(series_indices, self._shard_count).tolist())
                records += [
                    (shard, Backfill(name, {}))
                    for shard, state in states.items()
                    if name not in state.models and shard not in learned_shards
                ]
        for shard, state in states.items():
            for name in sorted(set(state.models) - self._config.models.keys()):
                series_lists = [each.series for each in state.backfills if each.model == name]
                if None not in series_lists:
                    offsets = self._positions.encode_offsets(
                        self._positions.get_live_offsets([shard])
                    )
                    listed = [series for each in series_lists for series in each or ()]
                    records.append((shard, Backfill(name, offsets, excluded_series=listed)))
        return records
