"""Verifies the CRC-32C of many byte strings, in a single call if they are short."""

import crc32c
import numpy as np

from streamreg.core.arrays import Bytes, Ints
from streamreg.core.binary_arrays import BinaryArray, append_bytes, get_slice
from streamreg.core.jit import kernel

# One call to crc32c costs as much as copying this many bytes.
_CALL_OVERHEAD_BYTES = 2048
_CRC_BYTES = 4
# A string followed by (its CRC xor this) has CRC zero, like the empty string. So does a
# concatenation of such strings, which detects corruption as reliably as a single CRC.
_CRC_RESET_MASK = 0x9BE09BAB


def find_first_crc_mismatch(strings: BinaryArray, expected_crcs: Ints) -> int | None:
    """Return the index of the first string whose CRC differs from `expected_crcs`, or None."""
    total_bytes = int(strings.lengths.sum())
    if total_bytes <= _CALL_OVERHEAD_BYTES * strings.size:
        concatenated = np.empty(total_bytes + _CRC_BYTES * strings.size, np.uint8)
        _concatenate_with_crcs(strings, expected_crcs, concatenated)
        if crc32c.crc32c(concatenated.data) == 0:
            return None
    slices = map(
        slice, strings.starts.tolist(), (strings.starts + strings.lengths).tolist(), strict=True
    )
    actual_crcs = map(crc32c.crc32c, map(strings.data.data.__getitem__, slices))
    is_mismatch = np.fromiter(actual_crcs, np.int64, strings.size) != expected_crcs
    return int(is_mismatch.argmax()) if is_mismatch.any() else None


@kernel
def _concatenate_with_crcs(strings: BinaryArray, expected_crcs: Ints, concatenated: Bytes) -> None:
    position = 0
    for index in range(len(expected_crcs)):
        position = append_bytes(concatenated, position, strings.data[get_slice(strings, index)])
        for byte_index in range(_CRC_BYTES):
            concatenated[position + byte_index] = (expected_crcs[index] ^ _CRC_RESET_MASK) >> (
                8 * byte_index
            )
        position += _CRC_BYTES
