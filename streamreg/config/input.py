"""The `input` section: the source topics and how their messages are decoded."""

import contextlib
import math
from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from streamreg.config.base import (
    NonEmptyString,
    NonNegativeDurationNs,
    OneOrMany,
    PositiveDurationNs,
    Section,
)
from streamreg.config.kafka import TopicName
from streamreg.core.errors import suggest_name
from streamreg.core.time_zones import validate_time_zone_name
from streamreg.formats.field_paths import (
    HEADER_PREFIX,
    KEY_PATH,
    MEASUREMENT_PATH,
    TIME_PATH,
    TOPIC_PATH,
    VALUE_PATH,
    is_envelope_path,
)
from streamreg.windows.spec import DEFAULT_LATENESS

WILDCARD = "*"  # In `where`, matches any value.

_SPECIAL_PATHS_BY_FORMAT = {
    "json": (VALUE_PATH,),
    "avro": (VALUE_PATH,),
    "protobuf": (VALUE_PATH,),
    "influx": (MEASUREMENT_PATH, TIME_PATH),
    "senml": (TIME_PATH,),
}


def _validate_range(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"write the lower bound first, got [{bounds[0]:g}, {bounds[1]:g}]")
    return bounds


def _validate_time_zone(name: str | None) -> str | None:
    return None if name in (None, "UTC") else validate_time_zone_name(name)


def _parse_missing(setting: Any) -> Any:
    if isinstance(setting, dict):
        return {field: _parse_sentinels(values) for field, values in setting.items()}
    return _parse_sentinels(setting)


def _parse_sentinels(values: Any) -> tuple[float | str, ...]:
    if values is None:
        return ()
    return tuple(map(_parse_sentinel, values if isinstance(values, list | tuple) else [values]))


def _parse_sentinel(value: Any) -> float | str:
    """Return a finite number as a float, even if it is quoted, and any other value as text."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError(
            f'expected a number or text, got {value!r}; quote words such as "off" and "null"'
        )
    with contextlib.suppress(ValueError, OverflowError):
        if math.isfinite(number := float(value)):
            return number
    return str(value)


# A bare null is one allowed value, and not an empty list.
_AllowedValues = Annotated[
    tuple[bool | int | float | str | None, ...],
    OneOrMany,
    BeforeValidator(lambda values: [None] if values is None else values),
]


class ProtobufConfig(Section):
    descriptor_set: NonEmptyString
    """A file that `protoc --include_imports --descriptor_set_out` wrote."""
    message: NonEmptyString
    """The full name of the message type, such as `plant.Reading`."""


class SharedConfig(Section):
    key: Annotated[tuple[NonEmptyString, ...], OneOrMany] = ()
    """The field or fields that match a shared reading to its series. By default, a reading applies
    to every series."""
    fields: Annotated[tuple[NonEmptyString, ...], OneOrMany, Field(min_length=1)]
    """The predictors that are shared. A row that has them and no series is a shared reading."""
    within: NonNegativeDurationNs
    """A row takes the latest shared reading at or before its time, up to this age."""


class ReadingsConfig(Section):
    name: NonEmptyString
    """The field that holds the reading's name."""
    value: NonEmptyString
    """The field that holds the reading's value."""


class RegistryConfig(Section):
    url: str
    """The URL of a schema registry with Confluent's REST API."""
    username: str | None = None
    """The user name for HTTP basic authentication."""
    password: str = Field(default="", repr=False)
    """The password. Write `${VARIABLE}` to read it from the environment."""
    cafile: str | None = None
    """A file of CA certificates to trust instead of the system's."""

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        if not url.startswith(("http://", "https://")) or "@" in url:
            raise ValueError("write http://host:port, with any login under username and password")
        return url


