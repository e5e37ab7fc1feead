"""The packed form in which `learn_one` buffers a row, and `predict_one` passes a point."""

import math
import operator
import struct
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from streamreg.api.frames import InputSchema
from streamreg.api.time_values import to_time_ns
from streamreg.core.arrays import Floats
from streamreg.core.timestamps import NO_TIME
from streamreg.formula.expressions import ExpressionInputs
from streamreg.formula.keys import compute_key

type ValueGetter = Callable[[Any], Sequence[Any]]


class RowLayout:
    """A packed row is w, y and the `x_fields` as float64, then any event time as int64."""

    def __init__(self, schema: InputSchema) -> None:
        self._schema, self.has_time = schema, schema.requires_time
        self.x_fields = [name for name in schema.fields if name != schema.response_field]
        row_struct = struct.Struct(f"=dd{'d' * len(self.x_fields)}{'q' * self.has_time}")
        self.pack, self.row_bytes = row_struct.pack, row_struct.size
        self.width = row_struct.size // 8  # in values
        self.column_indices = {name: index for index, name in enumerate(self.x_fields, 2)}
        if schema.response_field:
            self.column_indices[schema.response_field] = 1
        self.get_row_values = self._build_getter(self.x_fields, True)
        self.get_point_values = self._build_getter(schema.point_fields, schema.formula.uses_time)

    def pack_inputs(self, inputs: ExpressionInputs, weight: float = 1.0) -> bytes:
        """Pack the first row of `inputs`, with NaN for each field that it lacks."""
        names = self._schema.response_field or "", *self.x_fields
        values = [inputs.fields[name][0] if name in inputs.fields else np.nan for name in names]
        time_ns = NO_TIME if inputs.event_times_ns is None else inputs.event_times_ns[0]
        return self.pack(weight, *values, *[time_ns] * self.has_time)

    def unpack(self, rows: bytearray) -> tuple[ExpressionInputs, Floats]:
        """Return `rows` as columns, and their weights."""
        return self._name_columns(np.frombuffer(bytes(rows)).reshape(-1, self.width).T.copy())

    def view_columns(self, rows: Floats) -> tuple[ExpressionInputs, Floats]:
        """Like `unpack`, but the columns are strided views of `rows`."""
        return self._name_columns(rows.reshape(-1, self.width).T)

    def _name_columns(self, matrix: Floats) -> tuple[ExpressionInputs, Floats]:
        fields = {name: matrix[index] for name, index in self.column_indices.items()}
        event_times_ns = matrix[-1].view(np.int64) if self.has_time else None
        return ExpressionInputs(matrix.shape[1], fields, event_times_ns), matrix[0]

    def _build_getter(self, read_fields: Collection[str], reads_time: bool) -> ValueGetter:
        """Return the fastest function from a row to its packed values after y.

        It raises LookupError or TypeError for a row that needs the conversions of a batch.
        """
        schema, get_fields = self._schema, _build_item_getter(self.x_fields)
        if any(name in schema.key_fields or name not in read_fields for name in self.x_fields):
            getters = [
                _build_field_getter(schema, name) if name in read_fields else lambda x: math.nan
                for name in self.x_fields
            ]
            get_fields = lambda x: [get_field(x) for get_field in getters]  # noqa: E731
        if not self.has_time:
            return get_fields
        if not reads_time:
            return lambda x: (*get_fields(x), NO_TIME)
        time_field, unit_ns, zone = str(schema.time_field), schema.time_unit_ns, schema.time_zone
        return lambda x: (*get_fields(x), to_time_ns(time_field, x[time_field], unit_ns, zone))


def _build_item_getter(fields: list[str]) -> ValueGetter:
    if len(fields) == 1:
        (field,) = fields
        return lambda x: (x[field],)
    return operator.itemgetter(*fields) if fields else lambda x: ()


def _build_field_getter(schema: InputSchema, name: str) -> Callable[[Any], Any]:
    if levels := schema.formula.field_levels.get(name):
        keys = dict(zip(levels.values, levels.keys.tolist(), strict=True))
        return lambda x: keys[x[name]]
    if spellings := schema.spellings.get(name):
        return lambda x: spellings.compute_key(x[name])
    if name in schema.key_fields:
        return lambda x: compute_key(x[name])
    return operator.itemgetter(name)
