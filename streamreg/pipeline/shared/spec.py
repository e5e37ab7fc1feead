"""The settings and limits of `input.shared`, as plain values."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from streamreg.pipeline.screening.spec import ScreenSpec

# For each instance. The models and fields that share readings divide these equally.
MAX_HISTORY_BYTES, MAX_WAITING_BYTES = 80 * 10**6, 120 * 10**6
LIVE_NAMESPACE = 0


class SharedModelInput(NamedTuple):
    shared_fields: tuple[str, ...]
    response_field: str


@dataclass(frozen=True)
class SharedInputSpec:
    """What the validator needs."""

    key_paths: tuple[str, ...]
    series_paths: tuple[str, ...]  # those of `input.series` that are not part of the key
    fields: tuple[str, ...]  # whether or not a model uses them
    models: Mapping[str, SharedModelInput]  # those that have shared fields


@dataclass(frozen=True)
class SharedJoinSpec:
    """What one model needs."""

    screens: tuple[ScreenSpec, ...]  # of the shared fields, which are the model's first columns
    within_ns: int
    max_history_bytes: int  # of each field
    max_waiting_bytes: int


class BackfillScope(NamedTuple):
    """The series that a backfill feeds. It reads shared readings into replicas of its own."""

    model: str
    command_id: str
    shards: Sequence[int]

    @property
    def namespace(self) -> int:
        return LIVE_NAMESPACE + 1 + zlib.crc32(self.command_id.encode())
