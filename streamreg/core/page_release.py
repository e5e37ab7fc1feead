"""Returns the memory of a table's unused rows to the operating system."""

import mmap
from typing import Any

import numpy as np

from streamreg.core import tables
from streamreg.core.arrays import Mask

_MIN_RELEASED_BYTES = 16 * 2**20


class FreeRowReleaser:
    """Releases a table's unused rows each time that its used ones have halved."""

    def __init__(self) -> None:
        self._peak_used_count = 0  # since the last release
        self._is_draining = False

    def release_if_sparse(self, table: Any, is_used: Mask) -> None:
        """An unused row may become zeros, so its content must not matter."""
        used_count = int(np.count_nonzero(is_used))
        if used_count > self._peak_used_count:
            self._peak_used_count = used_count
            self._is_draining = used_count * tables.get_row_bytes(table) > _MIN_RELEASED_BYTES
        if self._is_draining and 2 * used_count < self._peak_used_count:
            self._peak_used_count = used_count
            for column in tables.list_columns(table):
                if isinstance(column.base, mmap.mmap):
                    _release_pages(column.base, column.strides[0], is_used)


def _release_pages(memory: mmap.mmap, row_bytes: int, is_used: Mask) -> None:
    """Release each whole page in a run of unused rows."""
    bounds = np.flatnonzero(np.diff(is_used, prepend=True, append=True)) * row_bytes
    first_pages, end_pages = -(-bounds[::2] // mmap.PAGESIZE), bounds[1::2] // mmap.PAGESIZE
    has_pages = first_pages < end_pages
    for first, end in zip(first_pages[has_pages], end_pages[has_pages], strict=True):
        memory.madvise(mmap.MADV_DONTNEED, first * mmap.PAGESIZE, (end - first) * mmap.PAGESIZE)
