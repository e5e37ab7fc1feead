"""The settings of screening, as plain values."""

from dataclasses import dataclass

from streamreg.core.arrays import Floats
from streamreg.formula.formula import collect_field_names
from streamreg.pipeline.model_inputs import ModelInputs
from streamreg.pipeline.restarts.spec import RestartSpec
from streamreg.pipeline.screening.switching_terms import list_switching_terms


@dataclass(frozen=True)
class ScreenSpec:
    """What one model checks of its rows."""

    field_names: tuple[str, ...]
    field_indices: tuple[int, ...]  # of each of those in the fields of all models
    lateness_ns: int
    drops_duplicates: bool
    uses_times: bool  # whether a wrong time could change the model's results
    checks_times: bool  # if it uses them
    checks_values: bool
    time_unit: str | None = None  # of numeric times
    has_optional_times: bool = False  # A row with no time of its own has its record timestamp.
    has_late_rows: bool = False  # whether it rejects rows that are far behind
    is_paired: bool = False  # A row may have only some of the fields.
    # True where provisional rows could cause outputs that cannot be withdrawn.
    defers_warm_up: bool = False
    restart: RestartSpec | None = None
    scores_rows: bool = False  # Outliers are emitted too, and the warm-up is deferred.
    scores_suspects: bool = False  # So is a held suspect value, without waiting for the decision.
    inputs: ModelInputs | None = None  # None if every field is a number to check
    has_filtered_rows: bool = False  # Some rows fail the model's `where`.
    keeps_positions: bool = False  # With `scores_rows`: outliers are emitted for lags too.
    is_pooled: bool = False  # A series has the rows of several devices.

    def select_fields(self, fields: Floats) -> Floats:
        """Return the model's rows of the `fields` of all models, which may be `fields` itself."""
        if self.field_indices == tuple(range(len(fields))):
            return fields
        return fields.take(self.field_indices, axis=0)

    @property
    def screens_after_join(self) -> bool:
        """Whether only a join shows a response's level or hinge, or whether `where` filters it.

        A response that has a lag is judged before the join, so that no outlier becomes a lag.
        So is that of a pool, since a joined row no longer has its device.
        """
        inputs = self.inputs
        if not (self.checks_values and inputs and inputs.has_join) or self.is_pooled:
            return False
        joined_fields = set(inputs.fields if inputs.is_paired else inputs.shared_fields)
        condition_fields = inputs.condition.fields if inputs.condition else ()
        is_lagged = inputs.fields[-1] in collect_field_names(inputs.lags)
        term_fields = [
            name for term in list_switching_terms(inputs.formula) for name in term.fields
        ]
        return not (is_lagged or joined_fields.isdisjoint([*condition_fields, *term_fields]))
