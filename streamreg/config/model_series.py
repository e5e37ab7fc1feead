"""Finds the models whose own `series` pools the rows of several devices."""

from collections.abc import Mapping

from streamreg.config.input import InputConfig
from streamreg.config.models import ModelConfig


def list_source_paths(settings: InputConfig, models: Mapping[str, ModelConfig]) -> tuple[str, ...]:
    """Return the paths that name a row's device: `input.series`, or else those of all models."""
    own_fields = sorted({field for model in models.values() for field in model.series or ()})
    return tuple(map(settings.resolve_path, settings.series or own_fields))


def list_pooled_paths(
    settings: InputConfig, models: Mapping[str, ModelConfig], name: str
) -> list[str]:
    """Return the paths that tell apart the devices in one series of the model `name`."""
    if (fields := models[name].series) is None:
        return []
    own_paths = set(map(settings.resolve_path, fields))
    return [path for path in list_source_paths(settings, models) if path not in own_paths]


def refuse_pooled_pairing(name: str, pooled_paths: list[str]) -> None:
    """Raise ValueError if the paired model `name` has `pooled_paths`."""
    if pooled_paths:
        paths = ", ".join(pooled_paths)
        raise ValueError(
            f"models.{name}.series: it pools rows that differ in {paths}, so input.pair_within "
            f"would join one device's response to another's predictor. Add {paths} to it, or use "
            "input.shared for a predictor that another device measures"
        )
