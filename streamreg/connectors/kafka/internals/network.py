"""The network layer of every client: TLS, zero-copy receiving and connection diagnostics."""

import ssl
from typing import Any

from kafka import errors
from kafka.net.compat import KafkaNetClient
from kafka.net.inet import create_connection
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport

from streamreg.config.security import create_tls_context
from streamreg.connectors.kafka.error_messages import (
    ConnectionFailure,
    ConnectionStage,
    classify_connection_error,
)
from streamreg.connectors.kafka.internals.frames import FrameReceiver


class PatchedNetClient(KafkaNetClient):  # type: ignore[misc]
    """Works around faults of kafka-python's client, which reports every failure as a timeout."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # kafka-python does not pass this setting to its cluster metadata, so a metadata request
        # would create a misspelt topic.
        self.cluster.config["allow_auto_create_topics"] = False
        self._manager._build_transport = self._build_transport
        self._original_connect = self._manager._connect
        self._manager._connect = self._connect_and_record_failure
        self._original_get_connection = self._manager.get_connection
        self._manager.get_connection = self._get_connection_or_raise
        self._get_bootstrap_servers = self.cluster.bootstrap_brokers
        self.cluster.bootstrap_brokers = self._get_ready_bootstrap_servers
        self._failures: dict[str, ConnectionFailure] = {}
        self._handshake_error = ""  # of the last handshake

    @property
    def failure(self) -> ConnectionFailure | None:
        """The most informative failure of a bootstrap server."""
        return max(self._failures.values(), default=None)

    def await_ready(self, node_id: int, timeout_ms: int = 30_000) -> bool:
        # If this raises, as it does during a broker restart, the producer drops its transactional
        # request and the commit hangs forever. On False it retries.
        try:
            return bool(super().await_ready(node_id, timeout_ms))
        except errors.KafkaConnectionError:
            return False

    def _get_ready_bootstrap_servers(self) -> list[Any]:
        # kafka-python picks a random server, and waits out its backoff even if another is untried.
        servers: list[Any] = self._get_bootstrap_servers()
        return [
            server for server in servers if self._manager.connection_delay(server.node_id) <= 0
        ] or servers

    def _get_connection_or_raise(self, node_id: Any, *args: Any, **kwargs: Any) -> Any:
        # When every broker is in backoff, kafka-python reports only "no node", without the cause.
        if node_id is None and self._handshake_error:
            raise errors.NodeNotReadyError(self._handshake_error)
        return self._original_get_connection(node_id, *args, **kwargs)

    async def _connect_and_record_failure(self, node: Any, connection: Any, **kwargs: Any) -> None:
        if not self.cluster.brokers():
            connection.close_future.add_errback(self._record_failure, node.node_id)
        await self._original_connect(node, connection, **kwargs)

    def _record_failure(self, node_id: str, error: Exception) -> None:
        failure = classify_connection_error(error, self._manager.config)
        self._failures[node_id] = max(failure, self._failures.get(node_id, failure))
        rejection_count = sum(
            failure.stage >= ConnectionStage.TLS_REJECTED for failure in self._failures.values()
        )
        if rejection_count == len(self._get_bootstrap_servers()):
            # Abort the bootstrap: retries would also be rejected, and may lock the account.
            self._net.call_soon(self._manager.close)

    async def _build_transport(self, node: Any, timeout_at: float | None = None) -> Any:
        settings = self._manager.config
        if token_provider := settings["sasl_oauth_token_provider"]:
            # A failure here causes a reconnect backoff. One during the login does not.
            token_provider.token()
        context = create_tls_context(settings) if self._manager.ssl_enabled else None
        socket = await create_connection(
            self._net,
            node.host,
            node.port,
            settings["socket_options"],
            proxy_url=settings["proxy_url"],
            timeout_at=timeout_at,
        )
        if context:
            transport = KafkaSSLTransport(self._net, socket, node.host, ssl_context=context)
            await self._perform_tls_handshake(transport, timeout_at)
            self._handshake_error = ""
        else:
            transport = KafkaTCPTransport(self._net, socket, node.host)
        FrameReceiver(transport)
        return transport

    async def _perform_tls_handshake(self, transport: Any, timeout_at: float | None) -> None:
        """Perform the TLS handshake. kafka-python's has no timeout, and leaks its socket."""
        socket = transport._sock
        try:
            while True:
                try:
                    return socket.do_handshake()  # type: ignore[no-any-return]
                except ssl.SSLWantReadError:
                    await self._net.wait_read(socket, timeout_at)
                except ssl.SSLWantWriteError:
                    await self._net.wait_write(socket, timeout_at)
        except (OSError, errors.KafkaTimeoutError) as error:
            transport.close()
            self._handshake_error = str(error)
            raise errors.KafkaConnectionError(error) from None
