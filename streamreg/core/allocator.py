"""Tunes glibc's malloc for a process that allocates and frees large batches."""

import ctypes
import platform

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def retain_freed_memory() -> None:
    """Keep freed buffers in the heap for reuse.

    By default glibc unmaps each one, and page faults then take a third of the run time.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)
        mallopt(_M_ARENA_MAX, 1)  # Otherwise each thread retains its own free buffers.


def release_freed_memory() -> None:
    """Return free memory to the OS after a burst. By default glibc trims only the heap's top."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
