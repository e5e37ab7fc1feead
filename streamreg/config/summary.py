"""The settings that affect results, which the instances of a service compare. None is a secret."""

import hashlib
from typing import Any

import msgspec

from streamreg.config.base import format_duration_setting
from streamreg.config.models import ModelConfig
from streamreg.config.root import Config
from streamreg.windows.spec import WindowSpec

_INSTANCE_INPUT_SETTINGS = {"schema_registry", "memory_limit_megabytes"}  # may differ
# Earlier releases lack these settings, and must agree with this one during a rolling upgrade.
_NEWER_DEFAULTS = (("scores", False), ("format", "json"))


class ConfigSummary(msgspec.Struct, frozen=True):
    """A configuration without its connection, HTTP and `notify` settings, as JSON values."""

    input: dict[str, Any] = {}
    models: dict[str, dict[str, Any]] = {}
    output: dict[str, Any] = {}
    state_defining_settings: dict[str, dict[str, str]] = {}  # by model

    @property
    def topics(self) -> set[str]:
        return set(self.input.get("topics", ()))

    @property
    def rules(self) -> set[tuple[str, str]]:
        """The model and name of each alert rule."""
        return {(name, rule) for name, model in self.models.items() for rule in model["alerts"]}

    def compute_fingerprint(self) -> str:
        """Return a hash that does not depend on the order of keys."""
        return hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()[:16]


def summarize_config(config: Config) -> ConfigSummary:
    """Return the summary of `config`. Equivalent spellings of a setting give the same one."""
    input_settings = config.input.model_dump(
        mode="json", exclude=_INSTANCE_INPUT_SETTINGS, exclude_none=True
    )
    return ConfigSummary(
        input_settings | {"topics": sorted(config.input.topics)},
        {name: _summarize_model(model) for name, model in config.models.items()},
        _omit_newer_defaults(config.output.model_dump(mode="json", exclude_none=True)),
        {name: config.get_state_defining_settings(name) for name in config.models},
    )


def format_window(window: WindowSpec) -> str:
    """Format `window` as in config.yaml."""
    if window.kind == "cumulative":
        return "none"
    length = format_duration_setting(window.length) if window.needs_time else window.length
    step = f", step: {format_duration_setting(window.step_ns)}" if window.step_ns else ""
    return f"{{{window.kind}: {length}{step}}}"


def _summarize_model(model: ModelConfig) -> dict[str, Any]:
    parsed = {"formula": model.formula.canonical_text, "window": format_window(model.window)}
    if model.where:
        parsed["where"] = model.where.canonical_text
    excluded = {*parsed, "levels"}  # The formula's text has them.
    settings = model.model_dump(mode="json", by_alias=True, exclude=excluded, exclude_none=True)
    return parsed | _omit_newer_defaults(settings)


def _omit_newer_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if (key, value) not in _NEWER_DEFAULTS}
