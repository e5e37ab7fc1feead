"""The moments of a range of a queue, whose items are panes or rows.

Subtracting an expired item would leave its rounding error behind, so the queue is two stacks
(Tangwongsan, Hirzel and Schneider, 2017): the window is a suffix of the front, merged with the back
and the newest item. The front is accumulated from its end and the back from its start, so the
rounding depends only on the items and on the position at which the stacks meet.
"""

from typing import NamedTuple

from streamreg.core import double_double as dd
from streamreg.core.arrays import Floats, Ints
from streamreg.core.jit import helper
from streamreg.stats.moments import Moments, add_point, clear_accumulator, merge_accumulator

# The accumulators in `Queue.sums`. The suffixes of the front follow them.
TOTAL, _OLDER, _BACK, CHECKPOINT, FIRST_SUFFIX = range(5)
# The checkpoint omits this many of the newest items, so a row among them does not invalidate it.
RECENT_ITEM_COUNT = 8


class Queue(NamedTuple):
    """One series' queue. A position is an index into `keys` and `slots`."""

    keys: Ints  # pane numbers, or event times
    slots: Ints  # indices into `panes` or `points`
    panes: Moments  # empty in a window of a row count
    points: Floats  # (variables, slots, 2); empty with panes
    sums: Moments
    point: Floats  # scratch space
    deviation: Floats  # likewise


class Stacks(NamedTuple):
    """Positions in a queue."""

    split: int  # the end of the front
    checkpoint_end: int  # of the items from `split` on that accumulator CHECKPOINT has
    back_end: int  # likewise for _BACK, which is invalid unless this exceeds `checkpoint_end`
    suffix_start: int  # of the suffix in accumulator FIRST_SUFFIX
    suffix_end: int  # of the positions whose suffixes are in `Queue.sums`


@helper
def has_panes(queue: Queue) -> bool:
    return len(queue.panes.nobs) > 0


@helper
def insert_item(queue: Queue, position: int, tail: int, key: int, slot: int) -> None:
    """Shift the items from `position` to `tail`, and insert a row or an empty pane before them."""
    keys, slots = queue.keys, queue.slots
    for later in range(tail, position, -1):
        keys[later], slots[later] = keys[later - 1], slots[later - 1]
    keys[position], slots[position] = key, slot
    if has_panes(queue):
        clear_accumulator(queue.panes, slot)


@helper
def invalidate_stacks(stacks: Stacks, position: int, is_inserted: bool) -> Stacks:
    """Drop the sums that cover `position`, which only a row that is out of order changes."""
    split, checkpoint_end, back_end, suffix_start, suffix_end = stacks
    if position < split:
        shift = int(is_inserted)
        return Stacks(split + shift, checkpoint_end + shift, back_end + shift, 0, 0)
    if position < checkpoint_end:
        checkpoint_end = split
    if position < back_end:
        back_end = checkpoint_end
    return Stacks(split, checkpoint_end, back_end, suffix_start, suffix_end)


@helper
def merge_older_items(queue: Queue, stacks: Stacks, head: int, stop: int) -> Stacks:
    """Merge the items from `head` to `stop` without the newest, and return the new `stacks`."""
    split, checkpoint_end, back_end, suffix_start, suffix_end = stacks
    sums, newest = queue.sums, max(stop - 1, head)
    if split <= head:  # The front is empty, so the back replaces it.
        split, checkpoint_end, back_end, suffix_end = newest, newest, newest, 0
    if suffix_end <= head < split:
        suffix_start, suffix_end = head, _accumulate_suffixes(queue, head, split)
    if back_end == checkpoint_end:
        if checkpoint_end == split:
            back_end = checkpoint_end = extend_checkpoint(queue, split, split, stop)
        copy_accumulator(sums, _BACK, sums, CHECKPOINT)
    for position in range(back_end, newest):
        _add_item(queue, position, _BACK)
    copy_accumulator(sums, _OLDER, sums, _BACK)
    if head < split:
        merge_accumulator(sums, _OLDER, sums, FIRST_SUFFIX + head - suffix_start, queue.deviation)
    return Stacks(split, checkpoint_end, newest, suffix_start, suffix_end)


@helper
def merge_newest_item(queue: Queue, head: int, stop: int) -> None:
    """Set accumulator TOTAL to the window, of which `merge_older_items` has merged the rest."""
    copy_accumulator(queue.sums, TOTAL, queue.sums, _OLDER)
    if head < stop:
        _add_item(queue, stop - 1, TOTAL)


@helper
def extend_checkpoint(queue: Queue, split: int, checkpoint_end: int, stop: int) -> int:
    """Add the items up to the recent ones before `stop`, and return the new `checkpoint_end`."""
    if checkpoint_end == split:
        clear_accumulator(queue.sums, CHECKPOINT)
    for position in range(checkpoint_end, stop - RECENT_ITEM_COUNT):
        _add_item(queue, position, CHECKPOINT)
    return max(checkpoint_end, stop - RECENT_ITEM_COUNT)


@helper
def copy_accumulator(target: Moments, index: int, source: Moments, source_index: int) -> None:
    target.nobs[index] = source.nobs[source_index]
    dd.store(target.weight[index], dd.load(source.weight[source_index]))
    for i in range(target.mean.shape[1]):
        dd.store(target.mean[index, i], dd.load(source.mean[source_index, i]))
        dd.store(target.min_max[index, i], dd.load(source.min_max[source_index, i]))
    for i in range(target.comoment.shape[1]):
        dd.store(target.comoment[index, i], dd.load(source.comoment[source_index, i]))


@helper
def _add_item(queue: Queue, position: int, target: int) -> None:
    """Add the item at `position` to accumulator `target` of `queue.sums`."""
    slot, point = queue.slots[position], queue.point
    if has_panes(queue):
        merge_accumulator(queue.sums, target, queue.panes, slot, queue.deviation)
    else:
        dd.load_row(point, queue.points, slot, len(point))
        add_point(queue.sums, target, point, 1.0, queue.deviation, len(point))


@helper
def _accumulate_suffixes(queue: Queue, head: int, split: int) -> int:
    """Accumulate the front from its end, and keep the longest suffixes. Return `suffix_end`."""
    sums = queue.sums
    suffix_end = min(split, head + len(sums.nobs) - FIRST_SUFFIX)
    clear_accumulator(sums, TOTAL)
    for position in range(split - 1, head - 1, -1):
        _add_item(queue, position, TOTAL)
        if position < suffix_end:
            copy_accumulator(sums, FIRST_SUFFIX + position - head, sums, TOTAL)
    return suffix_end
