import pytest

from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.batch_consumer import BatchConsumer
from streamreg.connectors.kafka.clients import BrokerError
from streamreg.connectors.kafka.input_end import find_input_end_offsets
from streamreg.core.messages import TopicPartition


@pytest.fixture
def find_end_offset(deployment):
    """A function that finds the end of a partition with one message and an open transaction."""
    deployment.send_messages([b"plain"])
    producer = deployment.create_producer(transactional_id=f"{deployment.name}-open")
    producer.begin_transaction()
    producer.send(deployment.input_topic, b"open", partition=0)
    producer.flush()
    partition, kafka_config = TopicPartition(deployment.input_topic, 0), deployment.config.kafka
    with KafkaAdmin(kafka_config) as admin:
        yield lambda: find_input_end_offsets(kafka_config, admin, [partition])[partition]


def test_an_open_transaction_is_included_only_if_messages_follow_it(deployment, find_end_offset):
    assert find_end_offset() == 1
    deployment.send_messages([b"behind"])
    assert find_end_offset() == 3


def test_a_corrupt_batch_raises(find_end_offset, monkeypatch):
    original_fetch = BatchConsumer.fetch_partitions

    def fetch_corrupted(consumer, timeout_seconds):
        fetches = original_fetch(consumer, timeout_seconds)
        return [fetch._replace(data=fetch.data ^ 1) for fetch in fetches]

    monkeypatch.setattr(BatchConsumer, "fetch_partitions", fetch_corrupted)
    with pytest.raises(BrokerError, match="fails its checksum"):
        find_end_offset()
