"""Passes the demo's messages to the stream processor directly, or through Kafka and the daemon."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from streamreg.config.root import Config, ServiceConfig
from streamreg.config.specs import build_pipeline_spec
from streamreg.config.validation_spec import build_validation_spec
from streamreg.connectors.kafka.demo_producer import DemoProducer
from streamreg.core import binary_arrays, compiler_pool
from streamreg.core.durations import MILLISECOND_NS
from streamreg.core.messages import TopicPartition, build_message_batch
from streamreg.core.timestamps import warm_up_timestamp_parser
from streamreg.pipeline.decode_pool import DecodePool
from streamreg.pipeline.merged_batch import MergedBatch
from streamreg.pipeline.output_buffer import OutputBuffer
from streamreg.pipeline.processor import StreamProcessor
from streamreg.pipeline.watermarks import WatermarkUpdate
from streamreg.query.warm_up import warm_up_queries
from streamreg.runtime.context import ServiceContext
from streamreg.runtime.daemon import Daemon
from streamreg.runtime.health import LifecycleState
from streamreg.runtime.rejection_sampler import update_examples
from streamreg.runtime.warm_up import list_fitting_steps, prepare_kernels, warm_up_results
from streamreg.state.codec import ShardCheckpoint
from streamreg.tools.demo import plant
from streamreg.tools.local_broker import LocalBroker


class DemoRunner(NamedTuple):
    """A running demo service."""

    send: Callable[[list[bytes]], None]
    context: ServiceContext
    description: str


@contextlib.contextmanager
def run_without_broker() -> Iterator[DemoRunner]:
    """Run the stream processor on the thread that sends the messages."""
    config = Config.model_validate(plant.SETTINGS)
    with contextlib.ExitStack() as exit_stack:
        # At 400 messages a second, optimized kernels would never repay their compilation.
        exit_stack.enter_context(compiler_pool.disable_optimization())
        steps = list_fitting_steps(config)
        steps += [partial(warm_up_queries, config), partial(warm_up_results, config)]
        steps.append(warm_up_timestamp_parser)
        if not compiler_pool.run_if_cached(steps):
            compiler_pool.compile_in_parallel(steps)
        processor, context = StreamProcessor(build_pipeline_spec(config)), ServiceContext(config)
        context.replica.set_shard_count(1)
        context.attach_task(processor, [ShardCheckpoint(0, 1)], shard_fraction=1)
        context.history_cache.attach_processor(processor)
        decode_pool = exit_stack.enter_context(DecodePool(build_validation_spec(config)))

        def send_messages(values: list[bytes]) -> None:
            offset, now_ns = context.metrics.counters.messages, time.time_ns()
            messages = build_message_batch(
                binary_arrays.from_list(values),
                TopicPartition(plant.TOPIC, 0),
                offset,
                now_ns // MILLISECOND_NS,
            )
            slices = processor.split_batch(decode_pool.decode_batch(messages))
            outputs = processor.process_batch(MergedBatch(slices, watermark_ns=0))
            update = WatermarkUpdate(time.time_ns(), np.zeros(0, np.int64), is_caught_up=True)
            outputs.extend(processor.advance_watermark(update))
            _publish_commit(outputs, context)

        yield DemoRunner(send_messages, context, "no broker")


def _publish_commit(outputs: OutputBuffer, context: ServiceContext) -> None:
    """Make the processed rows visible to queries. Without a broker, nothing is stored."""
    context.record_commit(outputs)
    now_ns, examples = time.time_ns(), context.replica.rejection_examples
    checkpoint = ShardCheckpoint(
        0,
        1,
        counters=context.metrics.counters.to_flat_dict(),
        commit_time_ns=now_ns,
        rejection_examples=update_examples(examples, outputs.rejections, now_ns),
    )
    context.publish_commit(context.prepare_commit(outputs.deletions, [checkpoint]))
    context.commit_publisher.wait_until_published()
    context.health.record_heartbeat(LifecycleState.RUNNING)


@contextlib.contextmanager
def run_with_local_broker() -> Iterator[DemoRunner]:
    """Run a local broker, and the daemon on a background thread."""
    with contextlib.ExitStack() as exit_stack:
        prepare_kernels(Config.model_validate(plant.SETTINGS), exit_stack)
        broker = exit_stack.enter_context(LocalBroker())
        broker.create_topics([plant.TOPIC], partition_count=1)
        kafka_settings = {"kafka": {"bootstrap_servers": broker.address}}
        config = ServiceConfig.model_validate(plant.SETTINGS | kafka_settings)
        producer = exit_stack.enter_context(
            contextlib.closing(DemoProducer(config.kafka, plant.TOPIC))
        )
        stop_event = threading.Event()
        daemon = Daemon(config, stop_event)
        daemon.connect_to_kafka(exit_stack)
        daemon_future = exit_stack.enter_context(ThreadPoolExecutor(1)).submit(daemon.run)
        exit_stack.callback(stop_event.set)

        def send_messages(values: list[bytes]) -> None:
            if daemon_future.done():
                daemon_future.result()
            producer.send_values(values)

        while not daemon.context.is_ready:
            send_messages([])
            time.sleep(0.05)
        yield DemoRunner(send_messages, daemon.context, f"through Kafka at {broker.address}")
