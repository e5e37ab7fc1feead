import numpy as np
import pytest

from streamreg.core import binary_arrays
from streamreg.core.hashing import hash_keys
from streamreg.query.name_index import NameIndex
from streamreg.state.series_index import SeriesIndex


def insert_names(series_index, names):
    encoded_names = binary_arrays.from_list([name.encode() for name in names])
    series_index.get_or_insert(
        encoded_names, hash_keys(encoded_names), np.ones(len(names), np.bool_)
    )


@pytest.mark.parametrize("max_change_count", [3, 60], ids=["binary insertion", "full sort"])
def test_matches_equal_a_fresh_sort_under_random_inserts_and_deletes(max_change_count):
    generator = np.random.default_rng(0)
    series_index, name_index = SeriesIndex(), NameIndex()
    all_names = [f"{kind}-{number}" for kind in ("Pump", "fan") for number in range(300)]
    live_names = set(all_names[::2])
    insert_names(series_index, sorted(live_names))
    for step in range(200):
        change_count = generator.integers(1, max_change_count)
        changed_names = set(generator.choice(all_names, change_count).tolist())
        series_index.delete_series(series_index.find_indices(sorted(changed_names & live_names)))
        insert_names(series_index, sorted(changed_names - live_names))
        live_names ^= changed_names
        if generator.random() < 0.3:
            continue  # A row may be freed and reused between two queries.
        name_index.apply_changes(name_index.read_changes(series_index))
        for search in ("", "pUMP-1" if step < 100 else "7"):
            matches = series_index.decode_names(name_index.find_matches(search))
            expected = sorted(name for name in live_names if search.lower() in name.lower())
            assert [name for name in matches if name] == expected
