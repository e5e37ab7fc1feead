"""Kafka's default hash of a key, which is MurmurHash2 with Kafka's seed."""

import numpy as np

from streamreg.core.arrays import Bytes, Ints
from streamreg.core.binary_arrays import BinaryArray, get_slice, read_byte
from streamreg.core.jit import helper, kernel

_SEED, _MULTIPLIER, _UINT32_MASK = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF


def hash_keys(keys: BinaryArray) -> Ints:
    """Return each key's hash. Modulo the partition count, it is the partition that Kafka uses."""
    hashes = np.empty(keys.size, np.int64)
    _hash_keys(keys, hashes)
    return hashes


@kernel
def _hash_keys(keys: BinaryArray, hashes: Ints) -> None:
    for index in range(len(hashes)):
        hashes[index] = _compute_murmur2(keys.data[get_slice(keys, index)])


@helper
def _compute_murmur2(key: Bytes) -> int:
    state = _SEED ^ len(key)
    aligned_length = len(key) & ~3
    for start in range(0, aligned_length, 4):
        word = _multiply_uint32(_read_little_endian(key, start, 4))
        state = _multiply_uint32(state) ^ _multiply_uint32(word ^ (word >> 24))
    if aligned_length < len(key):
        state = _multiply_uint32(
            state ^ _read_little_endian(key, aligned_length, len(key) - aligned_length)
        )
    state = _multiply_uint32(state ^ (state >> 13))
    return (state ^ (state >> 15)) & 0x7FFFFFFF


@helper
def _multiply_uint32(value: int) -> int:
    return (value * _MULTIPLIER) & _UINT32_MASK


@helper
def _read_little_endian(data: Bytes, position: int, size: int) -> int:
    value = 0
    for i in range(size):
        value |= read_byte(data, position + i) << (8 * i)
    return value
