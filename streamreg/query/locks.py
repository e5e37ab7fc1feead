"""The lock that lets a query of one series run during a query of all."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class BigReaderLock:
    """A readers-writer lock with a reentrant lock for each class of reader. A writer holds both.

    `scan` is for reads of many series, and `lookup` for the others. Acquire `scan` first.
    """

    def __init__(self) -> None:
        self.scan, self.lookup = threading.RLock(), threading.RLock()

    @contextmanager
    def write(self) -> Iterator[None]:
        """Exclude all readers. Lookups continue while this waits for a scan."""
        with self.scan, self.lookup:
            yield
