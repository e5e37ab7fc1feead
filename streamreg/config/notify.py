"""The `notify` section. Its URLs are secrets, so no error quotes any part of an entry."""

import hashlib
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from streamreg.config.base import OneOrMany, Section

# The positions of all receivers must fit in the metadata of one committed offset.
MAX_RECEIVER_COUNT = 16


def is_http_url(text: str) -> bool:
    """Return whether `text` is an absolute http or https URL with a valid host and port."""
    try:
        parts = urlsplit(text)
        has_authority = bool((parts.hostname or "").encode("idna")) and parts.port != 0
    except ValueError:
        return False
    is_one_word = text.isprintable() and not re.search(r"\s", text)
    return parts.scheme in ("http", "https") and has_authority and is_one_word


class ReceiverConfig(Section):
    """A [receiver of alerts](notifications.md). Each entry has one of these keys."""

    alertmanager: SecretStr | None = None
    """The base URL of an Alertmanager, such as `http://localhost:9093`."""
    webhook: SecretStr | None = None
    """A URL that gets a POST for each alert. Use a [secret reference](security.md#secrets)."""

    @property
    def kind(self) -> Literal["alertmanager", "webhook"]:
        return "alertmanager" if self.alertmanager else "webhook"

    @property
    def url(self) -> SecretStr:
        url = self.alertmanager or self.webhook
        assert url is not None
        return url

    def compute_fingerprint(self) -> str:
        """Return the key of its stored position. The password is left out, so it may change."""
        parts = urlsplit(self.url.get_secret_value())
        identity = self.kind, parts.username, parts.hostname, parts.port, parts.path, parts.query
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:12]

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        """Unlike the inherited validator, it names no key: YAML may have parsed a URL as one."""
        if isinstance(data, dict) and (len(data) != 1 or data.keys() - cls.model_fields.keys()):
            raise ValueError('write {alertmanager: "URL"} or {webhook: "URL"}')
        return data

    @field_validator("alertmanager", "webhook")
    @classmethod
    def _validate_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url is None:
            return None
        if not is_http_url(text := url.get_secret_value().strip()):
            raise ValueError(
                "must be an http:// or https:// URL, with any special character of its "
                "password percent-encoded"
            )
        return SecretStr(text)

    @model_validator(mode="after")
    def _require_url(self) -> Self:
        if not (self.alertmanager or self.webhook):
            raise ValueError("needs a URL")
        return self


def _reject_duplicates(receivers: tuple[ReceiverConfig, ...]) -> tuple[ReceiverConfig, ...]:
    fingerprints = [receiver.compute_fingerprint() for receiver in receivers]
    for index, fingerprint in enumerate(fingerprints):
        if (first_index := fingerprints.index(fingerprint)) < index:
            raise ValueError(f"entries {first_index} and {index} have the same URL")
    return receivers


Receivers = Annotated[
    tuple[ReceiverConfig, ...],
    Field(max_length=MAX_RECEIVER_COUNT),
    OneOrMany,
    AfterValidator(_reject_duplicates),
]
