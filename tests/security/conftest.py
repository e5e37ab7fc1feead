import json

import pytest

from streamreg.cli.main import main
from tests.support.deployment import Deployment
from tests.support.secure_broker import Certificates, SecureBroker


@pytest.fixture(scope="package")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="package")
def untrusted_certificates(tmp_path_factory):
    """Certificates from a CA that the broker does not trust."""
    return Certificates(tmp_path_factory.mktemp("strangers"))


@pytest.fixture(scope="package")
def secure_broker(java, certificates, tmp_path_factory):
    with SecureBroker(certificates, tmp_path_factory.mktemp("classes")) as broker:
        broker.set_password("root")
        yield broker


@pytest.fixture
def deployment(secure_broker, fork_servers, tmp_path):
    with Deployment(secure_broker.address, tmp_path, fork_servers=fork_servers) as deployment:
        yield deployment
    deployment.delete_topics()


@pytest.fixture
def run_command(tmp_path, capsys, monkeypatch):
    """A function that runs `check`, `init` or `reset` in process.

    It returns the exit status, standard output and log.
    """

    def run_command(name, settings, *flags):
        path = tmp_path / f"{name}.yaml"
        with monkeypatch.context() as patch:
            if name == "init":
                for key, value in settings["kafka"]["client"].items():
                    text = str(value).replace("$${", "${")
                    patch.setenv(f"STREAMREG_KAFKA__CLIENT__{key.upper()}", text)
                flags = ["--topic", settings["input"]["topics"][0]]
                flags += ["--bootstrap-servers", settings["kafka"]["bootstrap_servers"]]
            else:
                path.write_text(json.dumps(settings))
            status = main([name, "-c", str(path), *flags])
        output, log = capsys.readouterr()
        assert "hunter2" not in output + log
        return status, output, log

    return run_command
