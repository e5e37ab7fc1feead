"""Reduces the records of the state topic to the latest of each key, as compaction does."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from streamreg.core.allocator import release_freed_memory
from streamreg.state import codec
from streamreg.state.codec import (
    OFFSETS_KEY_PREFIX,
    PAGE_KEY_PREFIX,
    CorruptStateError,
    InstanceOffsets,
    ShardCheckpoint,
    StateEntry,
    StatePage,
)

_MAX_UNRELEASED_BYTES = 32 * 2**20


class RawRecord(NamedTuple):
    """A record of the state topic, not decoded."""

    shard: int
    offset: int
    key: str
    value: bytes | None

    @property
    def is_page(self) -> bool:
        return self.key.startswith(PAGE_KEY_PREFIX)

    @property
    def is_offsets(self) -> bool:
        return self.key.startswith(OFFSETS_KEY_PREFIX)

    def decode_entry(self, shard_count: int) -> StateEntry | InstanceOffsets:
        """Raises StreamregError if the record is invalid, or belongs to another shard."""
        entry = codec.decode(self.key, self.value or b"")
        if (entry.shard, entry.shard_count) != (self.shard, shard_count):
            raise CorruptStateError(
                f"the record {self.key!r} is not where it was written: it is for shard "
                f"{entry.shard} of {entry.shard_count}, and was read from shard {self.shard} of "
                f"{shard_count}"
            )
        return entry


class LatestRecords:
    """The live records, in the order written.

    Once their values have exceeded `max_retained_bytes`, no page keeps its value.
    """

    def __init__(self, max_retained_bytes: float = math.inf) -> None:
        self._records: dict[tuple[int, str], RawRecord] = {}
        self._available_bytes, self.has_page_values = max_retained_bytes, True

    def __iter__(self) -> Iterator[RawRecord]:
        return iter(self._records.values())

    def apply_records(self, records: Iterable[RawRecord]) -> None:
        for record in records:
            if previous := self._records.pop((record.shard, record.key), None):
                self._available_bytes += len(previous.value or b"")
            if record.value is None:
                continue
            self._available_bytes -= len(record.value)
            if self.has_page_values and self._available_bytes < 0:
                self.has_page_values = False
                self._records = {key: _strip_page(each) for key, each in self._records.items()}
            retained = record if self.has_page_values else _strip_page(record)
            self._records[record.shard, record.key] = retained


class ChangelogSnapshot:
    """The latest checkpoint and the live pages of some shards, each at a commit boundary.

    `read_again` returns the records that it is given, with their values.
    """

    def __init__(
        self,
        shards: Iterable[int],
        shard_count: int,
        latest: LatestRecords,
        read_again: Callable[[Sequence[RawRecord]], Iterator[RawRecord]],
    ) -> None:
        self._shard_count, self._unreleased_bytes = shard_count, 0
        self.checkpoints = {shard: ShardCheckpoint(shard, shard_count) for shard in shards}
        self._offsets: dict[tuple[int, str], InstanceOffsets] = {}
        self._decode_positions(latest)
        pages = [record for record in latest if record.is_page]
        self._page_counts = Counter(record.shard for record in pages)
        self._pages = _pop_records(pages) if latest.has_page_values else read_again(pages)

    def pop_page(self) -> StatePage | None:
        """Remove and decode a shard's oldest page, or return None if none is left.

        The memory of popped pages is released, so that the encoded state and the loaded state
        are never both resident in full.
        """
        if self._unreleased_bytes > _MAX_UNRELEASED_BYTES:
            release_freed_memory()
            self._unreleased_bytes = 0
        if (record := next(self._pages, None)) is None:
            return None
        self._unreleased_bytes += len(record.value or b"")
        page = record.decode_entry(self._shard_count)
        assert isinstance(page, StatePage)
        return page

    def check_page_counts(self) -> None:
        """Raise CorruptStateError if a shard's page count differs from its checkpoint's."""
        for shard, checkpoint in self.checkpoints.items():
            if (page_count := self._page_counts[shard]) != checkpoint.page_count:
                raise CorruptStateError(
                    f"shard {shard} has {page_count} pages, not {checkpoint.page_count}"
                )

    def list_foreign_shards(self) -> set[int]:
        """Return the other shards that hold the offsets of these."""
        locations = filter(None, (each.offsets_location for each in self.checkpoints.values()))
        return {shard for shard, _ in locations} - self.checkpoints.keys()

    def merge_offsets(self, foreign_offsets: Iterable[RawRecord]) -> None:
        """Complete the checkpoints' offsets, given the records of `list_foreign_shards`."""
        self._decode_positions(foreign_offsets)
        for shard, checkpoint in self.checkpoints.items():
            if location := checkpoint.offsets_location:
                if location not in self._offsets:
                    raise CorruptStateError(f"the record {location[1]!r} is missing")
                self.checkpoints[shard] = checkpoint.merge_offsets(self._offsets[location])

    def _decode_positions(self, records: Iterable[RawRecord]) -> None:
        for record in records:
            match None if record.is_page else record.decode_entry(self._shard_count):
                case ShardCheckpoint() as checkpoint:
                    self.checkpoints[record.shard] = checkpoint
                case InstanceOffsets() as offsets:
                    self._offsets[record.shard, record.key] = offsets


def _strip_page(record: RawRecord) -> RawRecord:
    return record._replace(value=None) if record.is_page else record


def _pop_records(records: list[RawRecord]) -> Iterator[RawRecord]:
    records.reverse()
    while records:
        yield records.pop()
