"""Reads a newest-first file in reverse, through a temporary file.

No other file is reordered, because row order is the evidence for wrong clocks, for lateness and
for the repeated hour of local time.
"""

import contextlib
import pickle
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from streamreg.batch.row_order import RowKeys, RowOrderSampler
from streamreg.core.arrays import Ints
from streamreg.core.errors import StreamregError

_MAX_IN_MEMORY_BYTES = 32 * 2**20


@dataclass(frozen=True)
class BatchAccessors[B]:
    """The operations that reversal needs on a type of batch."""

    get_keys: Callable[[B], RowKeys]  # of the rows that have a valid series and time
    get_line_numbers: Callable[[B], Ints]
    permute_rows: Callable[[B, Ints], B]


def reverse_if_newest_first[B](
    batches: Iterator[B],
    accessors: BatchAccessors[B],
    file_name: str,
    on_reversal: Callable[[str], object],
) -> Iterator[B]:
    """Yield `batches` unchanged, or call `on_reversal` with a notice and yield them in reverse.

    Batches are stored until the file proves not to be newest first, which the first usually does.
    """
    sampler, unstored = RowOrderSampler(), []
    order = sampler.infer_order()
    with contextlib.closing(BatchStore[B](file_name)) as store:
        for batch in batches:
            sampler.add_rows(accessors.get_keys(batch))
            order = sampler.infer_order()
            if order.is_conclusive and not order.is_newest_first:
                unstored.append(batch)
                break
            store.append_batch(batch)
        if order.is_newest_first:
            on_reversal(f"{file_name} is ordered newest first, so it was read in reverse")
            for batch in store.load_batches(reverse=True):
                line_numbers = accessors.get_line_numbers(batch)
                rows = np.arange(len(line_numbers))[::-1]
                if order.is_ascending_within_lines:
                    rows = np.argsort(-line_numbers, kind="stable")
                yield accessors.permute_rows(batch, rows)
        else:
            yield from store.load_batches(reverse=False)
    yield from unstored
    yield from batches


def reverse_batches[B](batches: Iterator[B], file_name: str) -> Iterator[B]:
    """Yield `batches`, each unchanged, from the last to the first."""
    with contextlib.closing(BatchStore[B](file_name)) as store:
        for batch in batches:
            store.append_batch(batch)
        yield from store.load_batches(reverse=True)


class BatchStore[B]:
    """Batches in a temporary file, which stays in memory while it is small."""

    def __init__(self, file_name: str) -> None:
        self._file_name = file_name
        self._file: IO[bytes] = tempfile.SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES)  # noqa: SIM115
        self._positions: list[int] = []

    def append_batch(self, batch: B) -> None:
        self._positions.append(self._file.tell())
        try:
            pickle.dump(batch, self._file)
            self._file.flush()
        except OSError as error:
            raise StreamregError(
                f"cannot copy {self._file_name} to a temporary file: {error.strerror}; set TMPDIR"
            ) from None

    def load_batches(self, reverse: bool) -> Iterator[B]:
        for position in sorted(self._positions, reverse=reverse):
            self._file.seek(position)
            yield pickle.load(self._file)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # A failed write is still buffered, and fails again.
            self._file.close()
