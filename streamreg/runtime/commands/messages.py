"""The JSON records of the command topic. A decoder ignores unknown fields."""

from enum import StrEnum

import msgspec

from streamreg.core.timestamps import format_timestamp
from streamreg.state.command_state import OffsetsByTopic


class Action(StrEnum):
    RESET = "reset"
    RELEARN = "relearn"
    BASELINE = "baseline"
    DELETE = "delete"


class Lookup(msgspec.Struct, tag="lookup", frozen=True):
    """Asks which of `series` exist, and changes nothing. No `model` means all of them."""

    id: str
    model: str | None
    series: list[str]
    suggests_names: bool = False


class Command(msgspec.Struct, tag="command", frozen=True):
    """A change to `series`, or if that is None to every series. No `model` means all of them."""

    id: str
    action: Action
    model: str | None
    series: list[str] | None
    end_offsets: OffsetsByTopic  # of the input when the command was given
    # To relearn: where to start reading, and the earliest event time to learn.
    start_offsets: OffsetsByTopic = {}
    min_event_time_ns: int | None = None

    def describe(self, series: list[str] | None) -> str:
        """Return, for the log, what it does to `series`."""
        target = f"series {', '.join(map(repr, series))}" if series else "every series"
        model = "every model" if self.model is None else f"model {self.model!r}"
        if self.min_event_time_ns is not None:
            model += f", since {format_timestamp(self.min_event_time_ns)}"
        return f"{self.action} {target} of {model}"


class ModelDescription(msgspec.Struct, frozen=True):
    """A model as the service runs it."""

    state_defining_settings: dict[str, str]
    has_baselines: bool


class Reply(msgspec.Struct, tag="reply", frozen=True, omit_defaults=True):
    """The answer to the request `id` for some shards. It is committed with what it reports."""

    id: str
    shards: list[int]
    shard_count: int
    remaining_offset_count: int = 0  # of a backfill; 0 once the request is complete
    error: str = ""
    # Of a lookup: the models, the series that exist, and on request the nearest names.
    models: dict[str, ModelDescription] = {}
    known_series: list[str] = []
    similar_series: dict[str, list[str]] = {}


type Request = Lookup | Command

_DECODER = msgspec.json.Decoder(Lookup | Command | Reply)


def encode_message(message: Request | Reply) -> bytes:
    return msgspec.json.encode(message)


def decode_message(value: bytes) -> Request | Reply:
    """Return the message in a record. Raises ValueError if there is none."""
    message: Request | Reply = _DECODER.decode(value)
    return message
