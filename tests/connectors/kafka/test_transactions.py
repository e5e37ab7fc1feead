"""A commit is atomic, and a failed commit is never reported as successful."""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from kafka import KafkaProducer
from kafka.producer.producer_batch import ProducerBatch

from streamreg.connectors.kafka import transactions
from streamreg.connectors.kafka.admin import KafkaAdmin, TopicMetadata
from streamreg.connectors.kafka.batch_consumer import BatchConsumer
from streamreg.connectors.kafka.clients import BrokerError, create_client
from streamreg.connectors.kafka.group import GroupMember
from streamreg.connectors.kafka.internals.producer import force_close_producer
from streamreg.connectors.kafka.transactions import (
    FencedError,
    ProducerRecord,
    TransactionalProducer,
)
from streamreg.core.messages import TopicPartition
from tests.support.deployment import wait_until


def join_group(deployment) -> GroupMember:
    topics = {deployment.input_topic: TopicMetadata(deployment.input_topic, "", 3)}
    member = GroupMember(deployment.config.kafka, deployment.name, topics, shard_count=3)
    deployment.callback(member.close)
    wait_until(lambda: list(member.poll(0.1)) or member.assignment)
    return member


@pytest.fixture
def commit_values(deployment):
    """A function that commits values to an output topic with a limit of 2,000 bytes."""
    deployment.create_topic(deployment.output_topic, max_message_bytes=2000)
    producer = TransactionalProducer(deployment.config.kafka, deployment.name)
    deployment.callback(producer.close)

    def commit_values(values, group_metadata=deployment.name):
        records = (ProducerRecord(deployment.output_topic, 0, None, value) for value in values)
        producer.commit(
            records, {TopicPartition(deployment.input_topic, 0): 1}, group_metadata
        ).wait()

    return commit_values


def read_committed(deployment):
    """Return the committed values and offsets, after fencing any open transaction."""
    TransactionalProducer(deployment.config.kafka, deployment.name).close()
    with KafkaAdmin(deployment.config.kafka) as admin:
        offsets = list(admin.get_group_offsets(deployment.name).values())
    return [record.value for record in deployment.read_records(deployment.output_topic)], offsets


def test_records_and_offsets_are_committed_together(deployment, commit_values):
    commit_values([b"a", b"b"], join_group(deployment).assignment.group_metadata)
    assert read_committed(deployment) == ([b"a", b"b"], [1])


@pytest.mark.parametrize("size", [300_000, 2_200_000], ids=["by the broker", "by the client"])
def test_a_rejected_record_fails_the_commit(deployment, commit_values, size):
    group_metadata = join_group(deployment).assignment.group_metadata
    with pytest.raises(BrokerError, match="MessageSizeTooLarge"):
        commit_values([b"a", random.Random(1).randbytes(size)], group_metadata)
    assert read_committed(deployment) == ([], [])


def test_a_record_that_expired_unsent_fails_the_commit(deployment, commit_values, monkeypatch):
    """kafka-python continues the transaction after this failure."""
    monkeypatch.setattr(ProducerBatch, "has_reached_delivery_timeout", lambda *_, **__: True)
    with pytest.raises(BrokerError, match="cannot commit"):
        commit_values([b"a"])
    assert read_committed(deployment) == ([], [])


@pytest.mark.parametrize("codec", ["default", "none", "snappy", "lz4", "zstd"])
def test_records_of_all_sizes_arrive_intact_and_in_order(deployment, codec):
    if codec != "default":
        deployment.settings["kafka"]["client"]["compression_type"] = codec
    deployment.create_topic(topic := f"{deployment.name}-large")
    sizes = [0, 63, 64, 150_000, *range(1000), 9000, 150_000, 1]
    pairs = [(b"%d" % size if size % 3 else None, bytes([size % 256]) * size) for size in sizes]
    pairs += [(b"tombstone", None), (b"", b"")]
    with contextlib.closing(
        TransactionalProducer(deployment.config.kafka, f"{deployment.name}-other")
    ) as producer:
        records = (ProducerRecord(topic, 0, *pair) for pair in pairs)
        producer.commit(
            records, {TopicPartition(deployment.input_topic, 0): 1}, deployment.name
        ).wait()
    actual = wait_until(lambda: deployment.read_records(topic))
    assert [(record.key, record.value) for record in actual] == pairs
    stored_bytes = sum(
        partition["partition_size"]
        for broker in deployment.admin.describe_log_dirs({topic: [0]})
        for directory in broker["log_dirs"]
        for each in directory["topics"]
        for partition in each["partitions"]
    )
    assert (stored_bytes < sum(sizes) / 5) == (codec != "none")


