"""Orders a batch by series, so that a state larger than the CPU cache is read sequentially."""

import numpy as np

from streamreg.pipeline.merged_batch import MergedBatch
from streamreg.stats.moments import MAX_CACHED_ACCUMULATOR_COUNT

# A block of series is not sorted further, since `moments.add_points` needs adjacent rows to differ.
_BLOCK_SERIES_COUNT = 32


def order_by_series(merged: MergedBatch, series_count: int) -> MergedBatch:
    """Return `merged` in ascending blocks of series indices, with each series' rows in order.

    It is unchanged where the order across series matters: in a file, among shared readings, and
    within a message, of which only the first bad row is reported.
    """
    batches = [each.batch for each in merged.slices]
    is_order_free = merged.watermark_ns is not None and all(
        each.is_first_row is None and each.shared_keys is None for each in batches
    )
    if series_count <= MAX_CACHED_ACCUMULATOR_COUNT or not (batches and is_order_free):
        return merged
    series_indices = np.concatenate([each.series_indices[each.rows] for each in merged.slices])
    blocks = (series_indices // _BLOCK_SERIES_COUNT).astype(np.uint16)  # for a radix sort
    if merged.order is None:
        return merged._replace(order=blocks.argsort(kind="stable"))
    return merged._replace(order=merged.order[blocks[merged.order].argsort(kind="stable")])
