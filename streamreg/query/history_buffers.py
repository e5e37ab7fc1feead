"""A bounded pool of buffers, each with the recent points of one series."""

import threading

import numpy as np

from streamreg.core.arrays import Floats, Ints
from streamreg.formula.formula import Formula
from streamreg.query import point_buffers
from streamreg.state.series_index import SeriesIndex

NO_INDEX = -1
# The committed points, those of the commit in flight, and those processed since.
_POINT_COPY_COUNT = 3


def get_buffer_bytes(formula: Formula) -> int:
    """Return the memory that the points of one series can take."""
    return 8 * _POINT_COPY_COUNT * point_buffers.MAX_POINT_COUNT * (1 + len(formula.variables))


class HistoryBufferPool:
    """The history buffers of one model. Callers must hold `lock`.

    Series take free buffers as they appear, and a series that is viewed evicts the least recently
    viewed one. Buffers are keyed by name, because series indices differ between stores.
    """

    def __init__(self, buffer_count: int, formula: Formula) -> None:
        self.buffer_count, self.variable_count = buffer_count, len(formula.variables)
        self.lock = threading.Lock()
        self.series_names: list[str | None] = [None] * buffer_count
        self.point_buffers = point_buffers.allocate_buffers(buffer_count, self.variable_count)
        self.view_times_seconds = np.full(buffer_count, -np.inf)  # on the monotonic clock
        self._buffer_by_name: dict[str, int] = {}

    @property
    def free_count(self) -> int:
        return self.buffer_count - len(self._buffer_by_name)

    def assign_free_buffers(self, series_names: list[str]) -> None:
        """Assign a buffer to each of `series_names` that has none, until none is free."""
        free_indices = (index for index, name in enumerate(self.series_names) if name is None)
        new_names = (name for name in series_names if name not in self._buffer_by_name)
        for buffer_index, name in zip(free_indices, new_names, strict=False):
            self.reset_buffer(buffer_index, name)

    def acquire_buffer(self, series_name: str, now_seconds: float) -> int:
        """Record a view of the series, and return its buffer index. It may evict another series."""
        self.assign_free_buffers([series_name])
        if series_name not in self._buffer_by_name:
            self.reset_buffer(int(self.view_times_seconds.argmin()), series_name)
        buffer_index = self._buffer_by_name[series_name]
        self.view_times_seconds[buffer_index] = now_seconds
        return buffer_index

    def reset_buffer(self, buffer_index: int, series_name: str | None) -> None:
        """Empty a buffer and assign it to `series_name`, or free it if that is None."""
        if (previous_name := self.series_names[buffer_index]) is not None:
            del self._buffer_by_name[previous_name]
        if series_name is not None:
            self._buffer_by_name[series_name] = buffer_index
        self.series_names[buffer_index] = series_name
        self.view_times_seconds[buffer_index] = -np.inf
        self.point_buffers.generations[buffer_index] += 1
        self.point_buffers.append_counts[buffer_index] = 0

    def copy_points(self, buffer_index: int) -> Floats:
        """Return a buffer's points, sorted by time."""
        # The replica and the stream task may both have added the same point.
        return np.unique(self.point_buffers.get_points(buffer_index), axis=0)


class BufferIndexMap:
    """Maps each buffer of a pool to the index of its series in one store, or to NO_INDEX."""

    def __init__(self, pool: HistoryBufferPool, series_index: SeriesIndex) -> None:
        self._pool, self.series_index = pool, series_index
        self.series_by_buffer = np.full(pool.buffer_count, NO_INDEX)
        # The generations of each buffer and of its series' row, at the last lookup.
        self.buffer_generations = np.zeros(pool.buffer_count, np.int64)
        self._series_generations = np.zeros(pool.buffer_count, np.int64)

    def refresh_mapping(self, updated_series_indices: Ints) -> Ints:
        """Assign free buffers to updated series, and look up each mapping that may have changed.

        Returns the indices of the buffers that were looked up. Callers must hold the pool's lock.
        """
        pool, series_by_buffer = self._pool, self.series_by_buffer
        mapped = np.flatnonzero(series_by_buffer != NO_INDEX)
        series_generations = self.series_index.generations
        freed = mapped[
            series_generations[series_by_buffer[mapped]] != self._series_generations[mapped]
        ]
        series_by_buffer[freed] = NO_INDEX
        is_stale = self.buffer_generations != pool.point_buffers.generations
        series_by_buffer[is_stale] = NO_INDEX  # So that a series that lost its buffer gets another.
        is_stale[freed] = True
        if pool.free_count:
            candidates = updated_series_indices[: pool.buffer_count]
            is_mapped = np.isin(candidates, series_by_buffer, kind="table")
            if len(new_indices := candidates[~is_mapped]):
                names = self.series_index.get_names(new_indices).to_list()
                pool.assign_free_buffers([name.decode() for name in names])
                is_stale |= series_by_buffer == NO_INDEX
        is_stale |= self.buffer_generations != pool.point_buffers.generations
        stale_indices = np.flatnonzero(is_stale)
        for buffer_index in stale_indices:
            name = pool.series_names[buffer_index]
            index = None if name is None else self.series_index.find_index(name)
            series_by_buffer[buffer_index] = NO_INDEX if index is None else index
            if index is not None:
                self._series_generations[buffer_index] = series_generations[index]
        self.buffer_generations[stale_indices] = pool.point_buffers.generations[stale_indices]
        return stale_indices
