"""How far the input as a whole has come. All times are Unix nanoseconds.

- Event time is a row's own timestamp.
- Stream time is the clock of one series, which `stream_time` keeps. Windows and rules follow it.
- The record timestamp is Kafka's. It is negative where a record has none.
- The watermark is the record timestamp up to which all input has been processed. It drives the
  timers for silence, closing and expiry, so that consumer lag is never taken for silence.
- Kafka time is the latest record timestamp that others confirm, plus the time elapsed since.
- Ingestion time is a row's record timestamp, capped at the wall clock, and raised to its
  partition's time and to the watermark at which it was processed.
- The event-time watermark is the greatest stream time of all series. It reveals silence in a
  file, or in history that is replayed faster than it happened.
"""

import time
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Ints, Mask
from streamreg.core.messages import TopicPartition
from streamreg.core.tables import ensure_capacity
from streamreg.pipeline.partition_clock import PartitionClock
from streamreg.pipeline.stream_time import MAX_CLOCK_SKEW_NS, SeriesStreamTime
from streamreg.stats.moments import NO_SERIES_INDEX

_MIN_TIME_NS = int(np.iinfo(np.int64).min)


class KafkaTimes(NamedTuple):
    """By row, the times that only rows from Kafka have."""

    record_timestamps_ns: Ints
    ingestion_times_ns: Ints


class WatermarkUpdate(NamedTuple):
    """How far the input as a whole has been processed."""

    watermark_ns: int | None  # A file has none.
    buffered_series_indices: Ints  # of rows that are fetched but not processed
    is_caught_up: bool
    is_end_of_input: bool = False
    # Both count from the start of the task, and the first is by series index.
    processing_times_ns: Ints = np.zeros(0, np.int64)
    uptime_ns: int = 0

    def find_quiet(self, timeout_ns: int | Ints, series_count: int) -> Mask:
        """Return, by series index, whether no row has been processed or waiting for `timeout_ns`.

        Such a series is idle even if its last record timestamp was ahead of the watermark.
        """
        times_ns = ensure_capacity(self.processing_times_ns, series_count)[:series_count]
        return (times_ns < self.uptime_ns - timeout_ns) & self.is_caught_up

    def is_history(self, event_time_ns: int, min_age_ns: int) -> bool:
        """Return whether `event_time_ns` is from a file, or older than `min_age_ns`."""
        return self.watermark_ns is None or event_time_ns < self.watermark_ns - min_age_ns


END_OF_FILE = WatermarkUpdate(None, np.zeros(0, np.int64), is_caught_up=True, is_end_of_input=True)


def assign_ingestion_times(record_timestamps_ns: Ints, watermark_ns: int) -> Ints:
    """Return the ingestion times of one partition's consecutive rows.

    A producer with a slow clock does not make its series seem silent, and a timestamp from the
    future raises no other row's time.
    """
    return PartitionClock().advance_time(record_timestamps_ns, watermark_ns, get_wall_time())


class WatermarkTracker:
    """Derives the watermark from the processed record timestamps and the wall clock."""

    def __init__(self, kafka_time_ns: int) -> None:
        """`kafka_time_ns` is that of the restored checkpoints, or 0 if they have none."""
        self.watermark_ns = 0
        self._clocks: defaultdict[TopicPartition, PartitionClock] = defaultdict(PartitionClock)
        self._start_ns = time.monotonic_ns()
        # Timestamps may be those of replayed history, so the wall clock only adds to them.
        self._kafka_time_at_start_ns = kafka_time_ns or None
        self._processing_times_ns = np.zeros(0, np.int64)

    def get_kafka_time(self) -> int:
        """Return the record timestamp that is expected now, or 0 if that is unknown."""
        if self._kafka_time_at_start_ns is None:
            return 0
        return min(self._kafka_time_at_start_ns + self._get_uptime(), get_wall_time())

    def record_processed(
        self, partition: TopicPartition, record_timestamps_ns: Ints, series_indices: Ints
    ) -> None:
        """Note that consecutive rows of `partition`, at least one, have been processed."""
        clock = self._clocks[partition]
        clock.advance_time(record_timestamps_ns, self.watermark_ns, get_wall_time())
        self._raise_kafka_time(clock.time_ns)
        # NO_SERIES_INDEX is -1, so the last element is kept spare.
        times_ns = ensure_capacity(self._processing_times_ns, int(series_indices.max()) + 2)
        times_ns[series_indices], times_ns[-1] = self._get_uptime(), 0
        self._processing_times_ns = times_ns

    def advance_watermark(
        self,
        lagging_partitions: Iterable[TopicPartition],
        buffered_series_indices: Ints,
        is_end_of_input: bool = False,
    ) -> WatermarkUpdate:
        """Advance the watermark, given the partitions that are not processed to their end."""
        partition_times_ns = [self._clocks[each].time_ns for each in lagging_partitions]
        if is_caught_up := not partition_times_ns:
            self._accept_expected_timestamps()
        reached_ns = min(partition_times_ns, default=self.get_kafka_time())
        self.watermark_ns = max(self.watermark_ns, reached_ns)
        return WatermarkUpdate(
            self.watermark_ns,
            buffered_series_indices,
            is_caught_up,
            is_end_of_input,
            self._processing_times_ns,
            self._get_uptime(),
        )

    def _accept_expected_timestamps(self) -> None:
        """Accept the pending timestamps that agree with Kafka time. The least starts it."""
        clocks = self._clocks.values()
        for timestamp_ns in sorted(each for c in clocks for each in c.pending_timestamps_ns):
            kafka_time_ns = self.get_kafka_time()
            if not kafka_time_ns or timestamp_ns <= kafka_time_ns + MAX_CLOCK_SKEW_NS:
                self._raise_kafka_time(min(timestamp_ns, get_wall_time()))

    def _raise_kafka_time(self, time_ns: int) -> None:
        if time_ns > self.get_kafka_time():
            self._kafka_time_at_start_ns = time_ns - self._get_uptime()

    def _get_uptime(self) -> int:
        return time.monotonic_ns() - self._start_ns


