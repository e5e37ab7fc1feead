"""Loads config.yaml, applies environment overrides, and formats validation errors."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from streamreg.config.base import Section
from streamreg.config.input import RegistryConfig
from streamreg.config.kafka import KafkaConfig
from streamreg.config.references import escape_references, expand_references
from streamreg.config.root import Config, ServiceConfig
from streamreg.core.errors import UsageError

_ENVIRONMENT_PREFIX = "STREAMREG_"
_SECRET_KEY_SUFFIXES = ("password", "secret", "token")
_MESSAGES_BY_ERROR_TYPE = {
    "missing": "is required",
    "too_short": "must not be empty",
    "model_type": "must be a mapping of keys to values",
    "union_tag_not_found": "needs `when`: slope, bias, residual, change, crossing or silence",
    "union_tag_invalid": "`when` must be slope, bias, residual, change, crossing or silence",
    "dict_type": "must be a mapping of keys to values",
}


class _Constructor(SafeConstructor):
    """Leaves dates as text, so that the setting that takes one reports an invalid one."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def load_config[C: Section](
    path: Path, config_type: type[C], environment: Mapping[str, str] = os.environ
) -> C:
    """Load and validate the YAML file at `path`. Raises UsageError if it is invalid."""
    try:
        settings = _parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise UsageError(f"cannot read the configuration {path}: {error.strerror}") from None
    if not isinstance(settings, dict):
        raise UsageError(f"{path}: expected settings such as `name:` and `models:`")
    _apply_overrides(settings, environment)
    if issubclass(config_type, ServiceConfig):
        _resolve_secrets(settings, environment)
    else:
        for key in ("http", "notify"):  # Unused, and their references need not be set.
            settings.pop(key, None)
    return _validate_section(config_type, settings, str(path))


def build_kafka_config(servers: str, environment: Mapping[str, str] = os.environ) -> KafkaConfig:
    """Return the Kafka settings for a command with no config file, with environment overrides."""
    settings: dict[str, Any] = {"kafka": {}}
    _apply_overrides(settings, environment)
    settings["kafka"] = expand_references(settings["kafka"], environment, "kafka")
    return _validate_section(
        KafkaConfig, settings["kafka"] | {"bootstrap_servers": servers}, "kafka"
    )


def build_registry_config(url: str, environment: Mapping[str, str] = os.environ) -> RegistryConfig:
    """Like `build_kafka_config`, for the schema registry at `url`."""
    settings: dict[str, Any] = {"input": {"schema_registry": {}}}
    _apply_overrides(settings, environment)
    key_path = "input.schema_registry"
    section = expand_references(settings["input"]["schema_registry"], environment, key_path)
    return _validate_section(RegistryConfig, section | {"url": url}, key_path)


def _validate_section[C: Section](section_type: type[C], settings: Any, source_name: str) -> C:
    try:
        return section_type.model_validate(settings)
    except ValidationError as error:
        messages = dict.fromkeys(map(_format_validation_error, error.errors()))
        raise UsageError(f"{source_name}: {'; '.join(messages)}") from None


def _parse_yaml(content: bytes | str, source_name: str) -> Any:
    parser = YAML(typ="safe", pure=True)
    parser.Constructor = _Constructor
    try:
        return parser.load(content)
    except MarkedYAMLError as error:
        # The library's own message quotes the line and its values, which may hold a password.
        message = re.sub(r" with value .*", "", str(error.problem), flags=re.DOTALL)
        if re.search("alias|tag|escape", message) and "duplicate key" not in message:
            message = "a value has a character that YAML reserves; put it in single quotes"
        raise UsageError(f"{source_name}, line {error.problem_mark.line + 1}: {message}") from None
    except YAMLError, RecursionError, ValueError:
        raise UsageError(f"{source_name} is not YAML text in UTF-8") from None


def _apply_overrides(settings: dict[str, Any], environment: Mapping[str, str]) -> None:
    """Update `settings` in place: STREAMREG_A__B sets the key b of the section a."""
    for variable, text in sorted(environment.items()):
        *sections, key = variable.removeprefix(_ENVIRONMENT_PREFIX).lower().split("__")
        # Kubernetes sets variables such as STREAMREG_PORT for a service of that name.
        if not variable.startswith(_ENVIRONMENT_PREFIX) or (
            not sections and key not in Config.model_fields
        ):
            continue
        target = settings
        for section in sections:
            name = _find_matching_key(section, target)
            if not isinstance(target.get(name), dict):
                target[name] = {}
            target = target[name]
        # YAML parsing would alter a password such as "a: b" or "0123".
        is_verbatim = key.endswith((*_SECRET_KEY_SUFFIXES, "username", "client_id", "servers"))
        text = escape_references(text) if key.endswith(_SECRET_KEY_SUFFIXES) else text
        target[_find_matching_key(key, target)] = (
            text if is_verbatim else _parse_yaml(text, variable)
        )


def _find_matching_key(key: str, section: dict[str, Any]) -> str:
    """Return the key of `section` that matches `key`, ignoring case and `-` versus `_`."""
    return next((name for name in section if str(name).lower().replace("-", "_") == key), key)


def _resolve_secrets(settings: dict[str, Any], environment: Mapping[str, str]) -> None:
    parents_by_key_path = {
        "kafka": settings,
        "http": settings,
        "notify": settings,
        "input.schema_registry": settings.get("input"),
    }
    for key_path, parent in parents_by_key_path.items():
        key = key_path.rpartition(".")[2]
        if isinstance(parent, dict) and key in parent:
            _reject_secret_in_key(parent[key], key_path)
            parent[key] = expand_references(parent[key], environment, key_path)


def _reject_secret_in_key(section: Any, key_path: str) -> None:
    """Reject `{password:x}` and `{password: x,y}`, in which YAML parses a secret as a key.

    The unknown-key error would otherwise print the secret.
    """
    previous_key = ""
    for key, value in section.items() if isinstance(section, dict) else ():
        if match := re.match(r"(\w+)[:= ]", str(key)):
            raise UsageError(f"{key_path}: write a colon and a space after {match[1]}")
        if value is None and previous_key.endswith(_SECRET_KEY_SUFFIXES):
            raise UsageError(
                f"{key_path}: a key with no value follows {previous_key}; put that in quotes"
            )
        _reject_secret_in_key(value, f"{key_path}.{key}")
        previous_key = str(key) if value is not None else ""


def _format_validation_error(error: ErrorDetails) -> str:
    key_path = ".".join(str(part) for part in error["loc"] if part != "[key]")
    message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    message = _MESSAGES_BY_ERROR_TYPE.get(error["type"], message)
    return f"{key_path}: {message}" if key_path else message
