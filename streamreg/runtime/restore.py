"""Restores an instance's shards from the state topic."""

from collections.abc import Callable
from typing import NamedTuple

from streamreg.config.root import ServiceConfig
from streamreg.config.specs import build_pipeline_spec
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.assignment import ShardAssignment
from streamreg.connectors.kafka.changelog_reader import ChangelogReader, ProgressCallback
from streamreg.pipeline.output_buffer import OutputBuffer
from streamreg.pipeline.processor import StreamProcessor
from streamreg.pipeline.removed_alerts import RemovedAlertResolver
from streamreg.runtime.context import ServiceContext
from streamreg.state.changelog_writer import ChangelogWriter
from streamreg.state.codec import ShardCheckpoint, StatePage


class RestoredState(NamedTuple):
    """A stream processor as of the last commit, with what is needed to commit again."""

    processor: StreamProcessor
    changelog: ChangelogWriter
    checkpoints: dict[int, ShardCheckpoint]  # by shard
    outputs: OutputBuffer  # caused by the restore itself, and not yet committed
    removed_alerts: RemovedAlertResolver
    # Whether the pre-images that queries read have reached their memory limit.
    needs_early_commit: Callable[[], bool]


def restore_state(
    config: ServiceConfig,
    admin: KafkaAdmin,
    shard_assignment: ShardAssignment,
    on_progress: ProgressCallback,
    context: ServiceContext,
) -> RestoredState:
    """Load the instance's own shards. Their previous owners must already be fenced."""
    shards, shard_count = shard_assignment.assigned_shards, shard_assignment.shard_count
    context.start_restore(shards)
    with ChangelogReader(config, admin, shards) as reader:
        snapshot = reader.read_snapshot(shard_count, on_progress)
    spec = build_pipeline_spec(config)
    processor = StreamProcessor(spec, len(shards) / shard_count, shard_count)
    changelog = ChangelogWriter(processor.store, shard_count)
    resolver = RemovedAlertResolver(spec)

    def pop_page() -> StatePage | None:
        on_progress(1)  # It raises if a rebalance has started.
        return snapshot.pop_page()

    changelog.restore_pages(resolver.scan_pages(iter(pop_page, None)))
    context.attach_task(processor, snapshot.checkpoints.values(), len(shards) / shard_count)
    outputs = OutputBuffer(alerts=resolver.finish_restore(processor, changelog))
    outputs.extend(processor.finish_restore())
    return RestoredState(
        processor, changelog, snapshot.checkpoints, outputs, resolver, context.needs_early_commit
    )
