"""A pool of nodes, in which each series has a doubly linked list sorted by key.

Memory is proportional to the nodes in use, and a node can be stored without the rest of its list.
The nodes of a list also form a treap (Seidel and Aragon, 1996), which is not stored. So a search
takes logarithmic expected time, and appending or freeing a node constant expected time.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core import tables
from streamreg.core.arrays import Ints, Mask
from streamreg.core.jit import helper, kernel

NULL_NODE = 0  # Node 0 is never allocated, so zeroed endpoints are an empty list.
# Indices into `node_counts`: the nodes ever allocated, including NULL_NODE, and the free ones.
_ALLOCATED, _FREE = 0, 1
_LEFT, _RIGHT = 0, 1  # indices into a node's `children`


class NodeLinks(NamedTuple):
    """List structure and flags, by node."""

    series_index: Ints
    key: Ints
    older: Ints  # also links the free list, whose head is NULL_NODE
    newer: Ints
    is_live: Mask
    is_dirty: Mask  # modified or freed since it was last stored
    parent: Ints  # in the treap
    children: Ints  # (node_count, 2); those of NULL_NODE are written but never read


class ListEndpoints(NamedTuple):
    """The nodes with the greatest and the least key, by series index."""

    newest: Ints
    oldest: Ints


class LinkedListPool[T]:
    """The linked lists of all series. `content` is a table with a row for each node."""

    def __init__(self, content: T) -> None:
        self.content = tables.ensure_capacity(content, 1)
        self.links = NodeLinks._make(
            [
                *np.zeros((4, 1), np.int64),
                *np.zeros((2, 1), np.bool_),
                np.zeros(1, np.int64),
                np.zeros((1, 2), np.int64),
            ]
        )
        self.endpoints = ListEndpoints(*np.zeros((2, 0), np.int64))
        self.node_counts = np.array([1, 0])  # an array, so that kernels can modify it

    @property
    def allocated_node_count(self) -> int:
        """The number of nodes that are in use or on the free list."""
        return int(self.node_counts[_ALLOCATED])

    def ensure_capacity(self, series_count: int, new_node_count: int) -> None:
        """Ensure capacity for `series_count` lists and `new_node_count` insertions.

        This may replace the arrays, so earlier references to them become stale.
        """
        capacity = self.allocated_node_count + int(max(new_node_count - self.node_counts[_FREE], 0))
        self.endpoints = tables.ensure_capacity(self.endpoints, series_count)
        self.links = tables.ensure_capacity(self.links, capacity)
        self.content = tables.ensure_capacity(self.content, capacity)

    def get_or_insert_nodes(self, series_indices: Ints, keys: Ints) -> Ints:
        """Return the node of each pair of series index and key, inserting those that are absent."""
        self.ensure_capacity(int(series_indices.max(initial=0)) + 1, len(series_indices))
        nodes = np.empty(len(series_indices), np.int64)
        _get_or_insert_nodes(
            self.links, self.endpoints, self.node_counts, series_indices, keys, nodes
        )
        return nodes

    def find_nodes_in_range(
        self, series_indices: Ints, first_keys: Ints, last_keys: Ints
    ) -> tuple[Ints, Ints]:
        """Find each series' nodes with keys from `first_keys` to `last_keys`, inclusive.

        Return the nodes, oldest first within a series, and each one's index in `series_indices`.
        """
        arguments = self.links, self.endpoints, series_indices, first_keys, last_keys
        node_count = _find_nodes_in_range(*arguments, np.empty((2, 0), np.int64))
        matches = np.empty((2, node_count), np.int64)
        _find_nodes_in_range(*arguments, matches)
        return matches[0], matches[1]

    def evict_nodes_before(self, series_indices: Ints, keys: Ints) -> None:
        """Free each series' nodes with a key less than its entry in `keys`, and zero them."""
        min_keys = np.full(len(series_indices), np.iinfo(np.int64).min)
        nodes, _ = self.find_nodes_in_range(series_indices, min_keys, keys - 1)
        tables.clear_rows(self.content, nodes)
        _free_oldest_nodes(
            self.links, self.endpoints, self.node_counts, self.links.series_index[nodes]
        )


@helper
def is_pool_full(node_counts: Ints, capacity: int) -> bool:
    """Return whether a pool whose arrays have `capacity` rows has no node left to allocate."""
    return bool(node_counts[_FREE] == 0 and node_counts[_ALLOCATED] == capacity)


@helper
def find_floor_node(links: NodeLinks, endpoints: ListEndpoints, series_index: int, key: int) -> int:
    """Return the series' node with the greatest key that is at most `key`, or NULL_NODE."""
    node = endpoints.newest[series_index]
    if node == NULL_NODE or links.key[node] <= key:
        return int(node)
    # The newest node's ancestors have descending keys, so a recent key is found in few steps.
    while links.parent[node] != NULL_NODE and links.key[node] > key:
        node = links.parent[node]
    floor_node = NULL_NODE
    while node != NULL_NODE:
        if links.key[node] <= key:
            floor_node, node = node, links.children[node, _RIGHT]
        else:
            node = links.children[node, _LEFT]
    return floor_node


