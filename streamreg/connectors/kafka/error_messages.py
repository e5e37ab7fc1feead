"""Builds the messages for failed connections and rejected requests."""

import re
import ssl
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from kafka import errors

_HOST_MISMATCH_CODES = (62, 64)  # OpenSSL's codes for a host name and an IP address
_UNKNOWN_ISSUER_CODES = (2, 18, 19, 20, 21)
_TLS_ALERT_PATTERN = re.compile(r"Invalid frame length: 3525\d{5}")  # 0x150303.., read as a length
_LOGIN_HINTS = {
    "OAUTHBEARER": "that it accepts the token's issuer, audience and scope, and the extensions",
    "AWS_MSK_IAM": "the region, and that the IAM policy allows kafka-cluster:Connect",
}


class ConnectionStage(IntEnum):
    """The stage at which a connection failed. A later stage is more informative."""

    UNREACHABLE = 0
    DROPPED = 1
    TLS_REJECTED = 2
    LOGIN_REJECTED = 3


class ConnectionFailure(NamedTuple):
    stage: ConnectionStage
    cause: str


def classify_connection_error(error: Exception, settings: Mapping[str, Any]) -> ConnectionFailure:
    """Return the stage and likely cause of `error`, given the client's `settings`."""
    # kafka-python wraps socket errors.
    root_error = error.args[0] if error.args and isinstance(error.args[0], Exception) else error
    if cause := _describe_login_failure(root_error, settings):
        return ConnectionFailure(ConnectionStage.LOGIN_REJECTED, cause)
    if cause := _describe_tls_failure(root_error, settings):
        return ConnectionFailure(ConnectionStage.TLS_REJECTED, cause)
    if isinstance(root_error, ConnectionResetError | BrokenPipeError | ssl.SSLError):
        protocol = settings["security_protocol"]
        cause = f"it closed the connection; is security_protocol {protocol} right for this port"
        if "SSL" in protocol:
            cause += ", and does it need another ssl_certfile"
        return ConnectionFailure(ConnectionStage.DROPPED, f"{cause}?")
    if isinstance(root_error, errors.KafkaTimeoutError | errors.RequestTimedOutError):
        return ConnectionFailure(ConnectionStage.UNREACHABLE, "no response")
    if isinstance(root_error, errors.KafkaConnectionError):
        return ConnectionFailure(
            ConnectionStage.UNREACHABLE,
            "unknown host" if "DNS" in str(root_error) else "no response",
        )
    return ConnectionFailure(ConnectionStage.DROPPED, summarize_error(root_error))


def describe_missing_acl(error: Exception) -> str:
    """Return a message that names the ACL that an authorization `error` implies."""
    resource = error.args[0] if error.args else ""
    names = ", ".join(sorted(resource)) if isinstance(resource, set) else str(resource)
    if isinstance(error, errors.TopicAuthorizationFailedError):
        return f"an ACL on Topic {names} is missing"
    if isinstance(error, errors.GroupAuthorizationFailedError):
        return "Kafka's ACLs must allow Read on the Group that has the service's name"
    if isinstance(error, errors.TransactionalIdAuthorizationFailedError):
        return "Kafka's ACLs must allow Write on each TransactionalId <name>-<number>"
    return summarize_error(error)


def summarize_error(error: Exception) -> str:
    """Return the first line of `error`, truncated: some contain a whole request and response."""
    return str(error).partition("\n")[0][:300]


def _describe_login_failure(error: Exception, settings: Mapping[str, Any]) -> str | None:
    mechanism = settings.get("sasl_mechanism")
    if isinstance(error, errors.SaslAuthenticationFailedError):
        hint = _LOGIN_HINTS.get(str(mechanism), "the user name and the password")
        return f"it refused the {mechanism} login; check {hint}"
    if isinstance(error, errors.UnsupportedSaslMechanismError):
        return f"it does not offer the sasl_mechanism {mechanism}"
    if isinstance(error, errors.IllegalSaslStateError):
        return "this port does not use SASL; check security_protocol"
    return None


def _describe_tls_failure(error: Exception, settings: Mapping[str, Any]) -> str | None:
    if isinstance(error, ssl.SSLCertVerificationError):
        reason = error.verify_message.rstrip(".")
        if error.verify_code in _HOST_MISMATCH_CODES:
            return f"its certificate is for another host ({reason})"
        if error.verify_code in _UNKNOWN_ISSUER_CODES:
            return f"its certificate is not trusted ({reason}); name its issuer in ssl_cafile"
        return f"its certificate is not valid ({reason})"
    if isinstance(error, ssl.SSLError) and re.search(
        "ALERT.*(CERTIFICATE|_CA)", error.reason or ""
    ):
        if settings["ssl_certfile"]:
            return f"it refused the client certificate in {settings['ssl_certfile']}"
        return "it needs a client certificate; set ssl_certfile and ssl_keyfile"
    if _TLS_ALERT_PATTERN.search(str(error)) and "SSL" not in settings["security_protocol"]:
        return "this port uses TLS; set security_protocol to SSL or SASL_SSL"
    return None
