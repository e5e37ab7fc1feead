"""Reads one header of each message from the header sections of Kafka records."""

import numpy as np

from streamreg.core.arrays import Bytes
from streamreg.core.binary_arrays import (
    BinaryArray,
    are_bytes_equal,
    as_byte_array,
    read_big_endian,
    read_varint,
)
from streamreg.core.jit import helper, kernel

# The AMQP 1.0 type codes of a string and a symbol, whose length takes 1 byte or 4. No UTF-8 text
# starts with one.
_AMQP_SHORT_TEXT_CODES, _AMQP_LONG_TEXT_CODES = (0xA1, 0xA3), (0xB1, 0xB3)


def read_header(sections: BinaryArray, name: str) -> BinaryArray:
    """Return the value of each message's last header called `name`, or null if it has none.

    An AMQP-encoded string, as Azure Event Hubs and IoT Hub write it, gives its text.
    """
    values = BinaryArray(
        sections.data, np.zeros(sections.size, np.int64), np.full(sections.size, -1)
    )
    _find_header(sections, as_byte_array(name.encode()), values)
    return values


@kernel
def _find_header(sections: BinaryArray, name: Bytes, values: BinaryArray) -> None:
    data = sections.data
    for row in range(len(sections.starts)):
        end = sections.starts[row] + sections.lengths[row]
        header_count, position = read_varint(data, sections.starts[row], end)
        for _ in range(header_count):
            key_length, key_start = read_varint(data, position, end)
            if not 0 <= key_length <= end - key_start:
                break
            value_length, value_start = read_varint(data, key_start + key_length, end)
            if max(value_length, 0) > end - value_start:
                break
            position = value_start + max(value_length, 0)
            if are_bytes_equal(data[key_start : key_start + key_length], name):
                prefix_size = _get_amqp_prefix_size(data[value_start:position])
                values.starts[row] = value_start + prefix_size
                values.lengths[row] = max(value_length, -1) - prefix_size


@helper
def _get_amqp_prefix_size(value: Bytes) -> int:
    """Return the size of the type code and length before AMQP text, or 0 for any other value."""
    if len(value) >= 2 and value[0] in _AMQP_SHORT_TEXT_CODES and value[1] == len(value) - 2:
        return 2
    is_long = len(value) >= 5 and value[0] in _AMQP_LONG_TEXT_CODES
    return 5 if is_long and read_big_endian(value, 1, 4) == len(value) - 5 else 0
