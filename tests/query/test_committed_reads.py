"""Queries of a task's own store, while it holds changes that are not committed."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streamreg.config.root import Config
from streamreg.reporting.snapshot import encode_json
from streamreg.runtime.context import ServiceContext
from streamreg.state.codec import ShardCheckpoint
from tests.support.harness import NOW_MS, ProcessorHarness
from tests.support.samples import encode_message

NAMES = [f"s{number}" for number in range(6)]
KAFKA_TIME_NS = (NOW_MS + 10**7) * 10**6
ALERTS = {"steep": {"when": "slope", "above": 2}, "quiet": {"when": "silence", "for": "40s"}}
MODELS = {
    "cumulative": {"formula": "y ~ x", "alerts": ALERTS, "out_of_sample": True},
    "sliding": {"formula": "y ~ x", "window": {"sliding": "1m"}},
    "sliding_alerts": {"formula": "y ~ x", "window": {"sliding": "1m"}, "alerts": ALERTS},
    "tumbling": {"formula": "y ~ trend()", "window": {"tumbling": "1m"}, "threshold": 90},
    "rows": {"formula": "y ~ x", "window": {"rows": 40}},
    "half_life": {"formula": "y ~ x", "window": {"half_life": "1m"}},
}


class LocalTask:
    """A processor that is attached to a context, and is fed seeded rows."""

    def __init__(self, models):
        input_settings = {"series": "s", "time": "t", "time_unit": "ms", "lateness": "5s"}
        config = Config.model_validate({"input": input_settings, "models": models})
        self.context, self.harness = ServiceContext(config), ProcessorHarness(config=config)
        self.processor, self.generator = self.harness.processor, np.random.default_rng(7)
        self.context.replica.set_shard_count(1)
        self.context.attach_task(self.processor, [ShardCheckpoint(0, 1)], shard_fraction=1)
        self.time_ms = NOW_MS

    def process_rows(self, names, row_count=30):
        """Process a row a second for each of `names`. Some are up to 4 s out of order."""
        generator, messages, timestamps_ms = self.generator, [], []
        for _ in range(row_count):
            self.time_ms += 1000
            for name in names:
                x, time_ms = generator.normal(20, 5), self.time_ms - int(generator.integers(4000))
                y = NAMES.index(name) * x + generator.normal()
                messages.append(encode_message(s=name, t=time_ms, x=x, y=y))
                timestamps_ms.append(self.time_ms)
        self.harness.process_messages(messages, timestamps=timestamps_ms, through_kafka=True)

    def delete_series(self, name):
        series_indices = self.processor.store.series_index.find_indices([name])
        for model in self.processor.operators if len(series_indices) else ():
            self.harness.record_outputs(self.processor.delete_series(model, series_indices, 1, ""))

    def prepare_commit(self):
        deletions, self.harness.deletions = self.harness.deletions, []
        return self.context.prepare_commit(deletions, [ShardCheckpoint(0, 1, commit_time_ns=1)])

    def publish_commit(self, commit):
        self.context.publish_commit(commit)
        self.context.commit_publisher.wait_until_published()

    def read_store(self):
        return read_all({name: each.reader for name, each in self.processor.operators.items()})

    def read_committed(self):
        with self.context.replica.read() as state:
            return read_all(state.readers)


def read_all(readers):
    """Return every snapshot, current alert and moment, in an order independent of indices."""
    records = []
    for model, reader in readers.items():
        series_indices = np.flatnonzero(reader.has_observations)
        records += map(encode_json, reader.iter_snapshots(series_indices))
        records += map(encode_json, reader.list_firing_alerts(series_indices, KAFKA_TIME_NS))
        moments = reader.get_moments(series_indices)
        records += (
            b"".join([model.encode(), *(column[row].tobytes() for column in moments)])
            for row in range(len(series_indices))
        )
    return sorted(records)


def test_queries_see_the_last_published_commit():
    task = LocalTask(MODELS)
    generator, expected, unpublished = task.generator, task.read_store(), deque()
    changed_count = alert_count = 0
    for _ in range(70):
        action = generator.choice(5, p=[0.4, 0.15, 0.08, 0.19, 0.18])
        if action == 0:
            task.process_rows(generator.choice(NAMES, 3, replace=False))
        elif action == 1:
            task.time_ms += 30_000
            task.harness.advance_watermark(task.time_ms * 10**6)
        elif action == 2:
            task.harness.finish_input()
            task.delete_series(generator.choice(NAMES))
        elif action == 3:
            unpublished.append((task.prepare_commit(), task.read_store()))
        elif unpublished:
            commit, expected = unpublished.popleft()
            task.publish_commit(commit)
        assert task.read_committed() == expected
        changed_count += task.read_store() != expected
        alert_count += any(b'"firing"' in record for record in expected)
    assert changed_count > 40
    assert alert_count > 10


def test_concurrent_queries_see_no_uncommitted_row():
    task = LocalTask({name: MODELS[name] for name in ("sliding", "rows", "half_life")})
    task.process_rows(NAMES, row_count=70)
    task.publish_commit(task.prepare_commit())
    expected = task.read_store()

    def process_each_series():
        for name in NAMES * 2:
            task.process_rows([name], row_count=200)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(process_each_series)
        while not writer.done():
            assert task.read_committed() == expected
    writer.result()
    assert task.read_committed() == expected != task.read_store()


def test_a_scan_delays_commits_and_not_lookups():
    task = LocalTask({"m": MODELS["half_life"]})
    task.process_rows(NAMES)
    task.publish_commit(task.prepare_commit())
    expected = task.read_store()
    task.process_rows(NAMES)
    with ThreadPoolExecutor(1) as pool, task.context.replica.scan():
        task.context.publish_commit(task.prepare_commit())
        assert pool.submit(task.read_committed).result(60) == expected
    task.context.commit_publisher.wait_until_published()
    assert task.read_committed() == task.read_store() != expected


def test_ended_task_answers_until_the_next_is_attached():
    task = LocalTask({"m": MODELS["sliding"]})
    task.process_rows(NAMES[:3])
    task.publish_commit(task.prepare_commit())
    expected = task.read_store()
    task.process_rows(NAMES[2:])
    task.prepare_commit()  # It fails, and is never published.
    task.process_rows(NAMES)
    task.context.start_restore([0])
    assert task.read_committed() == expected

    restored = LocalTask({"m": MODELS["sliding"]})
    restored.process_rows(NAMES[1:5])
    task.context.attach_task(restored.processor, [ShardCheckpoint(0, 1)], shard_fraction=1)
    assert task.read_committed() == restored.read_store()


@pytest.mark.parametrize(("model", "max_bytes"), [("sliding", 6000), ("half_life", 3000)])
def test_pre_images_hold_only_what_changed(model, max_bytes):
    task = LocalTask({"m": MODELS[model]})
    task.process_rows(NAMES, row_count=70)
    task.publish_commit(task.prepare_commit())
    task.process_rows(NAMES[:1], row_count=1)
    task.context.memory_budget.pre_image_limit_bytes = 0
    assert task.context.needs_early_commit()
    assert 0 < task.prepare_commit().changes.pre_image_bytes < max_bytes
    assert not task.context.needs_early_commit()
