"""The `kafka` section, and the validation of topic names."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from streamreg.config.base import OneOrMany, Section
from streamreg.config.oauth import OAuthConfig
from streamreg.config.security import validate_security_settings
from streamreg.config.topics import TopicsConfig


def _validate_topic_name(name: str) -> str:
    # Kafka allows 249 characters; internal topics add a suffix to the service's name.
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,230}", name) or name in (".", ".."):
        raise ValueError(f"{name!r} must be up to 230 letters, digits, '.', '_' and '-'")
    return name


TopicName = Annotated[str, AfterValidator(_validate_topic_name)]


class KafkaConfig(Section):
    bootstrap_servers: Annotated[tuple[str, ...], OneOrMany, Field(min_length=1)]
    """Brokers as `host:port`, in a list or separated by commas."""
    client: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Client settings, such as [TLS and SASL](security.md), under kafka-python's names. Settings
    that exactly-once processing depends on cannot be changed."""
    oauth: OAuthConfig | None = None
    topics: TopicsConfig = Field(default_factory=TopicsConfig)

    @field_validator("bootstrap_servers")
    @classmethod
    def _parse_addresses(cls, servers: tuple[str, ...]) -> tuple[str, ...]:
        addresses = tuple(address.strip() for entry in servers for address in entry.split(","))
        for address in addresses:
            match = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\])(?::(\d+))?", address)
            if not match or int(match[1] or 0) > 65535:
                raise ValueError("write each broker as host:port, such as localhost:9092")
        return addresses

    @field_validator("client")
    @classmethod
    def _validate_security_settings(cls, client: dict[str, Any]) -> dict[str, Any]:
        validate_security_settings(client)
        return client

    @model_validator(mode="after")
    def _validate_oauth(self) -> Self:
        uses_oauth = self.client.get("sasl_mechanism") == "OAUTHBEARER"
        if uses_oauth and not self.oauth:
            raise ValueError(
                "OAUTHBEARER needs kafka.oauth, with token_url, client_id and client_secret"
            )
        if self.oauth and not uses_oauth:
            raise ValueError("oauth has no effect unless client.sasl_mechanism is OAUTHBEARER")
        return self
