"""Caches for `predict_one`. Each follows a model's buffered rows in a copy of its state.

No cache changes the model, so reading a prediction never affects a later result.
"""

import math

import numpy as np

from streamreg.api.lag_columns import copy_history
from streamreg.api.prediction_kernel import NO_VALUES, RecordFormat, create_record_predictor
from streamreg.api.row_layout import RowLayout
from streamreg.api.stages import ModelState, StagedRegression, get_regression
from streamreg.api.window_suffixes import read_suffixes
from streamreg.core.arrays import Floats
from streamreg.core.timestamps import NO_TIME
from streamreg.formula.absent_levels import LevelColumns
from streamreg.formula.expressions import Field
from streamreg.pipeline.row_validator import WEIGHT_RANGE

# A residual within this fraction of the sigma limit is accepted, however it has been rounded.
_CERTAIN_LIMIT_FRACTION = 0.99


class PointPredictor:
    """Predicts from `state` and the packed rows that have followed it, which it does not screen."""

    def __init__(self, state: ModelState, layout: RowLayout) -> None:
        self._schema, self._layout, self._history = state.schema, layout, None
        max_residual_sigmas = math.inf
        if isinstance(state, StagedRegression):
            if state.screening and state.screening.sigma:
                max_residual_sigmas = _CERTAIN_LIMIT_FRACTION * state.screening.sigma
            state = state.decide_held_rows()
            if stage := state.lag_stage:
                self._history = copy_history(stage.history)
                self._max_time_ns = stage.get_min_next_time()
        formula = self._schema.formula
        packed_fields = map(Field, [*layout.x_fields, self._schema.response_field or ""])
        self._is_plain = formula.variables == tuple(packed_fields)
        self._reads_columns = not self._is_plain or bool(self._schema.condition)
        record_format = RecordFormat(layout.width, layout.has_time, WEIGHT_RANGE)
        suffixes = read_suffixes(get_regression(state))
        self._is_decayed = bool(suffixes.half_life_ns)
        min_row_count = 1 if self._schema.level_columns else len(formula.coefficient_names)
        self._predict_records, self._window = create_record_predictor(
            suffixes, record_format, formula.intercept, min_row_count, max_residual_sigmas
        )

    def predict(self, rows: bytearray) -> tuple[bool, float]:
        """Add all `rows` but the last, and predict the last.

        Returns False if a row is out of this copy's reach or may exceed the sigma limit, which
        makes the copy unusable. It may change `rows`.
        """
        records, values, schema = np.frombuffer(rows), NO_VALUES, self._schema
        if not self._reads_columns:
            return self._predict_records(records, values)
        inputs, weights = self._layout.view_columns(records)
        times_ns = inputs.event_times_ns
        if history := self._history:
            if times_ns is not None:
                ordered_times_ns = [self._max_time_ns, *times_ns[:-1].tolist()]
                if ordered_times_ns != sorted(ordered_times_ns):
                    return False, np.nan
                self._max_time_ns = ordered_times_ns[-1]
            inputs = history.add_lags(inputs, np.zeros(inputs.row_count, np.int64))
            history.remove_last_row(0, inputs)
        if schema.condition:
            weights[~schema.condition.evaluate(inputs)] = 0  # in `records`
        if not self._is_plain:
            values = schema.formula.evaluate(inputs)
            if times_ns is not None and times_ns[-1] == NO_TIME and schema.formula.uses_time:
                values[:, -1] = np.nan
        is_current, estimate = self._predict_records(records, values)
        columns = schema.level_columns
        return is_current, np.nan if columns and self._lacks_rows(columns, values) else estimate

    def _lacks_rows(self, columns: LevelColumns, values: Floats) -> bool:
        """Return whether `RegressionResults` would give no estimate for want of rows or a level."""
        window = self._window
        shortfall = len(self._schema.formula.coefficient_names) - window.nobs.item()
        if shortfall > 0 and shortfall > columns.find_absent(window).is_omitted.sum():
            return True
        return self._is_decayed and bool(columns.find_unseen_rows(window, values[:, -1:])[0])


class ScreenedPointPredictor:
    """A `PointPredictor` for a model that rejects outliers.

    Screening one row is slow, so it is put off while the rows are certain to be accepted.
    """

    def __init__(self, state: StagedRegression, layout: RowLayout) -> None:
        self._state, self._layout, self._unscreened_rows = state.copy(), layout, bytearray()
        self._predictor: PointPredictor | None = None
        self._bounds: dict[str, tuple[float, float]] | None = None

    def predict(self, rows: bytearray) -> tuple[bool, float]:
        """Add all `rows` but the last, and predict the last."""
        point_start = len(rows) - self._layout.row_bytes
        added_rows, point = rows[:point_start], rows[point_start:]
        self._unscreened_rows += added_rows
        if self._predictor and self._are_ordinary(added_rows):
            is_current, estimate = self._predictor.predict(rows)
            if is_current:
                return True, estimate
        if self._unscreened_rows:
            self._state.update(self._layout.unpack(self._unscreened_rows)[0], None)
            self._unscreened_rows.clear()
        assert self._state.screening
        self._bounds = self._state.screening.get_ordinary_bounds()
        self._predictor = PointPredictor(self._state, self._layout)
        return self._predictor.predict(point)

    def _are_ordinary(self, rows: bytearray) -> bool:
        if self._bounds is None:
            return not rows
        values, layout = memoryview(rows).cast("d"), self._layout
        return all(
            low <= value <= high
            for name, (low, high) in self._bounds.items()
            for value in values[layout.column_indices[name] :: layout.width]
        )
