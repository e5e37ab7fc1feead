"""Validates TLS and SASL settings, and creates the TLS context."""

import contextlib
import ssl
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

SECURITY_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_PASSWORD_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_SASL_MECHANISMS = (*_PASSWORD_MECHANISMS, "OAUTHBEARER", "GSSAPI", "AWS_MSK_IAM")
_CREDENTIAL_KEYS = ("sasl_plain_username", "sasl_plain_password")
_FILE_KEYS = ("ssl_cafile", "ssl_certfile", "ssl_keyfile", "ssl_crlfile")
_PROXY_SCHEMES = ("socks5://", "socks5h://", "http://")

ClientSettings = Mapping[str, Any]


def validate_security_settings(client: ClientSettings) -> None:
    """Raise ValueError if `client` is invalid. Messages include keys and paths, never secrets."""
    protocol = client.get("security_protocol", "PLAINTEXT")
    if protocol not in SECURITY_PROTOCOLS:
        raise ValueError(f"security_protocol must be one of {', '.join(SECURITY_PROTOCOLS)}")
    for key in (*_CREDENTIAL_KEYS, *_FILE_KEYS, "ssl_password", "ssl_ciphers"):
        if not isinstance(client.get(key), str | None):
            raise ValueError(f"{key} must be text; put it in quotes")
    for key in ("proxy_url", "socks5_proxy"):
        if key in client and not str(client[key]).startswith(_PROXY_SCHEMES):
            raise ValueError(f"{key} must start with {' or '.join(_PROXY_SCHEMES)}")
    if "SASL" in protocol:
        _validate_sasl_settings(client)
    if "SSL" in protocol:
        create_tls_context(client)


def _validate_sasl_settings(client: ClientSettings) -> None:
    mechanism = client.get("sasl_mechanism")
    if mechanism not in _SASL_MECHANISMS:
        raise ValueError(f"sasl_mechanism must be one of {', '.join(_SASL_MECHANISMS)}")
    if mechanism == "AWS_MSK_IAM" and client["security_protocol"] != "SASL_SSL":
        raise ValueError("AWS_MSK_IAM needs security_protocol SASL_SSL")
    for key in _CREDENTIAL_KEYS if mechanism in _PASSWORD_MECHANISMS else ():
        if not client.get(key):
            raise ValueError(f"{mechanism} needs {key}, which is missing or empty")


def create_tls_context(client: ClientSettings) -> ssl.SSLContext:
    """Create a context, rereading the files so that new connections use renewed certificates."""
    # Not create_default_context, which rejects the CA certificates that keytool generates.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = client.get("ssl_check_hostname", True)
    for key in _FILE_KEYS:
        if path := client.get(key):
            _require_readable_file(key, path)
    if ca_path := client.get("ssl_cafile"):
        with _translate_ssl_error(f"ssl_cafile: {ca_path} holds no certificate in PEM form"):
            context.load_verify_locations(ca_path)
    else:
        context.load_default_certs()
    if crl_path := client.get("ssl_crlfile"):
        with _translate_ssl_error(f"ssl_crlfile: {crl_path} holds no revocation list in PEM form"):
            context.load_verify_locations(crl_path)
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    if ciphers := client.get("ssl_ciphers"):
        with _translate_ssl_error("ssl_ciphers names no cipher that OpenSSL has"):
            context.set_ciphers(ciphers)
    if certificate_path := client.get("ssl_certfile"):
        _load_client_certificate(
            context, certificate_path, client.get("ssl_keyfile"), client.get("ssl_password")
        )
    elif client.get("ssl_keyfile"):
        raise ValueError("ssl_keyfile needs ssl_certfile")
    return context


def _require_readable_file(key: str, path: str) -> None:
    if "-----BEGIN" in path or "\n" in path:
        raise ValueError(f"{key} takes the path of a file, not its content")
    try:
        Path(path).open("rb").close()
    except OSError as error:
        raise ValueError(f"{key}: cannot read {path}: {error.strerror}") from None


def _load_client_certificate(
    context: ssl.SSLContext, certificate_path: str, key_path: str | None, password: str | None
) -> None:
    key_path, is_encrypted = key_path or certificate_path, False

    # Without a callback, OpenSSL would prompt on the terminal.
    def get_password() -> str:
        nonlocal is_encrypted
        is_encrypted = True
        return password or ""

    try:
        context.load_cert_chain(certificate_path, key_path, get_password)
    except ssl.SSLError as error:
        if error.reason == "KEY_VALUES_MISMATCH":
            message = f"the key in {key_path} is not that of the certificate in {certificate_path}"
        elif is_encrypted:
            message = (
                f"ssl_password is {'wrong' if password else 'needed'} for the key in {key_path}"
            )
        else:
            message = (
                f"expected a certificate in {certificate_path} "
                f"and its key in {key_path}, in PEM form"
            )
        raise ValueError(message) from None


@contextlib.contextmanager
def _translate_ssl_error(message: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLError:
        raise ValueError(message) from None
