"""A restart by rule, as the service logs it and `replay` prints it."""

from typing import NamedTuple


class RestartEvent(NamedTuple):
    """One restart of one series."""

    model: str
    series: str
    event_time: str | None
    cause: str  # a clause, such as "overhaul_count changed from 3 to 4"

    def format_line(self) -> str:
        time = f" at {self.event_time}" if self.event_time else ""
        return f"{self.model}: series {self.series!r} restarted{time}, because {self.cause}"
