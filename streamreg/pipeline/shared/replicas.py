"""Finds and creates replicas.

A replica is the state of one key in one shard. Every shard has its own, since any shard may get a
series with that key, and since shards commit their input offsets separately. It is stored as a
series is, under a name that Kafka's partitioner assigns to that shard.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Ints
from streamreg.core.hashing import hash_keys
from streamreg.core.jit import helper, kernel
from streamreg.state.store import SeriesStateStore
from streamreg.stats.moments import NO_SERIES_INDEX

_SHARD_MULTIPLIER, _NAMESPACE_MULTIPLIER = 0x5851F42D4C957F2D, 0x2545F4914F6CDD1D


class ReplicaIds(NamedTuple):
    keys: Ints  # zero in the row of a free replica
    shards: Ints
    namespaces: Ints

    def select_rows(self, rows: Ints) -> ReplicaIds:
        return ReplicaIds._make(column[rows] for column in self)

    def compute_hashes(self) -> Ints:
        return self.keys + self.shards * _SHARD_MULTIPLIER + self.namespaces * _NAMESPACE_MULTIPLIER


class ReplicaIndex:
    """Maps ids to replicas, which are the series indices of a store."""

    def __init__(self, shard_count: int) -> None:
        self._shard_count = shard_count
        self.series_state = ReplicaIds(*np.zeros((3, 0), np.int64))
        self._bucket_hashes, self._bucket_replicas = (
            np.zeros(1, np.int64),
            np.full(1, NO_SERIES_INDEX),
        )

    def rebuild_lookup(self) -> None:
        """Call this after replicas have been loaded or deleted."""
        replicas = np.flatnonzero(self.series_state.keys)
        hashes = self.series_state.select_rows(replicas).compute_hashes()
        bucket_count = 1 << (2 * len(replicas)).bit_length()
        self._bucket_hashes = np.zeros(bucket_count, np.int64)
        self._bucket_replicas = np.full(bucket_count, NO_SERIES_INDEX)
        _fill_buckets(self._bucket_hashes, self._bucket_replicas, hashes, replicas)

    def find_replicas(self, ids: ReplicaIds) -> Ints:
        """Return the replica of each id, or NO_SERIES_INDEX if it has none."""
        replicas = ids.compute_hashes()
        _replace_hashes(self._bucket_hashes, self._bucket_replicas, replicas)
        return replicas

    def get_or_insert(self, ids: ReplicaIds, store: SeriesStateStore, limit: int) -> Ints:
        """As `find_replicas`, after inserting the new ids into `store`, up to `limit` replicas."""
        replicas = self.find_replicas(ids)
        rows = np.flatnonzero(replicas == NO_SERIES_INDEX)
        if not len(rows) or store.series_index.series_count >= limit:
            return replicas
        _, first_positions = np.unique(ids.select_rows(rows).compute_hashes(), return_index=True)
        new_ids = ids.select_rows(rows[np.sort(first_positions)])
        names = binary_arrays.from_list(self._generate_names(new_ids))
        inserted = store.get_or_insert(names, hash_keys(names), np.ones(names.size, bool), limit)
        is_inserted = inserted != NO_SERIES_INDEX
        for column, values in zip(self.series_state, new_ids, strict=True):
            column[inserted[is_inserted]] = values[is_inserted]
        self.rebuild_lookup()
        return self.find_replicas(ids)

    def _generate_names(self, ids: ReplicaIds) -> list[bytes]:
        """Return for each id the name with the least suffix that hashes to its shard."""
        names_by_prefix: dict[bytes, dict[int, bytes]] = {}
        result = []
        for key, shard, namespace in zip(*(column.tolist() for column in ids), strict=True):
            prefix, suffix_count = b"%x/%x/" % (key, namespace), 4 * self._shard_count
            while shard not in names_by_prefix.get(prefix, ()):
                names = [b"%b%x" % (prefix, suffix) for suffix in reversed(range(suffix_count))]
                shards = hash_keys(binary_arrays.from_list(names)) % self._shard_count
                names_by_prefix[prefix] = dict(zip(shards.tolist(), names, strict=True))
                suffix_count *= 2
            result.append(names_by_prefix[prefix][shard])
        return result


@kernel
def _fill_buckets(bucket_hashes: Ints, bucket_replicas: Ints, hashes: Ints, replicas: Ints) -> None:
    for index, id_hash in enumerate(hashes):
        bucket = _find_bucket(bucket_hashes, bucket_replicas, id_hash)
        bucket_hashes[bucket], bucket_replicas[bucket] = id_hash, replicas[index]


@kernel
def _replace_hashes(bucket_hashes: Ints, bucket_replicas: Ints, hashes: Ints) -> None:
    for index, id_hash in enumerate(hashes):
        hashes[index] = bucket_replicas[_find_bucket(bucket_hashes, bucket_replicas, id_hash)]


@helper
def _find_bucket(bucket_hashes: Ints, bucket_replicas: Ints, id_hash: int) -> int:
    """Probe linearly for the bucket that has `id_hash`, or else an empty one."""
    bucket = id_hash & (len(bucket_hashes) - 1)
    while bucket_replicas[bucket] != NO_SERIES_INDEX and bucket_hashes[bucket] != id_hash:
        bucket = (bucket + 1) & (len(bucket_hashes) - 1)
    return bucket