@helper
def get_or_insert_node(
    links: NodeLinks, endpoints: ListEndpoints, node_counts: Ints, series_index: int, key: int
) -> int:
    """Return the series' node with `key`, inserting it if absent. The pool must not be full."""
    older = find_floor_node(links, endpoints, series_index, key)
    if older != NULL_NODE and links.key[older] == key:
        return older
    newer = endpoints.oldest[series_index] if older == NULL_NODE else links.newer[older]
    if node_counts[_FREE]:
        node = links.older[NULL_NODE]
        links.older[NULL_NODE] = links.older[node]
        node_counts[_FREE] -= 1
    else:
        node = node_counts[_ALLOCATED]
        node_counts[_ALLOCATED] += 1
    links.series_index[node], links.key[node], links.is_live[node] = series_index, key, True
    links.older[node], links.newer[node] = older, newer
    if older == NULL_NODE:
        endpoints.oldest[series_index] = node
    else:
        links.newer[older] = node
    if newer == NULL_NODE:
        endpoints.newest[series_index] = node
    else:
        links.older[newer] = node
    _insert_into_treap(links, node)
    return int(node)


@helper
def free_oldest_node(
    links: NodeLinks, endpoints: ListEndpoints, node_counts: Ints, series_index: int
) -> None:
    """Move the series' oldest node to the free list, without clearing its content."""
    node = endpoints.oldest[series_index]
    endpoints.oldest[series_index] = links.newer[node]
    if links.newer[node] == NULL_NODE:
        endpoints.newest[series_index] = NULL_NODE
    else:
        links.older[links.newer[node]] = NULL_NODE
    _attach_child(links, links.parent[node], _LEFT, links.children[node, _RIGHT])
    links.is_live[node], links.is_dirty[node] = False, True
    links.older[node], links.older[NULL_NODE] = links.older[NULL_NODE], node
    node_counts[_FREE] += 1


@helper
def _insert_into_treap(links: NodeLinks, node: int) -> None:
    """Attach `node`, which is in its list, as a leaf. Then rotate it up to its priority."""
    links.children[node, _LEFT] = links.children[node, _RIGHT] = NULL_NODE
    older = links.older[node]
    if older != NULL_NODE and links.children[older, _RIGHT] == NULL_NODE:
        _attach_child(links, older, _RIGHT, node)
    else:
        _attach_child(links, links.newer[node], _LEFT, node)
    key, parent = links.key[node], links.parent[node]
    while parent != NULL_NODE and _get_priority(links.key[parent]) < _get_priority(key):
        grandparent, side = links.parent[parent], int(key > links.key[parent])
        _attach_child(links, parent, side, links.children[node, 1 - side])
        _attach_child(links, node, 1 - side, parent)
        _attach_child(links, grandparent, int(key > links.key[grandparent]), node)
        parent = grandparent


@helper
def _attach_child(links: NodeLinks, parent: int, side: int, child: int) -> None:
    links.children[parent, side], links.parent[child] = child, parent


@helper
def _get_priority(key: int) -> np.uint64:
    """Return a multiply-xorshift hash of `key`."""
    multiplier = np.uint64(0x9E3779B97F4A7C15)
    product = np.uint64(key) * multiplier
    return (product ^ (product >> np.uint64(32))) * multiplier


@kernel
def _get_or_insert_nodes(
    links: NodeLinks,
    endpoints: ListEndpoints,
    node_counts: Ints,
    series_indices: Ints,
    keys: Ints,
    nodes: Ints,
) -> None:
    for index, series_index in enumerate(series_indices):
        nodes[index] = get_or_insert_node(links, endpoints, node_counts, series_index, keys[index])


@kernel
def _find_nodes_in_range(
    links: NodeLinks,
    endpoints: ListEndpoints,
    series_indices: Ints,
    first_keys: Ints,
    last_keys: Ints,
    matches: Ints,
) -> int:
    """Write as many (node, range index) columns as fit in `matches`. Return the total number."""
    match_count = 0
    for range_index in range(len(series_indices)):
        series_index, first_key = series_indices[range_index], first_keys[range_index]
        node = endpoints.oldest[series_index]
        if node != NULL_NODE and links.key[node] < first_key:
            node = links.newer[find_floor_node(links, endpoints, series_index, first_key - 1)]
        while node != NULL_NODE and links.key[node] <= last_keys[range_index]:
            if match_count < matches.shape[1]:
                matches[0, match_count], matches[1, match_count] = node, range_index
            match_count += 1
            node = links.newer[node]
    return match_count


@kernel
def _free_oldest_nodes(
    links: NodeLinks, endpoints: ListEndpoints, node_counts: Ints, series_indices: Ints
) -> None:
    for series_index in series_indices:
        free_oldest_node(links, endpoints, node_counts, series_index)
