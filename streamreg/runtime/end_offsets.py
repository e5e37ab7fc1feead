"""The end offsets of the input partitions, and the open transactions that lie between them."""

import logging
import math
import time
from collections.abc import Iterable

from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.core.messages import TopicPartition
from streamreg.pipeline.partition_merger import PartitionMerger
from streamreg.runtime.offset_tracker import Offsets

log = logging.getLogger(__name__)

# A producer sends the rows of an aborted transaction again within this time.
_TRANSACTION_GRACE_SECONDS = 3.0
_TRANSACTION_WARNING_SECONDS = 10.0
# Brokers are asked one after another, so a slow one reports a later instant than the others.
_MAX_SKEW_SECONDS, _MAX_REPEAT_COUNT = 0.1, 3


class EndOffsetTracker:
    """Each partition's last stable offset and high watermark, as of the last refresh.

    The offsets between the two follow the start of an open transaction. They are lag, although no
    read-committed consumer can fetch them yet.
    """

    def __init__(
        self, admin: KafkaAdmin, partitions: Iterable[TopicPartition], stop_offsets: Offsets | None
    ) -> None:
        """No barrier waits for a transaction that starts at or after `stop_offsets`."""
        self._admin, self._stop_offsets = admin, stop_offsets or {}
        self.stable_offsets: Offsets = dict.fromkeys(partitions, 0)
        self.high_watermarks = self.stable_offsets
        self._awaited_offsets: dict[TopicPartition, int] = {}
        self._last_open_seconds: dict[TopicPartition, float] = {}
        # By partition, when to log the transaction that is open at its last stable offset.
        self._warning_due_seconds: dict[TopicPartition, float] = {}
        self._is_skewed, self._min_refresh_seconds = False, 0.0

    @property
    def transactional_partitions(self) -> set[TopicPartition]:
        """The partitions that have an open transaction, or had one within the grace period."""
        cutoff_seconds = time.monotonic() - _TRANSACTION_GRACE_SECONDS
        return {
            partition
            for partition, open_seconds in self._last_open_seconds.items()
            if open_seconds > cutoff_seconds or self._has_open_transaction(partition)
        }

    def refresh_offsets(self) -> None:
        """Fetch both offsets of every partition. Raises BrokerError if the broker is down."""
        admin, previous_offsets, start_seconds = self._admin, self.stable_offsets, time.monotonic()
        # In this order, records that arrive between the requests do not look like a transaction.
        high_watermarks = admin.get_end_offsets(previous_offsets, include_open_transactions=True)
        self.stable_offsets = admin.get_end_offsets(
            previous_offsets, include_open_transactions=False
        )
        self.high_watermarks = {
            partition: max(offset, self.stable_offsets[partition])
            for partition, offset in high_watermarks.items()
        }
        now_seconds = time.monotonic()
        refresh_seconds = now_seconds - start_seconds
        self._is_skewed = refresh_seconds > self._min_refresh_seconds + _MAX_SKEW_SECONDS
        self._min_refresh_seconds = min(self._min_refresh_seconds or math.inf, refresh_seconds)
        for partition, offset in self.stable_offsets.items():
            is_open = self._has_open_transaction(partition)
            if is_open:
                self._last_open_seconds[partition] = now_seconds
            if not is_open or offset != previous_offsets[partition]:
                self._warning_due_seconds.pop(partition, None)
            elif now_seconds > self._warning_due_seconds.setdefault(
                partition, now_seconds + _TRANSACTION_WARNING_SECONDS
            ):
                self._warning_due_seconds[partition] = math.inf
                log.warning("%s: waiting for the open transaction at offset %d", partition, offset)

    def advance_barrier(self, merger: PartitionMerger) -> None:
        """Give `merger` its next barrier, or block it until the open transactions have ended.

        Their rows may precede those of other partitions, unless the partitions share no series.
        """
        dependent_partitions = self.stable_offsets.keys() - merger.independent_partitions
        if len(dependent_partitions) > 1 and merger.lagging_partitions == merger.blocked_partitions:
            self._repeat_slow_refresh()
        open_partitions = {
            partition
            for partition in dependent_partitions
            if self._has_open_transaction(partition)
            and self.stable_offsets[partition] < self._stop_offsets.get(partition, math.inf)
        }
        stable_offsets, awaited_offsets = self.stable_offsets, self._awaited_offsets
        if not merger.blocked_partitions:
            if merger.lagging_partitions:
                return
            merger.set_barrier(stable_offsets)
            awaited_offsets.update(self.high_watermarks)
        # A partition is awaited once for each barrier, or steady transactions would block it.
        for partition in open_partitions - merger.blocked_partitions:
            merger.blocked_partitions.add(partition)
            awaited_offsets[partition] = self.high_watermarks[partition]
        if all(stable_offsets[each] >= awaited_offsets[each] for each in merger.blocked_partitions):
            merger.blocked_partitions.clear()
            # The rows that came during the wait may follow those of the next transaction.
            limits = awaited_offsets if open_partitions else stable_offsets
            merger.set_barrier({each: min(limits[each], stable_offsets[each]) for each in limits})

    def is_blocked(self, fetched_offsets: Offsets) -> bool:
        """Return whether some partition has been fetched up to an open transaction."""
        return any(
            self.stable_offsets[partition] <= offset < self.high_watermarks[partition]
            for partition, offset in fetched_offsets.items()
        )

    def _repeat_slow_refresh(self) -> None:
        """Make the offsets those of one instant, or a barrier would release rows out of order."""
        for _ in range(_MAX_REPEAT_COUNT):
            if self._is_skewed:
                self.refresh_offsets()

    def _has_open_transaction(self, partition: TopicPartition) -> bool:
        return self.stable_offsets[partition] < self.high_watermarks[partition]


def compute_lag(end_offsets: Offsets, offsets: Offsets) -> Offsets:
    """Return how far each of `offsets` is behind its partition's end offset."""
    return {
        partition: max(end_offsets[partition] - offset, 0) for partition, offset in offsets.items()
    }
