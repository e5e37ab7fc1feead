"""Rolling changes of configuration and slow restores, on a real broker with in-process daemons."""

import contextlib
import copy
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streamreg.connectors.kafka.election import ConfigConflictError
from streamreg.runtime import shard_takeover
from streamreg.runtime.daemon import Daemon
from streamreg.runtime.warm_up import warm_up_kernels
from streamreg.state import codec
from tests.support.deployment import wait_until
from tests.support.samples import assert_fits_sample_points, encode_message, encode_sample_messages

SERIES_NAMES = [f"pump-{index}" for index in range(6)]


class DaemonThread(contextlib.ExitStack):
    """A daemon with the deployment's current settings. Closing it stops the daemon."""

    def __init__(self, deployment):
        super().__init__()
        deployment.enter_context(self)
        warm_up_kernels(deployment.config)  # Compilation must not count against a timeout.
        stop_event = threading.Event()
        daemon = Daemon(deployment.config, stop_event)
        self.context = daemon.context
        daemon.connect_to_kafka(self)
        self.callback(self.enter_context(ThreadPoolExecutor(1)).submit(daemon.run).result)
        self.callback(stop_event.set)

    def wait_for_phase(self, phase):
        wait_until(lambda: self.context.health.phase == phase)
        return self


def test_a_rollout_with_restarts_and_a_second_deployment_loses_and_repeats_nothing(
    deployment, caplog
):
    generator, points = np.random.default_rng(1), []

    def send_rows(topic=None):
        """Send 10 more rows to every series, and wait until they are committed."""
        x = np.arange(len(points), len(points) + 10.0)
        points.extend(zip(x, 2 * x + generator.normal(size=10), strict=True))
        messages = [encode_message(s=s, x=x, y=y) for x, y in points[-10:] for s in SERIES_NAMES]
        deployment.send_messages(messages, topic, partition=len(points) % 3)

    def wait_for_commit():
        wait_until(lambda: deployment.sum_committed_offsets() == len(points) * len(SERIES_NAMES))

    def start_daemon(settings):
        deployment.settings = settings
        return DaemonThread(deployment)

    deployment.create_topic(added_topic := f"{deployment.name}-added", 3)
    deployment.settings["input"]["lateness"] = 0
    deployment.settings["models"]["m"]["outliers"] = "keep"
    old_settings, new_settings = deployment.settings, copy.deepcopy(deployment.settings)
    new_settings["input"]["topics"].append(added_topic)
    new_settings["models"]["added"] = dict(new_settings["models"]["m"])
    new_settings["models"]["m"]["alerts"] = {"steep": {"when": "slope", "above": 1}}
    old = start_daemon(old_settings).wait_for_phase("running")
    send_rows()
    wait_for_commit()

    # A conflict is refused before a rebalance.
    caplog.set_level("INFO", "streamreg")
    caplog.clear()  # A command that an earlier test ran in this process may have set that level.
    with pytest.raises(ConfigConflictError, match="'other' is only here; model 'm' is only there"):
        start_daemon(old_settings | {"models": {"other": {"formula": "y ~ x"}}})
    assert "reading" not in caplog.text

    # The old instance leads the group, and lacks the added topic.
    new = start_daemon(new_settings).wait_for_phase("running")
    old.wait_for_phase("standby")
    assert "models.added is only there" in caplog.text
    assert "models.m.alerts.steep is only here" in caplog.text
    assert [each.context.metrics.config_difference_count for each in (old, new)] == [3, 3]
    for topic in (None, added_topic, None):
        send_rows(topic)
        wait_for_commit()
    wait_until(lambda: len(deployment.read_alerts()) == len(SERIES_NAMES))
    wait_until(lambda: old.context.replica.counters.messages == len(points) * len(SERIES_NAMES))
    assert caplog.text.count("reading") == 1

    # The only new instance restarts, and then the old one.
    new.close()
    send_rows()
    wait_until(lambda: "unless they return" in caplog.text)
    new = start_daemon(new_settings).wait_for_phase("running")
    old.close()
    send_rows()
    old = start_daemon(old_settings).wait_for_phase("standby")
    send_rows()
    old.close()
    wait_until(lambda: new.context.metrics.config_difference_count == 0)
    wait_for_commit()
    new.close()

    snapshots = deployment.read_latest_snapshots()
    for model, expected_points in (("m", points), ("added", points[10:])):
        slope, intercept = np.polyfit(*np.transpose(expected_points), 1)
        for name in SERIES_NAMES:
            snapshot = snapshots[f"{model}/{name}"]
            assert snapshot["fit"]["nobs"] == len(expected_points)
            estimates = [coefficient["estimate"] for coefficient in snapshot["coefficients"]]
            assert estimates == pytest.approx([intercept, slope])
    alerts = sorted((alert["series"], alert["state"]) for alert in deployment.read_alerts())
    assert alerts == [(name, "firing") for name in SERIES_NAMES]


