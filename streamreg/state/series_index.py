"""Maps each series name to its series index: its row in every array of per-series state."""

from typing import NamedTuple

import numpy as np

from streamreg.core import binary_arrays, tables
from streamreg.core.arrays import Bytes, Ints, Mask
from streamreg.core.binary_arrays import BinaryArray, append_bytes, get_slice, read_byte
from streamreg.core.hashing import hash_keys
from streamreg.core.jit import helper, kernel
from streamreg.core.words import WORD_BYTES, load_word
from streamreg.stats.moments import NO_SERIES_INDEX

_EMPTY_BUCKET = -1


class _Entries(NamedTuple):
    """By series index."""

    hashes: Ints
    name_spans: Ints  # (series, 2): start and length, in one cache line
    generations: Ints


class _HashTable(NamedTuple):
    """Open addressing with linear probing. At most half the buckets are in use."""

    buckets: Ints  # series indices
    entries: _Entries
    text: Bytes


class SeriesIndex:
    """A hash table from name to series index. The index of a deleted series is reused."""

    def __init__(self) -> None:
        self.index_limit = 0  # Every index that is or was in use is below this.
        entries = _Entries(np.zeros(0, np.int64), np.zeros((0, 2), np.int64), np.zeros(0, np.int64))
        self._table = _HashTable(np.full(2, _EMPTY_BUCKET), entries, np.zeros(0, np.uint8))
        self._free_indices = np.zeros(0, np.int64)
        self._text_size = self._deleted_text_size = 0

    @property
    def series_count(self) -> int:
        return self.index_limit - len(self._free_indices)

    @property
    def generations(self) -> Ints:
        """By series index, how many times it has been freed."""
        return self._table.entries.generations[: self.index_limit]

    def get_or_insert(
        self, names: BinaryArray, hashes: Ints, is_selected: Mask, limit: int = 2**62
    ) -> Ints:
        """Return the index of each selected name, inserting new ones up to `limit` series.

        Every other row gets NO_SERIES_INDEX.
        """
        series_indices = self._look_up(names, hashes, is_selected)
        new_rows = np.flatnonzero(is_selected & (series_indices == NO_SERIES_INDEX))
        if (max_new_count := min(len(new_rows), limit - self.series_count)) > 0:
            self._ensure_capacity(max_new_count, int(names.lengths[new_rows].sum()))
            reusable = self._free_indices[:max_new_count]
            unused = self.index_limit + np.arange(max_new_count - len(reusable))
            available = np.concatenate([reusable, unused])
            new_count, self._text_size = _insert_names(
                self._table, self._text_size, available, names, hashes, new_rows, series_indices
            )
            self.index_limit += max(new_count - len(reusable), 0)
            self._free_indices = self._free_indices[new_count:]
        return series_indices

    def find_index(self, name: str) -> int | None:
        """Return the index of the series `name`, or None if there is none."""
        names = binary_arrays.from_list([name.encode(errors="surrogatepass")])
        series_index = int(self._look_up(names, hash_keys(names), np.ones(1, np.bool_))[0])
        return None if series_index == NO_SERIES_INDEX else series_index

    def find_indices(self, names: list[str]) -> Ints:
        """Return the indices of those of `names` that exist."""
        encoded = binary_arrays.from_list([name.encode() for name in names])
        series_indices = self._look_up(encoded, hash_keys(encoded), np.ones(len(names), np.bool_))
        return series_indices.compress(series_indices != NO_SERIES_INDEX)

    def get_names(self, series_indices: Ints) -> BinaryArray:
        """Return the names as UTF-8. That of a freed index is empty."""
        _, entries, text = self._table
        starts, lengths = (
            entries.name_spans[series_indices, 0],
            entries.name_spans[series_indices, 1],
        )
        return BinaryArray(text, starts, lengths)

    def decode_names(self, series_indices: Ints) -> list[str]:
        """Return the names as strings."""
        return list(map(bytes.decode, self.get_names(series_indices).to_list()))

    def get_shards(self, series_indices: Ints, shard_count: int) -> Ints:
        """Return the partition that Kafka gives to a message whose key is each series' name."""
        return self._table.entries.hashes[series_indices] % shard_count

    def delete_series(self, series_indices: Ints) -> None:
        """Free these distinct indices, which are in use."""
        entries = self._table.entries
        _remove_entries(self._table, series_indices)
        self._deleted_text_size += int(entries.name_spans[series_indices, 1].sum())
        entries.name_spans[series_indices] = 0
        entries.generations[series_indices] += 1
        self._free_indices = np.concatenate([self._free_indices, series_indices])
        if 2 * self._deleted_text_size > self._text_size:
            self._compact_text()

    def _look_up(self, names: BinaryArray, hashes: Ints, is_selected: Mask) -> Ints:
        series_indices = np.empty(names.size, np.int64)
        _look_up_names(self._table, names, hashes, is_selected, series_indices)
        return series_indices

    def _ensure_capacity(self, new_count: int, new_bytes: int) -> None:
        buckets, entries, text = self._table
        if len(buckets) < 2 * (series_count := self.series_count + new_count):
            buckets = np.full(1 << (2 * series_count).bit_length(), _EMPTY_BUCKET)
            _rehash_entries(self._table.buckets, entries.hashes, buckets)
        entries = tables.ensure_capacity(entries, max(series_count, self.index_limit))
        text = tables.ensure_capacity(text, self._text_size + new_bytes)
        self._table = _HashTable(buckets, entries, text)

    def _compact_text(self) -> None:
        names = self.get_names(np.arange(self.index_limit))
        self._table = self._table._replace(text=names.pack_bytes().copy())
        self._table.entries.name_spans[: self.index_limit, 0] = (
            names.lengths.cumsum() - names.lengths
        )
        self._text_size, self._deleted_text_size = int(names.lengths.sum()), 0


