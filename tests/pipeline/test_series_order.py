"""Ordering a batch by series changes no output."""

import numpy as np
import pytest

from streamreg.pipeline import series_order
from streamreg.pipeline.merged_batch import MergedBatch
from tests.support.harness import NOW_MS, ProcessorHarness
from tests.support.samples import encode_message

SERIES_COUNT, ROW_COUNT = 100, 3000


def process_batches(order):
    rng = np.random.default_rng(5)
    harness = ProcessorHarness(series="s", time="t", time_unit="ms")
    for start in range(0, 2 * ROW_COUNT, ROW_COUNT):
        names, (x, y) = rng.integers(SERIES_COUNT, size=ROW_COUNT), rng.normal(size=(2, ROW_COUNT))
        y[rng.integers(ROW_COUNT, size=10)] = 1e9
        columns = enumerate(zip(names.tolist(), x.tolist(), y.tolist(), strict=True), start)
        values = [encode_message(s=s, t=NOW_MS - 10**4 + i, x=x, y=y) for i, (s, x, y) in columns]
        slices = harness.processor.split_batch(harness.decode_messages(values))
        merged = MergedBatch(slices, order, watermark_ns=0)
        harness.record_outputs(harness.processor.process_batch(merged))
    return harness, merged


@pytest.mark.parametrize("order", [None, np.random.default_rng(1).permutation(ROW_COUNT)])
def test_fits_and_rejections_are_unchanged(monkeypatch, order):
    expected, _ = process_batches(order)
    monkeypatch.setattr(series_order, "MAX_CACHED_ACCUMULATOR_COUNT", 0)
    actual, merged = process_batches(order)

    assert actual.snapshots == expected.snapshots
    assert len(expected.rejections) > 10
    assert set(actual.rejections) == set(expected.rejections)
    series_indices = series_order.order_by_series(merged, SERIES_COUNT).gather_series_indices("m")
    assert series_indices[:100].max() < series_indices[-20:].min()
