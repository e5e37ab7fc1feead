"""`AWS_MSK_IAM` names what it lacks. No broker here offers the mechanism itself."""

import os
import sys

import pytest

from streamreg.connectors.kafka.aws import require_aws_credentials

REGION = {"AWS_DEFAULT_REGION": "eu-west-1"}
FAKE_KEYS = {"AWS_ACCESS_KEY_ID": "fake", "AWS_SECRET_ACCESS_KEY": "hunter2"}


@pytest.fixture
def run_check(secure_broker, deployment, run_command, monkeypatch, tmp_path):
    """Hides every source of credentials that the host may have, the metadata service included."""
    for variable in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(variable)
    for variable in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_LOGIN_CACHE_DIRECTORY"):
        monkeypatch.setenv(variable, str(tmp_path / "absent"))
    monkeypatch.setenv("BOTO_CONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    require_aws_credentials.cache_clear()
    deployment.settings["kafka"] = secure_broker.build_kafka_section(
        "TLSLOGIN", "AWS_MSK_IAM", sasl_plain_username=None, sasl_plain_password=None
    )
    return lambda: run_command("check", deployment.settings)


def test_the_missing_extra_is_named(run_check, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    status, _, log = run_check()
    assert (status, "pip install 'streamreg[aws]'" in log) == (2, True)


@pytest.mark.parametrize(
    ("environment", "expected_status", "cause"),
    [
        (FAKE_KEYS, 2, "set AWS_DEFAULT_REGION"),
        (REGION, 1, "Unable to locate credentials"),
        (REGION | FAKE_KEYS, 1, "does not offer the sasl_mechanism AWS_MSK_IAM"),
    ],
)
def test_the_cause_is_named(run_check, monkeypatch, environment, expected_status, cause):
    for variable, value in environment.items():
        monkeypatch.setenv(variable, value)
    status, _, log = run_check()
    assert (status, cause in log) == (expected_status, True), log
