"""A seeded backlog of sensor messages, and its expected fits."""

import argparse
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import cycle
from typing import Self

import numpy as np
import polars as pl
from confluent_kafka import Producer

from benchmarks.shapes import ROWS_PER_ARRAY, SHAPES
from benchmarks.stations import ROWS_PER_READING, Stations

PARTITION_COUNT = 4
_MEAN_TEMP = 21.0
_MEAN_PRESSURE = 101.0
_CHUNK_BYTES = 16 << 20
_UNUSED_FIELD_BYTES = 27


@dataclass(frozen=True)
class Workload:
    message_count: int = 30_000_000
    series_count: int = 1_000
    compression: str = "none"
    malformed_fraction: float = 0.0
    max_batch_records: int = 1_000
    padding_bytes: int = 0
    predictor_count: int = 1
    decimal_count: int = 3  # With 15, most readings have 17 digits.
    seed: int = 1
    shape: str = "flat"

    @classmethod
    def add_options(cls, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument_group("workload").add_argument
        add("--messages", dest="message_count", type=int, help="size of the backlog")
        add("--series", dest="series_count", type=int, help="number of sensors")
        add("--compression", choices=["none", "gzip", "snappy", "lz4", "zstd"], help="codec")
        add("--bad-share", dest="malformed_fraction", type=float, help="of all messages")
        add("--batch-records", dest="max_batch_records", type=int, help="small batches load slowly")
        add(
            "--padding",
            dest="padding_bytes",
            type=int,
            help="bytes of unused fields in each message",
        )
        add(
            "--predictors", dest="predictor_count", type=int, help="temp, and then x2, x3 and so on"
        )
        add("--decimals", dest="decimal_count", type=int, help="of each reading")
        add("--seed", type=int, help="of the readings")
        parser.set_defaults(**{field.name: field.default for field in fields(cls)})

    @classmethod
    def from_options(cls, options: argparse.Namespace) -> Self:
        return cls(**{field.name: getattr(options, field.name) for field in fields(cls)})

    @property
    def terms(self) -> list[str]:
        return ["temp", *(f"x{number}" for number in range(2, self.predictor_count + 1))]

    @property
    def formula(self) -> str:
        return f"pressure ~ {' + '.join(self.terms)}"

    def generate_readings(self) -> Iterator[pl.DataFrame]:
        """Yield chunks of readings from random sensors, 1 ms apart and ending about now."""
        rng = np.random.default_rng(self.seed)
        slopes = rng.uniform(0.2, 0.8, (self.predictor_count, self.series_count))
        start_time_ms = time.time_ns() // 1_000_000 - self.message_count
        stations = Stations(self.series_count) if self.shape == "shared" else None
        multiple = math.lcm(ROWS_PER_ARRAY, ROWS_PER_READING) if stations else ROWS_PER_ARRAY
        chunk_row_count = _CHUNK_BYTES // (80 + self.padding_bytes) // multiple * multiple
        for start in range(0, self.message_count, chunk_row_count):
            size = min(chunk_row_count, self.message_count - start)
            sensor = rng.integers(self.series_count, size=size)
            deviations = rng.normal(0, 3, (self.predictor_count, size))
            is_unpaired = np.zeros(size, np.bool_)
            if stations:
                deviations[0] = stations.share_values(sensor, deviations[0])
                deviations[0, is_unpaired := np.isnan(deviations[0])] = 0
            effects = (slopes[:, sensor] * deviations).sum(axis=0)
            pressure = _MEAN_PRESSURE + effects + rng.normal(0, 0.3, size)
            predictors = np.round(_MEAN_TEMP + deviations, self.decimal_count)
            yield pl.DataFrame(
                {
                    "sensor": sensor,
                    "ts": start_time_ms + start + np.arange(size),
                    **dict(zip(self.terms, predictors, strict=True)),
                    "pressure": np.round(pressure, self.decimal_count),
                    "bad": (rng.random(size) < self.malformed_fraction) | is_unpaired,
                }
            )

    def encode(self, readings: pl.DataFrame) -> pl.DataFrame:
        """Return keys and bodies. A malformed body is truncated, or has text for a number."""
        key = pl.format("s-{}", pl.col("sensor").cast(pl.String).str.zfill(4))
        unused = _build_unused_fields(self.padding_bytes)
        rows = readings.select(key.alias("sensor"), "ts", *self.terms, "pressure", **unused)
        messages = SHAPES[self.shape].encode(rows)
        malformed_body = (
            pl.when(pl.col("ts") % 2 == 0)
            .then(pl.col("body").str.head(40))
            .otherwise(pl.col("body").str.replace(r'"temp":[^,]+', '"temp":"fault"'))
        )
        if self.malformed_fraction:
            messages = messages.with_columns(readings.select("ts", "bad"))
            messages = messages.with_columns(
                body=pl.when("bad").then(malformed_body).otherwise("body")
            )
        return messages.select("key", "body")

    def create_producer(self, address: str) -> Producer:
        return Producer(
            {
                "bootstrap.servers": address,
                # The Java client's default, where librdkafka's own is CRC-32.
                "partitioner": "murmur2_random",
                "compression.type": self.compression,
                "batch.num.messages": self.max_batch_records,
                "queue.buffering.max.messages": 0,
                "delivery.report.only.error": True,
            }
        )

    def produce_backlog(self, address: str, topic: str) -> ExpectedFits:
        """Produce the backlog to `topic`, and return its expected fits."""
        producer = self.create_producer(address)
        expected = ExpectedFits(self)
        for readings in self.generate_readings():
            expected.add(readings)
            messages = self.encode(readings).rows()
            # Flushing here lets one chunk be sent while the next is generated.
            producer.flush()
            for key, body in messages:
                producer.produce(topic, body, key)
        producer.flush()
        return expected


def _build_unused_fields(size_bytes: int) -> dict[str, pl.Expr]:
    """Return about `size_bytes` of numeric and text fields, as from a multichannel device."""
    expressions = cycle([pl.col("temp"), pl.lit("within normal limits"), pl.col("ts")])
    return {
        f"channel_{number:02}": next(expressions)
        for number in range(size_bytes // _UNUSED_FIELD_BYTES)
    }


class ExpectedFits:
    """Each sensor's count and least-squares slopes, from sums about the known means."""

    def __init__(self, workload: Workload) -> None:
        self._terms = workload.terms
        # The products of 1 and the predictors, with the same and then with the response.
        self._sums = np.zeros((len(self._terms) + 1, len(self._terms) + 2, workload.series_count))

    def add(self, readings: pl.DataFrame) -> None:
        valid = readings.filter(~pl.col("bad"))
        sensor = valid["sensor"].to_numpy()
        predictors = (valid[term].to_numpy() - _MEAN_TEMP for term in self._terms)
        columns = [np.ones(len(valid)), *predictors, valid["pressure"].to_numpy() - _MEAN_PRESSURE]
        for i, j in zip(*np.triu_indices(len(columns) - 1, m=len(columns)), strict=True):
            self._sums[i, j] += np.bincount(sensor, columns[i] * columns[j], self._sums.shape[2])
            if j < len(self._sums):
                self._sums[j, i] = self._sums[i, j]

    @property
    def counts(self) -> np.ndarray:
        return self._sums[0, 0].astype(np.int64)

    @property
    def slopes(self) -> np.ndarray:
        """A row for each sensor, which is NaN unless it has more readings than coefficients."""
        slopes = np.full((len(self.counts), len(self._terms)), np.nan)
        is_identified = self.counts > len(self._sums)
        sums = self._sums.transpose(2, 0, 1)[is_identified]
        slopes[is_identified] = np.linalg.solve(sums[:, :, :-1], sums[:, :, -1:])[:, 1:, 0]
        return slopes


def parse_sensor_index(snapshot_key: bytes) -> int:
    """42 for `pressure/s-0042`."""
    return int(snapshot_key.rpartition(b"-")[2])
