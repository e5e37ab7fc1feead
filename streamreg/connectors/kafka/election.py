"""Elects the one configuration that processes input in a generation of the consumer group."""

import time
import zlib
from collections.abc import Iterable
from enum import StrEnum
from typing import Self

import msgspec

from streamreg.config.comparison import is_extension, list_conflicts
from streamreg.config.summary import ConfigSummary
from streamreg.core.errors import UsageError


class ConfigStatus(StrEnum):
    """How a member's configuration relates to the elected one."""

    ACTIVE = "active"
    INACTIVE = "inactive"  # The member stands by.
    CONFLICTING = "conflicting"  # The member exits.


class ConfigConflictError(UsageError):
    """This instance's configuration cannot share a consumer group with the active one."""

    def __init__(self, group_id: str, conflicts: Iterable[str]) -> None:
        super().__init__(
            f"the configuration conflicts with that of the running instances of {group_id}: "
            f"{'; '.join(conflicts)}. They are unaffected. If this is another deployment, give it "
            "its own `name`. To replace a model or topic, first roll out a configuration that has "
            "both, with a changed model under a new name; or stop every instance, and run "
            "`streamreg check`"
        )


class Candidate(msgspec.Struct):
    """A process's configuration, and its seniority in the group."""

    config: ConfigSummary = ConfigSummary()
    start_time_ns: int = msgspec.field(default_factory=time.time_ns)
    last_active_generation: int = -1

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """`data` is empty for a release that announces no configuration."""
        return msgspec.json.decode(zlib.decompress(data), type=cls) if data else cls()

    def to_bytes(self) -> bytes:
        """Compressed, since the broker stores every member's subscription in one record."""
        return zlib.compress(msgspec.json.encode(self))


def elect_config(candidates: Iterable[Candidate]) -> ConfigSummary:
    """Return the configuration that was active last, unless another one extends it.

    The winner has every model and topic of each candidate that does not conflict with it, so none
    of those misses a row. Start times only break ties, so a restart does not change the winner.
    """
    ranked = sorted(candidates, key=lambda each: (-each.last_active_generation, each.start_time_ns))
    winner = ranked[0].config
    for config in (candidate.config for candidate in ranked[1:]):
        if is_extension(config, winner) and not list_conflicts(config, winner):
            winner = config
    return winner
