"""Finds the must-understand labels of SenML, whose names end in `_` (RFC 8428, section 4.4)."""

from collections.abc import Collection

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Bytes, Ints
from streamreg.core.binary_arrays import BinaryArray, are_bytes_equal, get_slice
from streamreg.core.jit import helper, kernel

_QUOTE, _BACKSLASH, _UNDERSCORE, _COLON, _OPENING_BRACE, _CLOSING_BRACE = b'"\\_:{}'
_ESCAPED_UNDERSCORE_BYTES = len(r"\u005f")
_U, _ZERO, _FIVE, _LOWER_F, _UPPER_F = b"u05fF"
_MAX_QUOTED_BYTES = 60


def find_unknown_mandatory_labels(
    packs: BinaryArray, known_labels: Collection[str]
) -> dict[int, str]:
    """Return the first must-understand label of each pack that is not in `known_labels`."""
    starts, lengths = np.zeros((2, packs.size), np.int64)
    known = binary_arrays.from_list([label.encode() for label in known_labels])
    _scan_packs(packs, known, starts, lengths)
    indices = np.flatnonzero(lengths)
    labels = BinaryArray(packs.data, starts, np.minimum(lengths, _MAX_QUOTED_BYTES)).take(indices)
    return {
        index: label.decode(errors="replace")
        for index, label in zip(indices.tolist(), labels.to_list(), strict=True)
    }


@kernel
def _scan_packs(packs: BinaryArray, known_labels: BinaryArray, starts: Ints, lengths: Ints) -> None:
    for index in range(len(starts)):
        pack = packs.data[get_slice(packs, index)]
        if _may_have_underscore(pack):
            start, end = _find_label(pack, known_labels)
            starts[index], lengths[index] = packs.starts[index] + start, end - start


@helper
def _may_have_underscore(pack: Bytes) -> bool:
    """The loop has no early exit, so that the compiler vectorizes it."""
    has_match = False
    for i in range(len(pack)):
        has_match |= (pack[i] == _UNDERSCORE) | (pack[i] == _BACKSLASH)
    return has_match


@helper
def _find_label(pack: Bytes, known_labels: BinaryArray) -> tuple[int, int]:
    """Return the bounds of the first unknown must-understand label, which are equal if none."""
    position = object_depth = start = end = 0
    has_final_underscore = False
    while position < len(pack):
        byte = pack[position]
        if byte == _QUOTE:
            start = position + 1
            end, has_final_underscore = _scan_string(pack, start)
            position = end
        elif byte == _COLON:
            # A deeper key is part of a label's value.
            if (
                has_final_underscore
                and object_depth == 1
                and not _contains_label(known_labels, pack[start:end])
            ):
                return start, end
        else:
            object_depth += (byte == _OPENING_BRACE) - (byte == _CLOSING_BRACE)
        position += 1
    return 0, 0


@helper
def _scan_string(pack: Bytes, position: int) -> tuple[int, bool]:
    """Return the position of the closing quote, and whether the last character is `_`."""
    is_underscore = False
    while position < len(pack) and pack[position] != _QUOTE:
        size, is_underscore = 1, pack[position] == _UNDERSCORE
        if pack[position] == _BACKSLASH:
            is_underscore = _is_escaped_underscore(
                pack[position : position + _ESCAPED_UNDERSCORE_BYTES]
            )
            size = _ESCAPED_UNDERSCORE_BYTES if is_underscore else 2
        position += size
    return position, is_underscore


@helper
def _is_escaped_underscore(escape: Bytes) -> bool:
    return bool(
        len(escape) == _ESCAPED_UNDERSCORE_BYTES
        and (escape[1], escape[2], escape[3], escape[4]) == (_U, _ZERO, _ZERO, _FIVE)
        and escape[5] in (_LOWER_F, _UPPER_F)
    )


@helper
def _contains_label(labels: BinaryArray, label: Bytes) -> bool:
    for index in range(len(labels.starts)):
        if are_bytes_equal(labels.data[get_slice(labels, index)], label):
            return True
    return False
