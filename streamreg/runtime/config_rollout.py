"""An instance's part in a change of configuration: when it is refused, stands by or takes over."""

import logging
import math
import threading
import time

from streamreg.config.comparison import list_conflicts
from streamreg.config.root import ServiceConfig
from streamreg.config.summary import summarize_config
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.assignment import ShardAssignment
from streamreg.connectors.kafka.assignor import fetch_running_config
from streamreg.connectors.kafka.election import Candidate, ConfigConflictError, ConfigStatus

log = logging.getLogger(__name__)

_FALLBACK_DELAY_SECONDS = 30.0  # long enough for a supervisor to restart an instance
_EVICTION_MARGIN_SECONDS, _EVICTION_POLL_SECONDS = 1.0, 0.5


class ConfigRollout:
    """Follows the status of this process's configuration through every generation of the group."""

    def __init__(self, config: ServiceConfig) -> None:
        self.candidate = Candidate(summarize_config(config))
        self._config = config
        self._last_logged: tuple[ConfigStatus, tuple[str, ...]] | None = None
        self._activation_seconds = 0.0  # monotonic; infinite while superseded

    @property
    def is_fallback_delayed(self) -> bool:
        """Whether this instance waits for the configuration that superseded its own to return.

        Otherwise a restart of a rollout's first instance would resolve the alerts of its new rules.
        """
        return time.monotonic() < self._activation_seconds

    def require_no_conflict(self, admin: KafkaAdmin, stop_event: threading.Event) -> None:
        """Raise `ConfigConflictError` without joining, which would make every instance restore.

        A killed instance stays in the group for its session timeout, so this waits that long.
        """
        start_seconds, has_logged = time.monotonic(), False
        while (running := fetch_running_config(admin, self._config)) and (
            conflicts := list_conflicts(self.candidate.config, running.config)
        ):
            timeout_seconds = running.session_timeout_seconds + _EVICTION_MARGIN_SECONDS
            if time.monotonic() > start_seconds + timeout_seconds:
                raise ConfigConflictError(self._config.name, conflicts)
            if not has_logged:
                has_logged = True
                log.info(
                    "waiting up to %g s for instances with a conflicting configuration to stop: %s",
                    timeout_seconds,
                    "; ".join(conflicts),
                )
            if stop_event.wait(_EVICTION_POLL_SECONDS):
                return

    def record_assignment(self, assignment: ShardAssignment) -> None:
        """Update the fallback delay, and log the differences if they are new."""
        status, differences = assignment.config_status, assignment.config_differences
        if status == ConfigStatus.INACTIVE and self.candidate.last_active_generation >= 0:
            self._activation_seconds = math.inf
        elif status == ConfigStatus.ACTIVE and self._activation_seconds == math.inf:
            self._activation_seconds = time.monotonic() + _FALLBACK_DELAY_SECONDS
            log.warning(
                "the instances whose configuration superseded this one have left; this one takes "
                "over in %g s unless they return",
                _FALLBACK_DELAY_SECONDS,
            )
        if differences and (status, differences) != self._last_logged:
            log.warning(
                "%s: %s. Separate deployments need separate values of `name`",
                "instances with another configuration stand by until this one's have stopped"
                if status == ConfigStatus.ACTIVE
                else "this instance stands by until those with another configuration have stopped",
                "; ".join(differences),
            )
        self._last_logged = status, differences
