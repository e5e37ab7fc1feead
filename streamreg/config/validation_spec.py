"""Builds the validator's spec from the configuration."""

from streamreg.config.format_spec import build_format_spec, list_restart_fields
from streamreg.config.input import WILDCARD
from streamreg.config.model_series import list_source_paths
from streamreg.config.root import Config
from streamreg.config.shared_spec import build_shared_input_spec
from streamreg.pipeline.row_validator import ValidationPolicy
from streamreg.pipeline.validation_spec import (
    LongFormatSpec,
    ModelInputSpec,
    RowCondition,
    ValidationSpec,
)


def build_validation_spec(config: Config) -> ValidationSpec:
    """Return the spec for Kafka input, with the aliases of `input.fields` resolved to paths."""
    settings, get_path = config.input, config.input.resolve_path
    readings, has_pool = settings.readings, any(map(config.is_pooled, config.models))
    return ValidationSpec(
        format=build_format_spec(config),
        policy=ValidationPolicy(
            field_ranges=settings.ranges,
            field_sentinels={name: settings.get_sentinels(name) for name in config.used_fields},
            date_order=settings.date_order,
            time_unit=settings.time_unit,
            time_zone=settings.time_zone,
            max_ahead_ns=settings.max_ahead,
        ),
        models={
            name: ModelInputSpec(
                config.get_model_inputs(name),
                config.needs_time(name),
                model.restart.field if model.restart else None,
                tuple(map(get_path, config.get_series_fields(name))),
                config.passes_filtered_rows(name),
                config.defers_rejections(name),
            )
            for name, model in config.models.items()
        },
        field_paths={field: get_path(field) for field in config.reading_fields},
        key_fields=config.key_fields,
        spellings=config.find_spellings(),
        row_field_paths={field: get_path(field) for field in config.row_fields},
        series_paths=config.series_paths,
        source_paths=list_source_paths(settings, config.models) if has_pool else (),
        time_path=get_path(settings.time) if settings.time else None,
        conditions=tuple(
            RowCondition(
                get_path(name), tuple(v for v in values if v != WILDCARD), WILDCARD in values
            )
            for name, values in settings.where.items()
        ),
        long_format=(
            LongFormatSpec(get_path(readings.name), get_path(readings.value)) if readings else None
        ),
        is_pairing_enabled=settings.pair_within is not None,
        is_tabular=settings.format == "csv",
        restart_paths={field: get_path(field) for field in list_restart_fields(config)},
        shared=build_shared_input_spec(config),
    )
