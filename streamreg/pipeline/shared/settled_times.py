"""The event time of each key up to which no live reading can still be in transit.

Readings with no Kafka key are spread over partitions, which a producer writes one after another.
If event time runs faster than the wall clock, as in an upload, `lateness` does not cover that skew.
"""

import numpy as np

from streamreg.core.arrays import Ints
from streamreg.core.durations import SECOND_NS
from streamreg.pipeline.shared.history import MAX_TIME_NS, MIN_TIME_NS

_MAX_PARTITION_SKEW_NS = SECOND_NS // 2
# With more lag, earlier readings are in the log already, and the merge of partitions orders them.
_MAX_LIVE_LAG_NS = 5 * SECOND_NS


class SettledTimeTracker:
    """A sample of the stream times settles once all input up to a moment later is processed."""

    def __init__(self) -> None:
        self._complete_time_ns = 0
        self._settled_times_ns = np.zeros(0, np.int64)
        self._sample: tuple[Ints, int] | None = None

    def advance_time(self, stream_times_ns: Ints, wall_time_ns: int, complete_time_ns: int) -> None:
        """`stream_times_ns` is by replica, and is retained."""
        self._complete_time_ns = complete_time_ns
        if self._sample and complete_time_ns >= self._sample[1] + _MAX_PARTITION_SKEW_NS:
            self._settled_times_ns, self._sample = self._sample[0], None
        self._sample = self._sample or (stream_times_ns, wall_time_ns)

    def get_settled_times(self, replica_count: int, wall_time_ns: int) -> Ints:
        """Return the time of each replica, which is MAX_TIME_NS in a file or a backlog."""
        if wall_time_ns - self._complete_time_ns > _MAX_LIVE_LAG_NS:
            return np.full(replica_count, MAX_TIME_NS)
        times_ns = np.full(replica_count, MIN_TIME_NS)
        times_ns[: len(self._settled_times_ns)] = self._settled_times_ns
        return times_ns
