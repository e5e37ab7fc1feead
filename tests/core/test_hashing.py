from hypothesis import given
from hypothesis import strategies as st
from kafka.partitioner.default import murmur2

from streamreg.core import binary_arrays
from streamreg.core.hashing import hash_keys


@given(st.lists(st.binary(max_size=40)))
def test_hashes_match_kafka_default_partitioner(keys):
    assert hash_keys(binary_arrays.from_list(keys)).tolist() == [
        murmur2(key) & 0x7FFFFFFF for key in keys
    ]
