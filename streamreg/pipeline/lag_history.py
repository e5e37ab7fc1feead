"""The earlier values of each series, from which `lag()` and `diff()` are computed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamreg.core import tables
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import kernel
from streamreg.formula.expressions import ExpressionInputs, Lag
from streamreg.state.schema.pipeline import declare_lag_history
from streamreg.stats.moments import NO_SERIES_INDEX


class _LagState(NamedTuple):
    """By series index."""

    row_count: Ints
    max_event_time_ns: Ints  # of the rows that `find_out_of_order` has passed
    values: Floats  # a ring buffer for each lag, side by side


class LagHistory:
    """Shifts columns within each series, across batches.

    `lags` must be in the order of `collect_lags`, with each after those that are nested in it.
    """

    def __init__(self, lags: Sequence[Lag]) -> None:
        self._lags, slot_count = lags, sum(lag.row_count for lag in lags)
        self.schema = declare_lag_history(slot_count)
        self.series_state = _LagState(
            np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, slot_count))
        )

    def ensure_capacity(self, series_count: int) -> None:
        """Allocate state for `series_count` series. A state store does this for its components."""
        self.series_state = tables.ensure_capacity(self.series_state, series_count)

    def add_lags(
        self, inputs: ExpressionInputs, series_indices: Ints, is_void: Mask | None = None
    ) -> ExpressionInputs:
        """Append the rows to their series, and return `inputs` with a column for each lag.

        A lag is NaN if there is no such row, or if that row `is_void`. A row with NO_SERIES_INDEX
        takes no position in any series.
        """
        state, fields, first_slot = self.series_state, dict(inputs.fields), 0
        inputs, positions = inputs._replace(fields=fields), np.empty(inputs.row_count, np.int64)
        _assign_positions(state.row_count, series_indices, positions)
        for lag in self._lags:
            values = np.array(lag.evaluate_argument(inputs))
            if is_void is not None:
                values[is_void] = np.nan
            _shift_values(
                state.values, first_slot, lag.row_count, series_indices, positions, values
            )
            fields[lag.input_name], first_slot = values, first_slot + lag.row_count
        return inputs

    def remove_last_row(self, series_index: int, lagged_inputs: ExpressionInputs) -> None:
        """Undo the addition of the last of `lagged_inputs`, which `add_lags` has just returned."""
        state, first_slot = self.series_state, 0
        state.row_count[series_index] = position = state.row_count.item(series_index) - 1
        for lag in self._lags:
            slot = first_slot + position % lag.row_count
            state.values[series_index, slot] = lagged_inputs.fields[lag.input_name][-1]
            first_slot += lag.row_count

    def find_out_of_order(self, series_indices: Ints, event_times_ns: Ints) -> Mask:
        """Return the rows that precede one of their series. Pass the others to `add_lags` next."""
        is_out_of_order = np.zeros(len(series_indices), np.bool_)
        max_times_ns = self.series_state.max_event_time_ns
        max_times_ns[series_indices[self._find_empty(series_indices)]] = np.iinfo(np.int64).min
        _find_out_of_order(max_times_ns, series_indices, event_times_ns, is_out_of_order)
        return is_out_of_order

    def clear_series(self, series_indices: Ints) -> None:
        """Make the next row of each of these series its first."""
        self.series_state.row_count[series_indices] = 0

    def _find_empty(self, series_indices: Ints) -> Mask:
        row_counts = self.series_state.row_count[series_indices]
        is_empty: Mask = (row_counts == 0) & (series_indices != NO_SERIES_INDEX)
        return is_empty


@kernel
def _assign_positions(row_counts: Ints, series_indices: Ints, positions: Ints) -> None:
    for row, series_index in enumerate(series_indices):
        if series_index != NO_SERIES_INDEX:
            positions[row] = row_counts[series_index]
            row_counts[series_index] += 1


@kernel
def _shift_values(
    history: Floats,
    first_slot: int,
    lag_row_count: int,
    series_indices: Ints,
    positions: Ints,
    values: Floats,
) -> None:
    """Replace each of `values` with the one that its series had `lag_row_count` rows earlier."""
    for row, series_index in enumerate(series_indices):
        earlier_value = np.nan
        if series_index != NO_SERIES_INDEX:
            slot = first_slot + positions[row] % lag_row_count
            if positions[row] >= lag_row_count:
                earlier_value = history[series_index, slot]
            history[series_index, slot] = values[row]
        values[row] = earlier_value


@kernel
def _find_out_of_order(
    max_times_ns: Ints, series_indices: Ints, event_times_ns: Ints, is_out_of_order: Mask
) -> None:
    for row, series_index in enumerate(series_indices):
        if series_index != NO_SERIES_INDEX:
            is_out_of_order[row] = event_times_ns[row] < max_times_ns[series_index]
            max_times_ns[series_index] = max(max_times_ns[series_index], event_times_ns[row])
