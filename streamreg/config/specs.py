"""Builds the stream processor's specs from the configuration."""

import zlib

from streamreg.alerts import specs as rules
from streamreg.config import alerts
from streamreg.config.baseline import BaselineRange
from streamreg.config.format_spec import list_restart_fields
from streamreg.config.models import ModelConfig
from streamreg.config.root import Config
from streamreg.config.shared_spec import build_shared_join_spec
from streamreg.formats.field_paths import TIME_PATH
from streamreg.pipeline.restarts.spec import RestartField, RestartSpec
from streamreg.pipeline.screening.spec import ScreenSpec
from streamreg.pipeline.specs import ModelSpec, PipelineSpec


def build_pipeline_spec(config: Config) -> PipelineSpec:
    """Return the settings that `StreamProcessor` needs."""
    models = {name: _build_model_spec(config, name) for name in config.models}
    return PipelineSpec(models, config.input.max_series)


def _build_model_spec(config: Config, name: str) -> ModelSpec:
    model, screen = config.models[name], _build_screen_spec(config, name)
    return ModelSpec(
        name=name,
        inputs=config.get_model_inputs(name),
        defers_rejections=config.defers_rejections(name),
        screen=screen,
        topics=config.input.topics,
        drops_restored_rows=config.input.duplicates == "drop",
        is_pooled=config.is_pooled(name),
        has_time_field=config.input.time is not None,
        window=model.window,
        lateness_ns=config.input.lateness,
        join_within_ns=config.input.pair_within if config.is_paired(name) else None,
        shared=build_shared_join_spec(config, name, screen),
        idle_ttl_ns=config.input.expire_after,
        time_zone=config.input.time_zone,
        has_units=config.input.format == "senml",
        threshold=model.threshold.build_spec(model.formula) if model.threshold else None,
        has_out_of_sample=model.out_of_sample,
        baseline=_build_baseline_spec(model, config.input.time_zone),
        publishes_scores=model.scores,
        outlier_sigma=model.outlier_sigma,
        alerts={
            alert: _build_rule_spec(rule, model, config.input.time_zone)
            for alert, rule in model.alerts.items()
        },
        restart=_build_restart_spec(config, name),
        starts_at_earliest=model.start == "earliest",
        snapshot_builder=model.create_snapshot_builder(name),
        state_defining_settings=config.get_state_defining_settings(name),
    )


def _build_baseline_spec(model: ModelConfig, time_zone: str | None) -> rules.BaselineSpec | None:
    if isinstance(model.baseline, BaselineRange):
        start_ns, end_ns = model.baseline.resolve_bounds(time_zone)
        return rules.BaselineSpec(end_ns - start_ns, start_ns, time_zone)
    return None if model.baseline is None else rules.BaselineSpec(model.baseline, None, time_zone)


def _build_restart_spec(config: Config, name: str) -> RestartSpec | None:
    model, field, max_gap_ns = config.models[name], None, None
    if (restart := model.restart) is None:
        return None
    if restart.field is not None:
        field_id = zlib.crc32(config.input.resolve_path(restart.field).encode()) + 1
        field = RestartField(
            restart.field, list_restart_fields(config).index(restart.field), field_id
        )
    if isinstance(rule := model.alerts.get(restart.alert or ""), alerts.SilenceRule):
        max_gap_ns = rule.inactivity_timeout_ns
    return RestartSpec(
        field, model.formula.response, restart.step_limits, restart.alert, max_gap_ns
    )


def _build_screen_spec(config: Config, name: str) -> ScreenSpec:
    model, settings, is_paired = config.models[name], config.input, config.is_paired(name)
    restart, inputs = _build_restart_spec(config, name), config.get_model_inputs(name)
    fields, has_lags = inputs.fields, bool(inputs.lags)
    has_rules = bool(model.alerts or has_lags or (restart and settings.time))
    return ScreenSpec(
        field_names=fields,
        field_indices=tuple(map(config.reading_fields.index, fields)),
        lateness_ns=settings.lateness,
        drops_duplicates=settings.time is not None and settings.duplicates == "drop",
        uses_times=config.needs_time(name) or has_rules or model.window.kind == "rows",
        checks_times=settings.clock_jumps == "auto",
        checks_values=model.outliers != "keep",
        time_unit=settings.time_unit if settings.time else None,
        has_optional_times=settings.resolve_path(settings.time or "") == TIME_PATH,
        has_late_rows=bool(restart)
        or has_lags
        or model.window.kind not in ("cumulative", "half_life"),
        is_paired=is_paired,
        defers_warm_up=bool(model.alerts or restart) or model.window.kind == "tumbling",
        restart=restart,
        inputs=inputs,
        has_filtered_rows=config.passes_filtered_rows(name),
        is_pooled=config.is_pooled(name),
    )


def _build_crossing_spec(rule: alerts.CrossingRule, model: ModelConfig) -> rules.CrossingRuleSpec:
    assert model.threshold is not None
    threshold = model.threshold.build_spec(model.formula)
    return rules.CrossingRuleSpec(
        threshold, *rule.within, model.window, model.min_span, rule.pending_duration_ns
    )


def _build_rule_spec(
    rule: alerts.AlertRule, model: ModelConfig, time_zone: str | None
) -> rules.RuleSpec:
    match rule:
        case alerts.SlopeRule():
            index = model.get_coefficient_index(rule)
            return rules.SlopeRuleSpec(
                index, rule.sign, rule.limit, rule.clear_level, rule.pending_duration_ns
            )
        case alerts.BiasRule():
            recovery_level = rule.clear or rule.above
            return rules.BiasRuleSpec(
                rule.above,
                recovery_level,
                rule.baseline,
                rule.over,
                rule.pending_duration_ns,
                time_zone,
            )
        case alerts.ResidualRule():
            return rules.ResidualRuleSpec(
                rule.above_sigma, rule.clear_level, rule.pending_duration_ns
            )
        case alerts.ChangeRule():
            return rules.ChangeRuleSpec(rule.rows_between_false_alarms, rule.min_size, time_zone)
        case alerts.CrossingRule():
            return _build_crossing_spec(rule, model)
        case alerts.SilenceRule():
            return rules.SilenceRuleSpec(rule.inactivity_timeout_ns)
