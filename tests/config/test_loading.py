from pathlib import Path

import pytest

from streamreg.config.loading import load_config
from streamreg.config.root import Config, ServiceConfig
from streamreg.core.errors import UsageError

MINIMAL_YAML = """\
name: plant
kafka: {bootstrap_servers: "a:1, b:2"}
input: {topics: sensors}
output: {topic: out}
models:
  fast-Wear: {formula: y ~ x}
"""


@pytest.fixture
def load_yaml(tmp_path):
    def load_yaml(text, config_type=ServiceConfig, **environment):
        path = tmp_path / "config.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path, config_type, environment)

    return load_yaml


def test_example_config_is_valid():
    config = load_config(Path(__file__).parents[2] / "config.yaml", ServiceConfig, {})
    assert config.kafka.bootstrap_servers == ("localhost:9092",)
    assert config.input.topics == ("sensors",)


def test_omitted_settings_have_defaults(load_yaml):
    config = load_yaml(MINIMAL_YAML)
    assert config.kafka.bootstrap_servers == ("a:1", "b:2")
    assert (config.output.every, config.http.host, config.http.port) == (10**9, "127.0.0.1", 8080)
    assert (config.state_topic, config.rejected_topic) == ("plant-state", "plant-rejected")
    assert load_yaml(MINIMAL_YAML + "http: null").http is None


def test_replay_config_requires_only_models_and_skips_secrets(load_yaml):
    text = "kafka: {client: {sasl_plain_password: '${UNSET}'}}\nmodels: {m: {formula: y ~ x}}"
    assert list(load_yaml(text, Config).models) == ["m"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings_are_accepted(load_yaml, encoding):
    assert load_yaml(MINIMAL_YAML.replace("\n", "\r\n").encode(encoding)).name == "plant"


def test_environment_overrides_file(load_yaml):
    config = load_yaml(
        MINIMAL_YAML,
        STREAMREG_KAFKA__BOOTSTRAP_SERVERS="[::1]:9",
        STREAMREG_KAFKA__CLIENT__SECURITY_PROTOCOL="SSL",
        STREAMREG_KAFKA__CLIENT__SSL_PASSWORD="a: #1",
        STREAMREG_INPUT__TOPICS="[one, two]",
        STREAMREG_MODELS__FAST_WEAR__CONFIDENCE_LEVEL="0.9",
        STREAMREG_HTTP="null",
        STREAMREG_PORT="tcp://10.0.0.1:80",
    )
    assert config.kafka.bootstrap_servers == ("[::1]:9",)
    assert config.kafka.client == {"security_protocol": "SSL", "ssl_password": "a: #1"}
    assert config.input.topics == ("one", "two")
    assert config.models["fast-Wear"].confidence_level == 0.9
    assert config.http is None


def test_variables_are_expanded_and_excluded_from_repr(load_yaml):
    text = MINIMAL_YAML.replace('2"}', '2", client: {client_id: "${SECRET}"}}')
    config = load_yaml(text, SECRET="hunter2")
    assert config.kafka.client == {"client_id": "hunter2"}
    assert "hunter2" not in repr(config)
    with pytest.raises(UsageError, match=r"\$\{SECRET\}, which is not set"):
        load_yaml(text)


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("topics:", "topcs:", "input: unknown key 'topcs'; did you mean 'topics'"),
        ("name: plant", "", "name: is required"),
        ("{topics: sensors}", "", "input.topics: is required"),
        ("{topic: out}", "{}", "output.topic: is required"),
        ("topic: out", "topic: sensors", "'sensors' is used twice"),
        ("topic: out", "topic: a b", "output.topic: 'a b' must be"),
        ("topic: out", "topic: out, every: 5", "output.every: '5' is not a duration"),
        ("topic: out", "topic: out, every: 0s", "longer than zero"),
        ("a:1,", "http://a:1,", "write each broker as host:port"),
        ("y ~ x", "y ~ lg(x)", "did you mean 'log'"),
        ("y ~ x", "y ~ x, confidence_level: 95", "confidence_level: should be less than 1"),
        ("y ~ x", "y ~ temp, tests: [{term: tmp}]", "did you mean 'temp'"),
        ("y ~ x", "y ~ x, tests: [{term: x, alternative: up}]", "'greater' or 'less'"),
        ("sensors}", "sensors, time_unit: sec}", "input.time_unit: should be 's'"),
        ("sensors}", "sensors, ranges: {z: [0, 1]}}", "no model uses 'z'"),
        ("sensors}", "sensors, ranges: {x: [1, 0]}}", "lower bound first"),
        ("sensors}", "sensors, series: $kye}", "unknown source"),
        ("fast-Wear", "a/b", "no '/'"),
        ("name: plant", "name: a\nname: b", 'line 2: found duplicate key "name"'),
        ("name: plant", "name: [", "line "),
        (MINIMAL_YAML, "", "expected settings"),
    ],
)
def test_invalid_setting_raises_descriptive_error(load_yaml, old, new, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        load_yaml(MINIMAL_YAML.replace(old, new))


@pytest.mark.parametrize("text", ["password: hunter2: x", "p: hunter2\np: hunter2"])
def test_syntax_error_omits_source_line(load_yaml, text):
    with pytest.raises(UsageError, match="line") as exception_info:
        load_yaml(text)
    assert "hunter2" not in str(exception_info.value)
