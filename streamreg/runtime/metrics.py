"""The values that this process reports as metrics."""

from collections.abc import Mapping

from prometheus_client import Histogram

from streamreg.connectors.kafka.assignment import ShardAssignment
from streamreg.core.messages import TopicPartition
from streamreg.pipeline.counters import ProcessingCounters


class RuntimeMetrics:
    """Counters and gauges. The daemon's thread replaces each value whole, so any may read them."""

    def __init__(self) -> None:
        self.shard_assignment: ShardAssignment | None = None
        self.restore_fraction = 0.0  # of the assigned shards' stored state
        self.config_difference_count = 0  # between this instance and the others in its group
        self.lag_by_partition: Mapping[TopicPartition, int] = {}  # for the partitions read here
        self.backfill_lag_by_model: Mapping[str, int] = {}
        self.counters = ProcessingCounters()  # committed by this process
        self.commit_seconds = Histogram(
            "streamreg_commit_seconds", "How long a commit takes", registry=None
        )

    def record_assignment(self, shard_assignment: ShardAssignment | None) -> None:
        """Reset the gauges for `shard_assignment`, which is None on a standby instance."""
        own_partitions = shard_assignment.assigned_partitions if shard_assignment else []
        self.lag_by_partition = {
            partition: lag
            for partition, lag in self.lag_by_partition.items()
            if partition in own_partitions
        }
        self.shard_assignment, self.backfill_lag_by_model = shard_assignment, {}
        self.restore_fraction = float(shard_assignment is None)

    def record_commit(self, counters: ProcessingCounters, duration_seconds: float) -> None:
        self.counters += counters
        self.commit_seconds.observe(duration_seconds)
