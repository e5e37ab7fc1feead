"""The stage of a library model that rejects outliers: a `RowScreen`, and any sigma limit."""

import numpy as np

from streamreg.api.input_batch import InputBatch
from streamreg.api.regressions import SINGLE_SERIES, Regression, WindowedRegression
from streamreg.core import tables
from streamreg.core.arrays import Ints
from streamreg.core.timestamps import NO_TIME
from streamreg.formula.expressions import ExpressionInputs
from streamreg.formula.formula import is_in_range
from streamreg.formula.keys import is_text_key
from streamreg.pipeline.model_inputs import ModelInputs
from streamreg.pipeline.row_validator import DEFAULT_FIELD_RANGE
from streamreg.pipeline.scoring.row_tags import add_tags
from streamreg.pipeline.screening.first_rows import FirstRowRule
from streamreg.pipeline.screening.input_rows import InputRows
from streamreg.pipeline.screening.results import ScreenResult
from streamreg.pipeline.screening.screen import RowScreen
from streamreg.pipeline.screening.spec import ScreenSpec
from streamreg.state.schema.base import ComponentSchema
from streamreg.state.tables import StatefulComponent
from streamreg.stats.moments import NO_SERIES_INDEX
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.spec import WindowSpec
lazy from streamreg.pipeline.scoring.row_scorer import RowScorer


class ScreeningStage:
    """Each method returns the rows that pass, and the number of rows that it has dropped."""

    def __init__(self, regression: Regression, lateness_ns: int, sigma: float | None) -> None:
        self._schema = schema = regression.schema
        self.sigma, formula = sigma, schema.formula
        has_lags = bool(schema.lags)  # Without them, `where` has been applied.
        inputs = schema.model_inputs if has_lags else ModelInputs(formula)
        self.field_names = inputs.fields
        spec = ScreenSpec(
            field_names=self.field_names,
            field_indices=tuple(range(len(self.field_names))),
            lateness_ns=lateness_ns,
            drops_duplicates=False,
            uses_times=False,
            checks_times=False,
            checks_values=True,
            defers_warm_up=True,  # With no timer, every accepted row is final.
            scores_rows=sigma is not None or has_lags,
            inputs=inputs,
            has_filtered_rows=inputs.condition is not None,
            keeps_positions=has_lags,
        )
        first_row_rule = FirstRowRule(formula, sigma) if sigma and not has_lags else None
        self.screen = RowScreen(spec, first_row_rule)
        self.screen.ensure_capacity(1)
        self._scorer, self._scores_in_window = None, False
        if sigma:
            window_spec = (
                regression.window_spec
                if isinstance(regression, WindowedRegression)
                else WindowSpec()
            )
            self._scores_in_window = window_spec.kind != "cumulative"
            self._scorer = RowScorer(formula, window_spec, regression.window, lateness_ns, sigma)
            for component in self._scorer.list_components().values():
                component.series_state = tables.ensure_capacity(component.series_state, 1)

    def list_components(self) -> dict[ComponentSchema, StatefulComponent]:
        """Return its state, other than the held rows."""
        scorer_components = self._scorer.list_components() if self._scorer else {}
        return self.screen.list_components() | scorer_components

    def has_pending_rows(self) -> bool:
        return bool(self.screen.has_pending_rows().any())

    def get_ordinary_bounds(self) -> dict[str, tuple[float, float]] | None:
        """Return bounds by field, within which every later row passes screening at once, or None.

        `PointPredictor` can apply a sigma limit to such a row, unless the model has a window.
        """
        is_started = self.screen.stream_time.series_state.is_started[0]
        is_warming_up = self.screen.queues.series_state.is_warming_up[0]
        if self._scores_in_window or is_warming_up or not is_started or self.has_pending_rows():
            return None
        ranges = self.screen.outlier_rule.series_state.min_max[0].tolist()
        min_value, max_value = DEFAULT_FIELD_RANGE
        # Ranges only grow, and a suspect value is outside its range by many times the width.
        return {
            name: (max(2 * low - high, min_value), min(2 * high - low, max_value))
            for name, (low, high) in zip(self.field_names, ranges, strict=True)
            if name not in self._schema.formula.field_levels
        }

    def screen_rows(self, batch: InputBatch) -> tuple[InputBatch, int]:
        """Screen the valid rows of `batch`. Undecided rows are held in `screen`."""
        schema, inputs, (min_value, max_value) = self._schema, batch.inputs, DEFAULT_FIELD_RANGE
        fields = np.array([inputs.fields[name] for name in self.field_names])
        fields = fields.reshape(len(self.field_names), inputs.row_count)
        times_ns = np.full(inputs.row_count, NO_TIME)
        if inputs.event_times_ns is not None:
            times_ns[:] = inputs.event_times_ns
        # As in the service, no run of overflow codes is accepted as a level shift.
        is_valid_cell = (fields >= min_value) & (fields <= max_value)
        for index, name in enumerate(self.field_names):
            if name in schema.key_fields:
                is_valid_cell[index] |= is_text_key(fields[index])
        if schema.lags:  # An invalid row keeps its position in the history.
            fields[~is_valid_cell] = np.nan
            is_valid = (times_ns != NO_TIME) | (not schema.requires_time)
        else:
            _, is_valid = schema.validator.validate_rows(schema.formula, inputs)
            is_valid &= is_valid_cell.all(axis=0)
        series_indices = np.where(is_valid, 0, NO_SERIES_INDEX)
        rows = InputRows(series_indices, times_ns, None, fields, _allocate_locations)
        accepted, rejected_count = self._read_result(self.screen.screen_rows(rows, SINGLE_SERIES))
        return accepted, rejected_count + int(np.count_nonzero(~is_valid))

    def finish_input(self) -> tuple[InputBatch, int]:
        """Decide every held row."""
        return self._read_result(self.screen.finish_input())

    def select_learned_rows(self, batch: InputBatch) -> tuple[InputBatch, int]:
        """Apply any sigma limit, and remove the outliers that were counted when screened."""
        is_outlier = batch.find_outliers()
        if not (self._scorer and len(is_outlier)):
            return batch.select_rows(~is_outlier), 0
        values, times_ns = self._schema.formula.evaluate(batch.inputs), batch.inputs.event_times_ns
        is_defined = is_in_range(values).all(axis=0)  # False only where a lag is missing
        if batch.tags is not None:
            add_tags(values, batch.tags)
        times_ns = np.full(len(is_defined), NO_TIME) if times_ns is None else times_ns
        rows = RowBatch(np.where(is_defined, 0, NO_SERIES_INDEX), times_ns, times_ns, values)
        scoring = self._scorer.score_rows(rows, SINGLE_SERIES)
        is_dropped = np.where(is_defined, scoring.is_rejected, ~is_outlier)
        return batch.select_rows(scoring.is_learned & is_defined), int(np.count_nonzero(is_dropped))

    def _read_result(self, result: ScreenResult) -> tuple[InputBatch, int]:
        rows = result.accepted
        fields = dict(zip(self.field_names, np.ascontiguousarray(rows.fields), strict=True))
        times_ns = rows.event_times_ns if self._schema.requires_time else None
        tags = None if result.tags is None else result.tags[rows.row_ids]
        inputs = ExpressionInputs(len(rows.row_ids), fields, times_ns)
        return InputBatch(inputs, None, tags), len(result.rejected.row_ids)


def _allocate_locations(rows: Ints) -> Ints:
    """Return zeros, because the library counts rejected rows and does not identify them."""
    return np.zeros((len(rows), 2), np.int64)
