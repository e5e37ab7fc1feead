"""Secrets are read from the environment or from files, and are never disclosed."""

import base64
import json
import re

import httpx
import pytest

from streamreg.config.loading import build_kafka_config, load_config
from streamreg.config.root import Config, ServiceConfig
from streamreg.connectors.kafka.clients import check_settings
from streamreg.core.errors import UsageError
from streamreg.tools.ports import reserve_port
from tests.support.deployment import wait_until
from tests.support.registry import MockSchemaRegistry, build_record_schema
from tests.support.secure_broker import KEY_PASSWORD, PASSWORD

LOGIN = "security_protocol: SASL_SSL, sasl_mechanism: PLAIN, sasl_plain_username: u"


@pytest.fixture
def load_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load_settings(client="", http="", registry="", kind=ServiceConfig, **environment):
        (path := tmp_path / "config.yaml").write_text(
            "name: n\nmodels: {m: {formula: y ~ x}}\noutput: {topic: out}\n"
            f"kafka: {{bootstrap_servers: a, client: {{{client}}}}}\nhttp: {{{http}}}\n"
            f"input: {{topics: in, format: avro, schema_registry: {{url: 'http://r', {registry}}}}}"
        )
        config = load_config(path, kind, environment)
        if kind is ServiceConfig:
            check_settings(config.kafka)
        return config

    return load_settings


def get_secrets(config):
    password = config.kafka.client["sasl_plain_password"]
    return {password, config.http.token.get_secret_value(), config.input.schema_registry.password}


@pytest.mark.parametrize(
    ("reference", "secret"),
    [
        ("${file:secret}", "0123:#${A}"),
        ("${A}", "${file:secret}"),
        ("a-${file:secret}-${B}", "a-0123:#${A}-b"),
        ("$${A}$B", "${A}$B"),
    ],
)
def test_a_reference_is_expanded_once(load_settings, tmp_path, reference, secret):
    (tmp_path / "secret").write_bytes(b"0123:#${A}\r\n")
    secret_keys = (f"{LOGIN}, sasl_plain_password", "token", "password")
    config = load_settings(
        *(f"{key}: '{reference}'" for key in secret_keys), A="${file:secret}", B="b"
    )
    assert get_secrets(config) == {secret}
    assert secret not in repr(config)


@pytest.mark.parametrize(
    ("text", "secret"),
    [("0123", "0123"), ("[a${B}$${", "[a${B}$${"), ("${file:secret}", "filed"), ("null", "null")],
)
def test_a_secret_in_an_override_is_not_parsed_as_yaml(load_settings, tmp_path, text, secret):
    (tmp_path / "secret").write_text("filed")
    keys = ("KAFKA__CLIENT__SASL_PLAIN_PASSWORD", "HTTP__TOKEN", "INPUT__SCHEMA_REGISTRY__PASSWORD")
    assert get_secrets(load_settings(LOGIN, **{f"STREAMREG_{key}": text for key in keys})) == {
        secret
    }


def test_a_command_with_no_configuration_file_reads_secret_files_too(tmp_path):
    (tmp_path / "id").write_text("me\n")
    environment = {"STREAMREG_KAFKA__CLIENT__CLIENT_ID": f"${{file:{tmp_path}/id}}"}
    assert build_kafka_config("a", environment).client == {"client_id": "me"}


def test_a_replay_needs_no_token(load_settings):
    assert load_settings(http="host: '${HOST}', token: '${file:absent}'", kind=Config).name == "n"


