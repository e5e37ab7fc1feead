import threading
from concurrent.futures import ThreadPoolExecutor, wait

import msgspec
import pytest

from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.query.replica import StateReplica
from streamreg.runtime.changelog_tailer import ChangelogTailer
from streamreg.state import codec
from streamreg.state.codec import CorruptStateError
from streamreg.state.store import SeriesStateStore
from tests.support.deployment import wait_until
from tests.support.samples import encode_sample_messages


@pytest.fixture
def replica(deployment):
    """An empty replica of a service whose state topic holds the series a to h."""
    deployment.send_messages(
        [message for name in "abcdefgh" for message in encode_sample_messages(s=name)]
    )
    deployment.run_until_caught_up()
    return StateReplica(deployment.config)


@pytest.fixture
def tailer(deployment, replica):
    with KafkaAdmin(deployment.config.kafka) as admin:
        tailer = ChangelogTailer(deployment.config, admin, 3, replica)
        replica.assign_shards([])
        yield tailer
        tailer.close()


def read_last_record(deployment, key_prefix):
    records = deployment.read_records(deployment.state_topic)
    return [record for record in records if record.key.startswith(key_prefix)][-1]


def get_state(replica):
    with replica.read() as state:
        return state.views[0]


def test_close_waits_only_for_the_page_being_loaded(replica, tailer, monkeypatch):
    pages, load_page = [], SeriesStateStore.load_page
    load_started, load_released = threading.Event(), threading.Event()

    def load_page_when_released(store, page, skipped_prefixes):
        pages.append(page)
        load_started.set()
        load_released.wait()
        return load_page(store, page, skipped_prefixes)

    monkeypatch.setattr(SeriesStateStore, "load_page", load_page_when_released)
    with ThreadPoolExecutor(1) as pool:
        tailer.start()
        assert load_started.wait(60)
        close_future = pool.submit(tailer.close)
        assert tailer._close_event.wait(60)
        was_blocked = wait([close_future], 0.3).not_done
        load_released.set()
    assert was_blocked
    assert (len(pages), replica.is_available) == (1, False)
    tailer.raise_if_failed()


def test_only_a_missed_change_or_a_rebalance_causes_a_rebuild(deployment, replica, tailer):
    record = read_last_record(deployment, b"progress")
    checkpoint = codec.decode(record.key.decode(), record.value)

    def write_checkpoint(**changes):
        value = bytes(codec.encode(msgspec.structs.replace(checkpoint, **changes)))
        deployment.send_messages([value], deployment.state_topic, record.partition, record.key)

    tailer.start()
    wait_until(lambda: replica.is_available)
    state = get_state(replica)
    write_checkpoint(lag=7)
    wait_until(lambda: replica.total_lag == 7)
    assert get_state(replica) is state
    write_checkpoint(deletion_epoch=1)
    wait_until(lambda: get_state(replica) is not state)

    state = get_state(replica)
    replica.assign_shards([1, 2])
    wait_until(lambda: get_state(replica) is not state)
    assert 0 < replica.remote_series_count < replica.get_series_counts()["m"].series_count == 8
    tailer.raise_if_failed()


def test_missing_page_stops_the_tailer(deployment, replica, tailer):
    record = read_last_record(deployment, b"page")
    deployment.send_messages([None], deployment.state_topic, record.partition, record.key)
    tailer.start()
    wait_until(lambda: tailer._error)
    with pytest.raises(CorruptStateError, match="has 2 pages, not 3"):
        tailer.raise_if_failed()
    assert not replica.is_available
