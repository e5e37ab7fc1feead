"""Starts `streamreg` commands by forking a process that has already imported the service.

Imports and kernel loading take most of a short run's CPU time. A forked command is a separate
process with its own arguments, environment, signals and exit status. But it shares pages with the
server, so a test of memory use or of startup must execute a new interpreter.
"""

import contextlib
import gc
import itertools
import os
import runpy
import signal
import socket
import subprocess
import sys
from multiprocessing.connection import Connection, Pipe

# The processes of one server share its hash seed. Consecutive commands use different servers, so
# that a result which depends on the seed still differs between instances and across a restart.
_SERVER_COUNT = 2
_STANDARD_STREAM_COUNT = 3


class ForkedProcess:
    """The subset of `subprocess.Popen` that tests use."""

    def __init__(self, arguments, connection):
        self.args, self._connection = arguments, connection
        self.pid, self.returncode = connection.recv(), None

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            if not self._connection.poll(timeout):
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._connection:
                self.returncode = self._connection.recv()
        return self.returncode

    def send_signal(self, signal_number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal_number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class ForkServerPool(contextlib.ExitStack):
    """Starts each server on first use. A server exits when its socket closes."""

    def __init__(self):
        super().__init__()
        self._sockets = itertools.cycle(self._start_server() for _ in range(_SERVER_COUNT))

    def start_command(self, arguments, *, stdin, stdout, stderr):
        """Start `streamreg` with `arguments`. The three streams are open files."""
        arguments = list(map(str, arguments))
        connection, server_connection = Pipe()
        with server_connection:
            descriptors = [file.fileno() for file in (stdin, stdout, stderr, server_connection)]
            socket.send_fds(next(self._sockets), [b"\0"], descriptors)
        connection.send((arguments, dict(os.environ), os.getcwd()))  # noqa: PTH109
        return ForkedProcess(arguments, connection)

    def _start_server(self):
        client_socket, server_socket = socket.socketpair()
        with server_socket:
            command = [sys.executable, "-P", __file__]
            self.enter_context(subprocess.Popen(command, stdin=server_socket))
        return self.enter_context(client_socket)


def _preload_service():
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # A fork copies only the calling thread.
    gc.disable()
    import streamreg.cli.main
    import streamreg.config.loading
    import streamreg.http.server
    import streamreg.runtime.daemon  # noqa: F401
    from streamreg.config.root import Config
    from streamreg.query.warm_up import warm_up_queries
    from streamreg.runtime.warm_up import warm_up_kernels

    config = Config.model_validate(
        {"input": {"series": "s"}, "models": {"m": {"formula": "y ~ x"}}}
    )
    warm_up_kernels(config)
    warm_up_queries(config)
    gc.freeze()  # A collection would write to, and so copy, every shared page.
    gc.enable()


def _reap_children():
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _serve_requests():
    """Fork a supervisor for each request. Return its descriptors in that supervisor only."""
    signal.signal(signal.SIGCHLD, lambda *_: _reap_children())
    with socket.socket(fileno=os.dup(sys.stdin.fileno())) as server_socket:
        while descriptors := socket.recv_fds(server_socket, 1, _STANDARD_STREAM_COUNT + 1)[1]:
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return descriptors
            for descriptor in descriptors:
                os.close(descriptor)
    os._exit(0)


def _fork_command(descriptors):
    """Return in the command's process. Its supervisor sends its pid and then its exit code."""
    *stream_descriptors, connection_descriptor = descriptors
    for standard_descriptor, descriptor in enumerate(stream_descriptors):
        os.dup2(descriptor, standard_descriptor)
        os.close(descriptor)
    with Connection(connection_descriptor) as connection:
        arguments, environment, working_directory = connection.recv()
        if pid := os.fork():
            connection.send(pid)
            connection.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
    sys.argv[1:] = arguments
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(working_directory)


if __name__ == "__main__":
    _preload_service()
    _fork_command(_serve_requests())
    runpy.run_module("streamreg", run_name="__main__")
