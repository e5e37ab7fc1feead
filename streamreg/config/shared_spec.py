"""Builds the specs of `input.shared` from the configuration."""

from streamreg.config.root import Config
from streamreg.pipeline.screening.spec import ScreenSpec
from streamreg.pipeline.shared.reading_inputs import build_reading_inputs
from streamreg.pipeline.shared.spec import (
    MAX_HISTORY_BYTES,
    MAX_WAITING_BYTES,
    SharedInputSpec,
    SharedJoinSpec,
    SharedModelInput,
)


def build_shared_input_spec(config: Config) -> SharedInputSpec | None:
    """Return what the validator needs, or None without `input.shared`."""
    if (shared := config.input.shared) is None:
        return None
    get_path, inputs = config.input.resolve_path, map(config.get_model_inputs, config.models)
    models = {
        name: SharedModelInput(each.shared_fields, each.fields[-1])
        for name, each in zip(config.models, inputs, strict=True)
        if each.shared_fields
    }
    key_paths = tuple(map(get_path, shared.key))

    def list_other_paths(fields: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(path for path in map(get_path, fields) if path not in key_paths)

    own_series = tuple(field for name in models for field in config.get_series_fields(name))
    series_paths = list_other_paths(config.input.series) or list_other_paths(own_series)
    return SharedInputSpec(key_paths, series_paths, shared.fields, models)


def build_shared_join_spec(config: Config, model: str, screen: ScreenSpec) -> SharedJoinSpec | None:
    """Return what `model` needs, or None if it has no shared field. `screen` is the model's."""
    inputs, shared = config.get_model_inputs(model), config.input.shared
    if not (shared and inputs.shared_fields):
        return None
    screens = tuple(
        ScreenSpec(
            field_names=(name,),
            field_indices=(screen.field_indices[column],),
            lateness_ns=screen.lateness_ns,
            drops_duplicates=screen.drops_duplicates,
            uses_times=True,
            checks_times=screen.checks_times,
            checks_values=screen.checks_values
            and name not in (*inputs.condition_only_fields, *inputs.formula.key_fields),
            time_unit=screen.time_unit,
            has_optional_times=screen.has_optional_times,
            defers_warm_up=True,
            inputs=(reading_inputs := build_reading_inputs(inputs, name)),
            has_filtered_rows=reading_inputs is not None,
        )
        for column, name in enumerate(inputs.shared_fields)
    )
    field_counts = [len(config.list_shared_fields(name)) for name in config.models]
    return SharedJoinSpec(
        screens,
        shared.within,
        max_history_bytes=MAX_HISTORY_BYTES // sum(field_counts),
        max_waiting_bytes=MAX_WAITING_BYTES // sum(map(bool, field_counts)),
    )
