"""Grows arrays, in place if they are large.

Copying a large array would briefly double its memory, and fragment the heap.
"""

import contextlib
import math
import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MMAP_THRESHOLD_BYTES = 4 * 2**20
# Virtual address space: a page uses physical memory only once it is written.
_MIN_RESERVED_BYTES, _RESERVED_FACTOR = 128 * 2**20, 3


def grow_array(array: NDArray[Any], row_count: int) -> NDArray[Any]:
    """Return `array` padded with zeros to `row_count` rows.

    The result may share memory with `array`, which the caller must stop using.
    """
    shape = row_count, *array.shape[1:]
    size_bytes = math.prod(shape) * array.itemsize
    if isinstance(array.base, mmap.mmap) and len(array.base) >= size_bytes:
        return np.ndarray(shape, array.dtype, array.base)
    if size_bytes < _MMAP_THRESHOLD_BYTES:
        grown = np.zeros(shape, array.dtype)
    else:
        reserved_bytes = max(_RESERVED_FACTOR * size_bytes, _MIN_RESERVED_BYTES)
        memory = mmap.mmap(-1, size_bytes + reserved_bytes, mmap.MAP_PRIVATE | mmap.MAP_NORESERVE)
        with contextlib.suppress(AttributeError, OSError):  # Not every system has huge pages.
            memory.madvise(mmap.MADV_HUGEPAGE)
        grown = np.ndarray(shape, array.dtype, memory)
    if array.any():
        grown[: len(array)] = array
    return grown
