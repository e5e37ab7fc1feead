"""A backlog over several partitions has the same results as its rows in event time order."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamreg.core.messages import TopicPartition
from streamreg.pipeline.partition_buffer import compute_buffer_fractions
from streamreg.pipeline.partition_merger import PartitionMerger
from tests.support.harness import NOW_MS, ProcessorHarness
from tests.support.samples import encode_message

PARTITIONS = [TopicPartition("t", partition) for partition in range(3)]
MODELS = {
    "all": {"formula": "y ~ x"},
    "tumbling": {"formula": "y ~ x", "window": {"tumbling": "20s"}},
    "rows": {"formula": "y ~ x", "window": {"rows": 7}},
}


@pytest.fixture(autouse=True, scope="module")
def small_buffer_budget():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("streamreg.pipeline.partition_buffer.MAX_BUFFERED_ROW_COUNT", 360)
        yield


def create_harness():
    return ProcessorHarness(models=MODELS, series="s", time="t", time_unit="s", lateness=0)


def generate_readings(rng, count=900):
    """Yield readings of sensors whose clocks are hours apart, with some malformed messages."""
    clock_skews_seconds = {"a": 0, "b": -90_000, "c": 7200}
    for tick in range(count):
        s = rng.choice("abc")
        value = encode_message(
            s=s, t=10**9 + clock_skews_seconds[s] + tick, x=rng.random(), y=rng.random()
        )
        yield tick, s, b"{" if rng.random() < 0.02 else value


def make_slices(harness, values, **message_options):
    batch = harness.decode_messages(values, **message_options)
    return [
        harness.processor.split_batch(batch)[0]._replace(
            buffer_fraction=compute_buffer_fractions(batch)[0]
        )
    ]


def process_ready_batches(harness, merger):
    while batch := merger.pop_ready_batch(0):
        harness.record_outputs(harness.processor.process_batch(batch))


def process_backlog(harness, logs, rng):
    """Fetch batches of random size in random order, and check the offsets after each merge."""
    merger = PartitionMerger(dict.fromkeys(PARTITIONS, 0))
    merger.set_barrier({topic_partition: len(log) for topic_partition, log in logs.items()})
    fetched_offsets = dict.fromkeys(PARTITIONS, 0)
    while merger.lagging_partitions:
        topic_partition = rng.choice(sorted(merger.lagging_partitions))
        start = fetched_offsets[topic_partition]
        timestamps_ms, values = zip(
            *logs[topic_partition][start:][: rng.randint(30, 90)], strict=True
        )
        merger.add_slices(
            make_slices(
                harness,
                list(values),
                timestamps=timestamps_ms,
                partition=topic_partition,
                offset=start,
            )
        )
        fetched_offsets[topic_partition] += len(values)
        while batch := merger.pop_ready_batch(0):
            assert harness.record_outputs(
                harness.processor.process_batch(batch)
            ).counters.messages == sum(merger.processed_offsets.values())
    assert merger.processed_offsets == {
        topic_partition: len(logs[topic_partition]) for topic_partition in PARTITIONS
    }


@settings(max_examples=12)
@given(st.integers(0, 999))
@pytest.mark.parametrize("layout", ["keyed", "unkeyed", "sticky", "back-filled", "same instant"])
def test_a_backlog_equals_the_rows_in_order(layout, seed):
    rng, logs = random.Random(seed), {topic_partition: [] for topic_partition in PARTITIONS}
    rows = list(generate_readings(rng))
    for tick, series, value in rows:
        partition = {"keyed": "abc".index(series), "sticky": tick // 50 % 3}.get(layout)
        partition = rng.randrange(3) if partition is None else partition
        timestamp_ms = {"back-filled": partition * 10**6 + tick, "same instant": 0}.get(
            layout, tick * 1000
        )
        logs[PARTITIONS[partition]].append((NOW_MS + timestamp_ms, value))
    backlog, live = (
        create_harness(),
        create_harness().process_messages([value for *_, value in rows]),
    )
    process_backlog(backlog, logs, rng)

    def sort_snapshots(snapshots):
        return sorted(snapshots, key=lambda s: (s["series"], s["window"]["start"]))

    assert backlog.counters == live.counters
    assert set(backlog.reasons) <= {"malformed"}
    assert backlog.snapshots == live.snapshots
    assert sort_snapshots(backlog.closed_windows) == sort_snapshots(live.closed_windows)


def test_a_row_that_was_late_within_its_partition_stays_late():
    def make_record(t):
        return NOW_MS + t, encode_message(s="a", t=t, x=t, y=t)

    times = [[0, 30, 60, 5, 90], [15, 45, 75], [20]]
    logs = {
        topic_partition: list(map(make_record, partition_times))
        for topic_partition, partition_times in zip(PARTITIONS, times, strict=True)
    }
    process_backlog(harness := create_harness(), logs, random.Random(0))
    (rejection,) = harness.rejections
    assert (rejection.reason, rejection.topic_partition, rejection.offset) == (
        "late",
        PARTITIONS[0],
        3,
    )
    assert rejection.counted_by == ("all", "rows")


def test_an_array_waits_for_the_predecessors_of_all_its_rows():
    def make_record(timestamp_ms, t):
        rows = [encode_message(s=s, t=10**9 + t, x=t, y=t) for s in (f"only-{t}", "a")]
        return NOW_MS + timestamp_ms, b"[%s]" % b",".join(rows)

    logs = {
        partition: [make_record(index, 30 * step) for step in range(index, 12, 3)]
        for index, partition in enumerate(PARTITIONS)
    }
    process_backlog(harness := create_harness(), logs, random.Random(0))
    harness.finish_input()
    assert (harness.counters.rows["tumbling"], harness.rejections) == (24, [])


def test_no_batch_is_ready_while_a_lagging_partition_has_no_buffered_rows():
    harness = create_harness()
    merger = PartitionMerger(dict.fromkeys(PARTITIONS, 0))
    merger.set_barrier(dict(zip(PARTITIONS, [1, 1, 0], strict=True)))
    merger.add_slices(
        make_slices(harness, [encode_message(s="a", t=1, x=1, y=1)], partition=PARTITIONS[0])
    )
    assert merger.pop_ready_batch(0) is None
    assert np.array_equal(merger.get_buffered_series_indices(), [0])
    merger.add_slices(make_slices(harness, [b"{"], partition=PARTITIONS[1]))
    process_ready_batches(harness, merger)
    assert merger.processed_offsets == dict(zip(PARTITIONS, [1, 1, 0], strict=True))


def test_rows_beyond_the_barrier_wait_for_earlier_rows_of_other_partitions():
    def make_messages(*times):
        return [encode_message(s="a", t=t, x=t, y=t) for t in times]

    harness = create_harness()
    merger = PartitionMerger(dict.fromkeys(PARTITIONS, 0))
    merger.set_barrier(dict(zip(PARTITIONS, [1, 0, 0], strict=True)))
    merger.add_slices(make_slices(harness, make_messages(0, 60), partition=PARTITIONS[0]))
    process_ready_batches(harness, merger)
    assert (merger.processed_offsets[PARTITIONS[0]], merger.needs_new_barrier) == (1, True)
    merger.set_barrier(dict(zip(PARTITIONS, [2, 1, 0], strict=True)))
    merger.add_slices(make_slices(harness, make_messages(30), partition=PARTITIONS[1], offset=0))
    process_ready_batches(harness, merger)
    harness.finish_input()
    assert (harness.counters.rows["tumbling"], harness.rejections) == (3, [])


def test_a_reused_series_index_does_not_make_partitions_overlap():
    harness, value = create_harness(), encode_message(s="a", t=1, x=1, y=1)
    merger = PartitionMerger(dict.fromkeys(PARTITIONS, 0))
    merger.set_barrier(dict(zip(PARTITIONS, [1, 1, 0], strict=True)))
    merger.add_slices(make_slices(harness, [value], partition=PARTITIONS[0]))
    merger.delete_series(np.array([0, 1000]))
    merger.add_slices(make_slices(harness, [value], partition=PARTITIONS[1]))
    assert merger.pop_ready_batch(0).order is None


@settings(max_examples=12)
@given(st.integers(0, 999))
@pytest.mark.parametrize("has_time_field", [False, True])
def test_future_record_timestamps_reorder_no_other_row(has_time_field, seed):
    rng, logs = random.Random(seed), {topic_partition: [] for topic_partition in PARTITIONS}
    for tick in range(900):
        log, value = logs[rng.choice(PARTITIONS)], encode_message(s="a", t=tick, x=1, y=1)
        log.append((10**12 + 1000 * tick, value))
        if rng.random() < 0.02:
            log += [(10**12 + 1000 * (tick + 3000), value)] * rng.randint(1, 2)
    time_settings = {"time": "t", "time_unit": "s"} if has_time_field else {}
    harness, times_ns = ProcessorHarness(series="s", **time_settings), []
    process_batch = harness.processor.process_batch

    def record_order(batch):
        timestamps_ns = batch.gather_kafka_times().record_timestamps_ns
        times_ns.extend(timestamps_ns[timestamps_ns < 10**18 + 900 * 10**9])
        return process_batch(batch)

    harness.processor.process_batch = record_order
    process_backlog(harness, logs, rng)
    assert times_ns == [10**18 + tick * 10**9 for tick in range(900)]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("is_back_filled", [False, True])
def test_wrong_event_times_in_a_backlog_make_no_other_row_late(is_back_filled, seed):
    rng, logs = random.Random(seed), {topic_partition: [] for topic_partition in PARTITIONS}
    values, wrong_count = [], 0
    for tick in range(900):
        partition, time = rng.randrange(3), 10**9 + tick
        timestamp_ms = NOW_MS - 10**7 + tick + is_back_filled * partition * 10**6
        if tick < 850 and tick % 30 == 20:
            wrong = encode_message(s="a", t=rng.choice([tick, time + 86_400]), x=0.5, y=0.5)
            logs[PARTITIONS[partition]] += [(timestamp_ms, wrong)] * rng.randint(1, 2)
            wrong_count += 1
        values.append(encode_message(s="a", t=time, x=rng.random(), y=rng.random()))
        logs[PARTITIONS[partition]].append((timestamp_ms, values[-1]))
    process_backlog(backlog := create_harness(), logs, rng)
    assert backlog.closed_windows == create_harness().process_messages(values).closed_windows
    assert (len(backlog.rejections), "late" in backlog.reasons) == (wrong_count, False)


def add_series_slices(harness, merger, partition_index, series, end_ticks):
    """Buffer a slice of 20 rows for each of `end_ticks`, which set its record timestamps."""
    partition = PARTITIONS[partition_index]
    for tick in end_ticks:
        merger.add_slices(
            make_slices(
                harness,
                [encode_message(s=series, t=10**9, x=1, y=1)] * 20,
                timestamps=[NOW_MS + tick] * 20,
                partition=partition,
                offset=merger.fetched_offsets[partition],
            )
        )


def test_independent_slices_are_merged_together_until_a_lagging_partition_has_none():
    harness, merger = create_harness(), PartitionMerger(dict.fromkeys(PARTITIONS, 0))
    merger.set_barrier(dict(zip(PARTITIONS, [1000, 1000, 20], strict=True)))
    add_series_slices(harness, merger, 0, "a", [1, 4, 6])
    add_series_slices(harness, merger, 1, "b", [3, 5])
    add_series_slices(harness, merger, 2, "c", [2])
    slices = merger.pop_ready_batch(0).slices
    assert [each.partition.partition for each in slices] == [0, 2, 1, 0, 1]
    assert merger.pop_ready_batch(0) is None


@pytest.mark.parametrize(
    ("other_series", "has_peers", "is_full"),
    [("b", False, True), ("a", False, False), ("b", True, False)],
)
def test_a_partition_fills_early_only_if_it_needs_no_lookahead(other_series, has_peers, is_full):
    harness, merger = create_harness(), PartitionMerger(dict.fromkeys(PARTITIONS, 0), has_peers)
    merger.set_barrier(dict.fromkeys(PARTITIONS, 1000))
    add_series_slices(harness, merger, 0, "a", range(4))
    add_series_slices(harness, merger, 1, other_series, [0])
    assert merger.full_partitions == ({PARTITIONS[0]} if is_full else set())
