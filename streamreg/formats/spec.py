"""The settings that decoders need, independent of the configuration schema."""

from dataclasses import dataclass, field
from typing import Literal

EXPLICIT_PREFIX = "$explicit."


@dataclass(frozen=True, slots=True)
class SchemaRegistrySpec:
    """The address and credentials of a schema registry."""

    url: str
    username: str | None = None
    password: str = field(default="", repr=False)
    cafile: str | None = None


@dataclass(frozen=True, slots=True)
class ProtobufSpec:
    """The type of plain Protobuf messages."""

    descriptor_set_path: str
    message_name: str


@dataclass(frozen=True, slots=True)
class FormatSpec:
    """A message format and the fields to decode from it."""

    format: Literal["json", "influx", "senml", "avro", "protobuf", "csv"]
    paths: tuple[str, ...]
    # The subset of `paths` that identifies a row. Integers in these fields keep every digit.
    label_paths: tuple[str, ...] = ()
    reading_paths: tuple[str, ...] = ()  # the subset of `paths` that holds numbers to fit
    reading_names: tuple[str, ...] = ()  # with `input.readings`, the names that models use
    # Protobuf: the subset of `paths` that is also decoded without defaults, at EXPLICIT_PREFIX.
    explicit_paths: tuple[str, ...] = ()
    rows_path: str | None = None  # JSON, Avro and Protobuf: the array that holds the rows
    time_path: str | None = None
    csv_columns: tuple[str, ...] = ()
    # Each path and text of `input.missing`. A cell with that text is not read as absent.
    text_sentinels: tuple[tuple[str, str], ...] = ()
    schema_registry: SchemaRegistrySpec | None = None  # required for Avro
    protobuf: ProtobufSpec | None = None
    unwraps_record: bool = False  # whether `$value` of a record with one field is that field