@pytest.mark.parametrize("section", ["client", "http", "registry"])
@pytest.mark.parametrize(
    ("invalid_yaml", "message"),
    [
        (": *hunter2", "put it in single quotes"),
        (": !hunter2 x", "put it in single quotes"),
        (": !hunter2!x y", "put it in single quotes"),
        (": x,hunter2", "put that in quotes"),
        (":hunter2", "write a colon and a space"),
        ("=hunter2", "write a colon and a space"),
        (": [hunter2]", "text|string"),
        (": '${A:-hunter2}'", r"write \$\{VARIABLE\}"),
        (": '${file:absent}'", "cannot read absent: No such file"),
        (": '${file:/dev/zero}'", "larger than 64 KiB"),
    ],
)
def test_a_syntax_error_is_reported_without_the_secret(
    load_settings, section, invalid_yaml, message
):
    key = {"client": f"{LOGIN}, sasl_plain_password", "http": "token", "registry": "password"}
    with pytest.raises(UsageError, match=message) as raised:
        load_settings(**{section: key[section] + invalid_yaml})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("client", "message"),
    [
        ("ssl_cafile: {ca}", "ssl_cafile has no effect unless security_protocol is SSL or"),
        ("sasl_plain_password: hunter2", "has no effect unless security_protocol is SASL_"),
        (
            f"{LOGIN.replace('_SSL', '_PLAINTEXT')}, sasl_plain_password: x, ssl_cafile: {{ca}}",
            "ssl_cafile has no effect",
        ),
        ("security_protocol: ssl", "must be one of PLAINTEXT, SSL"),
        ("security_protocol: SASL_SSL", "sasl_mechanism must be one of"),
        (f"{LOGIN}, sasl_plain_password: ''", "PLAIN needs sasl_plain_password"),
        (f"{LOGIN}, sasl_plain_password: 0123", "put it in quotes"),
        ("proxy_url: 'u:hunter2@proxy'", "proxy_url must start with"),
        ("{tls}, ssl_check_hostname: 'no'", "true or false"),
        ("{tls}, ssl_cafile: {key}", "holds no certificate"),
        ("{tls}, ssl_crlfile: {key}", "holds no revocation list"),
        ("{tls}, ssl_ciphers: ROT13", "names no cipher"),
        ("{tls}, ssl_keyfile: {key}", "ssl_keyfile needs ssl_certfile"),
        ("{tls}, ssl_certfile: {certificate}", "and its key in"),
        ("{tls}, ssl_certfile: {certificate}, ssl_keyfile: {key}", "ssl_password is needed"),
        ("{tls}, ssl_certfile: {certificate}, ssl_keyfile: {key}, ssl_password: hunter2", "wrong"),
        ("{tls}, ssl_certfile: {certificate}, ssl_keyfile: {server}", "is not that of"),
        ("{tls}, ssl_keyfile: '-----BEGIN PRIVATE KEY----- hunter2'", "not its content"),
    ],
)
def test_ineffective_security_settings_are_rejected(load_settings, certificates, client, message):
    with pytest.raises(UsageError, match=message) as raised:
        load_settings(client.format(tls="security_protocol: SSL", **vars(certificates)))
    assert "hunter2" not in str(raised.value)


def test_a_running_service_discloses_no_secret(secure_broker, deployment, tmp_path):
    def write_secret_file(name, secret):
        (tmp_path / name).write_text(f"{secret}\n")
        return f"${{file:{tmp_path / name}}}"

    kafka_section = secure_broker.build_kafka_section(
        "TLSLOGIN", **secure_broker.certificates.client_settings
    )
    kafka_section["client"]["sasl_plain_password"] = write_secret_file("sasl", PASSWORD)
    kafka_section["client"]["ssl_password"] = write_secret_file("key", KEY_PASSWORD)
    basic_credentials = base64.b64encode(b"u:hunter2").decode()
    with MockSchemaRegistry() as registry:
        registry_settings = {
            "url": registry.url,
            "username": "u",
            "password": write_secret_file("registry", "hunter2"),
        }
        deployment.settings["input"] |= {"format": "avro", "schema_registry": registry_settings}
        deployment.settings["kafka"] = kafka_section
        deployment.settings["http"] = {
            "port": (port := reserve_port()),
            "token": write_secret_file("t", "hunter2"),
        }
        schema = build_record_schema(s="string", x="double", y="double")
        deployment.send_messages([registry.encode(schema, {"s": "a", "x": 1, "y": 2}), b"no Avro"])
        registry.is_down = True
        instance = deployment.start("--log-format", "json")
        wait_until(lambda: "schema registry" in instance.log)
        with httpx.Client(base_url=f"http://127.0.0.1:{port}") as client:
            responses = [client.get(path) for path in ("/healthz", "/readyz", "/metrics")]
            assert responses[-1].status_code == 401
            client.headers["Authorization"] = "Bearer hunter2"
            responses.append(client.get("/v1/status"))
            registry.is_down = False
            wait_until(lambda: client.get("/v1/models/m/series/a").is_success)
            routes = client.get("/openapi.json").json()["paths"]
            paths = [re.sub("{.*}", "a", route.replace("{model}", "m")) for route in routes]
            responses += [client.get(path) for path in ["/", "/metrics", "/openapi.json", *paths]]
        assert registry.authorization_headers == {f"Basic {basic_credentials}"}
    instance.stop()
    outputs = [instance.log, *(f"{response.headers.raw}{response.text}" for response in responses)]
    outputs += map(str, deployment.read_rejections())
    assert not [text for text in outputs if "hunter2" in text or basic_credentials in text]
    assert (
        "stopped after" in [json.loads(line) for line in instance.log.splitlines()][-1]["message"]
    )
