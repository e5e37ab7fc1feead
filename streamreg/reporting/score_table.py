"""Renders scores as JSON or CSV. It takes no Python object for a row, and releases the GIL."""

import io
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np
lazy import polars as pl

from streamreg.core import binary_arrays
from streamreg.core.arrays import Floats, Ints
from streamreg.core.binary_arrays import BinaryArray
from streamreg.reporting.column_json import encode_json_rows
from streamreg.reporting.scores import ScoreBatch
from streamreg.reporting.spreadsheets import escape_formulas
from streamreg.reporting.struct_columns import IndexedColumn, StructColumns, TimestampColumn


class _ScoreRecord(msgspec.Struct):
    model: str
    series: str
    event_time: str | None
    observed: float
    expected: float
    residual: float
    z_score: float


CSV_HEADER = ",".join(_ScoreRecord.__struct_fields__).encode() + b"\n"

_FIGURE_NAMES = _ScoreRecord.__struct_fields__[3:]
_TABLE_BYTES = 8 * 2**20  # of records
_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%.fZ"  # with 0, 3, 6 or 9 decimals, as in snapshots


class ScoreTable(NamedTuple):
    """The rows of several batches."""

    models: list[str]
    series_names: BinaryArray
    model_indices: Ints  # by name
    name_indices: Ints  # by row
    event_times_ns: Ints
    figures: Floats  # (columns, rows)

    @classmethod
    def from_batches(cls, batches: list[ScoreBatch]) -> ScoreTable:
        name_counts = np.array([batch.series_names.size for batch in batches])
        first_indices = name_counts.cumsum() - name_counts
        return cls(
            [batch.model for batch in batches],
            binary_arrays.concatenate([batch.series_names for batch in batches]),
            np.repeat(np.arange(len(batches)), name_counts),
            np.concatenate(
                [b.name_indices + first for b, first in zip(batches, first_indices, strict=True)]
            ),
            np.concatenate([batch.event_times_ns for batch in batches]),
            np.hstack([batch.figures for batch in batches]),
        )

    def build_keys(self) -> BinaryArray:
        """Return `model/series` for each of `series_names`."""
        models = binary_arrays.from_list([model.encode() for model in self.models])
        return binary_arrays.join_rows([models.take(self.model_indices), self.series_names], b"/")

    def encode_json(self) -> BinaryArray:
        """Return a JSON object for each row."""
        names = [(name or b"").decode() for name in self.series_names.to_list()]
        records = StructColumns(
            _ScoreRecord,
            model=IndexedColumn(self.models, self.model_indices[self.name_indices]),
            series=IndexedColumn(names, self.name_indices),
            event_time=TimestampColumn(self.event_times_ns),
            **dict(zip(_FIGURE_NAMES, self.figures, strict=True)),
        )
        return encode_json_rows(records, len(self.name_indices))

    def encode_csv(self) -> bytes:
        """Return the lines below `CSV_HEADER`."""
        data, starts, lengths = self.series_names
        series = pl.lit(data.tobytes()).bin.slice(pl.Series(starts), pl.Series(lengths))
        names = pl.select(
            model=escape_formulas(pl.lit(pl.Series(self.models).gather(self.model_indices))),
            series=escape_formulas(series.cast(pl.String)),
        )
        # NO_TIME is NumPy's NaT, which becomes null.
        times = pl.Series("event_time", self.event_times_ns.view("datetime64[ns]"))
        frame = names[self.name_indices].hstack([times, *self._build_figure_frame().get_columns()])
        buffer = io.BytesIO()
        frame.write_csv(buffer, include_header=False, datetime_format=_TIME_FORMAT)
        return buffer.getvalue()

    def _build_figure_frame(self) -> pl.DataFrame:
        figures = np.where(np.isfinite(self.figures), self.figures, np.nan)
        return pl.DataFrame(dict(zip(_FIGURE_NAMES, figures, strict=True)), nan_to_null=True)


def iter_score_tables(batches: Iterable[ScoreBatch]) -> Iterator[ScoreTable]:
    """Join and split `batches`, in order, into tables whose records take a few megabytes."""
    parts: list[ScoreBatch] = []
    total_bytes = 0
    for batch in batches:
        for part in batch.split_rows(_TABLE_BYTES):
            if parts and total_bytes + part.record_bytes > _TABLE_BYTES:
                yield ScoreTable.from_batches(parts)
                parts, total_bytes = [], 0
            parts.append(part)
            total_bytes += part.record_bytes
    if parts:
        yield ScoreTable.from_batches(parts)
