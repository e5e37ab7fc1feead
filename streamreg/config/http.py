"""The `http` section."""

import ipaddress
import re
from typing import Annotated, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from streamreg.config.base import Section
from streamreg.config.notify import is_http_url


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class HttpConfig(Section):
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8080
    """The port to listen on. 0 selects a free port, which is logged."""
    token: SecretStr | None = None
    """The token that requests must send as `Authorization: Bearer`."""
    open: bool = False
    """Disables authentication: any client that can reach the port can read everything."""
    recent_megabytes: Annotated[int, Field(ge=0, le=16_384)] = 16
    """The memory limit of the dashboard's recent points, across all series."""
    max_exported_series: Annotated[int, Field(ge=0, le=1_000_000)] = 20_000
    """The maximum number of series of each model in
    [`/metrics/fits`](monitoring.md#fit-metrics)."""
    external_url: str | None = None
    """The dashboard's URL, for links in [notifications](notifications.md). By default it is built
    from `host` and `port`, with this machine's name in place of `0.0.0.0`."""

    @field_validator("external_url")
    @classmethod
    def _validate_external_url(cls, url: str | None) -> str | None:
        if url is not None and (not is_http_url(url) or re.search(r"[@#?<>|]", url)):
            raise ValueError("must be an http:// or https:// URL with no user, query or fragment")
        return url

    def get_local_url(self, port: int) -> str:
        """Return the URL at which a local client reaches the server listening on `port`."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://{f'[{host}]' if ':' in host else host}:{port}"

    @field_validator("token")
    @classmethod
    def _validate_token(cls, token: SecretStr | None) -> SecretStr | None:
        if token is None:
            return None
        text = token.get_secret_value().strip()  # A secret read from a file ends in a newline.
        if not re.fullmatch(r"[!-~]+", text):
            raise ValueError("must be printable ASCII with no spaces, and not empty")
        return SecretStr(text)

    @model_validator(mode="after")
    def _require_explicit_access(self) -> Self:
        if self.token and self.open:
            raise ValueError("set http.token or http.open, not both")
        if not (is_loopback(self.host) or self.token or self.open):
            raise ValueError(
                f"other machines can reach {self.host!r}: set http.token, "
                "or `http.open: true` to answer anyone"
            )
        return self
