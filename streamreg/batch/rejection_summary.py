"""Counts the rows of a file that `fit` or `replay` could not use."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class RejectionSummary:
    """The number of rejections for each reason, and the first example of each."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    @property
    def total_count(self) -> int:
        return self.counts.total()

    def add_rejections(self, reason: str, count: int, location: str, detail: str | None) -> None:
        """Count `count` rejections, the first of which is at `location`, such as `line 7`."""
        self.counts[reason] += count
        self.examples.setdefault(reason, location if detail is None else f"{location}: {detail}")

    def extend(self, later: RejectionSummary) -> None:
        """Add the summary of `later` rows of the same file."""
        self.counts.update(later.counts)
        self.examples = later.examples | self.examples

    def format_lines(self) -> list[str]:
        """Return an indented line for each reason, the most frequent first."""
        return [
            f"  {count:,} {reason}, first on {self.examples[reason]}"
            for reason, count in self.counts.most_common()
        ]
