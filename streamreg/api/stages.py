"""The state of a library model that screens, lags or filters its rows before it fits them."""

import copy

import numpy as np

from streamreg.api.input_batch import InputBatch
from streamreg.api.lag_columns import copy_history
from streamreg.api.regressions import Regression, WindowFit
from streamreg.core.arrays import Floats
from streamreg.core.durations import parse_duration
from streamreg.core.timestamps import NO_TIME
from streamreg.formula.design_rows import split_into_batches
from streamreg.formula.expressions import ExpressionInputs

# Lazy, so that a model loads only the kernels of its own stages.
lazy from streamreg.api.lags import LagStage
lazy from streamreg.api.screening import ScreeningStage


class StagedRegression:
    """Passes rows through the service's stages, in its order, and updates `regression`.

    The stages are screening, lags, `where` and the sigma limit. Without lags, `where` is first.
    """

    def __init__(self, regression: Regression, lateness: str, sigma: float | None) -> None:
        schema, lateness_ns = regression.schema, parse_duration(lateness)
        self.regression, self.schema, self.lateness = regression, schema, lateness
        self.screening = None
        if schema.rejects_outliers:
            self.screening = ScreeningStage(regression, lateness_ns, sigma)
        self.lag_stage = LagStage(schema, lateness_ns) if schema.lags else None

    @property
    def is_weighted(self) -> bool:
        return self.regression.is_weighted

    def update(self, inputs: ExpressionInputs, weights: Floats | None) -> None:
        """Add the rows of `inputs`. A stage may hold some until later rows decide them."""
        for columns in split_into_batches(inputs, weights):
            batch = InputBatch(*columns)
            if not self.lag_stage:
                batch = self._filter_rows(batch)
            if self.screening:
                batch = self._count_dropped(*self.screening.screen_rows(batch))
            self._add_screened(batch)

    def sort_late_rows(
        self, inputs: ExpressionInputs, weights: Floats | None
    ) -> tuple[ExpressionInputs, Floats | None]:
        """Sort one call's rows by time, if some would otherwise make others late."""
        if (times_ns := inputs.event_times_ns) is None:
            return inputs, weights
        known_ns = times_ns[times_ns != NO_TIME]
        if not (np.maximum.accumulate(known_ns) - known_ns > parse_duration(self.lateness)).any():
            return inputs, weights
        batch = InputBatch(inputs, weights).take_rows(times_ns.argsort(kind="stable"))
        return batch.inputs, batch.weights

    def get_fit(self) -> WindowFit:
        decided = self.decide_held_rows()
        history = copy_history(decided.lag_stage.history) if decided.lag_stage else None
        return decided.regression.get_fit()._replace(lag_history=history)

    def decide_held_rows(self) -> StagedRegression:
        """Return the state as if the input ended here. It is a copy if any row is held."""
        if not any(stage and stage.has_pending_rows() for stage in self._list_stages()):
            return self
        finished = self.copy()
        if finished.screening:
            finished._add_screened(finished._count_dropped(*finished.screening.finish_input()))
        if finished.lag_stage and finished.lag_stage.has_pending_rows():
            finished._add_lagged(finished.lag_stage.finish_input())
        return finished

    def copy(self) -> StagedRegression:
        duplicate = copy.copy(self)
        duplicate.regression = self.regression.copy()
        shared = {
            id(self.regression.window): duplicate.regression.window,
            **{
                id(each): each
                for each in (self.schema, self.schema.formula, self.schema.model_inputs)
            },
        }
        duplicate.screening, duplicate.lag_stage = copy.deepcopy(self._list_stages(), shared)
        return duplicate

    def _list_stages(self) -> tuple[ScreeningStage | None, LagStage | None]:
        return self.screening, self.lag_stage

    def _add_screened(self, batch: InputBatch) -> None:
        if self.lag_stage:
            self._add_lagged(self._count_dropped(*self.lag_stage.add_rows(batch)))
        else:
            self._fit_rows(batch)

    def _add_lagged(self, batch: InputBatch) -> None:
        self._fit_rows(self._filter_rows(batch))

    def _fit_rows(self, batch: InputBatch) -> None:
        if self.screening:
            batch = self._count_dropped(*self.screening.select_learned_rows(batch))
        self.regression.update(batch.inputs, batch.weights)

    def _filter_rows(self, batch: InputBatch) -> InputBatch:
        if (condition := self.schema.condition) is None:
            return batch
        is_kept = condition.evaluate(batch.inputs)
        self.regression.filtered_row_count += int(
            np.count_nonzero(~is_kept & ~batch.find_outliers())
        )
        return batch.select_rows(is_kept)

    def _count_dropped(self, batch: InputBatch, dropped_row_count: int) -> InputBatch:
        self.regression.dropped_row_count += dropped_row_count
        return batch


type ModelState = Regression | StagedRegression


def add_stages(regression: Regression, lateness: str, sigma: float | None) -> ModelState:
    """Return `regression` behind the stages that its schema needs, if it needs any."""
    schema = regression.schema
    needs_stages = schema.rejects_outliers or schema.lags or schema.condition
    return StagedRegression(regression, lateness, sigma) if needs_stages else regression


def get_regression(state: ModelState) -> Regression:
    """Return the fit in `state`, which lacks any rows that are held."""
    return state.regression if isinstance(state, StagedRegression) else state