def read_recorded_models(deployment):
    """Return the models that the first shard's last checkpoint lists."""
    key = f"{codec.CHECKPOINT_KEY_PREFIX}0"
    values = {r.key.decode(): r.value for r in deployment.read_records(deployment.state_topic)}
    return codec.decode(key, values[key]).commands.models if key in values else []


def test_a_model_misses_no_row_that_a_deployment_without_it_has_processed(deployment, monkeypatch):
    monkeypatch.setattr("streamreg.runtime.config_rollout._FALLBACK_DELAY_SECONDS", 0.5)
    old = DaemonThread(deployment).wait_for_phase("running")
    deployment.settings["models"]["added"] = {"formula": "y ~ x"}
    with DaemonThread(deployment).wait_for_phase("running"):
        old.wait_for_phase("standby")
        # A model that no commit has recorded counts as new, and starts from now.
        wait_until(lambda: "added" in read_recorded_models(deployment))
    deployment.send_messages(encode_sample_messages(s="a"))
    wait_until(lambda: deployment.sum_committed_offsets() == 5)
    with DaemonThread(deployment) as new:
        wait_until(lambda: new.context.metrics.counters.rows["added"] == 5)
        old.close()
    for model in ("m", "added"):
        assert_fits_sample_points(deployment.read_latest_snapshots()[f"{model}/a"])


def test_a_restore_that_outlasts_every_timeout_ends(deployment, monkeypatch):
    """Of two instances, one restores slowly while the other waits for it."""
    timeout_seconds, restore_state = 3, shard_takeover.restore_state
    monkeypatch.setattr("streamreg.runtime.health._HEARTBEAT_TIMEOUT_SECONDS", timeout_seconds)
    monkeypatch.setattr("streamreg.runtime.task_monitor._STALL_TIMEOUT_SECONDS", timeout_seconds)
    monkeypatch.setattr("streamreg.runtime.repartition._HANDSHAKE_INTERVAL_SECONDS", 1)
    deployment.settings["kafka"]["client"] |= dict.fromkeys(
        ["max_poll_interval_ms", "transaction_timeout_ms"], timeout_seconds * 1000
    )
    daemons, health_samples = [DaemonThread(deployment).wait_for_phase("running")], []

    def restore_slowly(config, *arguments):
        if config is not daemons[0].context.config:
            time.sleep(timeout_seconds + 2)
            health_samples.extend(daemon.context.health.is_healthy for daemon in daemons)
        return restore_state(config, *arguments)

    monkeypatch.setattr(shard_takeover, "restore_state", restore_slowly)
    daemons.append(DaemonThread(deployment))
    daemons[1].wait_for_phase("restoring")
    deployment.send_messages(
        [row for name in SERIES_NAMES for row in encode_sample_messages(s=name)]
    )
    daemons[1].wait_for_phase("running")
    wait_until(lambda: deployment.sum_committed_offsets() == 30)
    assert set(health_samples) == {True}
    for daemon in daemons:
        daemon.close()
    for name in SERIES_NAMES:
        assert_fits_sample_points(deployment.read_latest_snapshots()[f"m/{name}"])
