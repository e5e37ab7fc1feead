"""On a real broker, `BatchConsumer` returns the same records as kafka-python's consumer."""

import contextlib
import random
import time

import kafka
import pytest

from streamreg.connectors.kafka.batch_consumer import BatchConsumer
from streamreg.core.messages import TopicPartition
from tests.support.deployment import wait_until


def assert_matches_stock_consumer(deployment, topic, start_offset=0, **settings):
    expected = [
        (record.offset, record.timestamp, record.key, record.value)
        for record in deployment.read_records(topic)
    ]
    expected = [record for record in expected if record[0] >= start_offset]
    partition, actual, position = kafka.TopicPartition(topic, 0), [], start_offset
    with contextlib.closing(BatchConsumer(deployment.config.kafka, **settings)) as consumer:
        consumer.assign({TopicPartition(topic, 0): start_offset})
        end_offset = consumer.client.end_offsets([partition])[partition]
        while position < end_offset:
            for batch in consumer.poll(1):
                rows = range(batch.size)
                columns = map(batch.keys.get_bytes, rows), map(batch.values.get_bytes, rows)
                actual += zip(batch.offsets, batch.record_timestamps_ms, *columns, strict=True)
                position = batch.partition_ranges[-1].next_offset
        epoch = consumer.client._subscription.assignment[partition].position.leader_epoch
    assert (actual, position, epoch >= 0) == (expected, end_offset, True)
    return actual


def send_random_records(producer, topic, record_count, rng):
    for _ in range(record_count):
        value = rng.choice([None, b"", b"reading " * rng.randrange(2000)])
        key = rng.choice([b"", b"k" * 200] if value is None else [None, b"key"])
        headers = [("h", b"v")] * rng.randrange(3)
        producer.send(topic, value, key, headers, 0, rng.randrange(10**12))
        if rng.random() < 0.1:
            producer.flush()
    producer.flush()


@pytest.mark.parametrize("codec", [None, "gzip", "snappy", "lz4", "zstd"])
def test_each_codec_from_offset_zero_and_from_inside_a_batch(deployment, codec):
    producer = deployment.create_producer(compression_type=codec, batch_size=200_000)
    send_random_records(producer, deployment.input_topic, 300, random.Random(1))
    assert len(assert_matches_stock_consumer(deployment, deployment.input_topic)) == 300
    small_fetch_settings = {"max_partition_fetch_bytes": 3000}
    assert (
        len(
            assert_matches_stock_consumer(
                deployment, deployment.input_topic, 123, **small_fetch_settings
            )
        )
        == 177
    )


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_each_codec_with_broker_side_compression(deployment, codec):
    deployment.create_topic(topic := f"{deployment.name}-java", compression_type=codec)
    send_random_records(
        deployment.create_producer(batch_size=500_000), topic, 200, random.Random(2)
    )
    assert len(assert_matches_stock_consumer(deployment, topic)) == 200


@pytest.mark.parametrize("fetch_bytes", [200, 2**20])
def test_interleaved_transactions(deployment, fetch_bytes):
    rng, committed_count = random.Random(3), 0
    producers = [
        deployment.create_producer(transactional_id=f"{deployment.name}-{i}") for i in range(2)
    ]
    plain_producer = deployment.create_producer(compression_type="lz4")
    for _ in range(8):
        for producer in producers:
            producer.begin_transaction()
        for producer in [*producers, plain_producer, *producers]:
            send_random_records(producer, deployment.input_topic, 2, rng)
        for producer in rng.sample(producers, 2):
            should_commit = rng.random() < 0.5
            (producer.commit_transaction if should_commit else producer.abort_transaction)()
            committed_count += 4 * should_commit
    settings = {"max_partition_fetch_bytes": fetch_bytes}
    # The broker writes a marker after its response. Each round is 10 records and 2 markers.
    wait_until(lambda: deployment.get_last_stable_offset(deployment.input_topic) == 8 * 12)
    assert (
        len(assert_matches_stock_consumer(deployment, deployment.input_topic, **settings))
        == committed_count + 16
    )
    assert 0 < committed_count < 64
    assert_matches_stock_consumer(deployment, deployment.input_topic, 37, **settings)


def test_log_append_time(deployment):
    topic = f"{deployment.name}-appended"
    deployment.create_topic(topic, message_timestamp_type="LogAppendTime")
    send_random_records(deployment.create_producer(), topic, 20, random.Random(4))
    assert all(record[1] > 10**12 for record in assert_matches_stock_consumer(deployment, topic))


def test_compaction_gaps(deployment):
    topic = f"{deployment.name}-compacted"
    compaction_settings = {"segment_ms": 100, "min_cleanable_dirty_ratio": 0}
    deployment.create_topic(topic, cleanup_policy="compact", **compaction_settings)
    producer = deployment.create_producer()
    for round_number in range(4):
        for key in [b"kept-%d" % round_number, b"a", b"b", b"a"]:
            producer.send(topic, b"value", key)
        producer.flush()
        time.sleep(0.15)
    wait_until(lambda: len(deployment.read_records(topic)) == 9)
    assert_matches_stock_consumer(deployment, topic)
    assert_matches_stock_consumer(deployment, topic, 2, max_partition_fetch_bytes=100)


@pytest.mark.parametrize("codec", [None, "zstd"])
def test_large_messages_increase_the_batch_size_in_bytes(deployment, codec):
    deployment.send_messages([b"x" * 10_000] * 1500, compression_type=codec, batch_size=200_000)
    assert len(assert_matches_stock_consumer(deployment, deployment.input_topic)) == 1500
    batch_sizes = []
    with contextlib.closing(BatchConsumer(deployment.config.kafka)) as consumer:
        consumer.assign({TopicPartition(deployment.input_topic, 0): 0})
        while sum(batch_sizes) < 1500:
            batch_sizes += [batch.size for batch in consumer.poll(1)]
    assert 600 < max(batch_sizes) < 1200
