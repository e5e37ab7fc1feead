"""An input topic that is deleted and created again, with old rows, new rows or both."""

import random

import numpy as np
import pytest

from streamreg.core.messages import TopicPartition
from streamreg.pipeline.merged_batch import MergedBatch
from streamreg.pipeline.restored_topics import TopicIds
from tests.support.changelog import CompactedTopic
from tests.support.harness import ProcessorHarness
from tests.support.oracle import assert_matches_statsmodels
from tests.support.samples import encode_message

START_SECONDS, HOUR_SECONDS = 1_700_000_000, 3600
# One series is covered by its stored hashes, one by its Bloom filter, and one saturates that.
ROW_COUNTS = [5, 40, 3000]


def generate_rows(times, seed):
    values = np.random.default_rng(seed).normal(size=(len(times), 2)).tolist()
    return [(t, x, x + noise) for t, (x, noise) in zip(times, values, strict=True)]


class Service:
    """One series, whose state is stored and restored after every batch."""

    def __init__(self, has_time_field=True, topics=("t",), **settings):
        settings |= {"time": "t", "time_unit": "s"} if has_time_field else {}
        self.harness, self._state = ProcessorHarness(topics=topics, **settings), CompactedTopic()
        self._topic_ids = dict.fromkeys(topics, "0")
        self._restart_with_topic_ids(self._topic_ids)

    def recreate_topic(self, topic="t"):
        self._restart_with_topic_ids(self._topic_ids | {topic: self._topic_ids[topic] + "0"})
        return self

    def send_rows(self, rows, delay_seconds=0, topic="t"):
        harness = self.harness
        for part in np.array_split(np.arange(len(rows)), min(len(rows), 3)):
            part_rows = [rows[index] for index in part]
            batch = harness.decode_messages(
                [encode_message(t=START_SECONDS + t, x=x, y=y) for t, x, y in part_rows],
                timestamps=[1000 * (START_SECONDS + t + delay_seconds) for t, _, _ in part_rows],
                partition=TopicPartition(topic, 0),
            )
            merged = MergedBatch(harness.processor.split_batch(batch), watermark_ns=0)
            harness.record_outputs(harness.processor.process_batch(merged))
            self._restart_with_topic_ids(self._topic_ids)
        return self

    def assert_learned(self, rows, duplicate_count):
        _, x, y = np.array(rows).T
        assert self.harness.counters.duplicates == duplicate_count
        assert_matches_statsmodels(self.harness.finish_input().snapshots["m/all"], x, y)

    def _restart_with_topic_ids(self, topic_ids):
        self._state.commit(self.harness)
        self._state.restore(self.harness).processor.set_topic_ids(
            {topic: TopicIds(self._topic_ids[topic], topic_ids[topic]) for topic in topic_ids}
        )
        self._topic_ids = topic_ids


@pytest.mark.parametrize("row_count", ROW_COUNTS)
@pytest.mark.parametrize("has_time_field", [True, False])
@pytest.mark.parametrize("delay_seconds", [0, HOUR_SECONDS])
def test_each_restore_is_skipped_and_new_rows_count(row_count, has_time_field, delay_seconds):
    old, new = generate_rows(range(row_count), 1), generate_rows(range(row_count, 3100), 2)
    service = Service(has_time_field).send_rows(old)
    service.recreate_topic().send_rows(old + new[:30], delay_seconds)
    service.recreate_topic().send_rows(old + new, 2 * delay_seconds)
    service.assert_learned(old + new, 2 * row_count + 30)


@pytest.mark.parametrize("row_count", ROW_COUNTS)
@pytest.mark.parametrize("has_time_field", [True, False])
@pytest.mark.parametrize("part", ["head", "middle", "tail", "shuffled"])
def test_a_partial_or_reordered_restore_is_skipped(row_count, has_time_field, part):
    old = generate_rows(range(row_count), 1)
    new = generate_rows([row_count - 1, *range(row_count, row_count + 20)], 2)
    restored = {
        "head": old[: row_count // 2],
        "middle": old[1 : row_count // 2],
        "tail": old[row_count // 2 :],
        "shuffled": random.Random(1).sample(old, row_count),
    }[part]
    if part in ("head", "middle"):
        del new[0]  # The rest of the restore may follow, so a row at its last time is ambiguous.
    service = Service(has_time_field).send_rows(old).recreate_topic()
    service.send_rows(restored + new).assert_learned(old + new, len(restored))


@pytest.mark.parametrize("row_count", ROW_COUNTS)
@pytest.mark.parametrize("has_time_field", [True, False])
@pytest.mark.parametrize("times", ["same", "last", "older", "later"])
def test_a_topic_of_new_rows_loses_none(row_count, has_time_field, times):
    start = {"same": 0, "last": row_count - 1, "older": -row_count, "later": row_count}[times]
    old = generate_rows(range(row_count), 1)
    new = generate_rows(range(start, start + row_count), 2)
    service = Service(has_time_field).send_rows(old).recreate_topic()
    service.send_rows(new).assert_learned(old + new, 0)


@pytest.mark.parametrize("has_time_field", [True, False])
def test_live_rows_count_during_a_slow_restore(has_time_field):
    old, new = generate_rows(range(3000), 1), generate_rows(range(3000, 3030), 2)
    mixed = [row for i in range(30) for row in (new[i], *old[100 * i : 100 * (i + 1)])]
    service = Service(has_time_field).send_rows(old).recreate_topic()
    service.send_rows(mixed).assert_learned(old + new, 3000)


def test_a_wrong_time_from_the_future_hides_no_new_row():
    old, new = generate_rows(range(3000), 1), generate_rows(range(3000, 3100), 2)
    model = {"window": {"sliding": "30d"}}
    service = Service(model=model).send_rows([*old[:50], (86_400, 0.0, 0.0), *old[50:]])
    service.recreate_topic().send_rows(new).assert_learned(old + new, 0)


def test_readings_that_recur_are_restored_only_in_their_order():
    old = [(t, t % 10, t % 7) for t in range(200)]
    new = [(200 + t, (t + 3) % 10, (t + 3) % 7) for t in range(200)]
    service = Service(has_time_field=False).send_rows(old).recreate_topic()
    service.send_rows(old, HOUR_SECONDS).recreate_topic()
    service.send_rows(new, HOUR_SECONDS).assert_learned(old + new, 200)


def test_only_the_recreated_topic_is_filtered():
    first, second = generate_rows(range(3000), 1), generate_rows(range(3000), 2)
    service = Service(topics=("t", "t.2")).send_rows(first).send_rows(second[::2], topic="t.2")
    service.recreate_topic().send_rows(second[1::2], topic="t.2").send_rows(first)
    service.assert_learned(first + second, 3000)


def test_state_with_no_summary_skips_rows_up_to_its_stream_time():
    old, new = generate_rows(range(100), 1), generate_rows(range(100, 120), 2)
    service = Service(duplicates="keep").send_rows(old)
    service.harness.config = Service().harness.config
    service.recreate_topic().send_rows(old + new).assert_learned(old + new, 100)


def test_duplicates_keep_learns_a_restored_topic_again():
    old = generate_rows(range(100), 1)
    service = Service(duplicates="keep").send_rows(old).recreate_topic()
    service.send_rows(old).assert_learned(old + old, 0)
