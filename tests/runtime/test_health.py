"""Probes and metrics under failure."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamreg.http import metrics
from streamreg.runtime.daemon import Daemon
from tests.support.deployment import wait_until
from tests.support.samples import assert_fits_sample_points, encode_sample_messages


@pytest.fixture
def context(deployment, monkeypatch):
    """The context of an in-process daemon, whose stall timeout just exceeds one lag sample."""
    monkeypatch.setattr("streamreg.runtime.health.STALL_TIMEOUT_SECONDS", 6)
    deployment.create_topic(deployment.output_topic, max_message_bytes=100)
    stop_event = threading.Event()
    daemon = Daemon(deployment.config, stop_event)
    with contextlib.ExitStack() as exit_stack:
        daemon.connect_to_kafka(exit_stack)
        exit_stack.callback(
            exit_stack.enter_context(ThreadPoolExecutor(1)).submit(daemon.run).result
        )
        exit_stack.callback(stop_event.set)
        wait_until(lambda: daemon.context.is_ready, 120)
        yield daemon.context


def test_a_stalled_offset_under_lag_fails_the_health_check(deployment, context, caplog):
    assert context.health.is_healthy
    deployment.send_messages(
        encode_sample_messages(s="a"), partition=1
    )  # The output topic refuses its snapshot.
    wait_until(lambda: "retrying" in caplog.text and not context.health.is_healthy)
    lag_sample = f'streamreg_lag{{partition="1",topic="{deployment.input_topic}"}} 5.0'
    assert lag_sample in metrics.render_metrics(context).decode()
    assert caplog.text.count("retrying") == 1

    deployment.alter_topic_config(deployment.output_topic, max_message_bytes=10_000)
    assert_fits_sample_points(wait_until(deployment.read_latest_snapshots)["m/a"])
    wait_until(lambda: context.health.is_healthy)
