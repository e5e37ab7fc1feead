"""Sends the simulated plant's messages to an external broker."""

import contextlib
import logging
import time

from streamreg.config.kafka import KafkaConfig
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.clients import check_settings
from streamreg.connectors.kafka.demo_producer import DemoProducer
from streamreg.core.errors import TransientError
from streamreg.tools.demo.plant import TOPIC, PlantSimulator

log = logging.getLogger(__name__)

_SEND_INTERVAL_SECONDS, _RETRY_BACKOFF_SECONDS = 0.1, 1.0


def send_demo_messages(config: KafkaConfig, duration_seconds: float) -> None:
    """Send messages for `duration_seconds`. Retries during an outage, then restarts the plant."""
    check_settings(config)
    deadline_seconds, is_reconnecting = time.monotonic() + duration_seconds, False
    while True:
        try:
            with KafkaAdmin(config) as admin:
                if not admin.describe_topics([TOPIC]):
                    admin.create_topic(TOPIC, 1, {})
            with contextlib.closing(DemoProducer(config, TOPIC)) as producer:
                log.info("sending simulated readings to the topic %s", TOPIC)
                plant, is_reconnecting = PlantSimulator(time.time_ns()), False
                while time.monotonic() < deadline_seconds:
                    time.sleep(_SEND_INTERVAL_SECONDS)
                    producer.send_values(plant.generate_messages_until(time.time_ns()))
            return
        except TransientError as error:
            if time.monotonic() >= deadline_seconds:
                raise
            if not is_reconnecting:
                log.warning("%s; waiting for it", error)
            is_reconnecting = True
            time.sleep(_RETRY_BACKOFF_SECONDS)
