"""Obtains access tokens for SASL OAUTHBEARER, with the client credentials grant of RFC 6749."""

import base64
import functools
import logging
import re
import threading
import time
from typing import Annotated, NamedTuple
from urllib.parse import quote_plus

import msgspec
from kafka import errors
from kafka.net.sasl.oauth import AbstractTokenProvider
lazy import httpx2

from streamreg.config.oauth import OAuthConfig
from streamreg.config.security import create_tls_context

log = logging.getLogger(__name__)

REQUEST_TIMEOUT_SECONDS = 10.0
# A client's network thread also sends its heartbeats.
_NETWORK_THREAD_WAIT_SECONDS = 1.0
_RETRY_BACKOFF_SECONDS = 1.0
_DEFAULT_LIFETIME_SECONDS = 60.0  # of a token that states none
# Clients reauthenticate after 85% of a token's lifetime, and must get a new token then.
_REFRESH_FRACTION = 0.5
# A broker refuses a token that has expired by its own clock, which would stop the service.
_EXPIRY_MARGIN_FRACTION, _MAX_EXPIRY_MARGIN_SECONDS = 0.25, 30.0
# Nothing else of an error response is shown, since it may repeat the secret.
_ERROR_CODE_PATTERN = re.compile(
    r'"error"\s*:\s*"(invalid_(?:client|grant|request|scope)|unauthorized_client'
    r'|unsupported_grant_type|access_denied)"'
)


class TokenUnavailableError(errors.KafkaConnectionError):  # type: ignore[misc]
    """The token endpoint failed, and may recover."""


class TokenRefusedError(errors.SaslAuthenticationFailedError):  # type: ignore[misc]
    """The token endpoint refused the client's credentials or scope."""


class _TokenResponse(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")]
    expires_in: float | None = None


class _JwtClaims(msgspec.Struct):
    exp: float


class _Token(NamedTuple):
    value: str
    refresh_time: float  # in Unix seconds, since a token also expires while the host is suspended
    expiry_time: float


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Caches a token, and refreshes it on demand in a background thread. It is thread-safe."""

    def __init__(self, config: OAuthConfig) -> None:
        self._config, self._lock = config, threading.Lock()
        self._token = _Token("", 0, 0)
        self._failure: tuple[type[Exception], str] | None = None  # of the last refresh
        self._refresh_thread: threading.Thread | None = None
        self._refresh_start_seconds = self._next_attempt_seconds = 0.0

    def token(self, timeout_seconds: float = _NETWORK_THREAD_WAIT_SECONDS) -> str:
        """Return an unexpired token, or raise `TokenUnavailableError` or `TokenRefusedError`.

        It blocks only during the first `timeout_seconds` of a refresh.
        """
        if time.time() >= self._token.refresh_time:
            thread = self._start_refresh()
            thread.join(self._refresh_start_seconds + timeout_seconds - time.monotonic())
        if time.time() < (token := self._token).expiry_time:
            return token.value
        error_class, cause = self._failure or (TokenUnavailableError, "no response")
        raise error_class(self._describe_failure(cause))

    def extensions(self) -> dict[str, str]:
        return self._config.extensions

    def _start_refresh(self) -> threading.Thread:
        """Return the refresh thread, which is new unless one is running or has just ended."""
        with self._lock:
            thread, now_seconds = self._refresh_thread, time.monotonic()
            if not thread or (not thread.is_alive() and now_seconds >= self._next_attempt_seconds):
                thread = threading.Thread(target=self._refresh_token, name="oauth", daemon=True)
                self._refresh_thread, self._refresh_start_seconds = thread, now_seconds
                thread.start()
            return thread

    def _refresh_token(self) -> None:
        try:
            token = _request_token(self._config)
        except (TokenUnavailableError, TokenRefusedError) as error:
            if self._token.value and not self._failure:  # At startup the caller reports it.
                log.warning("%s; retrying", self._describe_failure(error.args[0]))
            self._failure = type(error), error.args[0]
            self._next_attempt_seconds = time.monotonic() + _RETRY_BACKOFF_SECONDS
        else:
            if self._token.value and self._failure:
                log.info("%s issues tokens again", self._config.token_url)
            self._token, self._failure = token, None

    def _describe_failure(self, cause: str) -> str:
        return f"cannot get an OAuth token from {self._config.token_url}: {cause}"


@functools.cache
def get_token_provider(config: OAuthConfig) -> TokenProvider:
    """Return the provider that all clients of this process share."""
    return TokenProvider(config)


def _request_token(config: OAuthConfig) -> _Token:
    form = {"grant_type": "client_credentials", "scope": config.scope, "audience": config.audience}
    request_time = time.time()
    try:
        response = httpx2.post(
            config.token_url,
            data={key: value for key, value in form.items() if value},
            # RFC 6749, section 2.3.1, encodes both before HTTP Basic does.
            auth=(
                quote_plus(config.client_id),
                quote_plus(config.client_secret.get_secret_value()),
            ),
            verify=create_tls_context({"ssl_cafile": config.ssl_cafile}),
            timeout=REQUEST_TIMEOUT_SECONDS,
        )
    except httpx2.ProtocolError:  # Its message may quote the response.
        raise TokenUnavailableError("it closed the connection, or does not use HTTP") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        raise TokenUnavailableError(str(error) or type(error).__name__) from None
    if response.status_code in (400, 401):
        match = _ERROR_CODE_PATTERN.search(response.text)
        raise TokenRefusedError(
            f"it refused the request ({match[1] if match else f'HTTP {response.status_code}'}); "
            "check client_id, client_secret and scope in kafka.oauth"
        )
    if not response.is_success:
        raise TokenUnavailableError(f"it returned HTTP {response.status_code}")
    try:
        # Not strict, since some servers send expires_in as a string.
        body = msgspec.json.decode(response.content, type=_TokenResponse, strict=False)
    except ValueError:
        raise TokenUnavailableError("its response is not JSON with an access_token") from None
    lifetime_seconds = _compute_lifetime_seconds(body, request_time)
    margin_seconds = min(_EXPIRY_MARGIN_FRACTION * lifetime_seconds, _MAX_EXPIRY_MARGIN_SECONDS)
    return _Token(
        body.access_token,
        request_time + _REFRESH_FRACTION * lifetime_seconds,
        request_time + lifetime_seconds - margin_seconds,
    )


def _compute_lifetime_seconds(body: _TokenResponse, request_time: float) -> float:
    """Return the lesser of `expires_in` and the time until a JWT's `exp`, where they are given."""
    lifetimes = [body.expires_in or 0]
    try:
        payload = base64.urlsafe_b64decode(body.access_token.split(".")[1] + "==")
        lifetimes.append(msgspec.json.decode(payload, type=_JwtClaims).exp - request_time)
    except IndexError, ValueError:
        pass  # The token is opaque.
    return min((each for each in lifetimes if each > 0), default=_DEFAULT_LIFETIME_SECONDS)
