"""What processing produces besides state."""

from dataclasses import dataclass, field

from streamreg.pipeline.counters import ProcessingCounters
from streamreg.reporting.alert import Alert
from streamreg.reporting.rejections import Rejection
from streamreg.reporting.restart_event import RestartEvent
from streamreg.reporting.scores import ScoreBatch
from streamreg.reporting.snapshot_sequence import SnapshotSequence
from streamreg.state.store import SeriesDeletion

_REJECTION_OVERHEAD_BYTES = 500


@dataclass
class OutputBuffer:
    """Outputs that have yet to be committed or printed, each kind in the order produced."""

    closed_windows: SnapshotSequence = field(default_factory=SnapshotSequence)
    alerts: list[Alert] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    deletions: list[SeriesDeletion] = field(default_factory=list)
    restarts: list[RestartEvent] = field(default_factory=list)
    scores: list[ScoreBatch] = field(default_factory=list)
    counters: ProcessingCounters = field(default_factory=ProcessingCounters)
    rejected_bytes: int = 0  # an estimate of the memory that `rejections` takes

    @classmethod
    def from_rejections(cls, rejections: list[Rejection]) -> OutputBuffer:
        """Return a buffer that holds and counts `rejections`."""
        size = sum(len(each.value or b"") + _REJECTION_OVERHEAD_BYTES for each in rejections)
        outputs = cls(rejections=rejections, rejected_bytes=size)
        outputs.counters.rejected.update(rejection.reason.value for rejection in rejections)
        return outputs

    @property
    def record_count(self) -> int:
        """Of closed windows, alerts and restarts. Rejections are measured in bytes."""
        return len(self.closed_windows) + len(self.alerts) + len(self.restarts)

    @property
    def score_bytes(self) -> int:
        """An estimate of the size of the scores' records, uncompressed."""
        return sum(batch.record_bytes for batch in self.scores)

    def extend(self, later: OutputBuffer) -> None:
        """Append all of `later`."""
        self.closed_windows += later.closed_windows
        self.alerts += later.alerts
        self.rejections += later.rejections
        self.deletions += later.deletions
        self.restarts += later.restarts
        self.scores += later.scores
        self.counters.add_counts(later.counters)
        self.rejected_bytes += later.rejected_bytes
