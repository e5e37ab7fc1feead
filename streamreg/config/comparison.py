"""Compares two configurations of one service. In a description, the first is "here"."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from streamreg.config.base import format_duration_setting
from streamreg.config.summary import ConfigSummary, format_window
from streamreg.state.setting_changes import narrow_change
from streamreg.windows.spec import WindowSpec

_MAX_VALUE_LENGTH = 200


def is_extension(config: ConfigSummary, base: ConfigSummary) -> bool:
    """Return whether `config` adds models or topics to those of `base`, or else alert rules."""
    parts, base_parts = _get_models_and_topics(config), _get_models_and_topics(base)
    return parts > base_parts or (parts == base_parts and config.rules > base.rules)


def list_conflicts(config: ConfigSummary, other: ConfigSummary) -> list[str]:
    """Describe each reason why neither configuration can process the input for both."""
    conflicts = [
        f"model {model!r} has {setting} {value} here and {other_value} there"
        for model, settings in config.state_defining_settings.items()
        if (other_settings := other.state_defining_settings.get(model))
        for setting, value, other_value in iter_changed_settings(
            {key: value for key, value in settings.items() if key in other_settings}, other_settings
        )
    ]
    parts, other_parts = _get_models_and_topics(config), _get_models_and_topics(other)
    if parts - other_parts and other_parts - parts:
        conflicts += [f"{part} is only here" for part in sorted(parts - other_parts)]
        conflicts += [f"{part} is only there" for part in sorted(other_parts - parts)]
    return conflicts


def list_differences(config: ConfigSummary, other: ConfigSummary) -> list[str]:
    """Describe each setting that differs."""
    return [
        difference
        for section in ("models", "input", "output")
        for difference in _iter_differences(
            section, getattr(config, section), getattr(other, section)
        )
    ]


def iter_changed_settings(
    settings: Mapping[str, str], other: Mapping[str, str]
) -> Iterator[tuple[str, str, str]]:
    """Yield each state-defining setting that `other` does not match, and both values formatted."""
    for setting, value in settings.items():
        if (other_value := other.get(setting, "")) != value:
            name, part, other_part = narrow_change(setting, value, other_value)
            yield name, _format_stored(name, part), _format_stored(name, other_part)


def _get_models_and_topics(config: ConfigSummary) -> set[str]:
    return {f"model {name!r}" for name in config.models} | {
        f"input topic {name!r}" for name in config.topics
    }


def _iter_differences(path: str, value: Any, other: Any) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(other, dict):
        for key in value | other:
            yield from _iter_differences(f"{path}.{key}", value.get(key), other.get(key))
    elif isinstance(value, dict) and other is None:
        yield f"{path} is only here"
    elif isinstance(other, dict) and value is None:
        yield f"{path} is only there"
    elif (encoded := _encode_value(value)) != (other_encoded := _encode_value(other)):
        here, there = (textwrap.shorten(x, _MAX_VALUE_LENGTH) for x in (encoded, other_encoded))
        yield f"{path} is {here} here and {there} there"


def _encode_value(value: Any) -> str:
    """Values are compared as JSON, like fingerprints: in Python, `True` equals 1."""
    if value is None:
        return "unset"
    return msgspec.json.format(msgspec.json.encode(value, order="sorted").decode(), indent=0)


def _format_stored(setting: str, value: str) -> str:
    """State-defining settings store their durations in nanoseconds."""
    if not value:
        return "unset"
    if setting == "window":
        kind, length, step_ns, *_ = [*value.split(), "0", "0"]
        return format_window(WindowSpec(kind, int(length), int(step_ns)))
    return format_duration_setting(int(value)) if setting == "input.pair_within" else repr(value)
