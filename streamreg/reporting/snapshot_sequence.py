"""Snapshots that are built as they are read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple, Self

from streamreg.reporting.snapshot import Snapshot
from streamreg.reporting.struct_columns import StructColumns


class SnapshotBatch(NamedTuple):
    """The snapshots of some series of one model."""

    model: str
    series_names: list[str]
    snapshots: StructColumns[Snapshot]


@dataclass
class SnapshotSequence:
    """Batches of snapshots, each computed when it is read.

    If each has its own copy of the state, the thread that serializes them can also compute them,
    while the state changes.
    """

    batch_builders: list[Callable[[], SnapshotBatch]] = field(default_factory=list)
    snapshot_count: int = 0

    def __len__(self) -> int:
        return self.snapshot_count

    def __iter__(self) -> Iterator[Snapshot]:
        return chain.from_iterable(batch.snapshots for batch in self.iter_batches())

    def __iadd__(self, later: SnapshotSequence) -> Self:
        self.batch_builders += later.batch_builders
        self.snapshot_count += later.snapshot_count
        return self

    def iter_batches(self) -> Iterator[SnapshotBatch]:
        return (build_batch() for build_batch in self.batch_builders)
