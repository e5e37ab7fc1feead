"""A barrier is the end of every partition at one instant, even if a leader answers late."""

import time

from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.core.messages import TopicPartition
from streamreg.pipeline.partition_merger import PartitionMerger
from streamreg.runtime.end_offsets import EndOffsetTracker


def test_a_slow_leader_does_not_put_its_later_rows_before_the_barrier(deployment, monkeypatch):
    first, second = partitions = [TopicPartition(deployment.input_topic, p) for p in (0, 1)]
    with KafkaAdmin(deployment.config.kafka) as admin:
        get_end_offsets = admin.get_end_offsets

        def get_with_slow_leader(partitions, *, include_open_transactions):
            """Once, both partitions get a row while the second one's leader is unavailable."""
            offsets = get_end_offsets(
                partitions, include_open_transactions=include_open_transactions
            )
            if not include_open_transactions:
                monkeypatch.undo()
                deployment.send_timestamped([(0, None, b"{}"), (1, None, b"{}")])
                time.sleep(0.15)
                offsets |= get_end_offsets([second], include_open_transactions=False)
            return offsets

        monkeypatch.setattr(admin, "get_end_offsets", get_with_slow_leader)
        tracker = EndOffsetTracker(admin, partitions, None)
        tracker.refresh_offsets()
        assert tracker.stable_offsets == {first: 0, second: 1}
        merger = PartitionMerger(dict.fromkeys(partitions, 0))
        tracker.advance_barrier(merger)
    assert merger.lagging_partitions == {first, second}
