"""The daemon's lifecycle state and liveness."""

import time
from enum import StrEnum

STALL_TIMEOUT_SECONDS = 30
_HEARTBEAT_TIMEOUT_SECONDS = 120  # longer than any single Kafka call may take
# An outage or a restore between two lag samples does not count as a stall.
_MAX_SAMPLE_INTERVAL_SECONDS = 5


class LifecycleState(StrEnum):
    """The daemon's lifecycle state, which probes and metrics report as `phase`."""

    STARTING = "starting"
    JOINING = "joining"
    RESTORING = "restoring"
    RUNNING = "running"
    STANDBY = "standby"
    RECONNECTING = "reconnecting"


class ServiceHealth:
    """Liveness of the daemon loop. The daemon's thread writes it, and any thread may read it."""

    def __init__(self) -> None:
        self.phase = LifecycleState.STARTING
        self._last_heartbeat_seconds = self._last_sample_seconds = time.monotonic()
        self._stalled_seconds = 0.0

    @property
    def is_healthy(self) -> bool:
        """False if the loop hangs or commits stall. A restart would not fix a Kafka outage."""
        if self._stalled_seconds > STALL_TIMEOUT_SECONDS:
            return False
        is_hung = time.monotonic() - self._last_heartbeat_seconds > _HEARTBEAT_TIMEOUT_SECONDS
        # A restore takes as long as the state's size requires, and has its own timeouts.
        return self.phase in (LifecycleState.STARTING, LifecycleState.RESTORING) or not is_hung

    def record_heartbeat(self, phase: LifecycleState) -> None:
        """Record that the daemon loop is alive and in `phase`."""
        self._last_heartbeat_seconds, self.phase = time.monotonic(), phase

    def record_lag_sample(self, has_uncommitted_input: bool) -> None:
        """Advance the stall timer if `has_uncommitted_input`, and reset it otherwise."""
        now_seconds = time.monotonic()
        elapsed_seconds = min(now_seconds - self._last_sample_seconds, _MAX_SAMPLE_INTERVAL_SECONDS)
        self._last_sample_seconds = now_seconds
        if has_uncommitted_input:
            self._stalled_seconds += elapsed_seconds
        else:
            self.reset_stall_timer()

    def reset_stall_timer(self) -> None:
        self._stalled_seconds = 0.0
