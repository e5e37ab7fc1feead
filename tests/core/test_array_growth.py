import numpy as np

from streamreg.core.array_growth import grow_array


def test_growth_preserves_rows_and_pads_with_zeros():
    array, in_place_count = np.zeros((0, 4, 2)), 0
    for row_count in (1, 1000, 100_000, 200_000, 2_500_000):
        previous, array = array, grow_array(array, row_count)
        in_place_count += np.shares_memory(previous, array)
        assert array.shape == (row_count, 4, 2)
        assert (array[: len(previous), 3, 1] == np.arange(len(previous))).all()
        assert not array[len(previous) :].any()
        array[:, 3, 1] = np.arange(row_count)
    assert in_place_count == 1
