"""Access control and security headers."""

import hmac
import re

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamreg.config.http import HttpConfig, is_loopback

_PROBE_PATHS = ("/healthz", "/readyz", "/readyz/queries")
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_SECURITY_HEADERS = [
    (b"content-security-policy", _CONTENT_SECURITY_POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


class AccessMiddleware:
    """ASGI middleware that requires the bearer token or, without one, a loopback Host header."""

    def __init__(self, app: ASGIApp, config: HttpConfig) -> None:
        self._app, self._config = app, config

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_security_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        await (self._check_access(scope) or self._app)(scope, receive, send_with_security_headers)

    def _check_access(self, scope: Scope) -> Response | None:
        """Return the error response, or None if the request is allowed."""
        path, headers, token = scope["path"], Headers(scope=scope), self._config.token
        if path in _PROBE_PATHS or self._config.open:
            return None
        if token is None:
            # DNS rebinding can resolve a foreign name to loopback, but cannot change the header.
            if is_loopback(re.sub(r":\d*$", "", headers.get("host", "")).strip("[]")):
                return None
            detail = (
                "the Host header must be localhost or a loopback address; "
                "behind a proxy, set http.token or http.open"
            )
            return JSONResponse({"detail": detail}, 403)
        # The dashboard's files hold no data, and must load to ask for the token.
        if path == "/" or path.startswith("/static/"):
            return None
        scheme, _, request_token = headers.get("authorization", "").partition(" ")
        is_token_valid = hmac.compare_digest(
            request_token.strip().encode(), token.get_secret_value().encode()
        )
        if is_token_valid and scheme.lower() == "bearer":
            return None
        detail = "send http.token in the header `Authorization: Bearer <token>`"
        return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
