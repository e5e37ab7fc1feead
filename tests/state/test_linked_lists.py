"""The node pool, against sorted Python lists."""

from typing import NamedTuple

import numpy as np
import pytest

from streamreg.state.linked_lists import NULL_NODE, LinkedListPool


class Content(NamedTuple):
    value: np.ndarray


def create_pool():
    return LinkedListPool(Content(np.zeros(0)))


def compute_treap_height(pool):
    nodes, height = np.flatnonzero(pool.links.is_live), 0
    while len(nodes):
        parents = pool.links.parent[nodes]
        nodes, height = np.unique(parents[parents != NULL_NODE]), height + 1
    return height


@pytest.mark.parametrize("seed", range(3))
def test_insertions_evictions_and_range_queries_match_sorted_lists(seed):
    rng, pool, expected = np.random.default_rng(seed), create_pool(), [set(), set(), set()]
    pool.ensure_capacity(3, 0)
    for step in range(200):
        series_indices, keys = rng.integers(0, 3, 20), rng.integers(-300, 100, 20) + 3 * step
        nodes = pool.get_or_insert_nodes(series_indices, keys)
        assert pool.links.key[nodes].tolist() == keys.tolist()
        for series_index, key in zip(series_indices, keys.tolist(), strict=True):
            expected[series_index].add(key)
        series_index, min_key = rng.integers(3), rng.integers(-400, 0) + 3 * step
        pool.evict_nodes_before(np.array([series_index]), np.array([min_key]))
        expected[series_index] = {key for key in expected[series_index] if key >= min_key}

        first_keys = rng.integers(-350, 150, 3) + 3 * step
        nodes, range_indices = pool.find_nodes_in_range(np.arange(3), first_keys, first_keys + 90)
        for index, first_key in enumerate(first_keys):
            in_range = sorted(key for key in expected[index] if 0 <= key - first_key <= 90)
            assert pool.links.key[nodes[range_indices == index]].tolist() == in_range
    assert np.count_nonzero(pool.links.is_live) == sum(map(len, expected))


@pytest.mark.parametrize("order", ["ascending", "descending", "shuffled"])
@pytest.mark.parametrize("key_step", [1, 60, 1024])
def test_search_depth_is_logarithmic_in_any_insertion_order(order, key_step):
    keys = (np.arange(2**16) + 15_000_000) * key_step
    ordered_keys = {
        "ascending": keys,
        "descending": keys[::-1].copy(),
        "shuffled": np.random.default_rng(0).permutation(keys),
    }[order]
    pool = create_pool()
    pool.get_or_insert_nodes(np.zeros_like(keys), ordered_keys)
    nodes, _ = pool.find_nodes_in_range(np.array([0]), keys[:1], keys[-1:])
    np.testing.assert_array_equal(pool.links.key[nodes], keys)
    assert compute_treap_height(pool) <= 4 * 16
