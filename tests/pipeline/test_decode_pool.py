import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamreg.config.validation_spec import build_validation_spec
from streamreg.core import binary_arrays
from streamreg.core.messages import TopicPartition, build_message_batch, concatenate_batches
from streamreg.pipeline.decode_pool import DecodePool
from tests.support.harness import NOW_MS, make_config

PARTITIONS = [TopicPartition("t", partition) for partition in range(6)]


def build_batch(partition_index, first_offset, message_count=2, value=b"{}"):
    values = binary_arrays.from_list([value] * message_count)
    return build_message_batch(values, PARTITIONS[partition_index], first_offset, NOW_MS)


def pop_first_offsets(pool):
    offsets = []
    while pool.has_pending:
        offsets.append(int(pool.pop_batch().messages.offsets[0]))
    return offsets


def test_a_skipped_partition_waits_unless_another_shares_a_later_batch():
    with DecodePool(build_validation_spec(make_config())) as pool:
        shared = concatenate_batches([build_batch(0, 2), build_batch(1, 100)])
        for batch in (build_batch(0, 0), shared, build_batch(0, 4), build_batch(1, 102)):
            pool.submit_batch(batch)
        pool.skipped_partitions = {PARTITIONS[0]}
        assert pop_first_offsets(pool) == [0, 2, 102]
        pool.skipped_partitions = set()
        assert pop_first_offsets(pool) == [4]


def test_a_decoded_batch_keeps_only_the_quoted_prefix_of_a_large_message():
    with DecodePool(build_validation_spec(make_config())) as pool:
        batch = pool.decode_batch(build_batch(0, 0, value=b"{}".ljust(2**20)))
    assert batch.messages.buffer_bytes < 2**17


@given(st.lists(st.lists(st.floats(0.01, 2), max_size=5), min_size=1, max_size=6))
def test_parts_cover_every_message_and_never_advance_an_offset_early(fractions_by_partition):
    fractions = np.array([0.5, *itertools.chain(*fractions_by_partition[::-1])])
    counts = [len(each) for each in fractions_by_partition]
    counts[-1] += 1
    batch = concatenate_batches([build_batch(i, 0, count) for i, count in enumerate(counts)])
    parts, next_offsets, start = batch.split(fractions), {}, 0
    assert len(parts) > 1 or batch.size == 1
    for part in parts:
        assert part.size == 1 or fractions[start : start + part.size].sum() <= 1 + 1e-9
        start += part.size
        expected_offsets = []
        for partition, message_count, next_offset, _ in part.partition_ranges:
            first_offset = next_offsets.get(partition, 0)
            assert next_offset == first_offset + message_count
            expected_offsets += range(first_offset, next_offset)
            next_offsets[partition] = next_offset
        assert part.offsets.tolist() == expected_offsets
    assert list(next_offsets.values()) == counts
