"""`input.shared` across partitions, instances and backfills, with the broker left out."""

import numpy as np
import pytest

from streamreg.config.specs import build_pipeline_spec
from streamreg.connectors.kafka.assignment import ShardAssignment
from streamreg.core.messages import TopicPartition
from streamreg.pipeline.merged_batch import MergedBatch
from streamreg.pipeline.partition_buffer import compute_buffer_fractions
from streamreg.pipeline.partition_merger import PartitionMerger
from streamreg.pipeline.processor import StreamProcessor
from streamreg.pipeline.shared.spec import BackfillScope
from streamreg.runtime.barrier_debouncer import BarrierDebouncer
from streamreg.runtime.complete_time import CompleteTimeTracker
from streamreg.runtime.repartition_batches import decode_batch, encode_batch
from streamreg.runtime.shard_router import ShardRouter
from streamreg.state import codec
from streamreg.state.changelog_writer import ChangelogWriter
from tests.support.changelog import CompactedTopic
from tests.support.harness import NOW_MS, PARTITION, ProcessorHarness, get_snapshots
from tests.support.solar import (
    FORMULA,
    INPUT_SETTINGS,
    assert_matches_merge_asof,
    encode_rows,
    generate_rows,
    sort_by_time,
)

SHARD_COUNT = 4


class Cluster:
    """Runs instances in turn on one partition. Each shard has its pages and its offset."""

    def __init__(self, rows):
        self.harness, self._values = ProcessorHarness(FORMULA, **INPUT_SETTINGS), encode_rows(rows)
        self._pages, self._offsets = {}, np.zeros(SHARD_COUNT, np.int64)

    def run_instance(self, instance_index, instance_count, stop_offset):
        """Restore, process and commit. Instance 0 fetches, and the other gets forwarded rows."""
        harness, config = self.harness, self.harness.config
        assignment = ShardAssignment(SHARD_COUNT, instance_count, instance_index, {"t": 1})
        shards = list(assignment.assigned_shards)
        processor = StreamProcessor(build_pipeline_spec(config), 1, SHARD_COUNT)
        writer = ChangelogWriter(processor.store, SHARD_COUNT)
        pages = [codec.decode(key, value) for key, value in self._pages.items()]
        writer.restore_pages(page for page in pages if page.shard in shards)
        processor.finish_restore()
        router = ShardRouter(assignment, {PARTITION: self._offsets.copy()}, processor.split_batch)
        start = int(self._offsets.min())
        batch = harness.decode_messages(self._values[start:stop_offset], offset=start)
        row_mask = router.route_rows(batch)[instance_index]
        if instance_index:
            forwarded = decode_batch(config, encode_batch(config, batch, row_mask, True))
            slices = router.split_forwarded_batch(forwarded, [0])
        else:
            slices = router.split_fetched_batch(batch, row_mask)
        harness.record_outputs(processor.process_batch(MergedBatch(slices, watermark_ns=0)))
        for _, key, page in map(writer.build_record, writer.collect_changes().page_writes):
            self._pages.pop(key, None)
            if page is not None:
                self._pages[key] = codec.encode(page)
        self._offsets[shards] = np.maximum(self._offsets[shards], stop_offset)
        return processor


@pytest.mark.parametrize("lead_seconds", [-4000, 0, 4000])
def test_shards_that_resume_at_different_offsets_give_one_result(lead_seconds):
    readings, responses = generate_rows(inverter_count=4)
    spikes = [row | {"t": row["t"] - 1, "irradiance": 1e6} for row in readings[50:52]]
    arrivals = [(row["t"] - lead_seconds, row) for row in [*readings, *spikes, *readings[60:62]]]
    arrivals += [(row["t"], row) for row in responses]
    rows = [row for _, row in sorted(arrivals, key=lambda pair: pair[0])]
    cluster = Cluster(rows)
    for run in [(0, 1, 5), (0, 2, 400), (1, 2, 150), (0, 1, 300), (1, 2, 800), (0, 2, 600)]:
        cluster.run_instance(*run)
    processor = cluster.run_instance(0, 1, len(rows))
    counters = cluster.harness.record_outputs(processor.finish_input()).counters
    assert_matches_merge_asof(get_snapshots(processor), counters, readings, responses)
    assert (counters.messages, counters.duplicates) == (len(rows), 2)
    assert sorted(each.value for each in cluster.harness.rejections) == encode_rows(spikes)


