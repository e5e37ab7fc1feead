"""Reserves loopback ports, so that they stay free while a server starts or restarts."""

import errno
import random
import socket

from streamreg.core.errors import StreamregError

# Below the ephemeral range, from which an outgoing connection could take a port at any time.
_CANDIDATE_PORTS = range(20_000, 32_000)
# A bound UDP socket with the same port number is the inter-process lock on a TCP port.
_lock_sockets: list[socket.socket] = []


def reserve_port() -> int:
    """Return a free TCP port that no streamreg process reserves until this one exits."""
    for port in random.SystemRandom().sample(_CANDIDATE_PORTS, 200):
        lock_socket = socket.socket(type=socket.SOCK_DGRAM)
        try:
            lock_socket.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
        except OSError as error:
            lock_socket.close()
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            _lock_sockets.append(lock_socket)
            return port
    raise StreamregError(f"found no free port from {_CANDIDATE_PORTS[0]} to {_CANDIDATE_PORTS[-1]}")