def get_wall_time() -> int:
    """Return the time on this machine's clock."""
    return time.time_ns()


class IngestionTimeState(NamedTuple):
    """By series index. Zero means unknown."""

    last_ingestion_time_ns: Ints


class SeriesIngestionTime:
    """The ingestion time of each series' last row."""

    def __init__(self) -> None:
        self.series_state = IngestionTimeState(np.zeros(0, np.int64))

    def record_rows(self, series_indices: Ints, ingestion_times_ns: Ints) -> None:
        """Store each row's ingestion time. Of several rows of one series, the last one counts."""
        self.series_state.last_ingestion_time_ns[series_indices] = ingestion_times_ns

    def measure_idle_times(self, series_indices: Ints, kafka_time_ns: int | None) -> Ints:
        """Return the time from each series' last row to `kafka_time_ns`, or 0 if it is unknown."""
        last_times_ns = self.series_state.last_ingestion_time_ns[series_indices]
        return np.where(last_times_ns > 0, np.maximum((kafka_time_ns or 0) - last_times_ns, 0), 0)

    def find_idle(self, timeout_ns: int | Ints, update: WatermarkUpdate) -> Mask:
        """Return, by series index, whether no row has come or is buffered for `timeout_ns`."""
        last_ingestion_time_ns = self.series_state.last_ingestion_time_ns
        if update.watermark_ns is None:
            return np.zeros(len(last_ingestion_time_ns), np.bool_)
        is_idle = last_ingestion_time_ns <= update.watermark_ns - timeout_ns
        is_idle |= update.find_quiet(timeout_ns, len(is_idle))
        is_idle[update.buffered_series_indices] = False
        return is_idle


class EventTimeWatermark:
    """The greatest stream time of all series of one model. It is not stored."""

    def __init__(self, stream_time: SeriesStreamTime) -> None:
        self._stream_time = stream_time
        self._time_ns = _MIN_TIME_NS

    def assign_to_rows(self, series_indices: Ints, stream_times_ns: Ints, is_file: bool) -> Ints:
        """Return its value at each row.

        Only a file orders the rows of different series, so only there does each row advance it.
        """
        if not is_file:
            return np.full(len(series_indices), self._time_ns)
        row_times_ns = np.where(series_indices == NO_SERIES_INDEX, _MIN_TIME_NS, stream_times_ns)
        watermarks_ns: Ints = np.maximum.accumulate(np.maximum(row_times_ns, self._time_ns))
        self._time_ns = int(watermarks_ns.max(initial=self._time_ns))
        return watermarks_ns

    def advance_watermark(self, update: WatermarkUpdate) -> int | None:
        """Return the event time that every series should have reached, if that is known."""
        state = self._stream_time.series_state
        if not (update.is_caught_up and state.is_started.any()):
            return None
        latest_ns = int(state.stream_time_ns[state.is_started].max())
        if update.watermark_ns is not None:
            latest_ns = min(latest_ns, update.watermark_ns)
        # One call behind, since one partition's rows may be fetched before another's.
        previous_ns, self._time_ns = self._time_ns, latest_ns
        return latest_ns if update.is_end_of_input else previous_ns
