"""SASL OAUTHBEARER on a real broker, with tokens from a mock endpoint."""

import json
import ssl
import time
from types import SimpleNamespace

import pytest

from streamreg.config.loading import build_kafka_config
from streamreg.config.oauth import OAuthConfig
from streamreg.connectors.kafka import oauth
from streamreg.core.errors import UsageError
from streamreg.tools.ports import reserve_port
from tests.support.deployment import wait_until
from tests.support.samples import assert_fits_sample_points, encode_sample_messages
from tests.support.token_endpoint import MockTokenEndpoint, encode_jwt


@pytest.fixture
def endpoint():
    with MockTokenEndpoint() as mock_endpoint:
        yield mock_endpoint


@pytest.fixture
def clock(monkeypatch):
    """Replaces the provider's clocks. Advance `seconds` by hand."""
    clock = SimpleNamespace(seconds=time.time())
    clock.time = clock.monotonic = lambda: clock.seconds
    monkeypatch.setattr(oauth, "time", clock)
    return clock


def use_oauth(deployment, broker, endpoint, **overrides):
    deployment.settings["kafka"] = broker.build_kafka_section(
        "TLSLOGIN", "OAUTHBEARER", sasl_plain_username=None, sasl_plain_password=None
    ) | {"oauth": endpoint.build_oauth_section(**overrides)}


def create_provider(endpoint, **overrides):
    return oauth.TokenProvider(OAuthConfig(**endpoint.build_oauth_section(**overrides)))


def test_the_service_outlives_its_tokens_and_an_endpoint_outage(
    secure_broker, deployment, endpoint
):
    endpoint.lifetime_seconds = 4
    use_oauth(deployment, secure_broker, endpoint)
    instance = deployment.start().wait_for_phase()
    token_count = len(endpoint.tokens)
    wait_until(lambda: len(endpoint.tokens) >= token_count + 2)
    deployment.send_messages(encode_sample_messages(s="a"))
    assert_fits_sample_points(instance.wait_for_snapshot("a", 5))
    assert "WARNING" not in instance.log

    endpoint.response = 503, {}
    wait_until(lambda: "HTTP 503" in instance.log)
    time.sleep(endpoint.lifetime_seconds)  # Every session expires.
    deployment.send_messages(encode_sample_messages(s="b"))
    instance.wait_for_phase("reconnecting")
    assert "m/b" not in deployment.read_latest_snapshots()
    endpoint.response = None
    for series in "ba":
        assert_fits_sample_points(instance.wait_for_snapshot(series, 5))

    endpoint.client_secret = "rotated"
    assert instance.process.wait(90) == 1
    assert "refused the request (invalid_client)" in instance.log.splitlines()[-1]
    assert not any(text in instance.log for text in ("hunter2", "Traceback", *endpoint.tokens))


def test_the_clients_of_a_command_share_one_token(
    secure_broker, certificates, deployment, run_command
):
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(certificates.server)
    deployment.send_messages(encode_sample_messages(s="a"))
    with MockTokenEndpoint(tls_context) as endpoint:
        use_oauth(deployment, secure_broker, endpoint)
        status, _, log = run_command("check", deployment.settings)
        assert (status, "certificate verify failed" in log) == (1, True)
        request = {"scope": "kafka read", "audience": "brokers"}
        options = {"ssl_cafile": certificates.ca, "extensions": {"logicalCluster": "lkc-1"}}
        use_oauth(deployment, secure_broker, endpoint, **request, **options)
        status, output, _ = run_command("check", deployment.settings)
    assert (status, "In all: 5 read" in output) == (0, True)
    assert endpoint.forms == [{"grant_type": "client_credentials"} | request]


