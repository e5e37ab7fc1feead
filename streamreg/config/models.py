"""An entry of the `models` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, SkipValidation, model_validator

from streamreg.config.alerts import (
    AlertRule,
    BiasRule,
    ChangeRule,
    CrossingRule,
    ResidualRule,
    SlopeRule,
)
from streamreg.config.base import (
    NonEmptyString,
    NonNegativeDurationNs,
    OneOrMany,
    Probability,
    Section,
)
from streamreg.config.baseline import BaselineSetting
from streamreg.config.restart import RestartConfig
from streamreg.config.threshold import ThresholdConfig
from streamreg.formula.condition import Condition, parse_condition
from streamreg.formula.formula import Formula
from streamreg.formula.keys import Level
from streamreg.formula.parser import parse_formula
from streamreg.pipeline.model_inputs import ModelInputs
from streamreg.reporting.decisions import DEFAULT_MIN_SPAN, Hypothesis
from streamreg.reporting.snapshot import Method
from streamreg.reporting.snapshot_builder import SnapshotBuilder
from streamreg.stats.inference import Alternative
from streamreg.windows.spec import WindowSpec, parse_window


def _parse_formula_setting(text_and_levels: Any) -> Formula:
    text, levels = text_and_levels
    return parse_formula(str(text), levels=_parse_levels(levels))


def _parse_levels(levels: Any) -> dict[str, Any]:
    """The formula's parser checks the values in the lists."""
    if not isinstance(levels, dict | None):
        raise ValueError(
            f"levels must have a list for each factor, as in {{mode: [low, high]}}; got {levels!r}"
        )
    for name, values in (levels or {}).items():
        if isinstance(values, dict):
            raise ValueError(f"the levels of {name} must be a list, not {values!r}")
    return {str(name): values for name, values in (levels or {}).items()}


def _parse_where(text: Any) -> Condition | None:
    if not isinstance(text, str | None):
        raise ValueError(
            f"""must be an expression such as 'load > 0 & state == "running"'; got {text!r}"""
        )
    return None if text is None else parse_condition(text)


def _is_time_based(rule: AlertRule) -> bool:
    if isinstance(rule, CrossingRule):
        return rule.within.is_duration or rule.pending_duration_ns > 0
    if isinstance(rule, ResidualRule):
        return rule.pending_duration_ns > 0
    return not isinstance(rule, ChangeRule)


class OutlierLimit(Section):
    sigma: Annotated[float, Field(ge=2)]
    """Also reject a row that is more than this many [sigmas from the
    fit](screening.md#sigma-limit). It must be at least 2."""


def _parse_outliers(value: Any) -> Any:
    if isinstance(value, dict):
        return OutlierLimit.model_validate(value)
    if value not in ("auto", "keep"):
        raise ValueError(f"must be auto, keep or a limit such as {{sigma: 4}}; got {value!r}")
    return value


class HypothesisConfig(Section):
    term: str
    """The coefficient to test, as the snapshot names it."""
    null_value: float = 0.0
    """The coefficient's value under the null hypothesis."""
    alternative: Alternative = "two-sided"
    """The alternative hypothesis."""
    alpha: Probability = 0.05
    """The significance level: the null hypothesis is rejected if the p-value is below it."""
    method: Method | None = None
    """The [kind of test](statistics.md#three-kinds-of-test). The default is `sequential`, or
    `robust` in a model with a window."""


