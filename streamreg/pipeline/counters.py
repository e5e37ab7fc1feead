"""Processing counters, for metrics and summaries."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass
class ProcessingCounters:
    """Counts of messages and rows. Checkpoints store them under these field names."""

    messages: int = 0
    tombstones: int = 0
    filtered: int = 0
    duplicates: int = 0  # rows that were not learned again
    lost: int = 0  # offsets that were deleted before they were read
    forwarded: int = 0  # rows sent to other instances
    rejected: Counter[str] = field(default_factory=Counter)  # by reason
    rows: Counter[str] = field(default_factory=Counter)  # accepted, by model
    missing: Counter[str] = field(default_factory=Counter)  # with a "no reading" value, by model
    filtered_rows: Counter[str] = field(default_factory=Counter)  # by its `where`, by model
    without_lag: Counter[str] = field(default_factory=Counter)  # with no earlier value, by model
    unpaired: Counter[str] = field(default_factory=Counter)  # responses, by model
    out_of_order: Counter[str] = field(default_factory=Counter)  # too late for alerts, by model
    restarts: Counter[str] = field(default_factory=Counter)  # of series by rule, by model
    keyed: Counter[str] = field(default_factory=Counter)  # with its `restart.field`, by model

    def __add__(self, other: ProcessingCounters) -> ProcessingCounters:
        return ProcessingCounters(
            **{name: value + getattr(other, name) for name, value in vars(self).items()}
        )

    def add_counts(self, other: ProcessingCounters) -> None:
        """Add in place. Unlike `+`, it spends no time on the many counters that are empty."""
        for name, value in vars(other).items():
            if value:
                setattr(self, name, getattr(self, name) + value)

    def to_flat_dict(self) -> dict[str, int]:
        """Return the counts under keys such as `messages` and `rejected/late`."""
        counts: dict[str, int] = {}
        for name, value in vars(self).items():
            parts = value.items() if isinstance(value, Counter) else [("", value)]
            counts |= {f"{name}/{key}".removesuffix("/"): count for key, count in parts}
        return counts

    @classmethod
    def from_flat_dict(cls, counts: Mapping[str, int]) -> ProcessingCounters:
        """Return the counters that were flattened to `counts`."""
        counters = cls()
        for path, count in counts.items():
            name, _, key = path.partition("/")
            if name not in vars(counters):
                continue  # A counter of a later release.
            if key:
                getattr(counters, name)[key] = count
            else:
                setattr(counters, name, count)
        return counters
