"""Adds the columns of `lag()` and `diff()` to a file's rows, by each series' time order."""

from collections.abc import Iterable, Iterator

import numpy as np

from streamreg.batch.fit.chunk_validator import ChunkRows
from streamreg.batch.fit.fields import FitFields
from streamreg.core.arrays import Floats, Ints
from streamreg.formula.expressions import ExpressionInputs
from streamreg.formula.formula import collect_field_names
from streamreg.stats.moments import NO_SERIES_INDEX
lazy from streamreg.pipeline.lag_history import LagHistory


class FileLags:
    """Lags are computed chunk by chunk, unless `sort_rows` has computed them for the whole file.

    Every row with a series and a time has a position, whether or not it is fitted.
    """

    def __init__(self) -> None:
        self._columns: dict[str, Floats] = {}  # in the order of reading

    def sort_rows(self, fields: FitFields, chunks: Iterable[ChunkRows]) -> None:
        """Compute and keep every row's lags. Rows with equal times stay in the order of reading."""
        names = collect_field_names(fields.lags)
        parts = [
            [_get_series_indices(rows), rows.inputs.event_times_ns]
            + [rows.inputs.fields[name] for name in names]
            for rows in chunks
        ]
        series_indices, times_ns, *columns = map(np.concatenate, zip(*parts, strict=True))
        del parts
        order = times_ns.argsort(kind="stable")
        sorted_fields = {name: column[order] for name, column in zip(names, columns, strict=True)}
        inputs = ExpressionInputs(len(order), sorted_fields, times_ns[order])
        inputs = _shift_columns(LagHistory(fields.lags), inputs, series_indices[order])
        for lag in fields.lags:
            self._columns[lag.input_name] = column = np.empty(len(order))
            column[order] = inputs.fields[lag.input_name]

    def add_lags(self, fields: FitFields, chunks: Iterable[ChunkRows]) -> Iterator[ChunkRows]:
        """Yield the chunks of one pass, with a column for each lag."""
        if not fields.lags:
            yield from chunks
            return
        history, start = LagHistory(fields.lags), 0
        for rows in chunks:
            inputs = rows.inputs
            if self._columns:
                # If the file has grown, its rows fail the row count check of the reader.
                positions = np.arange(start, start := start + inputs.row_count)
                lags = {
                    name: column.take(positions, mode="clip")
                    for name, column in self._columns.items()
                }
                inputs = inputs._replace(fields={**inputs.fields, **lags})
            else:
                inputs = _shift_columns(history, inputs, _get_series_indices(rows))
            yield rows._replace(inputs=inputs)


def is_in_time_order(chunks: Iterable[ChunkRows]) -> bool:
    """Return whether no row is older than one before it in its series."""
    history = LagHistory([])
    for rows in chunks:
        series_indices, times_ns = _get_series_indices(rows), rows.inputs.event_times_ns
        assert times_ns is not None
        history.ensure_capacity(int(series_indices.max(initial=0)) + 1)
        if history.find_out_of_order(series_indices, times_ns).any():
            return False
        history.add_lags(rows.inputs, series_indices)
    return True


def _get_series_indices(rows: ChunkRows) -> Ints:
    return np.where(rows.row_filter.is_retained, rows.series_indices, NO_SERIES_INDEX)


def _shift_columns(
    history: LagHistory, inputs: ExpressionInputs, series_indices: Ints
) -> ExpressionInputs:
    history.ensure_capacity(int(series_indices.max(initial=0)) + 1)
    return history.add_lags(inputs, series_indices)
