"""Rate-limited log lines about the restarts that the setting `restart` causes."""

import logging
import time
from collections.abc import Sequence

from streamreg.reporting.restart_event import RestartEvent

log = logging.getLogger(__name__)

_INTERVAL_SECONDS, _MAX_LINES_PER_INTERVAL = 60, 20


class RestartLogger:
    """Logs the first committed restarts of each interval, and then the number of the rest."""

    def __init__(self) -> None:
        self._interval_end_seconds, self._restart_count = 0.0, 0

    def record_commit(self, restarts: Sequence[RestartEvent]) -> None:
        """Add one commit's `restarts`, and log the lines that are due."""
        if (now_seconds := time.monotonic()) >= self._interval_end_seconds:
            if (unlogged_count := self._restart_count - _MAX_LINES_PER_INTERVAL) > 0:
                log.info("further restarts by rule, not logged singly: %d", unlogged_count)
            self._interval_end_seconds, self._restart_count = now_seconds + _INTERVAL_SECONDS, 0
        for restart in restarts[: max(_MAX_LINES_PER_INTERVAL - self._restart_count, 0)]:
            log.info("model %s", restart.format_line())
        self._restart_count += len(restarts)
