"""Linked lists of panes, with a radix tree (crit-bit tree) over the keys of each series.

Its branches let a sliding window cache the moments of ranges of panes. Each spans a fixed range of
keys, so the order of merges, and with it the rounding, depends neither on the order of insertion
nor on panes that are still empty. The trees are not stored, and are built on demand.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamreg.core import tables
from streamreg.core.arrays import Ints, Mask
from streamreg.core.jit import helper, kernel
from streamreg.state.linked_lists import (
    NULL_NODE,
    LinkedListPool,
    ListEndpoints,
    NodeLinks,
    find_floor_node,
    get_or_insert_node,
)

LOWER, UPPER = 0, 1
MAX_TREE_DEPTH = 64


class Branches(NamedTuple):
    """The inner nodes. A reference is a list node if positive, and a negated branch if negative.

    A branch spans the keys that equal `split_key` outside `key_mask`. Branch 0 is never used, and
    its children are the head of the free list and the number of branches ever allocated.
    """

    children: Ints  # (branches, 2): references
    split_key: Ints  # the least key that belongs to the upper child
    key_mask: Ints  # -1 for the branch that separates negative keys from the others
    is_cached: Mask  # set by the owner of a cache; cleared here when a pane below may change


class Trees(NamedTuple):
    """By series index."""

    root: Ints  # a reference
    # The only node that may be modified. No branch above it is cached.
    active_node: Ints
    revision: Ints  # increases whenever any other node may have changed


class PaneIndex(NamedTuple):
    """The arrays of a `PanePool` that kernels need to find and insert panes."""

    links: NodeLinks
    endpoints: ListEndpoints
    node_counts: Ints
    branches: Branches
    trees: Trees


class PanePool[T](LinkedListPool[T]):
    """A `LinkedListPool` that tracks which panes change. `branches` is empty until it has trees."""

    def __init__(self, content: T) -> None:
        super().__init__(content)
        split_key, key_mask = np.zeros((2, 0), np.int64)
        self.branches = Branches(np.zeros((0, 2), np.int64), split_key, key_mask, np.zeros(0, bool))
        self.trees = Trees(*np.zeros((3, 0), np.int64))
        # Called with nodes before rows are added to them, and before they are evicted.
        self.change_listener: Callable[[Ints], None] | None = None

    @property
    def index(self) -> PaneIndex:
        """Valid until the capacity next grows."""
        return PaneIndex(self.links, self.endpoints, self.node_counts, self.branches, self.trees)

    def ensure_capacity(self, series_count: int, new_node_count: int) -> None:
        super().ensure_capacity(series_count, new_node_count)
        self.trees = tables.ensure_capacity(self.trees, len(self.endpoints.newest))
        if len(self.branches.split_key):
            self.branches = tables.ensure_capacity(self.branches, len(self.links.key))

    def ensure_trees(self) -> None:
        """Build the trees unless they exist, and maintain them from now on."""
        if not len(self.branches.split_key):
            self.branches = tables.ensure_capacity(self.branches, len(self.links.key))
            _insert_leaves(self.index, np.flatnonzero(self.links.is_live))

    def get_or_insert_nodes(self, series_indices: Ints, keys: Ints) -> Ints:
        self.ensure_capacity(int(series_indices.max(initial=0)) + 1, len(series_indices))
        nodes = np.empty(len(series_indices), np.int64)
        _get_or_insert_panes(self.index, series_indices, keys, nodes)
        return nodes

    def activate_nodes(self, series_indices: Ints, keys: Ints) -> Ints:
        """Apply `activate_pane` to each pair of series index and key."""
        nodes = np.empty(len(series_indices), np.int64)
        _activate_panes(self.index, series_indices, keys, nodes)
        return nodes

    def evict_nodes_before(self, series_indices: Ints, keys: Ints) -> None:
        if self.change_listener:
            min_keys = np.full(len(series_indices), np.iinfo(np.int64).min)
            self.change_listener(self.find_nodes_in_range(series_indices, min_keys, keys - 1)[0])
        _remove_panes_before(self.index, series_indices, keys)
        super().evict_nodes_before(series_indices, keys)


@helper
def activate_pane(index: PaneIndex, series_index: int, key: int) -> int:
    """Make the pane with `key` the active node of its series. Return it, or else NULL_NODE."""
    trees, branches = index.trees, index.branches
    node = trees.active_node[series_index]
    if node != NULL_NODE and index.links.key[node] == key:
        return int(node)
    reference = trees.root[series_index]
    while reference < 0 and _spans_key(branches, -reference, key):
        branches.is_cached[-reference] = False
        reference = branches.children[-reference, _get_side(branches, -reference, key)]
    node = find_floor_node(index.links, index.endpoints, series_index, key)
    node = node if index.links.key[node] == key else NULL_NODE
    trees.revision[series_index] += trees.active_node[series_index] != node
    trees.active_node[series_index] = node
    return int(node)


@helper
def get_or_insert_pane(index: PaneIndex, series_index: int, key: int) -> int:
    """Activate and return the pane with `key`, inserted if absent. The pool must not be full."""
    node = activate_pane(index, series_index, key)
    if node == NULL_NODE:
        node = get_or_insert_node(
            index.links, index.endpoints, index.node_counts, series_index, key
        )
        index.trees.active_node[series_index] = node
        index.trees.revision[series_index] += 1
        if len(index.branches.split_key):
            _insert_leaf(index, node)
    return node


@helper
def get_key_span(index: PaneIndex, reference: int) -> tuple[int, int]:
    """Return the least and the greatest key that the subtree at `reference` can have."""
    if reference > 0:
        return index.links.key[reference], index.links.key[reference]
    split_key, mask = index.branches.split_key[-reference], index.branches.key_mask[-reference]
    if mask < 0:
        return np.iinfo(np.int64).min, np.iinfo(np.int64).max
    return split_key & ~mask, split_key | mask


@helper
def _insert_leaf(index: PaneIndex, node: int) -> None:
    links, branches = index.links, index.branches
    series_index, key, reference = links.series_index[node], links.key[node], node
    parent, sibling = 0, index.trees.root[series_index]
    while sibling < 0 and _spans_key(branches, -sibling, key):
        parent = -sibling
        sibling = branches.children[parent, _get_side(branches, parent, key)]
    if sibling != NULL_NODE:
        sibling_key = links.key[sibling] if sibling > 0 else branches.split_key[-sibling]
        branch = _allocate_branch(branches, key, sibling_key)
        side, reference = _get_side(branches, branch, key), -branch
        branches.children[branch, side], branches.children[branch, 1 - side] = node, sibling
    if parent:
        branches.children[parent, _get_side(branches, parent, key)] = reference
    else:
        index.trees.root[series_index] = reference


@helper
def _remove_least_leaf(index: PaneIndex, series_index: int) -> None:
    children = index.branches.children
    grandparent, parent, reference = 0, 0, index.trees.root[series_index]
    while reference < 0:
        index.branches.is_cached[-reference] = False
        grandparent, parent, reference = parent, -reference, children[-reference, LOWER]
    sibling = children[parent, UPPER] if parent else NULL_NODE
    if grandparent:
        children[grandparent, LOWER] = sibling
    else:
        index.trees.root[series_index] = sibling
    if parent:
        children[parent, LOWER], children[0, LOWER] = children[0, LOWER], parent


@helper
def _allocate_branch(branches: Branches, key: int, other_key: int) -> int:
    """Return a new branch with the least span that has both keys."""
    branch = branches.children[0, LOWER]
    if branch:
        branches.children[0, LOWER] = branches.children[branch, LOWER]
    else:
        branch = branches.children[0, UPPER] = branches.children[0, UPPER] + 1
    mask = key ^ other_key
    for shift in (1, 2, 4, 8, 16, 32):
        mask |= mask >> shift
    branches.key_mask[branch], branches.is_cached[branch] = mask, False
    branches.split_key[branch] = max(key, other_key) & ~(mask >> 1)
    return int(branch)


@helper
def _spans_key(branches: Branches, branch: int, key: int) -> bool:
    return bool((key ^ branches.split_key[branch]) & ~branches.key_mask[branch] == 0)


@helper
def _get_side(branches: Branches, branch: int, key: int) -> int:
    return UPPER if key >= branches.split_key[branch] else LOWER


@kernel
def _get_or_insert_panes(index: PaneIndex, series_indices: Ints, keys: Ints, nodes: Ints) -> None:
    for row, series_index in enumerate(series_indices):
        nodes[row] = get_or_insert_pane(index, series_index, keys[row])


@kernel
def _activate_panes(index: PaneIndex, series_indices: Ints, keys: Ints, nodes: Ints) -> None:
    for row, series_index in enumerate(series_indices):
        nodes[row] = activate_pane(index, series_index, keys[row])


@kernel
def _insert_leaves(index: PaneIndex, nodes: Ints) -> None:
    for node in nodes:
        _insert_leaf(index, node)


@kernel
def _remove_panes_before(index: PaneIndex, series_indices: Ints, keys: Ints) -> None:
    """Remove from each tree the panes with a key below its entry in `keys`."""
    trees = index.trees
    for row, series_index in enumerate(series_indices):
        node = index.endpoints.oldest[series_index]
        while node != NULL_NODE and index.links.key[node] < keys[row]:
            _remove_least_leaf(index, series_index)
            if trees.active_node[series_index] == node:
                trees.active_node[series_index] = NULL_NODE
            trees.revision[series_index] += 1
            node = index.links.newer[node]
