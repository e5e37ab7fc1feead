"""A non-transactional producer for the demo's simulated sensors."""

from collections.abc import Iterable

from kafka import KafkaProducer

from streamreg.config.kafka import KafkaConfig
from streamreg.connectors.kafka.clients import create_client, translate_kafka_errors


class DemoProducer:
    """Writes values to partition 0 of `topic`."""

    def __init__(self, config: KafkaConfig, topic: str) -> None:
        self._producer = create_client(KafkaProducer, config)
        self._topic = topic

    def send_values(self, values: Iterable[bytes]) -> None:
        with translate_kafka_errors("send the simulated readings"):
            for value in values:
                self._producer.send(self._topic, value, partition=0)
            self._producer.flush(timeout=10)

    def close(self) -> None:
        with translate_kafka_errors("send the simulated readings"):
            self._producer.close(timeout=1)
