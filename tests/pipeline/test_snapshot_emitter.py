from streamreg.pipeline import snapshot_emitter
from streamreg.pipeline.snapshot_emitter import SnapshotEmitter
from tests.support.changelog import save_state
from tests.support.harness import ProcessorHarness
from tests.support.samples import encode_message


def build_messages(*series):
    return [encode_message(s=name, x=1, y=1) for name in series]


def get_series_names(snapshots):
    return [snapshot.series for snapshot in snapshots]


def test_a_changed_series_is_published_at_most_once_an_interval():
    harness = ProcessorHarness(series="s").process_messages(build_messages("a", "b"))
    emitter = SnapshotEmitter(harness.processor, interval_seconds=10)
    assert get_series_names(emitter.collect_due_snapshots(1, 100)) == ["a", "b"]
    harness.process_messages(build_messages("a", "c"))
    assert get_series_names(emitter.collect_due_snapshots(2, 100)) == ["c"]
    assert emitter.next_due_seconds == 11
    assert get_series_names(emitter.collect_due_snapshots(11, 100)) == ["a"]
    assert list(emitter.collect_due_snapshots(100, 100)) == []


def test_every_series_is_emitted_when_all_keep_changing():
    harness, published = ProcessorHarness(series="s"), []
    emitter = SnapshotEmitter(harness.processor, interval_seconds=1)
    for now in range(1, 11):
        harness.process_messages(build_messages(*range(50)))
        published += get_series_names(emitter.collect_due_snapshots(now, 10))
        assert emitter.has_more
    assert sorted(published) == sorted(list(map(str, range(50))) * 2)


def test_a_pending_snapshot_survives_a_restart_and_no_other_is_repeated():
    harness = ProcessorHarness(series="s").process_messages(build_messages("a", "b", "c"))
    first = get_series_names(
        SnapshotEmitter(harness.processor, interval_seconds=1).collect_due_snapshots(1, 2)
    )
    save_state(harness).restore(harness)
    assert sorted(
        first
        + get_series_names(
            SnapshotEmitter(harness.processor, interval_seconds=1).collect_due_snapshots(1, 100)
        )
    ) == ["a", "b", "c"]


def test_a_collection_reads_a_bounded_number_of_count_window_rows(monkeypatch):
    monkeypatch.setattr(snapshot_emitter, "_MAX_WINDOW_ROWS_PER_COLLECTION", 100)
    harness, published = ProcessorHarness(series="s", model={"window": {"rows": 50}}), []
    emitter = SnapshotEmitter(harness.processor, interval_seconds=1)
    for now in range(1, 4):
        harness.process_messages(build_messages(*"abcdef" * 50))
        published.append(get_series_names(emitter.collect_due_snapshots(now, 1000)))
        assert emitter.has_more
    assert published == [["a", "b"], ["c", "d"], ["e", "f"]]
