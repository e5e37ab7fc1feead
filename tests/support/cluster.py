"""A Kafka cluster on loopback that tolerates the loss of one broker."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from streamreg.tools.local_broker import LocalBroker
from streamreg.tools.ports import reserve_port

SMALL_JVM_OPTIONS = ("-Xmx384m",)  # for a broker with little traffic
_FAST_FAILOVER_SETTINGS = {
    "broker.session.timeout.ms": "3000",
    "broker.heartbeat.interval.ms": "500",
    "replica.lag.time.max.ms": "4000",
    "replica.fetch.backoff.ms": "100",
    "log.cleaner.backoff.ms": "500",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "500",
    "group.min.session.timeout.ms": "1000",
}


class LocalCluster(contextlib.ExitStack):
    """A cluster of `size` brokers. All are controllers, so keep a majority running."""

    def __init__(self, size=3, settings=None):
        super().__init__()
        ports_by_node_id = {
            node_id: (reserve_port(), reserve_port()) for node_id in range(1, size + 1)
        }
        replication_factor = min(size, 3)
        common_settings = _FAST_FAILOVER_SETTINGS | {
            "controller.quorum.voters": ",".join(
                f"{node_id}@127.0.0.1:{controller_port}"
                for node_id, (_, controller_port) in ports_by_node_id.items()
            ),
            "default.replication.factor": replication_factor,
            "offsets.topic.replication.factor": replication_factor,
            "transaction.state.log.replication.factor": replication_factor,
            "min.insync.replicas": max(replication_factor - 1, 1),
            "transaction.state.log.min.isr": max(replication_factor - 1, 1),
        }
        self.brokers = []
        for node_id, (port, controller_port) in ports_by_node_id.items():
            listeners = f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}"
            node_settings = {"node.id": node_id, "listeners": listeners}
            self.brokers.append(
                LocalBroker(
                    port, common_settings | node_settings | (settings or {}), SMALL_JVM_OPTIONS
                )
            )
        self.address = ",".join(broker.address for broker in self.brokers)

    def __enter__(self):
        with contextlib.ExitStack() as cleanup:
            for broker in self.brokers:
                cleanup.push(broker)
            self.start()
            self.push(cleanup.pop_all())
        return self

    def start(self):
        """Start the stopped brokers concurrently, since none serves until there is a quorum."""
        with ThreadPoolExecutor(len(self.brokers)) as pool:
            list(pool.map(LocalBroker.start, self.brokers))
