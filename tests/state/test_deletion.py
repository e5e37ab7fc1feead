import random

import numpy as np
import pytest

from streamreg.state import page_allocator
from streamreg.state.store import decode_page_names
from tests.support.changelog import CompactedTopic
from tests.support.harness import NOW_MS, ProcessorHarness
from tests.support.samples import encode_message

RULES = {"steep": {"when": "slope", "above": 0.5}, "quiet": {"when": "silence", "for": "1h"}}
WINDOWS = [None, {"half_life": "1m"}, {"sliding": "1m"}, {"tumbling": "1m"}, {"rows": 40}]


def delete_series(harness, names, model="m"):
    series_indices = harness.processor.store.series_index.find_indices(list(names))
    harness.record_outputs(harness.processor.delete_series(model, series_indices, 0, "deleted"))


def build_messages(names):
    return [encode_message(s=name, x=1, y=1) for name in names]


@pytest.mark.parametrize("window", WINDOWS)
def test_a_deleted_series_leaves_no_trace_through_reuse_and_restores(monkeypatch, window):
    monkeypatch.setattr(page_allocator, "PAGE_BYTES", 20_000)
    model = {"window": window, "alerts": RULES, "out_of_sample": True}
    harness = ProcessorHarness(model=model, series="s", time="t", time_unit="s")
    generator, topic, messages_by_series = random.Random(1), CompactedTopic(), {}
    for step in range(60):
        for name in map(str, generator.sample(range(30), 8)):
            messages = messages_by_series.setdefault(name, [])
            # Time restarts with the series, so its new list nodes have the keys of its old ones.
            times = range(len(messages), len(messages) + 25)
            messages += [
                encode_message(s=name, t=t, x=t % 7, y=t % 7 + generator.random()) for t in times
            ]
            harness.process_messages(messages[-25:])
        deleted = generator.sample(sorted(messages_by_series), 2)
        delete_series(harness, deleted)
        for name in deleted:
            del messages_by_series[name]
        if step % 2:
            topic.commit(harness)
            assert sum(topic.last_changes.page_counts) == len(topic)
        if step % 10 == 9:
            topic.restore(harness)
        assert harness.processor.store.series_index.series_count == len(messages_by_series)

    expected = ProcessorHarness(config=harness.config)
    expected.process_messages([each for part in messages_by_series.values() for each in part])
    assert harness.finish_input().snapshots == expected.finish_input().snapshots
    assert harness.processor.store.series_index.index_limit <= 30


def test_a_deletion_writes_only_the_name_of_a_series_that_is_in_many_pages():
    harness, topic = ProcessorHarness(series="s"), CompactedTopic(shard_count=1)
    for start in range(0, 2000, 200):
        topic.commit(harness.process_messages(build_messages(["all", *range(start, start + 200)])))
    assert sum("all" in decode_page_names(page) for page in topic.pages) >= 10
    delete_series(harness, ["all"])
    written = [record.entry for record in topic.commit(harness) if record.entry]
    assert [(page.is_deletion, decode_page_names(page)) for page in written] == [(True, ["all"])]
    index = topic.restore(harness).processor.store.series_index
    assert (index.series_count, index.find_index("all")) == (2000, None)


def test_deleting_every_series_leaves_only_their_names_until_the_next_write(monkeypatch):
    monkeypatch.setattr(page_allocator, "PAGE_BYTES", 300)
    harness, topic = ProcessorHarness(series="s"), CompactedTopic(shard_count=1)
    names = list(map(str, range(100)))
    for _ in range(3):
        topic.commit(harness.process_messages(build_messages(names)))
    delete_series(harness, names)
    topic.commit(harness)
    assert [page.is_deletion for page in topic.pages] == [True, True]
    assert sorted(name for page in topic.pages for name in decode_page_names(page)) == sorted(names)
    topic.commit(topic.restore(harness).process_messages(build_messages("1")))
    assert not any(page.is_deletion for page in topic.pages)
    assert list(topic.restore(harness).finish_input().snapshots) == ["m/1"]


def test_an_index_is_freed_once_no_model_has_the_series():
    models = {"m": {"formula": "y ~ x"}, "other": {"formula": "x ~ y"}}
    harness = ProcessorHarness(models=models, series="s", max_series=1)
    harness.process_messages(build_messages("a"))
    delete_series(harness, "a")
    assert harness.process_messages(build_messages("b")).reasons == ["series_limit"]
    assert list(harness.snapshots) == ["other/a"]
    delete_series(harness, "a", "other")
    assert list(harness.process_messages(build_messages("b")).snapshots) == ["m/b", "other/b"]


def test_a_series_expires_only_once_it_is_published_and_has_no_buffered_row():
    harness = ProcessorHarness(series="s", expire_after="1h")
    harness.process_messages(build_messages("ab"), through_kafka=True)
    now_ns, hour_ns = NOW_MS * 10**6, 3600 * 10**9
    assert len(harness.advance_watermark(now_ns + 2 * hour_ns).snapshots) == 2
    harness.processor.operators["m"].mark_published(np.arange(2))
    assert len(harness.advance_watermark(now_ns + hour_ns).snapshots) == 2
    assert list(harness.advance_watermark(now_ns + 2 * hour_ns, [1]).snapshots) == ["m/b"]
