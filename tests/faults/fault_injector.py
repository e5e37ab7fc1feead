"""Injects instance and broker failures, in a seeded order."""

import random
import signal
import time
from collections import Counter

_SESSION_EXPIRY_SECONDS = 3.5


class FaultInjector:
    """No fault terminates the first instance, so that its memory use reveals leaks."""

    def __init__(self, deployment, cluster, seed):
        self._deployment, self._cluster, self._rng = deployment, cluster, random.Random(seed)
        self.instances = deployment.start_instances(3, shard_count=4)
        self.terminated_instances, self.fault_counts, self._pending_faults = [], Counter(), []

    def inject_fault(self):
        """Inject the next fault. Every kind occurs before any kind repeats."""
        if not self._pending_faults:
            self._pending_faults = [
                self.kill_instance,
                self.kill_instance,
                self.stop_instance,
                self.add_instance,
                self.pause_instance,
                self.suspend_past_session_timeout,
            ]
            self._pending_faults += [self.kill_broker, self.stop_broker]
            self._rng.shuffle(self._pending_faults)
        fault = self._pending_faults.pop()
        fault()
        self.fault_counts[fault.__name__] += 1
        for instance in self.instances:
            assert instance.process.poll() is None, instance.log

    def restart_instances(self):
        """Replace each instance in turn by one with the deployment's current settings."""
        for _ in range(len(self.instances)):
            self.terminated_instances.append(self.instances.pop(0))
            self.terminated_instances[-1].stop()
            self.instances.append(self._deployment.start().wait_until_listening())
            self.sleep_randomly(1)

    def sleep_randomly(self, mean_seconds):
        time.sleep(self._rng.uniform(0, 2 * mean_seconds))

    def kill_instance(self):
        self._terminate_instance(lambda instance: instance.process.kill())

    def stop_instance(self):
        self._terminate_instance(lambda instance: instance.wait_until_listening().stop())

    def add_instance(self):
        self.instances.append(self._deployment.start())

    def pause_instance(self):
        self._suspend_instance(self._rng.uniform(0.1, 1.5))

    def suspend_past_session_timeout(self):
        self._suspend_instance(_SESSION_EXPIRY_SECONDS + self._rng.random())

    def kill_broker(self):
        self._fail_broker(lambda broker: broker.kill())

    def stop_broker(self):
        self._fail_broker(lambda broker: broker.stop())

    def _terminate_instance(self, terminate):
        self.terminated_instances.append(
            self.instances.pop(self._rng.randrange(1, len(self.instances)))
        )
        terminate(self.terminated_instances[-1])
        if len(self.instances) < 3:
            self.add_instance()

    def _suspend_instance(self, seconds):
        process = self._rng.choice(self.instances).wait_until_listening().process
        process.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        process.send_signal(signal.SIGCONT)

    def _fail_broker(self, terminate):
        for instance in self.instances:  # An instance needs Kafka at startup.
            instance.wait_until_listening()
        terminate(self._rng.choice(self._cluster.brokers))
        self.sleep_randomly(2)
        self._cluster.start()