@kernel
def _look_up_names(
    table: _HashTable, names: BinaryArray, hashes: Ints, is_selected: Mask, series_indices: Ints
) -> None:
    for row in range(len(series_indices)):
        series_indices[row] = NO_SERIES_INDEX
        if is_selected[row]:
            series_index = table.buckets[np.uint64(_find_bucket(table, names, row, hashes[row]))]
            series_indices[row] = NO_SERIES_INDEX if series_index == _EMPTY_BUCKET else series_index


@kernel
def _insert_names(
    table: _HashTable,
    text_size: int,
    available_indices: Ints,
    names: BinaryArray,
    hashes: Ints,
    rows: Ints,
    series_indices: Ints,
) -> tuple[int, int]:
    """Return the number of `available_indices` used, and the new `text_size`."""
    entries, new_count = table.entries, 0
    for row in rows:
        name = names.data[get_slice(names, row)]
        bucket = _find_bucket(table, names, row, hashes[row])
        if table.buckets[bucket] == _EMPTY_BUCKET:
            if new_count == len(available_indices):
                continue
            new_index = table.buckets[bucket] = available_indices[new_count]
            entries.hashes[new_index] = hashes[row]
            entries.name_spans[new_index, 0], entries.name_spans[new_index, 1] = (
                text_size,
                len(name),
            )
            text_size = append_bytes(table.text, text_size, name)
            new_count += 1
        series_indices[row] = table.buckets[bucket]
    return new_count, text_size


@kernel
def _remove_entries(table: _HashTable, series_indices: Ints) -> None:
    """Backward-shift deletion (Knuth's algorithm R), which leaves no tombstones."""
    buckets, hashes, mask = table.buckets, table.entries.hashes, len(table.buckets) - 1
    for series_index in series_indices:
        hole = _get_home_bucket(buckets, hashes[series_index])
        while buckets[hole] != series_index:
            hole = (hole + 1) & mask
        bucket = (hole + 1) & mask
        while buckets[bucket] != _EMPTY_BUCKET:
            home = _get_home_bucket(buckets, hashes[buckets[bucket]])
            if (bucket - home) & mask >= (bucket - hole) & mask:
                buckets[hole], hole = buckets[bucket], bucket
            bucket = (bucket + 1) & mask
        buckets[hole] = _EMPTY_BUCKET


@kernel
def _rehash_entries(old_buckets: Ints, hashes: Ints, buckets: Ints) -> None:
    for series_index in old_buckets:
        if series_index != _EMPTY_BUCKET:
            bucket = _get_home_bucket(buckets, hashes[series_index])
            while buckets[bucket] != _EMPTY_BUCKET:
                bucket = (bucket + 1) & (len(buckets) - 1)
            buckets[bucket] = series_index


@helper
def _find_bucket(table: _HashTable, names: BinaryArray, row: int, name_hash: int) -> int:
    """Return the bucket that holds the name in `row`, or else the empty one where it belongs."""
    bucket, spans = _get_home_bucket(table.buckets, name_hash), table.entries.name_spans
    start, length = names.starts[row], max(names.lengths[row], 0)
    while table.buckets[np.uint64(bucket)] != _EMPTY_BUCKET:
        series_index = np.uint64(table.buckets[np.uint64(bucket)])
        if spans[series_index, 1] == length and _are_spans_equal(
            table.text, spans[series_index, 0], names.data, start, length
        ):
            break
        bucket = (bucket + 1) & (len(table.buckets) - 1)
    return bucket


@helper
def _are_spans_equal(
    left: Bytes, left_start: int, right: Bytes, right_start: int, length: int
) -> bool:
    """Compares by words, of which the last overlaps the one before it."""
    difference, last_offset = 0, length - WORD_BYTES
    if last_offset < 0:
        for offset in range(length):
            difference |= read_byte(left, left_start + offset) ^ read_byte(
                right, right_start + offset
            )
        return difference == 0
    offset = 0
    while offset < last_offset:
        difference |= load_word(left, left_start + offset) ^ load_word(right, right_start + offset)
        offset += WORD_BYTES
    last_word = load_word(left, left_start + last_offset)
    return difference == 0 and last_word == load_word(right, right_start + last_offset)


@helper
def _get_home_bucket(buckets: Ints, name_hash: int) -> int:
    # The series of a shard share the low bits of their 31-bit hashes, so the high bits choose.
    return (name_hash * len(buckets)) >> 31
