import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamreg.core import binary_arrays
from streamreg.state.series_index import SeriesIndex

BATCHES = st.lists(st.lists(st.tuples(st.text("abc", min_size=1, max_size=4), st.booleans())))


def insert_batch(index, batch):
    names = binary_arrays.from_list([name.encode() for name, _ in batch])
    is_selected = np.array([is_selected for _, is_selected in batch], bool)
    colliding_hashes = (names.lengths % 2) * (2**31 - 1)
    return index.get_or_insert(names, colliding_hashes, is_selected).tolist()


@given(BATCHES)
def test_indices_are_those_of_a_dictionary_even_when_hashes_collide(batches):
    index, expected = SeriesIndex(), {}
    for batch in batches:
        assert insert_batch(index, batch) == [
            expected.setdefault(name, len(expected)) if is_selected else -1
            for name, is_selected in batch
        ]
    assert index.decode_names(np.arange(index.index_limit)) == list(expected)


@given(BATCHES, st.randoms())
def test_deleted_indices_are_reused_and_other_series_keep_theirs(batches, generator):
    index, expected, max_count = SeriesIndex(), {}, 0
    for batch in batches:
        for (name, is_selected), actual in zip(batch, insert_batch(index, batch), strict=True):
            assert actual == (expected.setdefault(name, actual) if is_selected else -1)
        max_count = max(max_count, len(expected))
        deleted = generator.sample(sorted(expected), generator.randint(0, len(expected)))
        index.delete_series(np.array([expected.pop(name) for name in deleted], np.int64))
        assert insert_batch(index, [(name, True) for name in expected]) == list(expected.values())
        assert index.decode_names(np.array(list(expected.values()), np.int64)) == list(expected)
        assert (index.series_count, index.index_limit) == (len(expected), max_count)