def process_backlog(harness, logs, timestamps_ms):
    """Fetch 25 messages at a time from each partition that is not full."""
    merger = PartitionMerger(dict.fromkeys(logs, 0))
    merger.set_barrier({partition: len(rows) for partition, rows in logs.items()})
    while merger.lagging_partitions:
        partitions = merger.lagging_partitions - merger.full_partitions
        assert partitions
        for partition in sorted(partitions):
            offset = merger.fetched_offsets[partition]
            values = encode_rows(logs[partition][offset : offset + 25])
            timestamps = [timestamps_ms[partition.topic] + offset] * len(values)
            batch = harness.decode_messages(values, None, timestamps, partition, offset)
            (fraction,) = compute_buffer_fractions(batch)
            (partition_slice,) = harness.processor.split_batch(batch)
            merger.add_slices([partition_slice._replace(buffer_fraction=fraction)])
        while merged := merger.pop_ready_batch(0):
            harness.record_outputs(harness.processor.process_batch(merged))
    return merger


@pytest.mark.parametrize("weather_delay_ms", [-(10**7), 10**7])
@pytest.mark.parametrize("is_keyed", [True, False])
def test_a_backlog_beyond_the_limits_is_paced_by_event_time(
    monkeypatch, weather_delay_ms, is_keyed
):
    monkeypatch.setattr("streamreg.pipeline.partition_buffer.MAX_BUFFERED_ROW_COUNT", 200)
    monkeypatch.setattr("streamreg.config.shared_spec.MAX_HISTORY_BYTES", 5000)
    monkeypatch.setattr("streamreg.config.shared_spec.MAX_WAITING_BYTES", 40_000)
    monkeypatch.setattr("streamreg.pipeline.shared.pacing._MIN_KEYED_SLICE_COUNT", 5)
    readings, responses = generate_rows(600, inverter_count=1)
    logs = {}
    for topic, rows in (("weather", readings), ("inverters", responses)):
        for index, row in enumerate(rows):
            partition = row["plant"] == "north" if is_keyed else index // 3 % 2
            logs.setdefault(TopicPartition(topic, int(partition)), []).append(row)
    harness = ProcessorHarness(FORMULA, **INPUT_SETTINGS)
    timestamps_ms = {"inverters": NOW_MS, "weather": NOW_MS + weather_delay_ms}
    merger = process_backlog(harness, logs, timestamps_ms)
    assert merger.shared_partitions.may_split_keys != is_keyed
    harness.finish_input()
    assert harness.rejections == []
    assert_matches_merge_asof(harness.snapshots, harness.counters, readings, responses)


def test_a_backfill_has_readings_of_its_own_and_hands_them_over():
    """The model is added after 500 rows. The live input then gives it only the readings."""
    readings, responses = generate_rows()
    rows = sort_by_time(responses + readings)
    harness, topic = ProcessorHarness(FORMULA, **INPUT_SETTINGS), CompactedTopic()
    harness.process_messages(encode_rows(row for row in rows[500:504] if "inverter" not in row))
    scope = BackfillScope("m", "", [0])
    for start in range(0, 504, 63):
        batch = harness.decode_messages(encode_rows(rows[start : start + 63]), offset=start)
        merged = MergedBatch(harness.processor.split_batch(batch), None, 0, backfill=scope)
        harness.record_outputs(harness.processor.process_batch(merged))
        topic.commit(harness)
        topic.restore(harness).processor.set_running_backfills([scope])
    harness.processor.set_running_backfills([])
    topic.commit(harness)
    topic.restore(harness).process_messages(encode_rows(rows[504:])).finish_input()
    assert_matches_merge_asof(harness.snapshots, harness.counters, readings, responses)
    assert harness.processor.store.side_stores[0].series_index.series_count == 2


def test_a_barrier_waits_for_the_end_of_a_burst_until_a_deadline():
    debouncer = BarrierDebouncer()
    # Each has the time, the end offset, and whether the barrier waits.
    refreshes = [(0, 5, True), (0.11, 9, True), (0.15, 9, True), (0.22, 9, False), (0.23, 9, False)]
    refreshes += [(3, 10, True), (3.9, 20, True), (4.01, 30, False), (4.1, 40, True)]
    for seconds, offset, expected in refreshes:
        assert debouncer.should_wait({PARTITION: offset}, seconds) == expected, seconds


def test_the_complete_time_follows_steady_lag_and_stops_in_a_backlog(monkeypatch):
    wall_times = iter(range(1, 6))
    monkeypatch.setattr("streamreg.runtime.complete_time.get_wall_time", wall_times.__next__)
    tracker = CompleteTimeTracker()
    offsets = [(100, 0), (110, 50), (120, 105), (130, 125), (130, 130)]
    times = [tracker.advance_time({PARTITION: end}, {PARTITION: at}) for end, at in offsets]
    assert times == [0, 0, 1, 3, 5]
