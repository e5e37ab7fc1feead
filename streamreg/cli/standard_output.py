"""Turns a failed write to standard output into an error that names it, for every command."""

import contextlib
import io
import os
import sys
from collections.abc import Buffer, Iterator

from streamreg.core.errors import StreamregError


@contextlib.contextmanager
def check_standard_output() -> Iterator[None]:
    """Make a failed write to `sys.stdout` raise StreamregError, and flush it on exit.

    A pipe whose reader has exited raises BrokenPipeError instead.
    """
    stream = _reopen_standard_output() if sys.stdout is sys.__stdout__ else sys.stdout
    with contextlib.redirect_stdout(stream):
        try:
            yield
        finally:
            stream.flush()


def _reopen_standard_output() -> io.TextIOWrapper:
    if (original := sys.__stdout__) is None:  # It is closed, so every write must fail.
        return io.TextIOWrapper(_OutputFile(os.open(os.devnull, os.O_RDONLY), "w"))
    return io.TextIOWrapper(
        io.BufferedWriter(_OutputFile(original.fileno(), "w", closefd=False)),
        original.encoding,
        original.errors,
        line_buffering=original.line_buffering or original.write_through,
    )


class _OutputFile(io.FileIO):
    """Discards what is written after a failure, so that a later flush does not raise again."""

    _has_failed = False

    def write(self, content: Buffer, /) -> int:
        try:
            return memoryview(content).nbytes if self._has_failed else super().write(content)
        except OSError as error:
            self._has_failed = True
            if isinstance(error, BrokenPipeError):
                raise
            raise StreamregError(f"cannot write to standard output: {error.strerror}") from None
