"""Encoders for each message shape, with the input settings that decode it."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field

import fastavro
import numpy as np
import polars as pl

from benchmarks.stations import ROWS_PER_READING, SHARED_SETTINGS, encode_station_messages
from tests.support.protobuf import CompiledSchema, frame_message
from tests.support.registry import MockSchemaRegistry

ROWS_PER_ARRAY = 10
AVRO_SCHEMA = {
    "type": "record",
    "name": "Reading",
    "fields": [
        {"name": "sensor", "type": "string"},
        {"name": "ts", "type": "long"},
        {"name": "temp", "type": "double"},
        {"name": "pressure", "type": "double"},
    ],
}
PROTOBUF_SCHEMA = """
    syntax = "proto3";
    message Reading { string sensor = 1; int64 ts = 2; double temp = 3; double pressure = 4; }
"""
SCHEMA_IDS = {"avro": 1, "protobuf": 2}  # by shape
_BASE_SETTINGS = {"series": "sensor", "time": "ts", "time_unit": "ms"}


@dataclass(frozen=True)
class Shape:
    """`encode` maps sensor, ts, temp and pressure columns to a key and a body per message."""

    encode: Callable[[pl.DataFrame], pl.DataFrame]
    settings: dict = field(default_factory=lambda: _BASE_SETTINGS)
    messages_per_row: float = 1


def register_schemas(registry: MockSchemaRegistry) -> None:
    """Give an empty `registry` the schemas of SCHEMA_IDS."""
    assert registry.register_schema(AVRO_SCHEMA) == SCHEMA_IDS["avro"]
    assert CompiledSchema(PROTOBUF_SCHEMA).register(registry) == SCHEMA_IDS["protobuf"]


def _encode_json(*fields, **named_fields) -> pl.Expr:
    return pl.struct(*fields, **named_fields).struct.json_encode()


def _build_row_encoder(
    body: pl.Expr, key: pl.Expr | str = "sensor"
) -> Callable[[pl.DataFrame], pl.DataFrame]:
    return lambda rows: rows.select(key=key, body=body)


def _encode_arrays(rows: pl.DataFrame) -> pl.DataFrame:
    bodies = rows.select(
        group=pl.int_range(pl.len()) // ROWS_PER_ARRAY, body=_encode_json(pl.all())
    )
    joined = bodies.group_by("group", maintain_order=True).agg(pl.col("body").str.join(","))
    return joined.select(key=pl.col("group").cast(pl.String), body=pl.format("[{}]", "body"))


def _encode_separate_messages(rows: pl.DataFrame) -> pl.DataFrame:
    message_pair = pl.concat_list(
        _encode_json("sensor", "ts", "temp"), _encode_json("sensor", "ts", "pressure")
    )
    return rows.select(key="sensor", body=message_pair).explode("body")


def _encode_shuffled_keys(rows: pl.DataFrame) -> pl.DataFrame:
    members = pl.concat_list(_encode_json(name).str.strip_chars("{}") for name in rows.columns)
    orders = np.random.default_rng(0).random(rows.shape).argsort(axis=1)
    shuffled = members.list.gather(pl.Series(orders).arr.to_list())
    return rows.select(key="sensor", body="{" + shuffled.list.join(",") + "}")


def _encode_avro(rows: pl.DataFrame) -> pl.DataFrame:
    schema, bodies = fastavro.parse_schema(AVRO_SCHEMA), []
    for row in rows.iter_rows(named=True):
        fastavro.schemaless_writer(body := io.BytesIO(), schema, row)
        bodies.append(b"\0\0\0\0\1" + body.getvalue())
    return rows.select(key="sensor", body=pl.Series(bodies))


def _encode_protobuf(rows: pl.DataFrame) -> pl.DataFrame:
    reading_class = CompiledSchema(PROTOBUF_SCHEMA).get_class("Reading")
    bodies = [
        frame_message(SCHEMA_IDS["protobuf"], reading_class(**row))
        for row in rows.iter_rows(named=True)
    ]
    return rows.select(key="sensor", body=pl.Series(bodies))


_FLAT = _encode_json(pl.all())
_ISO_TIME = pl.from_epoch("ts", "ms").dt.strftime("%Y-%m-%dT%H:%M:%S%.3fZ")
_ISO = _encode_json("sensor", _ISO_TIME, "temp", "pressure")
# The odd sensors have other firmware.
_MIXED = (
    pl.when(pl.col("sensor").str.contains("[02468]$"))
    .then(_FLAT)
    .otherwise(_encode_json("ts", "pressure", "temp", "sensor", status=pl.struct(battery=87)))
)
_NESTED = _encode_json("ts", device=pl.struct(id="sensor"), data=pl.struct("temp", "pressure"))
_INDEXED = _encode_json("sensor", "ts", values=pl.concat_list("temp", "pressure"))
_INFLUX = pl.format("m,sensor={} temp={},pressure={} {}000000", "sensor", "temp", "pressure", "ts")
_SENML = pl.format(
    "[{},{}]",
    _encode_json(bn="sensor", bt=pl.col("ts") / 1000, n=pl.lit("temp"), v="temp"),
    _encode_json(n=pl.lit("pressure"), v="pressure"),
)
_NESTED_PATH_SETTINGS = {
    "series": "device.id",
    "fields": {"temp": "data.temp", "pressure": "data.pressure"},
}

SHAPES = {
    "flat": Shape(_build_row_encoder(_FLAT)),
    "iso": Shape(_build_row_encoder(_ISO), {"series": "sensor", "time": "ts"}),
    "mixed": Shape(_build_row_encoder(_MIXED)),
    "shuffled": Shape(_encode_shuffled_keys),
    "unkeyed": Shape(_build_row_encoder(_FLAT, key=pl.col("ts").cast(pl.String))),
    "nested": Shape(_build_row_encoder(_NESTED), _BASE_SETTINGS | _NESTED_PATH_SETTINGS),
    "arrays": Shape(_encode_arrays, messages_per_row=1 / ROWS_PER_ARRAY),
    "indexed": Shape(
        _build_row_encoder(_INDEXED),
        _BASE_SETTINGS | {"fields": {"temp": "values[0]", "pressure": "values[1]"}},
    ),
    "influx": Shape(_build_row_encoder(_INFLUX), {"format": "influx", "series": "sensor"}),
    "paired": Shape(
        _encode_separate_messages, _BASE_SETTINGS | {"pair_within": "1s"}, messages_per_row=2
    ),
    "shared": Shape(
        encode_station_messages, _BASE_SETTINGS | SHARED_SETTINGS, 1 + 1 / ROWS_PER_READING
    ),
    "senml": Shape(_build_row_encoder(_SENML), {"format": "senml"}),
    "avro": Shape(_encode_avro, _BASE_SETTINGS | {"format": "avro"}),
    "protobuf": Shape(_encode_protobuf, _BASE_SETTINGS | {"format": "protobuf"}),
}
