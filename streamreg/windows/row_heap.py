"""A pairing heap (Fredman, Sedgewick, Sleator and Tarjan, 1986) of the slots of stored rows.

A heap is identified by its root, which is its earliest row. No operation moves a row.
"""

from typing import NamedTuple

from streamreg.core.arrays import Ints
from streamreg.core.jit import helper
from streamreg.state.linked_lists import NodeLinks
from streamreg.windows.row_chunks import NULL_SLOT, RowSlots, is_row_before


class HeapLinks(NamedTuple):
    """By slot. A root's `sibling` is undefined."""

    child: Ints
    sibling: Ints


@helper
def push_slot(heap: HeapLinks, links: NodeLinks, slots: RowSlots, root: int, slot: int) -> int:
    """Add `slot` to the heap at `root` in constant time, and return the new root."""
    heap.child[slot] = NULL_SLOT
    return _merge_heaps(heap, links, slots, slot, root)


@helper
def pop_root(heap: HeapLinks, links: NodeLinks, slots: RowSlots, root: int) -> int:
    """Remove `root` in logarithmic amortized time, and return the new root."""
    slot, pairs = heap.child[root], NULL_SLOT
    while slot != NULL_SLOT:
        partner = heap.sibling[slot]
        next_slot = NULL_SLOT if partner == NULL_SLOT else heap.sibling[partner]
        pair = _merge_heaps(heap, links, slots, slot, partner)
        heap.sibling[pair] = pairs
        slot, pairs = next_slot, pair
    new_root = NULL_SLOT
    while pairs != NULL_SLOT:
        pair, pairs = pairs, heap.sibling[pairs]
        new_root = _merge_heaps(heap, links, slots, pair, new_root)
    return new_root


@helper
def _merge_heaps(
    heap: HeapLinks, links: NodeLinks, slots: RowSlots, root: int, other_root: int
) -> int:
    """Return the root of the union of two heaps. Only `other_root` may be NULL_SLOT."""
    if other_root == NULL_SLOT:
        return root
    if is_row_before(links, slots, other_root, root):
        root, other_root = other_root, root
    heap.sibling[other_root], heap.child[root] = heap.child[root], other_root
    return root
