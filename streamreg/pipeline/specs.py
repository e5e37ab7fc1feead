"""The pipeline's settings as plain values. `streamreg.config.specs` builds them."""

from collections.abc import Mapping
from dataclasses import dataclass

from streamreg.alerts.specs import BaselineSpec, ResidualRuleSpec, RuleSpec, TrendThreshold
from streamreg.formula.formula import Formula
from streamreg.pipeline.model_inputs import ModelInputs
from streamreg.pipeline.restarts.spec import RestartSpec
from streamreg.pipeline.screening.spec import ScreenSpec
from streamreg.pipeline.shared.spec import SharedJoinSpec
from streamreg.reporting.snapshot_builder import SnapshotBuilder
from streamreg.state.stored_alerts import RuleKey
from streamreg.windows.spec import WindowSpec


@dataclass(frozen=True)
class ModelSpec:
    """One model, with the input settings that apply to it."""

    name: str
    inputs: ModelInputs
    defers_rejections: bool  # see `ModelInputSpec`
    screen: ScreenSpec
    topics: tuple[str, ...]
    drops_restored_rows: bool  # of an input topic that was deleted and created again
    is_pooled: bool  # A series has the rows of several devices.
    has_time_field: bool
    window: WindowSpec
    lateness_ns: int
    join_within_ns: int | None  # None unless its fields come in separate rows
    shared: SharedJoinSpec | None  # None unless it has a field of `input.shared`
    idle_ttl_ns: int | None
    time_zone: str | None  # None is UTC
    has_units: bool  # Its readings may state their units.
    threshold: TrendThreshold | None
    has_out_of_sample: bool
    baseline: BaselineSpec | None
    publishes_scores: bool
    outlier_sigma: float | None  # of `outliers: {sigma: N}`
    alerts: Mapping[str, RuleSpec]
    restart: RestartSpec | None
    starts_at_earliest: bool  # If it is added to a running service, it learns the retained input.
    snapshot_builder: SnapshotBuilder
    state_defining_settings: dict[str, str]

    @property
    def formula(self) -> Formula:
        return self.inputs.formula

    @property
    def needs_scores(self) -> bool:
        """Whether an output, a rule or the outlier limit uses the score of each row."""
        has_rule = any(isinstance(rule, ResidualRuleSpec) for rule in self.alerts.values())
        return self.publishes_scores or has_rule or self.outlier_sigma is not None


@dataclass(frozen=True)
class PipelineSpec:
    """All models, by name."""

    models: Mapping[str, ModelSpec]
    max_series: int

    def list_rule_keys(self) -> list[RuleKey]:
        """Return the key of every model's alert rules."""
        return [
            RuleKey(model.name, rule.kind, name)
            for model in self.models.values()
            for name, rule in model.alerts.items()
        ]
