import socket
import subprocess
import sys

import pytest

from streamreg.core.errors import StreamregError
from streamreg.tools import ports


def test_a_reserved_port_can_be_bound_and_is_below_the_ephemeral_range():
    with socket.create_server(("127.0.0.1", ports.reserve_port())) as server:
        assert server.getsockname()[1] < 32_768


def test_another_process_cannot_reserve_the_same_port():
    port = ports.reserve_port()
    script = f"from streamreg.tools import ports; ports._CANDIDATE_PORTS = [{port}] * 200"
    command = [sys.executable, "-c", f"{script}; ports.reserve_port()"]
    assert "found no free port" in subprocess.run(command, capture_output=True, text=True).stderr


def test_a_port_in_use_is_skipped(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setattr(ports, "_CANDIDATE_PORTS", [server.getsockname()[1]] * 200)
        with pytest.raises(StreamregError, match="found no free port"):
            ports.reserve_port()
