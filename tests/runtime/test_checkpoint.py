"""Commits whose state is too large to copy at once."""

import contextlib
import threading

from streamreg.runtime.daemon import Daemon
from streamreg.state.changelog_writer import ChangelogWriter
from tests.support.samples import assert_fits_sample_points, encode_sample_messages


def test_streamed_state_is_copied_on_the_task_thread_and_restores(deployment, monkeypatch):
    monkeypatch.setattr("streamreg.runtime.checkpoint._MAX_COPIED_BYTES", 0)
    monkeypatch.setattr("streamreg.state.page_allocator.PAGE_BYTES", 1)  # a page for each series
    build_record, copying_threads = ChangelogWriter.build_record, set()

    def record_copying_thread(writer, page_write):
        copying_threads.add(threading.current_thread())
        return build_record(writer, page_write)

    monkeypatch.setattr(ChangelogWriter, "build_record", record_copying_thread)
    values_by_series = [encode_sample_messages(s=series) for series in range(200)]
    deployment.send_messages([value for values in values_by_series for value in values[:3]])
    daemon = Daemon(deployment.config, threading.Event(), until_caught_up=True)
    with contextlib.ExitStack() as exit_stack:
        daemon.connect_to_kafka(exit_stack)
        daemon.run()
    assert copying_threads == {threading.current_thread()}

    deployment.send_messages([value for values in values_by_series for value in values[3:]])
    deployment.run_until_caught_up()
    snapshots = deployment.read_latest_snapshots()
    assert len(snapshots) == len(values_by_series)
    for snapshot in snapshots.values():
        assert_fits_sample_points(snapshot)
