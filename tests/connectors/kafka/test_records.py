import contextlib
import gzip
import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import cramjam
import crc32c
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka.record.default_records import DefaultRecordBatchBuilder

from streamreg.connectors.kafka import batches, polled_batches, records
from streamreg.connectors.kafka.batches import CorruptBatchError
from streamreg.connectors.kafka.compression import decompress_into
from streamreg.connectors.kafka.polled_batches import PolledBatches, PollQueue
from streamreg.connectors.kafka.records import PartitionFetch, RecordBatchReader
from streamreg.core.binary_arrays import as_byte_array
from streamreg.core.messages import TopicPartition

HEADER_BYTES, GZIP, SNAPPY, ZSTD = 61, 1, 2, 4


def build_batch(values, codec=0, base_offset=0):
    builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 2**30)
    for offset, value in enumerate(values):
        builder.append(offset, 1000 + offset, b"key", value, [("header", b"value")])
    content = builder.build()
    content[:8] = base_offset.to_bytes(8)
    return content


def update_length_and_crc(content):
    content[8:12] = (len(content) - 12).to_bytes(4)
    content[17:21] = crc32c.crc32c(content[21:]).to_bytes(4)
    return content


def parse_batches(content):
    data = as_byte_array(content)
    headers = batches.scan_batch_headers(data)
    return list(
        RecordBatchReader().read_messages(
            PartitionFetch(TopicPartition("t", 0), 0, 99, data, headers)
        )
    )


def list_values(message_batches):
    return [value for batch in message_batches for value in batch.values.to_list()]


def test_a_truncated_last_batch_is_omitted():
    intact = build_batch([b"a", b"b"])
    for truncated_length in range(len(intact)):
        assert list_values(parse_batches(intact + intact[:truncated_length])) == [b"a", b"b"]


def test_a_flipped_bit_fails_the_checksum():
    content = build_batch([b"12345"], base_offset=7)
    content[-16] ^= 1
    with pytest.raises(CorruptBatchError, match="offset 7 fails its checksum"):
        parse_batches(content)


@pytest.mark.parametrize("size", [1, 5000])
def test_corruption_in_any_batch_is_detected(size):
    intact = [build_batch([bytes([offset]) * size], base_offset=offset) for offset in range(30)]
    assert len(list_values(parse_batches(b"".join(intact)))) == 30
    for offset, position in itertools.product(range(30), [17, 20, 21, -1]):
        corrupted = [bytearray(content) for content in intact]
        corrupted[offset][position] ^= 4
        with pytest.raises(CorruptBatchError, match=f"offset {offset} fails"):
            parse_batches(b"".join(corrupted))


def test_small_batches_are_verified_in_one_call(monkeypatch):
    content, calls, original_crc32c = (
        build_batch([b"a"]) + build_batch([b"bc"]) * 50,
        [],
        crc32c.crc32c,
    )
    monkeypatch.setattr(crc32c, "crc32c", lambda data: calls.append(data) or original_crc32c(data))
    assert (len(list_values(parse_batches(content))), len(calls)) == (51, 1)


def test_snappy_without_framing_as_librdkafka_writes_it():
    plain = build_batch([b"a" * 500, b"b"])
    content = plain[:HEADER_BYTES] + bytes(cramjam.snappy.compress_raw(plain[HEADER_BYTES:]))
    content[22] = SNAPPY
    assert list_values(parse_batches(update_length_and_crc(content))) == [b"a" * 500, b"b"]


def test_a_highly_compressed_fetch_is_split_into_batches():
    content = b"".join(build_batch([bytes([i]) * 900_000], ZSTD, i) for i in range(20))
    message_batches = parse_batches(content)
    assert [batch.partition_ranges[0].next_offset for batch in message_batches] == [9, 18, 99]
    assert list_values(message_batches) == [bytes([i]) * 900_000 for i in range(20)]


@pytest.mark.parametrize("codec", [1, 2, 3, 4])
def test_a_batch_that_decompresses_past_the_limit_is_marked_unreadable(monkeypatch, codec):
    monkeypatch.setattr(records, "MAX_DECOMPRESSED_BYTES", 10_000)
    sizes = [9000, 11_000, 9000]
    message_batches = parse_batches(
        b"".join(build_batch([b"a" * size], codec, i) for i, size in enumerate(sizes))
    )
    assert list(map(len, list_values(message_batches))) == [9000, 0, 9000]
    assert [bool(batch.get_read_errors()) for batch in message_batches] == [False, True, False]


@settings(max_examples=500)
@given(st.dictionaries(st.integers(21, 150), st.integers(0, 255), min_size=1, max_size=6))
def test_parsing_corrupt_records_stays_in_bounds(corruptions):
    content = build_batch([b"first", None, b"x" * 200])
    for position, byte in corruptions.items():
        content[position] = byte
    with contextlib.suppress(CorruptBatchError):
        for batch in parse_batches(update_length_and_crc(content)):
            for column in (batch.values, batch.keys):
                assert (column.starts >= 0).all()
                assert (column.starts + column.lengths <= len(column.data)).all()


