"""Snapshot records, which are encoded by column, against msgspec's encoding of each snapshot."""

from collections import defaultdict

import numpy as np
import pytest
from kafka.partitioner.default import murmur2

from streamreg.config.output_format import build_snapshot_encoder
from streamreg.config.root import Config
from streamreg.connectors.kafka.admin import TopicMetadata
from streamreg.pipeline.snapshot_emitter import SnapshotEmitter
from streamreg.runtime import output_records
from tests.support.harness import ProcessorHarness
from tests.support.samples import encode_message

TOPIC = TopicMetadata("output", "", partition_count=5)
SERIES_COUNT = 400
MODELS = {
    "trend": {
        "formula": "y ~ trend()",
        "threshold": {"above": 500},
        "baseline": "10m",
        "out_of_sample": True,
        "tests": [{"term": "trend()"}, {"term": "intercept", "method": "classical"}],
    },
    "tumbling": {"formula": "y ~\nx", "window": {"tumbling": "20m"}},
    'decayed, "a"': {"formula": "y ~ x - 1", "window": {"half_life": "1h"}, "tests": []},
    "factor": {"formula": "y ~ x + factor(mode)", "levels": {"mode": [0, 1, 2]}},
}


def collect_snapshots(config):
    """Return closed windows and current snapshots. Short series have undefined figures."""
    rng, harness = np.random.default_rng(0), ProcessorHarness(config=config)
    messages = [
        encode_message(
            s=f'é"\\{index}', t=1_790_000_000 + 60 * row, y=row + noise, x=x, mode=row % 3
        )
        for index in range(SERIES_COUNT)
        for row, (x, noise) in enumerate(rng.normal(size=(1 + index % 40, 2)).tolist())
    ]
    snapshots = harness.processor.process_batch(harness.decode_messages(messages)).closed_windows
    snapshots += SnapshotEmitter(harness.processor, 1).collect_due_snapshots(1, limit=10_000)
    return snapshots


@pytest.mark.parametrize(
    ("output_format", "group_bytes"), [("json", 1), ("json", 2**30), ("flat", 2**20)]
)
def test_each_partition_has_its_snapshots_in_order(output_format, group_bytes, monkeypatch):
    monkeypatch.setattr(output_records, "_SNAPSHOT_GROUP_BYTES", group_bytes)
    config = Config(
        input={"series": "s", "time": "t", "time_unit": "s"},
        models=MODELS,
        output={"format": output_format},
    )
    snapshots, encode = collect_snapshots(config), build_snapshot_encoder(config)
    expected, actual = defaultdict(list), defaultdict(list)
    for snapshot in snapshots:
        key = f"{snapshot.model}/{snapshot.series}".encode()
        partition = (murmur2(key) & 0x7FFF_FFFF) % TOPIC.partition_count
        expected[partition].append((key, encode(snapshot)))
    for records in output_records.serialize_snapshots(TOPIC, snapshots, encode):
        actual[records.partition] += zip(
            records.keys.to_list(), records.values.to_list(), strict=True
        )
    assert sum(map(len, actual.values())) == len(snapshots) > len(MODELS) * SERIES_COUNT
    assert actual == expected
