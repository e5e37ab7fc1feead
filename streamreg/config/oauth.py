"""The `kafka.oauth` section."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from streamreg.config.base import NonEmptyString, Section
from streamreg.config.security import create_tls_context


class OAuthConfig(Section):
    """The client credentials for [`sasl_mechanism: OAUTHBEARER`](security.md#oauth)."""

    token_url: str
    """The token endpoint of the authorization server."""
    client_id: NonEmptyString
    """The id of the OAuth client."""
    client_secret: Annotated[SecretStr, Field(min_length=1)]
    """The client secret. Use a [secret reference](security.md#secrets)."""
    scope: NonEmptyString | None = None
    """The scopes to request, separated by spaces."""
    audience: NonEmptyString | None = None
    """The `audience` parameter, which some servers require."""
    extensions: dict[str, str] = Field(default_factory=dict)
    """SASL extensions for the broker, such as `logicalCluster` and `identityPoolId`."""
    ssl_cafile: NonEmptyString | None = None
    """A file of CA certificates to trust for `token_url`, instead of the system's."""

    def __hash__(self) -> int:  # The generated one fails on `extensions`.
        return hash((self.token_url, self.client_id))

    @field_validator("token_url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        # Errors quote the URL, so it must hold no password.
        if not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s@]*)?", url) or not urlsplit(url).hostname:
            raise ValueError("must be an http:// or https:// URL with no user name or password")
        return url

    @field_validator("extensions")
    @classmethod
    def _validate_extensions(cls, extensions: dict[str, str]) -> dict[str, str]:
        for name, value in extensions.items():  # The grammar is that of RFC 7628, section 3.1.
            if name == "auth" or not re.fullmatch("[A-Za-z]+", name):
                raise ValueError(f"the name {name!r} must be letters only, and not 'auth'")
            if not re.fullmatch("[ -~]+", value):
                raise ValueError(f"the value of {name} must be printable ASCII")
        return extensions

    @field_validator("ssl_cafile")
    @classmethod
    def _validate_ca_file(cls, path: str | None) -> str | None:
        if path:
            create_tls_context({"ssl_cafile": path})
        return path