@pytest.mark.parametrize(
    ("overrides", "response", "cause"),
    [
        ({"client_secret": "hunter2?"}, None, "refused the request (invalid_client); check"),
        ({}, (400, {"error": "hunter2"}), "refused the request (HTTP 400)"),
        ({}, (404, {}), "/token: it returned HTTP 404"),
        ({}, (200, {"token": "hunter2"}), "not JSON with an access_token"),
        ({}, (200, {"access_token": encode_jwt(sub="root", exp=1)}), "refused the OAUTHBEARER"),
        ({"token_url": "http://127.0.0.1:{port}"}, None, "Connection refused"),
    ],
)
def test_a_failed_login_is_reported_without_the_secret(
    secure_broker, deployment, endpoint, run_command, overrides, response, cause
):
    endpoint.response = response
    overrides = {key: value.format(port=reserve_port()) for key, value in overrides.items()}
    use_oauth(deployment, secure_broker, endpoint, **overrides)
    status, _, log = run_command("check", deployment.settings)
    (line,) = log.splitlines()
    assert (status, cause in line) == (1, True), line


@pytest.mark.parametrize(
    ("expires_in", "jwt_lifetime_seconds", "lifetime_seconds"),
    [(100, None, 100), ("100", None, 100), (None, 100, 100), (3600, 100, 100), (None, None, 60)],
)
def test_a_token_is_refreshed_at_half_of_its_lifetime_and_used_until_it_nears_expiry(
    endpoint, clock, expires_in, jwt_lifetime_seconds, lifetime_seconds
):
    token = encode_jwt(exp=clock.seconds + 100) if jwt_lifetime_seconds else "opaque"
    endpoint.response = 200, {"access_token": token, "expires_in": expires_in}
    provider, start_seconds = create_provider(endpoint), clock.seconds
    assert provider.token(60) == token
    endpoint.response = 500, {}
    # A failed request is not repeated until the clock advances.
    for fraction, request_count in [(0.49, 1), (0.51, 2), (0.51, 2), (0.74, 3)]:
        clock.seconds = start_seconds + fraction * lifetime_seconds
        assert (provider.token(60), len(endpoint.forms)) == (token, request_count)
    clock.seconds = start_seconds + 0.76 * lifetime_seconds
    with pytest.raises(oauth.TokenUnavailableError, match="HTTP 500"):
        provider.token(60)


def test_an_unresponsive_endpoint_does_not_block_a_client_with_a_valid_token(endpoint, clock):
    provider = create_provider(endpoint)
    first_token = provider.token(60)
    endpoint.is_responding.clear()
    clock.seconds += 0.6 * endpoint.lifetime_seconds
    assert [provider.token(0.01) for _ in range(3)] == [first_token] * 3
    endpoint.is_responding.set()
    assert provider.token(60) == endpoint.tokens[1]
    assert len(endpoint.forms) == 2


def load_oauth_settings(mechanism="OAUTHBEARER", **overrides):
    client = {"security_protocol": "SASL_SSL", "sasl_mechanism": mechanism}
    settings = {"token_url": "https://127.0.0.1/token", "client_id": "a", "client_secret": "b"}
    environment = {"STREAMREG_KAFKA__CLIENT": json.dumps(client)}
    for key, value in (settings | overrides).items():
        environment[f"STREAMREG_KAFKA__OAUTH__{key.upper()}"] = value
    return build_kafka_config("127.0.0.1", environment)


def test_credentials_in_the_environment_are_not_parsed_as_yaml():
    config = load_oauth_settings(client_id="0123", client_secret="hunter2: ${x}")
    assert config.oauth.client_id == "0123"
    assert config.oauth.client_secret.get_secret_value() == "hunter2: ${x}"
    assert "hunter2" not in repr(config)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"mechanism": "GSSAPI"}, "oauth has no effect unless"),
        ({"token_url": "https://a:hunter2@127.0.0.1/token"}, "no user name or password"),
        ({"token_url": "127.0.0.1/token"}, "must be an http:// or https:// URL"),
        ({"client_secret": ""}, "client_secret: "),
        ({"extensions": "{logical_cluster: a}"}, "must be letters only"),
        ({"ssl_cafile": "absent.pem"}, "cannot read absent.pem"),
    ],
)
def test_invalid_oauth_settings_are_rejected(overrides, message):
    with pytest.raises(UsageError, match=message) as raised:
        load_oauth_settings(**overrides)
    assert "hunter2" not in str(raised.value)