def test_an_oversized_record_late_in_a_batch_fails_the_commit(deployment, commit_values):
    with pytest.raises(BrokerError, match="MessageSizeTooLarge"):
        commit_values([b"a", b"b", b"c", random.Random(1).randbytes(3000)])
    assert read_committed(deployment) == ([], [])


def test_a_member_that_has_left_the_group_cannot_commit(deployment, commit_values):
    member = join_group(deployment)
    group_metadata = member.assignment.group_metadata
    member.close()
    join_group(deployment)
    with pytest.raises(FencedError, match="cannot commit"):
        commit_values([b"a"], group_metadata)
    with KafkaAdmin(deployment.config.kafka) as admin:
        wait_until(lambda: deployment.name not in admin.list_open_transactional_ids(), 10)
    assert read_committed(deployment) == ([], [])


def test_a_member_that_is_replaced_while_it_writes_cannot_commit(deployment, commit_values):
    member = join_group(deployment)
    group_metadata = member.assignment.group_metadata

    def generate_values_across_rebalance():
        yield b"a"
        member.close()
        join_group(deployment)
        yield b"b"

    with pytest.raises(BrokerError, match="cannot commit"):
        commit_values(generate_values_across_rebalance(), group_metadata)
    assert read_committed(deployment) == ([], [])


def test_a_successor_fences_its_predecessor(deployment, commit_values):
    TransactionalProducer(deployment.config.kafka, deployment.name).close()
    with pytest.raises(BrokerError, match="cannot commit"):
        commit_values([b"a"])
    assert read_committed(deployment) == ([], [])


def test_a_transaction_that_timed_out_is_not_reported_as_committed(deployment, request):
    deployment.settings["kafka"]["client"]["transaction_timeout_ms"] = 300
    deployment.settings["kafka"]["client"]["batch_size"] = 1

    def generate_values_across_abort():
        yield from (b"a", b"a")  # The second causes the first to be sent.
        wait_until(
            lambda: deployment.get_last_stable_offset(deployment.output_topic)
        )  # The broker aborts it.
        yield b"b"

    with pytest.raises(BrokerError, match=r"cannot commit: (?!no response)"):
        request.getfixturevalue("commit_values")(generate_values_across_abort())
    assert read_committed(deployment) == ([], [])


def test_a_commit_times_out_and_a_producer_survives_a_broker_restart(
    broker, deployment, commit_values, monkeypatch
):
    other_producer = TransactionalProducer(deployment.config.kafka, f"{deployment.name}-other")
    broker.kill()
    monkeypatch.setattr(transactions, "CALL_TIMEOUT_SECONDS", 0.5)
    with pytest.raises(BrokerError, match=r"no response in 0\.5 s"):
        other_producer.commit([], {TopicPartition(deployment.input_topic, 1): 1}, "other").wait()
    monkeypatch.undo()
    other_producer.close()
    broker.start()
    commit_values([b"a"])
    assert read_committed(deployment) == ([b"a"], [1])


def test_a_commit_during_a_broker_restart_does_not_hang(
    broker, deployment, commit_values, monkeypatch
):
    # The deadline runs while the broker starts, which may take 90 s on a busy machine.
    monkeypatch.setattr(transactions, "CALL_TIMEOUT_SECONDS", 120)
    commit_values([b"a"])
    broker.stop()
    with ThreadPoolExecutor(1) as pool:
        commit_future = pool.submit(commit_values, [b"b"])
        broker.start()
        commit_future.result()
    assert read_committed(deployment) == ([b"a", b"b"], [1])


def test_the_reconnect_backoff_stays_short_in_a_long_outage(deployment):
    producer = create_client(KafkaProducer, deployment.config.kafka)
    deployment.callback(force_close_producer, producer)
    connections = producer._sender._client._manager
    backoffs_ms = [connections.update_backoff("absent") for _ in range(20)]
    assert max(backoffs_ms) < 2000


def test_fetching_a_missing_topic_does_not_create_it(deployment):
    topic = f"{deployment.name}-misspelt"
    with contextlib.closing(BatchConsumer(deployment.config.kafka)) as consumer:
        consumer.assign({TopicPartition(topic, 0): 0})
        consumer.poll(0.5)
    assert topic not in deployment.admin.list_topics()


def test_force_closing_a_busy_producer_neither_raises_nor_leaks_its_thread(deployment):
    for _ in range(30):
        producer = create_client(KafkaProducer, deployment.config.kafka, linger_ms=0, batch_size=1)
        futures = [producer.send(deployment.input_topic, b"x", partition=n % 3) for n in range(300)]
        force_close_producer(producer)
        producer._sender.join(10)
        assert not producer._sender.is_alive()
        assert all(future.is_done for future in futures)
