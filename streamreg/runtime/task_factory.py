"""Starts a stream task: takes over its shards and wires the components."""

import contextlib
import logging
from concurrent.futures import ThreadPoolExecutor

from streamreg.config.root import ServiceConfig
from streamreg.config.validation_spec import build_validation_spec
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.group import GroupAssignment, GroupMember
from streamreg.connectors.kafka.topics import ServiceTopics
from streamreg.core.durations import SECOND_NS
from streamreg.pipeline.decode_pool import DecodePool
from streamreg.runtime.commands.coordinator import CommandCoordinator
from streamreg.runtime.commands.positions import InputPositions
from streamreg.runtime.context import ServiceContext
from streamreg.runtime.end_offsets import EndOffsetTracker
from streamreg.runtime.input_processor import InputProcessor
from streamreg.runtime.offset_tracker import Offsets
from streamreg.runtime.repartition import RepartitionCoordinator
from streamreg.runtime.shard_router import ShardRouter
from streamreg.runtime.shard_takeover import take_over_shards
from streamreg.runtime.stream_task import StreamTask
from streamreg.runtime.task_monitor import TaskMonitor

log = logging.getLogger(__name__)


def start_stream_task(
    config: ServiceConfig,
    admin: KafkaAdmin,
    topics: ServiceTopics,
    member: GroupMember,
    assignment: GroupAssignment,
    context: ServiceContext,
    exit_stack: contextlib.ExitStack,
    silence_grace_seconds: float,
    stop_offsets: Offsets | None,
) -> StreamTask:
    """Restore the shards of `assignment`, and return their task. `exit_stack` closes its clients.

    No series counts as silent during the task's first `silence_grace_seconds`. `stop_offsets` are
    where the input ends, if it does.
    """
    shard_assignment = assignment.shard_assignment

    def report_restore_progress(restore_fraction: float) -> None:
        # The restore may be blocked by a transaction that only the next generation will abort.
        member.raise_if_rebalancing()
        context.metrics.restore_fraction = restore_fraction

    restored, offset_tracker, coordinator = take_over_shards(
        config, admin, topics, assignment, context, exit_stack, report_restore_progress
    )
    processor = restored.processor
    context.history_cache.attach_processor(processor)

    decode_pool = exit_stack.enter_context(DecodePool(build_validation_spec(config)))
    repartition = RepartitionCoordinator(config, admin, topics, assignment, exit_stack)
    router = ShardRouter(
        shard_assignment, offset_tracker.resume_offsets_by_shard, processor.split_batch
    )
    end_offsets = EndOffsetTracker(admin, shard_assignment.input_partitions, stop_offsets)
    read_executor = exit_stack.enter_context(ThreadPoolExecutor(1, "read"))
    input_processor = InputProcessor(
        end_offsets, member, decode_pool, repartition, router, offset_tracker, read_executor
    )
    positions = InputPositions(
        topics.inputs,
        offset_tracker.resume_offsets_by_shard,
        lambda: input_processor.processed_offsets,
    )
    commands = CommandCoordinator(config, admin, processor, restored.checkpoints, positions)
    exit_stack.callback(commands.backfills.close_reader)
    log.info(
        "reading %d partitions as instance %d of %d, with %d of %d shards and %d series",
        len(shard_assignment.assigned_partitions),
        shard_assignment.instance_index + 1,
        shard_assignment.instance_count,
        len(shard_assignment.assigned_shards),
        shard_assignment.shard_count,
        processor.store.series_index.series_count,
    )
    return StreamTask(
        member,
        assignment,
        restored,
        input_processor,
        coordinator,
        commands,
        TaskMonitor(admin, topics, input_processor, offset_tracker, commands.backfills, context),
        config.output.every / SECOND_NS,
        silence_grace_seconds,
    )
