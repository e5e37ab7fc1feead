"""The interface of every window kind, and its input and output types. Times are Unix time."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from streamreg.core import tables
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.state.linked_lists import LinkedListPool
from streamreg.stats.moments import Moments
from streamreg.stats.ordered_moments import WindowMoments
from streamreg.stats.row_batch import RowBatch
from streamreg.stats.segments import MAX_SEGMENT_COUNT

NO_INDICES = np.zeros(0, np.int64)
# Kernels write this in place of a late row's node index. It differs from NO_SERIES_INDEX.
LATE_ROW = -2


class WindowAggregate(NamedTuple):
    """The accumulated moments and the bounds of windows, one entry for each window."""

    series_indices: Ints
    window_moments: WindowMoments
    max_event_times_ns: Ints | None = None  # None means the greatest event time of the series
    first_times_ns: Ints | None = None  # of the segments, only in a window of all rows
    start_times_ns: Ints | None = None
    end_times_ns: Ints | None = None
    is_final: Mask | None = None
    is_correction: Mask | None = None  # whether the window was emitted as final with fewer rows
    weight_scale: Floats | float = 1.0  # converts stored weights to weights at the stream time

    def select_windows(self, window_indices: Ints) -> WindowAggregate:
        """Return the windows at `window_indices`. `weight_scale` must be the default."""
        columns: Any = (tables.take_rows(column, window_indices) for column in self[:-1])
        return WindowAggregate(*columns)


class WindowUpdate(NamedTuple):
    """The result of `Window.update`."""

    late_rows: Ints  # indices of the rows that were rejected as late
    evaluation_mask: Mask | None  # the requested mask, without the rows that were not added
    evaluated_moments: Moments  # of the window just after each row in `evaluation_mask`


class Window(ABC):
    """The state of one window kind for many series.

    `series_state` is a table with a row for each series. A kind whose state varies in size keeps
    the rest in `linked_lists`. The caller reserves capacity for its series in both.
    """

    kind: str
    series_state: Any
    segment_capacity = MAX_SEGMENT_COUNT  # of each accumulator that it stores
    linked_lists: LinkedListPool[Any] | None = None
    # If not empty, `get_moments` reads only the columns of `series_state` under this path.
    moments_path_prefix = ""

    @abstractmethod
    def update(self, rows: RowBatch, evaluation_mask: Mask | None) -> WindowUpdate:
        """Add `rows` to the windows of their series, without modifying either argument.

        `evaluation_mask` selects the rows after which the window's moments are returned. The
        event time of each selected row must equal its stream time.
        """

    @abstractmethod
    def get_aggregate(self, series_indices: Ints) -> WindowAggregate:
        """Return the current window of each series in `series_indices`."""

    def get_moments(self, series_indices: Ints) -> Moments:
        """Return only the row-level moments of each current window, for classical inference."""
        return self.get_aggregate(series_indices).window_moments.rows.moments

    def close_and_evict(self, series_indices: Ints) -> WindowAggregate | None:
        """Evict expired state, and return the windows that closed since the last call, if any."""
        return None
