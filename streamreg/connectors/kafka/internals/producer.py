"""Closes a producer without flushing it."""

from typing import Any


def force_close_producer(producer: Any) -> None:
    """Close a `KafkaProducer` immediately, dropping its unsent records.

    The sender thread fails those records itself; failing them here would race with it.
    """
    # `close` calls `flush`, which raises if records are still queued.
    producer.flush = lambda timeout=None: None
    producer.close(timeout=0)
