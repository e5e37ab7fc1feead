"""Represents the name of a unit as one integer, so that it can be stored with a series."""

import numpy as np

from streamreg.core.arrays import Ints
from streamreg.core.binary_arrays import BinaryArray
from streamreg.core.hashing import hash_keys

NO_UNIT = 0
_CODE_BYTES = 8
_MAX_HASHED_BYTES = 64
# The first byte of the code of a longer name, which is followed by its hash. It is never in UTF-8.
_HASH_MARKER = 0xFF


def encode_units(names: BinaryArray) -> Ints:
    """Return the code of each name, or NO_UNIT for a null or an empty one."""
    codes = np.zeros(names.size, np.int64)
    for offset in range(min(int(names.lengths.max(initial=0)), _CODE_BYTES)):
        rows = np.flatnonzero(names.lengths > offset)
        codes[rows] |= names.data[names.starts[rows] + offset].astype(np.int64) << (8 * offset)
    is_long = names.lengths > _CODE_BYTES
    # A base unit applies to every record of its pack, so the work for each must be bounded.
    names = names._replace(lengths=np.minimum(names.lengths, _MAX_HASHED_BYTES))
    codes[is_long] = hash_keys(names.take(is_long)) << 8 | _HASH_MARKER
    return codes


def format_unit(code: int) -> str:
    """Describe the unit with `code` for an error message."""
    name = code.to_bytes(_CODE_BYTES, "little", signed=True).rstrip(b"\0")
    if name[0] == _HASH_MARKER:
        return f"a unit with a name of over {_CODE_BYTES} bytes"
    return repr(name.decode(errors="replace"))
