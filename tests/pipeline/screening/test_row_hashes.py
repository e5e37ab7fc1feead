import numpy as np

from streamreg.pipeline.screening.row_hashes import RowHashCache, hash_rows


def test_cache_reuses_hashes_only_for_the_arrays_of_its_batch():
    times_ns, fields = np.arange(5), np.arange(10.0).reshape(2, 5)
    cache = RowHashCache(times_ns, fields)
    assert cache.hash_rows(times_ns, fields) is cache.hash_rows(times_ns, fields)
    for each in (times_ns, fields), (None, fields), (times_ns + 1, fields), (times_ns, fields[:1]):
        np.testing.assert_array_equal(cache.hash_rows(*each), hash_rows(*each))
