"""The message rate of the whole service, over the last few seconds."""

import math
import time
from collections import deque

from streamreg.core.durations import SECOND_NS
from streamreg.query.replica import StateReplica

SAMPLE_INTERVAL_SECONDS = 1.0
_MAX_SAMPLE_COUNT = 6
_MAX_COMMIT_INTERVAL_NS = 2 * SECOND_NS  # while there is input


class RateMeter:
    """A moving average. Call `record_sample` every SAMPLE_INTERVAL_SECONDS, from one thread."""

    def __init__(self, replica: StateReplica) -> None:
        self._replica = replica
        self._samples: deque[tuple[int, int]] = deque(maxlen=_MAX_SAMPLE_COUNT)
        self.messages_per_second = math.nan

    def record_sample(self) -> None:
        if not self._replica.is_available:
            return
        # The count changes only at commits, so a sample takes the time of its commit.
        time_ns = max(self._replica.commit_time_ns or 0, time.time_ns() - _MAX_COMMIT_INTERVAL_NS)
        message_count = self._replica.counters.messages
        self._samples.append((time_ns, message_count))
        first_time_ns, first_message_count = self._samples[0]
        if time_ns > first_time_ns:
            new_message_count = max(message_count - first_message_count, 0)
            self.messages_per_second = new_message_count * SECOND_NS / (time_ns - first_time_ns)