def test_large_record_batches_are_parsed_in_parts_while_partitions_alternate(monkeypatch):
    monkeypatch.setattr(records, "_MAX_PARSED_RECORD_COUNT", 100)
    reader, values, iterators = RecordBatchReader(), {}, {}
    for index in range(2):
        partition = TopicPartition("t", index)
        values[partition] = [b"%d:%d" % (index, offset) for offset in range(1005)]
        content = build_batch(values[partition][:1000], ZSTD)
        data = as_byte_array(content + build_batch(values[partition][1000:], ZSTD, 1000))
        fetch = PartitionFetch(partition, 250, 1005, data, batches.scan_batch_headers(data))
        iterators[partition] = reader.read_messages(fetch)
    polled, next_offsets = (
        PolledBatches(iterators, dict.fromkeys(values, 1005)),
        dict.fromkeys(values, 250),
    )
    skipped_partitions = itertools.cycle([{partition} for partition in values])
    monkeypatch.setattr(polled_batches, "_MIN_BATCH_BYTES", 1)
    while polled.partitions:
        if batch := polled.pop_batch(skipped := next(skipped_partitions)):
            ((partition, _, next_offset, _),) = batch.partition_ranges
            assert partition not in skipped
            assert batch.size <= 100
            expected = values[partition][next_offsets[partition] : next_offset]
            assert batch.values.to_list() == expected
            next_offsets[partition] = next_offset
    assert list(next_offsets.values()) == [1005, 1005]


def decompress_gzip(content):
    output = np.empty(2**22, np.uint8)
    written_bytes = decompress_into(GZIP, as_byte_array(content), output)
    return None if written_bytes is None else output[:written_bytes].tobytes()


def test_every_gzip_member_is_decompressed():
    members = [b"first", b"", b"0123456789" * 250_000, b"last"]
    assert decompress_gzip(b"".join(map(gzip.compress, members))) == b"".join(members)


def test_truncated_or_corrupt_gzip_gives_no_wrong_bytes():
    rng = random.Random(1)
    original = bytes(rng.choices(b"0123456789", k=300))
    content = gzip.compress(original, mtime=0)
    for length in range(1, len(content)):
        assert decompress_gzip(content[:length]) is None
    for position in range(len(content)):
        corrupted = bytearray(content)
        corrupted[position] ^= rng.randrange(1, 256)
        assert decompress_gzip(corrupted) in (None, original)


def build_poll(content_by_partition):
    reader, iterators, next_offsets = RecordBatchReader(), {}, {}
    for index, content in content_by_partition.items():
        partition, data = TopicPartition("t", index), as_byte_array(content)
        headers = batches.scan_batch_headers(data)
        next_offsets[partition] = int(headers.next_offset[-1])
        fetch = PartitionFetch(partition, 0, next_offsets[partition], data, headers)
        iterators[partition] = reader.read_messages(fetch)
    return PolledBatches(iterators, next_offsets)


def test_small_fetches_become_one_batch_with_their_keys_and_values():
    poll = build_poll({0: build_batch([b"a", None]), 1: build_batch([b"bcd"], GZIP, 5)})
    batch = poll.pop_batch(set())
    assert [batch.values.get_bytes(index) for index in range(3)] == [b"a", None, b"bcd"]
    assert (batch.keys.to_list(), batch.offsets.tolist()) == ([b"key"] * 3, [0, 1, 5])
    assert not poll.partitions


def test_a_prefetched_batch_precedes_later_polls_even_if_its_partition_is_then_skipped():
    queue, skipped_partitions = PollQueue(), {TopicPartition("t", 0)}
    queue.append_poll(build_poll({0: build_batch([b"a"])}))
    with ThreadPoolExecutor(1) as executor:
        queue.prefetch_batch(set(), executor)
        queue.append_poll(build_poll({0: build_batch([b"b"], base_offset=1)}))
        queue.prefetch_batch(set(), executor)
    assert list_values([queue.pop_batch(skipped_partitions)]) == [b"a"]
    assert queue.pop_batch(skipped_partitions) is None
    assert list_values([queue.pop_batch(set())]) == [b"b"]


def test_the_error_of_a_prefetch_is_raised_to_the_caller():
    content, queue = build_batch([b"12345"]), PollQueue()
    content[-16] ^= 1
    queue.append_poll(build_poll({0: content}))
    with ThreadPoolExecutor(1) as executor:
        queue.prefetch_batch(set(), executor)
    with pytest.raises(CorruptBatchError):
        queue.pop_batch(set())
