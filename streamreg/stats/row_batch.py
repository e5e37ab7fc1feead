"""The rows that accumulators and windows take. Times are Unix time."""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints


class RowBatch(NamedTuple):
    """Rows of many series in processing order. Those with NO_SERIES_INDEX are ignored."""

    series_indices: Ints
    event_times_ns: Ints
    stream_times_ns: Ints  # stream time of the row's series, including this row
    values: Floats  # double-double, (variable_count, row_count, 2)

    def select_rows(self, row_indices: slice | Ints) -> RowBatch:
        """Return the rows at `row_indices`, with contiguous values as the kernels require."""
        return RowBatch(
            self.series_indices[row_indices],
            self.event_times_ns[row_indices],
            self.stream_times_ns[row_indices],
            np.ascontiguousarray(self.values[:, row_indices]),
        )