class InputConfig(Section):
    topics: Annotated[tuple[TopicName, ...], OneOrMany] = ()
    """The topics to read."""
    format: Literal["json", "influx", "senml", "avro", "protobuf", "csv"] = "json"
    """The message format."""
    series: Annotated[tuple[NonEmptyString, ...], OneOrMany] = ()
    """The field or fields that identify a row's [series](series.md). By default, all rows are in
    one series, named `all`."""
    time: NonEmptyString | None = None
    """The field that holds the event time. By default, the Kafka timestamp is used."""
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    """The unit of numeric timestamps. It is never inferred."""
    time_zone: Annotated[str | None, AfterValidator(_validate_time_zone)] = None
    """The IANA [time zone](time.md#time-zones), such as `Europe/Berlin`, for timestamps with no UTC
    offset and for calendar days. The default is UTC."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year in [dates](messages.md#timestamps) such as `01/02/2027`. By
    default, an ambiguous date is rejected."""
    max_ahead: PositiveDurationNs = Field(default="30d", validate_default=True)
    """A row is rejected if its event time exceeds its Kafka timestamp by more than this."""
    clock_jumps: Literal["auto", "keep"] = "auto"
    """`auto` buffers a row whose [event time jumps](screening.md#wrong-clocks) until later rows
    confirm or contradict it. `keep` accepts every time."""
    duplicates: Literal["drop", "keep"] = "drop"
    """`drop` skips the old rows of a [restored topic](failures.md#a-restored-input-topic) and, if
    `time` is set, any [duplicate](screening.md#duplicates) of a recent row. `keep` learns them."""
    lateness: NonNegativeDurationNs = Field(default=DEFAULT_LATENESS, validate_default=True)
    """How far out of order a row may arrive. The [watermark](time.md#lateness) of a series is its
    newest event time minus this."""
    max_series: Annotated[int, Field(ge=1)] = 2_000_000
    """The maximum number of series; rows of additional series are rejected. Each instance gets a
    fraction proportional to its shards."""
    memory_limit_megabytes: Annotated[int, Field(ge=1)] | None = None
    """The [memory limit](deployment.md#memory-limit) of an instance. New series are rejected once
    the existing ones could grow to fill it. By default, it is the cgroup's limit, if there is
    one."""
    expire_after: PositiveDurationNs | None = None
    """The time to live: a series [expires](series.md#expiry) after this long without a row. By
    default, series never expire."""
    fields: dict[NonEmptyString, NonEmptyString] = Field(default_factory=dict)
    """Aliases for paths, such as `{temp: payload.temp_c}`."""
    missing: Annotated[
        tuple[float | str, ...] | dict[NonEmptyString, tuple[float | str, ...]],
        BeforeValidator(_parse_missing),
    ] = ()
    """The sentinel numbers or texts that mean a [missing value](messages.md#missing-values), in one
    list or in a list for each field."""
    ranges: dict[
        NonEmptyString, Annotated[tuple[float, float], AfterValidator(_validate_range)]
    ] = Field(default_factory=dict)
    """The minimum and maximum valid value of each field, such as `{temp: [-40, 125]}`. The default
    range is -1e30 to 1e30."""
    where: dict[NonEmptyString, _AllowedValues] = Field(default_factory=dict)
    """Read only rows in which each of these fields has one of its values. `"*"` is any value, and
    `null` matches a field that is absent or null."""
    rows: NonEmptyString | None = None
    """The path to an array of rows. A message that is itself an array needs no setting."""
    readings: ReadingsConfig | None = None
    """Reads [long format](messages.md#long-format), in which each row has the name and the value of
    one reading."""
    pair_within: NonNegativeDurationNs | None = None
    """[Joins](joins.md#fields-in-separate-messages) each response to the latest predictors at or
    before its time, up to this age."""
    shared: SharedConfig | None = None
    """[Shared predictors](joins.md#shared-predictors), for which one reading applies to every
    series with the same key."""
    columns: Annotated[tuple[NonEmptyString, ...], OneOrMany] = ()
    """For `csv`, the names of the columns, in order."""
    schema_registry: RegistryConfig | None = None
    """The schema registry. Required for `avro`, and for `protobuf` in Confluent's wire format."""
    protobuf: ProtobufConfig | None = None
    """The type of plain Protobuf messages, which have no schema id."""

    @model_validator(mode="before")
    @classmethod
    def _apply_format_defaults(cls, data: Any) -> Any:
        """Line protocol and SenML define a time field; SenML also series and reading names."""
        if not isinstance(data, dict) or data.get("format") not in ("influx", "senml"):
            return data
        defaults: dict[str, Any] = (
            {} if data.get("time") else {"time": TIME_PATH, "time_unit": "ns"}
        )
        if data["format"] == "influx":
            return defaults | data
        return {"series": "bn", "readings": {"name": "n", "value": "v"}} | data | defaults

    @model_validator(mode="after")
    def _validate_format_settings(self) -> Self:
        if self.format == "avro" and self.schema_registry is None:
            raise ValueError("avro needs schema_registry")
        if self.format == "protobuf" and not (self.schema_registry or self.protobuf):
            raise ValueError(
                "protobuf needs schema_registry, or protobuf: {descriptor_set: FILE, message: NAME}"
            )
        if self.protobuf and self.format != "protobuf":
            raise ValueError(f"protobuf is set, but format is {self.format}")
        if self.rows and self.format not in ("json", "avro", "protobuf"):
            raise ValueError(f"rows is for json, avro and protobuf, but format is {self.format}")
        return self

    @property
    def label_paths(self) -> tuple[str, ...]:
        """The paths of the series, time, reading name, filter and shared key fields."""
        reading_name_field = self.readings.name if self.readings else None
        shared_key = self.shared.key if self.shared else ()
        label_fields = (*self.series, self.time, reading_name_field, *self.where, *shared_key)
        return tuple(dict.fromkeys(self.resolve_path(name) for name in label_fields if name))

    def resolve_path(self, name: str) -> str:
        """Return the path that `name` is an alias for, or `name` if it is not an alias."""
        return self.fields.get(name, name)

    def get_sentinels(self, field: str) -> tuple[float | str, ...]:
        """Return the values of `missing` that apply to `field`.

        Those of `readings.value` apply to every reading.
        """
        if not isinstance(self.missing, dict):
            return self.missing
        paths = self._resolve_value_paths([field])
        return tuple(
            sentinel
            for name, sentinels in self.missing.items()
            if self.resolve_path(name) in paths
            for sentinel in sentinels
        )

    def validate_missing_fields(self, used_fields: Collection[str]) -> None:
        """Raise ValueError if `missing` names a field that is neither used nor an alias."""
        known_fields = [*used_fields, *self.fields]
        known_paths = self._resolve_value_paths(known_fields)
        for name in self.missing if isinstance(self.missing, dict) else ():
            if self.resolve_path(name) not in known_paths:
                hint = suggest_name(name, known_fields)
                raise ValueError(f"input.missing: no model uses {name!r}; {hint}")

    def _resolve_value_paths(self, fields: Collection[str]) -> set[str]:
        value_fields = [self.readings.value] if self.readings else []
        return set(map(self.resolve_path, [*fields, *value_fields]))

    def validate_path(self, path: str) -> None:
        """Raise ValueError if `path` starts with `$` and this format does not define it."""
        special_paths = _SPECIAL_PATHS_BY_FORMAT.get(self.format, ())
        if path.startswith("$") and not is_envelope_path(path) and path not in special_paths:
            envelope_paths = [KEY_PATH, f"{KEY_PATH}.PATH", TOPIC_PATH, f"{HEADER_PREFIX}NAME"]
            known_paths = ", ".join([*envelope_paths, *special_paths])
            raise ValueError(f"input: unknown source {path!r}; use a field or one of {known_paths}")
