"""The stream processor on lists of messages, with no broker."""

import time
from types import SimpleNamespace
from unittest import mock

import numpy as np

from streamreg.config.root import Config
from streamreg.config.specs import build_pipeline_spec
from streamreg.config.validation_spec import build_validation_spec
from streamreg.core import binary_arrays
from streamreg.core.messages import TopicPartition, build_message_batch
from streamreg.pipeline import watermarks
from streamreg.pipeline.counters import ProcessingCounters
from streamreg.pipeline.decode_pool import DecodePool
from streamreg.pipeline.merged_batch import MergedBatch
from streamreg.pipeline.processor import StreamProcessor
from streamreg.pipeline.watermarks import WatermarkUpdate
from streamreg.reporting.snapshot import encode_json
from tests.support.samples import parse_strict_json

NOW_MS = 1_800_000_000_000
PARTITION = TopicPartition("t", 0)


def make_config(formula="y ~ x", models=None, model=None, **input_settings):
    models = models or {"m": {"formula": formula} | (model or {})}
    return Config.model_validate({"input": input_settings, "models": models})


def create_processor(config):
    return StreamProcessor(build_pipeline_spec(config))


def get_snapshots(processor):
    snapshots = processor.iter_snapshots()
    return {
        f"{each.model}/{each.series}": parse_strict_json(encode_json(each)) for each in snapshots
    }


class ProcessorHarness:
    """Accumulates the outputs as parsed JSON. Methods that process return the harness."""

    def __init__(self, *arguments, config=None, **settings):
        self.config = config or make_config(*arguments, **settings)
        self.processor = StreamProcessor(self.pipeline_spec)
        self.counters = ProcessingCounters()
        self.rejections, self.closed_windows, self.alerts, self.deletions = [], [], [], []

    @property
    def config(self):
        return self._config

    @config.setter
    def config(self, config):
        """Build the specs once, since some tests decode and restore after every row."""
        self._config, self.pipeline_spec = config, build_pipeline_spec(config)
        self._validation_spec = build_validation_spec(config)

    def decode_messages(self, values, keys=None, timestamps=None, partition=PARTITION, offset=None):
        offset = self.counters.messages if offset is None else offset
        messages = build_message_batch(binary_arrays.from_list(values), partition, offset, NOW_MS)
        if keys is not None:
            messages = messages._replace(keys=binary_arrays.from_list(keys))
        if timestamps is not None:
            messages = messages._replace(record_timestamps_ms=np.array(timestamps))
        with DecodePool(self._validation_spec) as decode_pool:
            return decode_pool.decode_batch(messages)

    def process_messages(
        self, values, keys=None, timestamps=None, through_kafka=False, wall_time_ms=None
    ):
        """The wall clock is at the greatest timestamp, unless `wall_time_ms` is given."""
        batch = self.decode_messages(values, keys, timestamps)
        if through_kafka:
            batch = MergedBatch(self.processor.split_batch(batch), watermark_ns=0)
        wall_time_ms = wall_time_ms or max([NOW_MS, *(() if timestamps is None else timestamps)])
        wall_time_ns = int(wall_time_ms) * 10**6
        clock = SimpleNamespace(time_ns=lambda: wall_time_ns, monotonic_ns=time.monotonic_ns)
        with mock.patch.object(watermarks, "time", clock):
            return self.record_outputs(self.processor.process_batch(batch))

    def advance_watermark(self, watermark_ns, buffered_series_indices=()):
        update = WatermarkUpdate(watermark_ns, np.array(buffered_series_indices, int), True)
        self.record_outputs(self.processor.advance_watermark(update))
        return self.record_outputs(self.processor.expire_idle_series(update))

    def finish_input(self):
        return self.record_outputs(self.processor.finish_input())

    def record_outputs(self, outputs):
        self.counters += outputs.counters
        self.rejections += outputs.rejections
        self.deletions += outputs.deletions
        self.alerts += [parse_strict_json(encode_json(alert)) for alert in outputs.alerts]
        self.closed_windows += [
            parse_strict_json(encode_json(each)) for each in outputs.closed_windows
        ]
        return self

    @property
    def snapshots(self):
        return get_snapshots(self.processor)

    @property
    def reasons(self):
        return [rejection.reason for rejection in self.rejections]
