"""Wrong record timestamps against the watermark and the ingestion times."""

import numpy as np
import pytest

from streamreg.core.messages import TopicPartition
from streamreg.pipeline import watermarks
from streamreg.pipeline.watermarks import WatermarkTracker, assign_ingestion_times

SECOND_NS, MINUTE_NS, HOUR_NS = 10**9, 60 * 10**9, 3600 * 10**9
WALL_NS = 1_700_000_000 * SECOND_NS
PARTITION, NO_SERIES = TopicPartition("t", 0), np.zeros(0, np.int64)


class FakeClock:
    elapsed_ns = 0

    def monotonic_ns(self):
        return self.elapsed_ns

    def time_ns(self):
        return WALL_NS + self.elapsed_ns


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(watermarks, "time", fake_clock := FakeClock())
    return fake_clock


def process_timestamps(tracker, timestamps_ns, batch_size=1, lagging_partitions=()):
    """Return the watermark update after the last batch."""
    for start in range(0, len(timestamps_ns), batch_size):
        batch = np.array(timestamps_ns[start : start + batch_size])
        tracker.record_processed(PARTITION, batch, np.zeros(len(batch), np.int64))
        update = tracker.advance_watermark(lagging_partitions, NO_SERIES)
    return update


@pytest.mark.parametrize("age_ns", [0, 5 * HOUR_NS])
@pytest.mark.parametrize("error_ns", [50 * MINUTE_NS, 30_000 * HOUR_NS])
@pytest.mark.parametrize("wrong_rows", [[2], [50], [99], [40, 41, 42, 43], range(10, 100, 3)])
def test_future_timestamps_move_no_other_time(age_ns, error_ns, wrong_rows):
    timestamps_ns = WALL_NS - age_ns + np.arange(-99, 1) * SECOND_NS
    is_right = ~np.isin(np.arange(100), wrong_rows)
    timestamps_ns[~is_right] += error_ns
    ingestion_times_ns = assign_ingestion_times(timestamps_ns, 0)
    assert (ingestion_times_ns[is_right] == timestamps_ns[is_right]).all()
    assert ingestion_times_ns.max() <= WALL_NS
    for batch_size in (1, 7, 100):
        for lagging_partitions in ([], [PARTITION]):
            tracker = WatermarkTracker(0)
            update = process_timestamps(tracker, timestamps_ns, batch_size, lagging_partitions)
            assert update.watermark_ns == timestamps_ns[is_right][-1] == tracker.get_kafka_time()


def test_repeats_of_one_timestamp_do_not_confirm_it():
    start_ns = WALL_NS - 5 * HOUR_NS
    update = process_timestamps(WatermarkTracker(start_ns), [start_ns + HOUR_NS] * 50)
    assert update.watermark_ns == start_ns


@pytest.mark.parametrize("batch_size", [1, 100])
def test_the_watermark_follows_sparse_history_across_a_gap(batch_size):
    timestamps_ns = WALL_NS - np.r_[2000:1980:-1, 20:10:-1] * HOUR_NS
    update = process_timestamps(WatermarkTracker(0), timestamps_ns, batch_size)
    assert update.watermark_ns == timestamps_ns[-1]


def test_a_producer_with_a_slow_clock_does_not_hold_back_the_present():
    timestamps_ns = WALL_NS + np.arange(-19, 1) * SECOND_NS
    timestamps_ns[::2] -= 5 * HOUR_NS
    assert process_timestamps(WatermarkTracker(0), timestamps_ns).watermark_ns == WALL_NS
    assert assign_ingestion_times(timestamps_ns, 0)[-2] == timestamps_ns[-3]


def test_a_series_is_quiet_only_after_the_timeout_and_with_no_lag(clock):
    tracker = WatermarkTracker(WALL_NS - 5 * HOUR_NS)
    clock.elapsed_ns = MINUTE_NS
    process_timestamps(tracker, [WALL_NS - HOUR_NS])
    clock.elapsed_ns = 2 * MINUTE_NS
    update = tracker.advance_watermark([], NO_SERIES)
    assert update.find_quiet(MINUTE_NS + 1, 3).tolist() == [False, True, True]
    assert update.find_quiet(MINUTE_NS - 1, 3).all()
    assert not tracker.advance_watermark([PARTITION], NO_SERIES).find_quiet(1, 3).any()
