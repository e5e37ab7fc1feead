"""Repeats each shared reading of a batch for every shard that takes it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Ints
from streamreg.pipeline.merged_batch import MergedBatch
from streamreg.pipeline.shared.replicas import ReplicaIds
from streamreg.pipeline.shared.spec import LIVE_NAMESPACE

_MAX_COPY_COUNT = 2**17  # that are screened at once


class ReadingCopies(NamedTuple):
    batch: MergedBatch  # Its order selects the copies.
    ids: ReplicaIds
    source_rows: Ints  # in the batch that they were copied from


def iter_copies(merged: MergedBatch, shard_count: int) -> Iterator[ReadingCopies]:
    """Yield the copies in order."""
    keys = merged.gather_shared_keys()
    if keys is None:
        return
    if (is_copy := merged.gather_copy_mask()) is not None:
        keys = keys * ~is_copy
    backfill = merged.backfill
    namespace = backfill.namespace if backfill else LIVE_NAMESPACE
    has_shard = np.isin(np.arange(shard_count), backfill.shards if backfill else range(shard_count))
    all_rows, chunk_size = np.flatnonzero(keys), max(_MAX_COPY_COUNT // shard_count, 1)
    for start in range(0, len(all_rows), chunk_size):
        rows = all_rows[start : start + chunk_size]
        is_taken = np.tile(has_shard, (len(rows), 1))
        for each, indices, batch_rows in merged.group_by_slice(rows):
            if each.first_shard_offsets is not None:
                offsets = each.batch.messages.offsets[batch_rows, None]
                is_taken[indices] = offsets >= each.first_shard_offsets
        indices, shards = np.nonzero(is_taken)
        rows, namespaces = rows[indices], np.full(len(indices), namespace)
        batch = merged._replace(order=rows if merged.order is None else merged.order[rows])
        yield ReadingCopies(batch, ReplicaIds(keys[rows], shards, namespaces), rows)
