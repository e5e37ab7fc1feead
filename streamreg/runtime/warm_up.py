"""Loads or compiles the service's kernels, by running synthetic rows through each stage."""

import contextlib
import itertools
from functools import partial

import numpy as np

from streamreg.config.root import Config
from streamreg.config.specs import build_pipeline_spec
from streamreg.config.validation_spec import build_validation_spec
from streamreg.connectors.kafka import batches
from streamreg.connectors.kafka.admin import TopicMetadata
from streamreg.connectors.kafka.record_encoder import encode_records
from streamreg.connectors.kafka.records import PartitionFetch, RecordBatchReader
from streamreg.core import binary_arrays, compiler_pool
from streamreg.core.messages import PartitionRange, TopicPartition, build_message_batch
from streamreg.core.timestamps import warm_up_timestamp_parser
from streamreg.formats import text_numbers
from streamreg.pipeline.decode_pool import DecodePool
from streamreg.pipeline.merged_batch import MergedBatch
from streamreg.pipeline.observations import ModelRows, ObservationBatch
from streamreg.pipeline.partition_merger import PartitionMerger
from streamreg.pipeline.processor import StreamProcessor
from streamreg.pipeline.restored_topics import TopicIds
from streamreg.pipeline.shared.keys import encode_references
from streamreg.pipeline.watermarks import WatermarkUpdate
from streamreg.query.warm_up import warm_up_point_buffers, warm_up_queries
from streamreg.reporting.column_json import encode_json_rows
from streamreg.reporting.scores import ScoreBatch
from streamreg.reporting.snapshot import OutOfSample
from streamreg.reporting.struct_columns import StructColumns
from streamreg.runtime.output_records import serialize_scores
from streamreg.runtime.repartition_batches import decode_batch, encode_batch
from streamreg.state.changelog_writer import ChangelogWriter
from streamreg.state.codec import StatePage
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.base import NO_INDICES

_ROW_COUNT = 256  # enough for screening, alerts and tests to run
_TOPIC = TopicMetadata("", "", partition_count=1)
_PARTITION = TopicPartition("", 0)
_END_OF_INPUT = WatermarkUpdate(0, NO_INDICES, is_caught_up=True, is_end_of_input=True)
_MAX_MODEL_STEP_COUNT = 16  # Any further models mostly share their kernels.


def warm_up_kernels(config: Config) -> None:
    """Load every kernel that a stream task uses. Raises UsageError if a model is too large.

    While a compiler pool runs, those of snapshots and of rare input are left to their first use.
    """
    warm_up_decoding(config)
    _warm_up_kafka_records()
    for variant in _list_variants(config):
        _warm_up_task(variant)
    if not compiler_pool.is_pool_running():
        warm_up_results(config)
        _warm_up_snapshot_json()
        _warm_up_rare_input(config)


def prepare_kernels(config: Config, exit_stack: contextlib.ExitStack) -> bool:
    """Load the service's kernels and return True, or else start a pool that compiles them."""
    if not compiler_pool.is_cache_writable():  # They are compiled once the health probes answer.
        return False
    load_steps = [partial(warm_up_kernels, config)]
    load_steps += [partial(warm_up_queries, config)] * bool(config.http)
    if compiler_pool.run_if_cached(load_steps):
        return True
    exit_stack.enter_context(compiler_pool.start_compiler_pool(list_compile_steps(config)))
    return False


def list_compile_steps(config: Config) -> list[compiler_pool.Step]:
    """Return steps that seldom share a kernel. Those that readiness requires are first."""
    steps = list_fitting_steps(config)
    steps += [partial(_warm_up_task, variant) for variant in _list_variants(config)]
    steps += [_warm_up_kafka_records, partial(warm_up_results, config), _warm_up_snapshot_json]
    steps += [warm_up_point_buffers, partial(_warm_up_rare_input, config)]
    return steps + [partial(warm_up_queries, config)] * bool(config.http)


def list_fitting_steps(config: Config) -> list[compiler_pool.Step]:
    """Return the steps that take messages from decoding to the fits."""
    model_steps = [
        partial(_warm_up_models, variant.model_copy(update={"models": {name: model}}))
        for variant in _list_variants(config)
        for name, model in itertools.islice(variant.models.items(), _MAX_MODEL_STEP_COUNT)
    ]
    # The first model's step takes longer to reach these than they take to compile.
    early_steps = [partial(_warm_up_accumulators, config), partial(warm_up_decoding, config)]
    return [model_steps[0], *early_steps, *model_steps[1:]]


def _list_variants(config: Config) -> list[Config]:
    """Return a copy without any `where`, which may filter every synthetic row, and `config`."""
    if not any(model.where for model in config.models.values()):
        return [config]
    models = {name: m.model_copy(update={"where": None}) for name, m in config.models.items()}
    return [config.model_copy(update={"models": models}), config]


def warm_up_decoding(config: Config) -> None:
    _decode_messages(config, [b"{}"] * _ROW_COUNT)
    if config.input.time and not config.input.time_unit:
        warm_up_timestamp_parser()


def warm_up_results(config: Config) -> None:
    list(_fit_synthetic_rows(_list_variants(config)[0]).iter_snapshots())


def _warm_up_snapshot_json() -> None:
    encode_json_rows(StructColumns(OutOfSample, nobs=[0]), row_count=1)


def _warm_up_rare_input(config: Config) -> None:
    _decode_messages(config, [b"{"])  # It matches no template.
    text_numbers.parse_floats(binary_arrays.from_list([b"0"]))
    text_numbers.format_integers(np.zeros(1, np.int64))
    warm_up_timestamp_parser()


