"""A transaction that is fed through a bounded queue commits completely or not at all."""

import contextlib
import queue

import pytest

from streamreg.connectors.kafka.clients import BrokerError
from streamreg.connectors.kafka.transactions import ProducerRecord, TransactionalProducer
from streamreg.core.messages import TopicPartition
from streamreg.runtime.transaction import Transaction


@pytest.fixture
def transaction(deployment):
    deployment.create_topic(deployment.output_topic, max_message_bytes=10_000)
    with contextlib.closing(
        TransactionalProducer(deployment.config.kafka, deployment.name)
    ) as producer:
        offsets = {TopicPartition(deployment.input_topic, 0): 7}
        yield Transaction(producer, offsets, deployment.name, max_queued_chunks=1)


def test_more_chunks_than_the_queue_holds_are_committed_in_order(deployment, transaction):
    values = [b"%d" % index for index in range(100)]
    with transaction:
        for value in values:
            transaction.send_records([ProducerRecord(deployment.output_topic, 0, None, value)])
        transaction.start_commit()
    transaction.wait_for_commit()
    assert [record.value for record in deployment.read_records(deployment.output_topic)] == values
    assert deployment.sum_committed_offsets() == 7


def test_an_error_on_the_calling_thread_commits_nothing(deployment, transaction):
    with contextlib.suppress(MemoryError), transaction:
        transaction.send_records([ProducerRecord(deployment.output_topic, 0, None, b"partial")])
        raise MemoryError
    with pytest.raises(queue.ShutDown):
        transaction.wait_for_commit()
    assert deployment.read_records(deployment.output_topic) == []
    assert deployment.sum_committed_offsets() == 0


def test_a_broker_error_unblocks_the_calling_thread(deployment, transaction):
    oversized_record = ProducerRecord(deployment.output_topic, 0, None, bytes(2_000_000), False)

    def send_oversized_records():
        for _ in range(1000):
            transaction.send_records([oversized_record])

    with pytest.raises(BrokerError), transaction:
        send_oversized_records()
