"""The files in deploy/ are consistent with the code, and pass the offline validators."""

import json
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest
import trustme
from ruamel.yaml import YAML

from streamreg.config.loading import load_config
from streamreg.config.root import ServiceConfig
from streamreg.connectors.kafka.clients import check_settings
from streamreg.tools.demo import plant
from streamreg.tools.local_broker import KAFKA_VERSION

REPOSITORY_ROOT = Path(__file__).parents[2]
DEPLOY_DIRECTORY = REPOSITORY_ROOT / "deploy"


def read_yaml(path):
    return YAML(typ="safe").load(DEPLOY_DIRECTORY / path)


def test_compose_config_matches_demo_producer():
    services = read_yaml("compose/compose.yaml")["services"]
    environment = dict.fromkeys(services["streamreg"]["environment"], "chosen")
    config = load_config(DEPLOY_DIRECTORY / "compose/config.yaml", ServiceConfig, environment)
    (server,) = config.kafka.bootstrap_servers
    assert services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"].endswith(f"//{server}")
    assert services["kafka"]["image"].endswith(f":{KAFKA_VERSION}")
    assert services["sensors"]["command"] == ["demo", "--feed", server]
    assert services["streamreg"]["ports"] == [f"127.0.0.1:8080:{config.http.port}"]
    assert config.input.topics == (plant.TOPIC,)
    first_message = plant.PlantSimulator(0).generate_messages_until(10**9)[0]
    assert {"sensor", "ts"} == set(config.input.label_paths) <= json.loads(first_message).keys()


def test_kubernetes_config_loads_mounted_secrets(tmp_path):
    (container,) = read_yaml("kubernetes/deployment.yaml")["spec"]["template"]["spec"]["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    trustme.CA().cert_pem.write_to_path(tmp_path / "kafka-ca.pem")
    for name in ("token", "kafka-password"):
        (tmp_path / name).write_text(f"the-{name}\n")
    text = (DEPLOY_DIRECTORY / "kubernetes/config.yaml").read_text()
    (tmp_path / "config.yaml").write_text(text.replace(mounts["secrets"], str(tmp_path)))
    config = load_config(tmp_path / "config.yaml", ServiceConfig, {})
    check_settings(config.kafka)
    assert config.http.token.get_secret_value() == "the-token"
    assert container["ports"] == [{"name": "http", "containerPort": config.http.port}]
    assert container["readinessProbe"]["httpGet"]["path"] == "/readyz/queries"
    assert container["args"][-1] == f"{mounts['config']}/config.yaml"


def test_dockerfile_copies_match_dockerignore_allowlist():
    allowed_paths = {
        line[1:]
        for line in (REPOSITORY_ROOT / ".dockerignore").read_text().split()
        if line[0] == "!"
    }
    steps = [line.split() for line in (DEPLOY_DIRECTORY / "Dockerfile").read_text().splitlines()]
    copies = [step[1:-1] for step in steps if step[:1] == ["COPY"] and step[1][0] != "-"]
    assert {source for sources in copies for source in sources} == allowed_paths
    assert all((REPOSITORY_ROOT / source).exists() for source in allowed_paths)


def test_precompile_configs_are_valid():
    configs = list(runpy.run_path(str(DEPLOY_DIRECTORY / "precompile.py"))["generate_configs"]())
    assert {config.input.format for config in configs} >= {"json", "influx"}


def test_systemd_unit_is_valid_and_sandboxed(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    text = (DEPLOY_DIRECTORY / "streamreg.service").read_text()
    unit = tmp_path / "streamreg.service"
    unit.write_text(text.replace("/opt/streamreg/bin/streamreg", "/bin/true"))
    # An unknown setting is only a warning.
    for check in (["verify"], ["security", "--offline=yes", "--threshold=20"]):
        result = subprocess.run(["systemd-analyze", *check, unit], capture_output=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
        assert b"streamreg.service" not in result.stderr


def test_systemd_restarts_after_any_exit_status():
    """A missing input topic exits 2, and an unreachable broker 1. Both may be temporary."""
    lines = (DEPLOY_DIRECTORY / "streamreg.service").read_text().splitlines()
    assert {"Restart=on-failure", "StartLimitIntervalSec=0"} <= set(lines)
    assert not any(line.startswith(("RestartPrevent", "SuccessExit")) for line in lines)
