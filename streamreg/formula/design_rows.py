"""Rows with their formula evaluated, and the splitting of input into cache-sized batches."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.formula.expressions import ExpressionInputs

# Large enough to amortize the cost of a call, and small enough to stay in the CPU cache.
_BATCH_VALUE_COUNT = 2**17
_MIN_BATCH_ROW_COUNT = 2048


class DesignRows(NamedTuple):
    """Rows of the design matrix and the response, with the fields they were computed from."""

    inputs: ExpressionInputs
    values: Floats  # double-double, (variable_count, row_count, 2)
    weights: Floats | None
    series_indices: Ints

    def select_rows(self, row_mask: Mask) -> DesignRows:
        """Return the rows of `row_mask`. Nothing is copied if it selects all."""
        if row_mask.all():
            return self
        rows = np.flatnonzero(row_mask)
        _, fields, event_times_ns = self.inputs
        inputs = ExpressionInputs(
            len(rows),
            {name: column[rows] for name, column in fields.items()},
            None if event_times_ns is None else event_times_ns[rows],
        )
        weights = None if self.weights is None else self.weights[rows]
        return DesignRows(
            inputs, self.values.take(rows, axis=1), weights, self.series_indices[rows]
        )


# Returns the same rows on every call, so that a second pass needs no stored copy.
RowSource = Callable[[], Iterable[DesignRows]]


def split_into_batches(
    inputs: ExpressionInputs, weights: Floats | None
) -> Iterator[tuple[ExpressionInputs, Floats | None]]:
    """Yield consecutive views of `inputs` and `weights`."""
    batch_size = max(_BATCH_VALUE_COUNT // (len(inputs.fields) or 1), _MIN_BATCH_ROW_COUNT)
    if 0 < inputs.row_count <= batch_size:
        yield inputs, weights
        return
    for start in range(0, inputs.row_count, batch_size):
        rows = slice(start, start + batch_size)
        fields = {name: column[rows] for name, column in inputs.fields.items()}
        event_times_ns = None if inputs.event_times_ns is None else inputs.event_times_ns[rows]
        batch = ExpressionInputs(min(batch_size, inputs.row_count - start), fields, event_times_ns)
        yield batch, None if weights is None else weights[rows]