class ModelConfig(Section):
    formula: Annotated[Formula, PlainValidator(_parse_formula_setting)]
    """The regression, as an [R formula](formulas.md) such as `pressure ~ temp`."""
    levels: SkipValidation[dict[str, list[Level]] | None] = None
    """The [levels](formulas.md#factors) of each factor, with the reference first, such as
    `{mode: [normal, boost]}`. A row with another value is rejected."""
    where: Annotated[Condition | None, PlainValidator(_parse_where)] = None
    """A [condition](formulas.md#where) such as `irradiance > 0.05 & state == "running"`.
    The other rows are counted as filtered, and are not rejected."""
    series: Annotated[tuple[NonEmptyString, ...], OneOrMany] | None = None
    """Overrides `input.series` for this model. `[]` [pools](series.md#pooled-series) all rows in
    one series, named `all`."""
    window: Annotated[WindowSpec, PlainValidator(parse_window)] = Field(
        default=None, validate_default=True
    )
    """The [window](time.md#windows) of rows that the fit covers: `{half_life: 6h}`, `{sliding: 1h,
    step: 1m}`, `{tumbling: 1h}` or `{rows: 500}`. The default is all history. A tumbling window
    also takes `history`, the number of closed windows to keep, which is 32 by default."""
    outliers: Annotated[
        Literal["auto", "keep"] | OutlierLimit, BeforeValidator(_parse_outliers)
    ] = "auto"
    """`auto` rejects isolated [extreme outliers](screening.md#outliers). `keep` learns every value,
    as plain least squares does. `{sigma: 4}` also rejects smaller spikes."""
    baseline: BaselineSetting | None = None
    """The period of a [frozen fit](alerts.md#baselines), against which later rows are scored: a
    duration from each series' first row, or `{from: 2026-01-01, to: 2026-02-01}`."""
    scores: bool = False
    """Whether each row's expected value, residual and z-score are published."""
    out_of_sample: bool = False
    """Whether snapshots include the error of predicting each row before the fit includes it."""
    confidence_level: Probability = 0.95
    """The confidence level of the intervals in snapshots."""
    tests: Annotated[tuple[HypothesisConfig, ...], OneOrMany] | None = None
    """The [hypothesis tests](statistics.md) to report. By default, each slope is tested against
    zero."""
    min_span: NonNegativeDurationNs = Field(default=DEFAULT_MIN_SPAN, validate_default=True)
    """In a model with no window, a robust or sequential test of a time term is inconclusive until
    the rows span this long. Set it to the longest cycle that the formula does not model. [Crossing
    alerts](forecasts.md#crossing-alerts) use it too."""
    threshold: ThresholdConfig | None = None
    """Adds a [forecast](forecasts.md) of when the response reaches this level, in the unit of its
    field. A bare number is approached from the side on which each series began."""
    alerts: dict[NonEmptyString, AlertRule] = Field(default_factory=dict)
    """The [alert rules](alerts.md), by name."""
    restart: RestartConfig | None = None
    """When to [restart a series](series.md#restarting-a-series) with an empty fit. Set any of its
    keys."""
    start: Literal["now", "earliest"] = "now"
    """Where the model starts if you add it to a running service. `earliest`
    [backfills](operations.md#backfills) it from the retained input, while the other models stay
    live."""

    @model_validator(mode="before")
    @classmethod
    def _attach_levels(cls, data: Any) -> Any:
        """A formula's terms depend on its levels, so the two are parsed together."""
        if isinstance(data, dict) and "formula" in data:
            return data | {"formula": (data["formula"], data.get("levels"))}
        return data

    @model_validator(mode="after")
    def _validate_tests(self) -> Self:
        for test in self.tests or ():
            self.formula.get_coefficient_index(test.term)
            if test.method == "sequential" and self.window.kind != "cumulative":
                raise ValueError("the sequential method is not valid in a window; use robust")
        return self

    @model_validator(mode="after")
    def _validate_alerts(self) -> Self:
        if self.threshold is not None:
            self.threshold.build_spec(self.formula)
        for name, rule in self.alerts.items():
            if isinstance(rule, CrossingRule):
                if self.threshold is None:
                    raise ValueError(f"the alert {name!r} needs the model to have a threshold")
                if not rule.within.is_duration and self.threshold.along is None:
                    raise ValueError(
                        f"the alert {name!r} has within={rule.within.length:g} with no unit: write "
                        "a duration such as 6h, or give the threshold a term as `along`"
                    )
            if isinstance(rule, BiasRule) and rule.baseline is None and self.baseline is None:
                raise ValueError(
                    f"the alert {name!r} needs the model to have a baseline, such as baseline: 14d"
                )
            if isinstance(rule, SlopeRule):
                if rule.term is None and len(self.formula.terms) != 1:
                    raise ValueError(f"the alert {name!r} needs a term")
                self.get_coefficient_index(rule)
        if self.restart:
            self.restart.validate_alert(self.alerts)
        return self

    @property
    def inputs(self) -> ModelInputs:
        """The columns that it reads, without the joins that `input` adds."""
        return ModelInputs(self.formula, self.where)

    @property
    def needs_time(self) -> bool:
        has_time_based_rule = any(map(_is_time_based, self.alerts.values()))
        has_period = self.window.needs_time or self.baseline is not None
        return self.inputs.uses_time or has_period or has_time_based_rule

    @property
    def outlier_sigma(self) -> float | None:
        return self.outliers.sigma if isinstance(self.outliers, OutlierLimit) else None

    def with_time_zone(self, time_zone: str) -> Self:
        """Return a copy in which `weekday()` and `hour()` are in `time_zone`."""
        levels = _parse_levels(self.levels)
        formula = parse_formula(self.formula.text, levels=levels, time_zone=time_zone)
        where = self.where and parse_condition(self.where.text, time_zone)
        return self.model_copy(update={"formula": formula, "where": where})

    def get_coefficient_index(self, rule: SlopeRule) -> int:
        return self.formula.get_coefficient_index(rule.term or str(self.formula.terms[0]))

    def create_snapshot_builder(self, name: str) -> SnapshotBuilder:
        tests = None if self.tests is None else [Hypothesis(**dict(test)) for test in self.tests]
        return SnapshotBuilder(name, self.formula, self.confidence_level, tests, self.min_span)
