"""Verifies a contender's published snapshots, so that a fast but incorrect run fails."""

from collections.abc import Iterator
from contextlib import closing

import msgspec
import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, TopicPartition

from benchmarks.workload import PARTITION_COUNT, ExpectedFits, parse_sensor_index


class _Fit(msgspec.Struct):
    nobs: int


class _Term(msgspec.Struct):
    estimate: float | str | None  # Jackson writes NaN as text.


class _Snapshot(msgspec.Struct):
    fit: _Fit
    coefficients: list[_Term]


class _Rejection(msgspec.Struct):
    reason: str


_DECODER = msgspec.json.Decoder(_Snapshot)
# Screening rejects an ordinary reading among the first of about one series in a million.
_MAX_OUTLIER_FRACTION = 1e-6


def create_committed_consumer(address: str, topic: str) -> Consumer:
    """Return a read-committed consumer from offset 0 that reports partition EOF."""
    consumer = Consumer(
        {
            "bootstrap.servers": address,
            "group.id": "reader",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            "fetch.wait.max.ms": 100,
        }
    )
    consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in range(PARTITION_COUNT)])
    return consumer


def count_outliers(address: str, rejected_topic: str) -> int:
    """Return the number of readings that screening has rejected as gross values."""
    with closing(create_committed_consumer(address, rejected_topic)) as consumer:
        return sum(
            msgspec.json.decode(message.value(), type=_Rejection).reason == "outlier"
            for message in _iter_messages(consumer, rejected_topic, stops_at_end=True)
        )


def verify_snapshots(
    address: str, topic: str, expected: ExpectedFits, outlier_count: int = 0
) -> None:
    """Exits unless every series' latest snapshot has the expected count and slopes.

    The series must lack exactly `outlier_count` readings in all.
    """
    with closing(PublishedSnapshots(address, topic, expected)) as published:
        published.read_to_end()
        published.verify_fits(outlier_count)


class PublishedSnapshots:
    """The latest snapshot of each series."""

    def __init__(self, address: str, topic: str, expected: ExpectedFits) -> None:
        self._topic, self._consumer = topic, create_committed_consumer(address, topic)
        self._expected_counts, self._expected_slopes = expected.counts, expected.slopes
        self._counts = np.zeros_like(self._expected_counts)
        self._slopes = np.full_like(self._expected_slopes, np.nan)
        self.close = self._consumer.close

    def read_to_end(self) -> None:
        for message in _iter_messages(self._consumer, self._topic, stops_at_end=True):
            self._record_snapshot(message)

    def wait_for_all_readings(self) -> None:
        messages = _iter_messages(self._consumer, self._topic, stops_at_end=False)
        while self._counts.sum() < self._expected_counts.sum():
            self._record_snapshot(next(messages))

    def verify_fits(self, outlier_count: int = 0) -> None:
        counts, expected = self._counts, self._expected_counts
        if (
            (counts > expected).any()
            or counts.sum() + outlier_count != expected.sum()
            or outlier_count > _MAX_OUTLIER_FRACTION * expected.sum()
        ):
            raise SystemExit(
                f"{self._topic}: {np.count_nonzero(counts != expected):,} series have a wrong "
                f"count; {counts.sum():,} readings and {outlier_count:,} outliers in all, for "
                f"{expected.sum():,} valid messages"
            )
        is_close = np.isclose(self._slopes, self._expected_slopes, rtol=1e-8, atol=1e-10)
        is_wrong = (~is_close & ~np.isnan(self._expected_slopes)).any(axis=1)
        if wrong_slope_total := np.count_nonzero(is_wrong & (counts == expected)):
            raise SystemExit(f"{self._topic}: {wrong_slope_total:,} series have a wrong slope")

    def _record_snapshot(self, message: Message) -> None:
        snapshot, sensor = _DECODER.decode(message.value()), parse_sensor_index(message.key())
        self._counts[sensor] = snapshot.fit.nobs
        self._slopes[sensor] = [term.estimate for term in snapshot.coefficients[1:]]


def _iter_messages(consumer: Consumer, topic: str, stops_at_end: bool) -> Iterator[Message]:
    remaining_partitions = set(range(PARTITION_COUNT))
    while remaining_partitions or not stops_at_end:
        if (message := consumer.poll(30)) is None:
            raise SystemExit(f"{topic}: no record for 30 s")
        if not message.error():
            yield message
        elif message.error().code() == KafkaError._PARTITION_EOF:
            remaining_partitions.discard(message.partition())
        else:
            raise SystemExit(f"{topic}: {message.error().str()}")
