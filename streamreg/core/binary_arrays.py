"""Arrays of byte strings that share one buffer, so that compiled code can process them."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Bytes, Ints, Mask
from streamreg.core.jit import helper, kernel

_MAX_VARINT_BYTES = 10


class BinaryArray(NamedTuple):
    """An array of byte strings: string i is data[starts[i] : starts[i] + lengths[i]].

    A length of -1 marks a null.
    """

    data: Bytes
    starts: Ints
    lengths: Ints

    @property
    def size(self) -> int:
        return len(self.starts)

    def get_bytes(self, index: int) -> bytes | None:
        """Return the string at `index`, or None for a null."""
        start, length = self.starts[index], self.lengths[index]
        return None if length < 0 else self.data[start : start + length].tobytes()

    def take(self, indices: Ints | Mask | slice) -> BinaryArray:
        """Return the selected strings, which share this array's buffer."""
        return BinaryArray(self.data, self.starts[indices], self.lengths[indices])

    def pack_bytes(self, terminator: bytes = b"") -> Bytes:
        """Return the strings concatenated, each followed by `terminator`. Nulls are empty."""
        output = np.empty(np.maximum(self.lengths, 0).sum() + self.size * len(terminator), np.uint8)
        _pack_strings(self, as_byte_array(terminator), output)
        return output

    def to_list(self) -> list[bytes]:
        """Return the strings as bytes objects. Nulls are empty."""
        content, ends = self.pack_bytes().tobytes(), np.maximum(self.lengths, 0).cumsum().tolist()
        return list(map(content.__getitem__, map(slice, [0, *ends], ends, strict=False)))


def as_byte_array(content: bytes | bytearray | memoryview) -> Bytes:
    """Return a uint8 view of `content`, which must not be written to if `content` is immutable.

    The view is flagged writable, because numba would compile each kernel again for a read-only
    array.
    """
    view = np.frombuffer(content, np.uint8)
    if view.flags.writeable:
        return view
    writable_interface = view.__array_interface__ | {"data": (view.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=writable_interface, owner=view))


def from_packed(data: Bytes, lengths: Ints) -> BinaryArray:
    """Wrap `data`, which holds strings of `lengths` with no gaps."""
    sizes = np.maximum(lengths, 0)
    return BinaryArray(data, sizes.cumsum() - sizes, lengths)


def from_list(strings: Sequence[bytes | None]) -> BinaryArray:
    """Copy `strings` into one buffer. None becomes a null."""
    lengths = np.array([-1 if string is None else len(string) for string in strings], np.int64)
    return from_packed(as_byte_array(b"".join(filter(None, strings))), lengths)


def repeat_string(string: bytes | None, count: int) -> BinaryArray:
    """Return an array of `count` references to `string`."""
    return from_list([string]).take(np.zeros(count, np.int64))


def concatenate(arrays: Sequence[BinaryArray]) -> BinaryArray:
    """Copy the strings of all `arrays` into one array."""
    data = np.concatenate([array.pack_bytes() for array in arrays])
    return from_packed(data, np.concatenate([array.lengths for array in arrays]))


def split_lines(data: Bytes) -> BinaryArray:
    """Return the lines of `data` without their line feeds. Every line must end in one."""
    ends = np.flatnonzero(data == ord("\n"))
    starts = np.append(0, ends + 1)[:-1]
    return BinaryArray(data, starts, ends - starts)


def match_string(strings: BinaryArray, string: bytes) -> Mask:
    """Return a mask of the strings that equal `string`."""
    matches = np.empty(strings.size, np.bool_)
    _match_strings(strings, as_byte_array(string), matches)
    return matches


def join_rows(arrays: Sequence[BinaryArray], separator: bytes) -> BinaryArray:
    """Join the strings at each index of `arrays` with `separator`. Nulls are empty."""
    row_count = arrays[0].size
    row_major_order = np.arange(len(arrays) * row_count).reshape(len(arrays), row_count).T.ravel()
    sizes = np.sum([np.maximum(array.lengths, 0) + len(separator) for array in arrays], axis=0)
    data = concatenate(arrays).take(row_major_order).pack_bytes(separator)
    return BinaryArray(data, sizes.cumsum() - sizes, sizes - len(separator))


@helper
def get_slice(strings: BinaryArray, index: int) -> slice:
    """Return the slice of `strings.data` that holds string `index`."""
    start = strings.starts[index]
    return slice(start, start + max(strings.lengths[index], 0))


@helper
def append_bytes(output: Bytes, position: int, content: Bytes) -> int:
    """Copy `content` to `output` at `position`, and return the position after it."""
    target = output[position : position + len(content)]
    for i in range(len(content)):
        target[i] = content[i]
    return position + len(content)


@helper
def are_bytes_equal(left: Bytes, right: Bytes) -> bool:
    if len(left) != len(right):
        return False
    for i in range(len(left)):  # noqa: SIM110 (numba cannot compile all() of a generator)
        if left[i] != right[i]:
            return False
    return True


@helper
def read_byte(data: Bytes, position: int) -> int:
    # An unsigned index avoids numba's check for negative indices.
    return np.int64(data[np.uint64(position)])  # type: ignore[return-value]


@helper
def read_big_endian(data: Bytes, position: int, size: int) -> int:
    """Read an integer of `size` bytes, which is unsigned unless `size` is 8."""
    value = 0
    for i in range(size):
        value = (value << 8) | read_byte(data, position + i)
    return value


@helper
def to_signed(value: int, size: int) -> int:
    """Interpret the low `size` bytes of `value` as two's complement."""
    unused_bits = 64 - 8 * size
    return (value << unused_bits) >> unused_bits


@helper
def read_varint(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """Return a zigzag varint and the position after it, which exceeds `end` if it is truncated."""
    if start < end and read_byte(data, start) < 0x80:
        return (read_byte(data, start) >> 1) ^ -(read_byte(data, start) & 1), start + 1
    value = 0
    for position in range(start, min(end, start + _MAX_VARINT_BYTES)):
        byte = read_byte(data, position)
        value |= (byte & 0x7F) << (7 * (position - start))
        if byte < 0x80:
            return ((value >> 1) & 0x7FFF_FFFF_FFFF_FFFF) ^ -(value & 1), position + 1
    return 0, end + 1


@kernel
def _match_strings(strings: BinaryArray, string: Bytes, matches: Mask) -> None:
    for index in range(len(matches)):
        same_length = strings.lengths[index] == len(string)
        matches[index] = same_length and are_bytes_equal(
            strings.data[get_slice(strings, index)], string
        )


@kernel
def _pack_strings(strings: BinaryArray, terminator: Bytes, output: Bytes) -> None:
    position = 0
    for index in range(len(strings.starts)):
        position = append_bytes(output, position, strings.data[get_slice(strings, index)])
        position = append_bytes(output, position, terminator)
