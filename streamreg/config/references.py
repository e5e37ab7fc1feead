"""Expands `${VARIABLE}` and `${file:PATH}`, which keep secrets out of config.yaml."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streamreg.core.errors import UsageError

_REFERENCE_PATTERN = r"\$\{(?:(?P<variable>\w+)|file:(?P<path>[^{}\0]+))\}"
_ESCAPED_PREFIX = "$${"
_MAX_FILE_BYTES = 2**16


def expand_references(value: Any, environment: Mapping[str, str], key_path: str) -> Any:
    """Return `value` with the references in all nested strings expanded, non-recursively.

    `key_path` locates `value` in the configuration, for error messages.
    """

    def resolve_reference(match: re.Match[str]) -> str:
        if match[0] == _ESCAPED_PREFIX:
            return "${"
        if match["path"]:
            return _read_secret_file(Path(match["path"]), key_path)
        # If left unexpanded, a mistyped reference would become a guessable token.
        if not match["variable"]:
            raise UsageError(
                f"{key_path}: write ${{VARIABLE}}, ${{file:PATH}}, or $${{ for a plain ${{"
            )
        if match["variable"] not in environment:
            raise UsageError(f"{key_path} uses {match[0]}, which is not set")
        return environment[match["variable"]]

    if isinstance(value, dict):
        return {
            key: expand_references(item, environment, f"{key_path}.{key}")
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [expand_references(item, environment, key_path) for item in value]
    if isinstance(value, str):
        return re.sub(rf"{_REFERENCE_PATTERN}|\$?\$\{{", resolve_reference, value)
    return value


def escape_references(secret: str) -> str:
    """Escape `secret` so that it expands to itself, unless it is exactly one reference."""
    return (
        secret
        if re.fullmatch(_REFERENCE_PATTERN, secret)
        else secret.replace("${", _ESCAPED_PREFIX)
    )


def _read_secret_file(path: Path, key_path: str) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise UsageError(f"{key_path}: {path} is larger than {_MAX_FILE_BYTES // 1024} KiB")
        return content.decode("utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise UsageError(f"{key_path}: cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{key_path}: {path} is not text in UTF-8") from None
