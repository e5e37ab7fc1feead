"""Turns a model's ordered and joined columns into the variables of its formula."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.timestamps import NO_TIME
from streamreg.formula.expressions import ExpressionInputs
from streamreg.formula.formula import is_in_range
from streamreg.formula.keys import mask_text_keys
from streamreg.pipeline.buffered_rejections import BufferedRowRejector, RowErrors
from streamreg.pipeline.lag_history import LagHistory
from streamreg.pipeline.output_buffer import OutputBuffer
from streamreg.pipeline.reorder_buffer import ReleasedRows
from streamreg.pipeline.row_validator import describe_undefined_row
from streamreg.pipeline.scoring.row_tags import OUTLIER, SCORED, add_tags, read_tags
from streamreg.pipeline.scoring.scored_buffers import mark_joined_rows
from streamreg.pipeline.screening.joined_screen import JoinedScreen
from streamreg.pipeline.specs import ModelSpec
from streamreg.reporting.rejections import RejectionReason
from streamreg.state.series_index import SeriesIndex
from streamreg.state.tables import Components
from streamreg.stats.moments import NO_SERIES_INDEX
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.base import NO_INDICES

# The last value of a row that has no response to learn, but must pass through the reorder buffer
# and the join as if it had. NaN would make it a marker or a predictor's reading.
NO_RESPONSE = np.inf
_LATE_CAUSE = "it came after later rows of its series, so its lags are not known (input.lateness)"


class TermUpdate(NamedTuple):
    """Rows that are ready to fit, and what became of the others."""

    released: ReleasedRows  # with the model's variables as values
    outputs: OutputBuffer
    row_errors: RowErrors  # by input row, for the rejected rows that were not buffered


class TermStage:
    """Computes lags, then applies `where`, and then evaluates the formula."""

    def __init__(self, spec: ModelSpec, series_index: SeriesIndex) -> None:
        self._spec, self._inputs = spec, spec.inputs
        self._rejector = BufferedRowRejector(spec.name, series_index)
        self.lag_history = LagHistory(spec.inputs.lags) if spec.inputs.lags else None
        self._screen = None
        if spec.screen.screens_after_join:
            self._screen = JoinedScreen(spec.screen, len(spec.formula.variables))

    def list_components(self) -> Components:
        """Return its state."""
        history = {self.lag_history.schema: self.lag_history} if self.lag_history else {}
        return {**history, **(self._screen.list_components() if self._screen else {})}

    def get_held_series(self) -> Ints:
        """Return the series that hold a suspect value, which only further rows decide."""
        return self._screen.get_held_series() if self._screen else NO_INDICES

    def mark_scored(self, series_indices: Ints) -> None:
        """Tag the held rows of these series as SCORED."""
        if self._screen:
            mark_joined_rows(self._screen, series_indices)

    def flush_series(self, series_indices: Ints) -> TermUpdate:
        """Decide the held rows of these series, as at the end of a file."""
        values = np.zeros((len(self._inputs.formula.variables), 0, 2))
        no_rows = ReleasedRows(RowBatch(NO_INDICES, NO_INDICES, NO_INDICES, values), NO_INDICES)
        update = TermUpdate(no_rows, OutputBuffer(), {})
        return self._screen_rows(update, np.zeros((len(self._inputs.fields), 0)), series_indices)

    def evaluate_rows(self, released: ReleasedRows, is_unpaired: Mask | None) -> TermUpdate:
        """`released` has the model's columns. A row that `is_unpaired` is only there for lags."""
        rows, outputs, formula = released.rows, OutputBuffer(), self._inputs.formula
        tags, columns = read_tags(rows.values), rows.values[:, :, 0].copy()
        columns[-1, columns[-1] == NO_RESPONSE] = np.nan
        inputs = self._inputs.name_columns(columns, rows.event_times_ns)
        is_outlier, is_late = tags & OUTLIER != 0, np.zeros(len(tags), np.bool_)
        if self.lag_history:
            is_late = self._find_late(self.lag_history, released)
            series_indices = np.where(is_late, NO_SERIES_INDEX, rows.series_indices)
            inputs = self.lag_history.add_lags(inputs, series_indices, is_outlier)

        # Each row is counted under the first cause that applies, unless it has been already.
        is_kept = np.ones(len(tags), np.bool_) if is_unpaired is None else ~is_unpaired
        for name in self._inputs.shared_fields:
            is_kept &= ~np.isnan(inputs.fields[name])
        if not self._spec.needs_scores:
            is_kept &= ~is_outlier
        is_kept &= tags & (OUTLIER | SCORED) != OUTLIER | SCORED
        is_filtered, lacks_lag = self._apply_condition(inputs)
        counters, is_counted = outputs.counters, is_kept & ~is_outlier
        counters.filtered_rows[self._spec.name] += int(np.count_nonzero(is_counted & is_filtered))
        is_kept &= ~is_filtered
        missing_fields = self._find_missing_fields(inputs)
        errors: dict[int, tuple[RejectionReason, str]] = {}
        for name, is_missing in missing_fields.items():
            if self._spec.defers_rejections:
                error = RejectionReason.NOT_A_NUMBER, f"{name} is missing or is not a valid value"
                errors |= dict.fromkeys(_list_rows(is_kept & is_missing & ~is_outlier), error)
            is_kept &= ~is_missing
        error = RejectionReason.LATE, _LATE_CAUSE
        errors |= dict.fromkeys(_list_rows(is_kept & is_late & ~is_outlier), error)
        is_kept &= ~is_late
        if self.lag_history:
            is_counted = is_kept & lacks_lag & ~is_outlier
            counters.without_lag[self._spec.name] += int(np.count_nonzero(is_counted))
            is_kept &= ~lacks_lag

        values = formula.evaluate(inputs)
        is_defined = is_in_range(values).all(axis=0)
        for row in _list_rows(is_kept & ~is_defined & ~is_outlier):
            errors[row] = describe_undefined_row(formula, values, inputs.fields, row)
        is_kept &= is_defined
        if self._spec.needs_scores:
            add_tags(values, tags)
        rejections, row_errors = self._rejector.split_errors(released, errors)
        outputs.extend(rejections)
        released = released._replace(rows=rows._replace(values=values))
        if not is_kept.all():
            kept_rows = np.flatnonzero(is_kept)
            released, columns = released.select_rows(kept_rows), columns.take(kept_rows, axis=1)
        return self._screen_rows(TermUpdate(released, outputs, row_errors), columns, NO_INDICES)

    def _screen_rows(
        self, update: TermUpdate, columns: Floats, flushed_indices: Ints
    ) -> TermUpdate:
        if not self._screen:
            return update
        released, errors = self._screen.screen_rows(update.released, columns, flushed_indices)
        if errors:
            update.outputs.extend(self._rejector.split_errors(released, errors)[0])
            is_outlier = np.isin(np.arange(len(released.input_rows)), list(errors))
            if self._spec.needs_scores:
                values = released.rows.values
                add_tags(values, is_outlier * (read_tags(values) & SCORED | OUTLIER))
            else:
                released = released.select_rows(np.flatnonzero(~is_outlier))
        return update._replace(released=released)

    def _find_late(self, history: LagHistory, released: ReleasedRows) -> Mask:
        series_indices, times_ns, stream_times_ns, _ = released.rows
        is_late = np.zeros(len(times_ns), np.bool_)
        if not self._inputs.is_paired:  # A join sorts a backlog, however late it is.
            is_late = (times_ns != NO_TIME) & (stream_times_ns - times_ns > self._spec.lateness_ns)
        series_indices = np.where(is_late, NO_SERIES_INDEX, series_indices)
        return is_late | history.find_out_of_order(series_indices, times_ns)

    def _apply_condition(self, inputs: ExpressionInputs) -> tuple[Mask, Mask]:
        """Return the rows that fail `where`, and those that lack a lag."""
        formula, condition = self._inputs.formula, self._inputs.condition
        lags = [lag for lag in formula.lags if lag.input_name in formula.input_names]
        lacks_lag = _lack_any(inputs, [lag.input_name for lag in lags])
        for lag in lags:  # The earlier row had an undeclared level, and was rejected for it.
            if levels := formula.field_levels.get(lag.source_field or ""):
                lacks_lag |= ~levels.contains(inputs.fields[lag.input_name])
        if condition is None:
            return np.zeros(inputs.row_count, np.bool_), lacks_lag
        is_true, is_false = condition.evaluate_truth(inputs)
        lag_names = [lag.input_name for lag in condition.lags]
        awaits_lag = ~is_true & ~is_false & _lack_any(inputs, lag_names)
        return ~is_true & ~awaits_lag, lacks_lag | awaits_lag

    def _find_missing_fields(self, inputs: ExpressionInputs) -> Mapping[str, Mask]:
        """Return, for each required field, the rows in which validation found no valid value."""
        formula, masks = self._inputs.formula, {}
        for name in self._inputs.required_fields:
            values: Floats = inputs.fields[name]
            masks[name] = np.isnan(values if name in formula.key_fields else mask_text_keys(values))
            if (levels := formula.field_levels.get(name)) and not self._inputs.is_paired:
                masks[name] = ~levels.contains(values)
        return masks


def _lack_any(inputs: ExpressionInputs, names: list[str]) -> Mask:
    lacks_any = np.zeros(inputs.row_count, np.bool_)
    for name in names:
        lacks_any |= np.isnan(inputs.fields[name])
    return lacks_any


def _list_rows(mask: Mask) -> list[int]:
    rows: list[int] = np.flatnonzero(mask).tolist()
    return rows
