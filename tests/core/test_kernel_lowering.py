import numba
import numpy as np
import pytest

from streamreg.core.jit import helper, kernel


@helper
def get_item(items, index):
    return items[index]  # With mixed types, only a constant index compiles.


@kernel
def sum_plane(plane):
    total = 0.0
    for row in range(len(plane)):
        for value in plane[row]:
            total += value
    return total


@kernel
def read_elements(cube, indices, output):
    for row in range(len(indices)):
        first, second, third = indices[row, 0], indices[row, 1], indices[row, 2]
        output[row, 0] = cube[first, second, third]
        output[row][1] = cube[first][second][third]
        output[row, 2] = cube[first, second][np.uint8(1)]
        output[row, 3] = cube[:, ::2][first, -1, third]
        output[row, 4] = sum_plane(cube[first])
        output[row, 5] = get_item((cube[first].size, 0.5), 0) + cube[first].strides[0]
        if first >= 0:
            last_value = cube[first, 0, 0]
        output[row, -1] = last_value  # It may come from an earlier iteration.


def test_indexing_and_variables_agree_with_numpy():
    rng = np.random.default_rng(0)
    cube = rng.integers(100, size=(3, 4, 5)).astype(float)
    indices = rng.integers((-3, -4, -5), (3, 4, 5), size=(200, 3))
    indices[0] = 0
    output = np.zeros((200, 7))
    read_elements(cube, indices, output)

    first, second, third = indices.T
    last_rows = np.maximum.accumulate(np.where(first >= 0, np.arange(200), 0))
    expected = [
        cube[first, second, third],
        cube[first, second, third],
        cube[first, second, 1],
        cube[first, 2, third],
        cube[first].sum(axis=(1, 2)),
        np.full(200, 4 * 5 + 5 * 8),
        cube[first[last_rows], 0, 0],
    ]
    np.testing.assert_array_equal(output.T, expected)


def test_bounds_checks_cover_elements_and_views(monkeypatch):
    def copy_element(matrix, source_row, target_column):
        matrix[0, target_column] = matrix[source_row][0]

    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)  # as in the fuzz tests
    checked = kernel(copy_element)
    checked._cache.cache_path = None
    checked(np.zeros((2, 3)), -2, 2)
    for indices in [(2, 0), (-3, 0), (0, 3), (0, -4)]:
        with pytest.raises(IndexError):
            checked(np.zeros((2, 3)), *indices)