def _decode_messages(config: Config, values: list[bytes]) -> None:
    messages = build_message_batch(binary_arrays.from_list(values), _PARTITION, 0, 0)
    with DecodePool(build_validation_spec(config)) as decode_pool:
        decode_pool.decode_batch(messages)


def _warm_up_kafka_records() -> None:
    no_bytes = binary_arrays.as_byte_array(b"")
    fetch = PartitionFetch(
        _PARTITION, 0, 0, no_bytes, batches.scan_batch_headers(no_bytes), [(0, 0)]
    )
    list(RecordBatchReader().read_messages(fetch))
    values = binary_arrays.from_list([b"{}"])
    encode_records(values, values)


def _warm_up_accumulators(config: Config) -> None:
    zeros = np.zeros(1, np.int64)
    for name, operator in StreamProcessor(build_pipeline_spec(config)).operators.items():
        values = np.ones((len(config.models[name].formula.variables), 1, 2))
        operator.fit_stage.aggregator.ensure_capacity(1)
        operator.fit_stage.aggregator.update(RowBatch(zeros, zeros, zeros, values))


def _warm_up_models(config: Config) -> None:
    processor = _fit_synthetic_rows(config)
    for model in config.models:
        processor.delete_series(model, np.zeros(1, np.int64), time_ns=0, reason="")


def _fit_synthetic_rows(config: Config) -> StreamProcessor:
    processor = StreamProcessor(build_pipeline_spec(config))
    slices = processor.split_batch(_build_synthetic_batch(config))
    processor.process_batch(MergedBatch(slices, watermark_ns=0))
    processor.advance_watermark(_END_OF_INPUT)
    return processor


def _warm_up_task(config: Config) -> None:
    """Repartition, merge and fit a batch, and then store, restore and delete its series."""
    processor = StreamProcessor(build_pipeline_spec(config))
    changelog = ChangelogWriter(processor.store, shard_count=1)  # checks the models' sizes
    processor.set_topic_ids(dict.fromkeys(config.input.topics, TopicIds("", "")))
    batch = _build_synthetic_batch(config)
    decode_batch(config, encode_batch(config, batch, batch.is_accepted, include_raw_messages=True))

    partitions = [
        partition_range.topic_partition for partition_range in batch.messages.partition_ranges
    ]
    merger = PartitionMerger(dict.fromkeys(partitions, 0))
    merger.add_slices(processor.split_batch(batch))
    merger.set_barrier(dict.fromkeys(partitions, _ROW_COUNT))
    while merged_batch := merger.pop_ready_batch(watermark_ns=0):
        processor.process_batch(merged_batch)
    merger.get_buffered_series_indices()
    processor.advance_watermark(_END_OF_INPUT)
    if config.scored_models:  # The rows above may have no score yet, as under `input.lateness`.
        zeros, figures = np.zeros(1, np.int64), np.zeros((4, 1))
        scores = ScoreBatch.from_rows("", processor.store.series_index, zeros, zeros, *figures)
        list(serialize_scores(_TOPIC, [scores]))

    records = map(changelog.build_record, changelog.collect_changes().page_writes)
    restored_processor = StreamProcessor(build_pipeline_spec(config))
    ChangelogWriter(restored_processor.store, shard_count=1).restore_pages(
        record.entry for record in records if isinstance(record.entry, StatePage)
    )
    restored_processor.finish_restore()
    for model in config.models:  # A command may delete a series at any time.
        deleted = processor.delete_series(model, np.zeros(1, np.int64), time_ns=0, reason="")
        changelog.collect_changes(deleted.deletions)


def _build_synthetic_batch(config: Config) -> ObservationBatch:
    """Return a batch of one series in two partitions, whose rows every model accepts."""
    is_accepted, record_timestamps_ns = np.ones(_ROW_COUNT, np.bool_), np.arange(_ROW_COUNT)
    # The partitions overlap in event time, as if backfilled, so that both merge paths run.
    event_times_ns = record_timestamps_ns % (_ROW_COUNT // 2)
    noise = np.random.default_rng(0).uniform(1, 2, (len(config.reading_fields), _ROW_COUNT))
    topic = next(iter(config.input.topics), "")
    noise[:, -1] = 1e6  # A held row needs the kernels of the linked lists.
    for model in config.models.values():
        for name, levels in model.formula.field_levels.items():
            noise[config.reading_fields.index(name)] = np.resize(levels.keys, _ROW_COUNT)
    for name in config.input.shared.fields if config.input.shared else ():
        noise[config.reading_fields.index(name), ::2] = encode_references(np.ones(1, np.int64))
    ranges = [
        PartitionRange(TopicPartition(topic, partition), _ROW_COUNT // 2, _ROW_COUNT)
        for partition in range(2)
    ]
    values = binary_arrays.from_list([b"{}"] * _ROW_COUNT)
    return ObservationBatch(
        messages=build_message_batch(values, _PARTITION, 0, 0)._replace(partition_ranges=ranges),
        series_names=values,
        series_hashes=np.zeros(_ROW_COUNT, np.int64),
        is_filtered=~is_accepted,
        is_first_row=None,
        row_errors={},
        event_times_ns=event_times_ns,
        record_timestamps_ns=record_timestamps_ns,
        is_accepted=is_accepted,
        fields=noise,
        shared_keys=np.ones(_ROW_COUNT, np.int64) if config.input.shared else None,
        unit_codes=np.ones(noise.shape, np.int64),
        models=dict.fromkeys(config.models, ModelRows(is_accepted, ~is_accepted)),
    )
