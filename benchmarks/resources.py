"""Measures memory and CPU time on extreme inputs, at two sizes, under a cap of 1 GiB."""

import argparse
import http.client
import json
import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import numpy as np
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

from benchmarks.environment import BenchmarkEnvironment, start_environment
from benchmarks.http_access import get_json
from benchmarks.memory_cap import LimitExceededError, ResourceUsage, run_with_memory_cap
from benchmarks.report import describe_hardware, format_target_result, print_table
from streamreg.config.root import Config
from streamreg.formats.message_decoder import MAX_MESSAGE_BYTES
from streamreg.runtime.warm_up import warm_up_kernels
from streamreg.tools.ports import reserve_port

_SCALES = (0.1, 1)
_START_SECONDS = 1_700_000_000
_TIME_SETTINGS = {"time": "t", "time_unit": "s"}
_MESSAGE_TARGET_MB, _ALERT_TARGET_MB, _ALERT_TARGET_CPU_RATIO = 600, 400, 3
_LATE_TARGET_SECONDS, _PROBE_TARGET_MS = 2, 100
_QUERY_TIMEOUT_SECONDS = 100


class Result(NamedTuple):
    usage: ResourceUsage
    description: str
    is_met: bool


class Trial(NamedTuple):
    """One case at one scale. `name` is the service's, and the prefix of its files and topics."""

    environment: BenchmarkEnvironment
    name: str
    scale: float

    def send_messages(self, values: Iterable[bytes]) -> None:
        """Write to the input topic, with compression so that 8 MiB fit the broker's limit."""
        self.environment.broker.create_topics([f"{self.name}-input"], 1)
        settings = {"compression.type": "zstd", "message.max.bytes": 2 * MAX_MESSAGE_BYTES}
        producer = Producer({"bootstrap.servers": self.environment.broker.address, **settings})
        for value in values:
            producer.produce(f"{self.name}-input", value, on_delivery=_require_delivery)
        producer.flush()

    def read_records(self, topic_suffix: str) -> list[dict]:
        """Return the committed records of one of the service's topics."""
        topic, records = f"{self.name}-{topic_suffix}", []
        settings = {"group.id": "reader", "enable.partition.eof": True, "enable.auto.commit": False}
        address = self.environment.broker.address
        with closing(Consumer({"bootstrap.servers": address, **settings})) as consumer:
            partitions = set(consumer.list_topics(topic).topics[topic].partitions)
            consumer.assign([TopicPartition(topic, partition, 0) for partition in partitions])
            while partitions:
                if (message := consumer.poll()).error():
                    partitions.discard(message.partition())
                else:
                    records.append(json.loads(message.value()))
        return records

    def run_service(
        self, input: dict, model: dict, port: int = 0, should_stop: Callable[[], bool] | None = None
    ) -> ResourceUsage:
        """Run the service until `should_stop`, or else until it has caught up."""
        settings = {
            "name": self.name,
            "kafka": {"bootstrap_servers": self.environment.broker.address},
            "output": {"topic": f"{self.name}-output"},
            "http": {"port": port or reserve_port()},
        }
        input = {"topics": [f"{self.name}-input"], **input}
        arguments = ["run"] if should_stop else ["run", "--until-caught-up"]
        return self._run_command(arguments, input, model, settings, should_stop or (lambda: False))

    def replay_rows(self, rows: list[dict], model: dict) -> ResourceUsage:
        path = self.environment.temp_directory / f"{self.name}.jsonl"
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        usage = self._run_command(["replay", str(path)], _TIME_SETTINGS, model, {}, lambda: False)
        if f"{len(rows):,} read, 0 rejected" not in (log := path.with_suffix(".log").read_text()):
            raise SystemExit(f"{self.name} did not learn every row. Its log ends:\n{log[-3000:]}")
        return usage

    def _run_command(
        self,
        arguments: list[str],
        input: dict,
        model: dict,
        settings: dict,
        should_stop: Callable[[], bool],
    ) -> ResourceUsage:
        config = {"input": input, "models": {"m": {"formula": "y ~ x", **model}}}
        warm_up_kernels(Config.model_validate(config))  # Compilation is not measured.
        path = self.environment.temp_directory / f"{self.name}.yaml"
        path.write_text(json.dumps(config | settings))
        command = [sys.executable, "-m", "streamreg", *arguments, "-c", str(path)]
        return run_with_memory_cap(command, path.with_suffix(".log"), should_stop)


def measure_array_of_zeros(trial: Trial) -> Result:
    """One message `[0,0,...]` of just under 8 MiB."""
    trial.send_messages([b"[%s0]" % (b"0," * (int(trial.scale * MAX_MESSAGE_BYTES / 2) - 2))])
    usage = trial.run_service({}, {})
    reasons = [record["reason"] for record in trial.read_records("rejected")]
    is_met = usage.peak_mb < _MESSAGE_TARGET_MB and len(reasons) == 1
    return Result(usage, f"rejections: {', '.join(reasons)}", is_met)


def measure_valid_arrays(trial: Trial) -> Result:
    """Twenty arrays of 8 MiB, of the shortest rows that are valid."""
    row_count = int(trial.scale * (MAX_MESSAGE_BYTES - 1) / len(b'{"x":1,"y":2},'))
    rows = (b'{"x":%d,"y":%d}' % (row % 10, row % 7) for row in range(row_count))
    trial.send_messages([b"[%s]" % b",".join(rows)] * 20)
    usage = trial.run_service({}, {})
    learned_count = trial.read_records("output")[-1]["fit"]["nobs"]
    is_met = usage.peak_mb < _MESSAGE_TARGET_MB and learned_count == 20 * row_count
    return Result(usage, f"{learned_count:,} of {20 * row_count:,} rows learned", is_met)


def measure_sliding_alert(trial: Trial) -> Result:
    """A slope alert on a sliding window of 5,040 steps, over 36,000 rows."""
    rows = _generate_rows(int(trial.scale * 36_000), interval_seconds=60)
    model = {"window": {"sliding": "7d", "step": "2m"}}
    baseline = trial.replay_rows(rows, model)
    usage = trial.replay_rows(rows, model | {"alerts": {"steep": {"when": "slope", "above": 1}}})
    ratio = usage.cpu_seconds / baseline.cpu_seconds
    description = f"{ratio:.2f}x the CPU time without the alert ({baseline.peak_mb:.0f} MB)"
    is_met = usage.peak_mb < _ALERT_TARGET_MB and ratio <= _ALERT_TARGET_CPU_RATIO
    return Result(usage, description, is_met)


def measure_late_rows(trial: Trial) -> Result:
    """86,400 late rows behind as many newer ones, in a window of 200,000 rows."""
    late_count = int(trial.scale * 86_400)
    rows = _generate_rows(2 * late_count, interval_seconds=1)
    model = {"window": {"rows": int(trial.scale * 200_000)}}
    in_order_seconds = trial.replay_rows(rows, model).cpu_seconds
    usage = trial.replay_rows(rows[late_count:] + rows[:late_count], model)
    extra_seconds = usage.cpu_seconds - in_order_seconds
    description = f"{extra_seconds:+.2f} s against {in_order_seconds:.2f} s in order"
    return Result(usage, description, extra_seconds < _LATE_TARGET_SECONDS)


def measure_unknown_schemas(trial: Trial) -> Result:
    """One Avro message with the schema id 2^31, among 50,000 with one other unknown id."""
    schema_ids = [2**31] + [7] * int(trial.scale * 50_000)
    trial.send_messages(b"\0" + schema_id.to_bytes(4) + bytes(100) for schema_id in schema_ids)
    with _EmptyRegistry() as registry:
        usage = trial.run_service({"format": "avro", "schema_registry": {"url": registry.url}}, {})
    rejected_count, request_count = len(trial.read_records("rejected")), len(registry.paths)
    description = (
        f"{rejected_count:,} of {len(schema_ids):,} rejected, {request_count} registry requests"
    )
    # Each decoding thread may miss the cache once for each id.
    return Result(usage, description, rejected_count == len(schema_ids) and request_count <= 10)


def measure_large_query(trial: Trial) -> Result:
    """The latency of `/healthz` during queries of a window of 1,000,000 rows."""
    row_count, port = int(trial.scale * 1_000_000), reserve_port()
    rows = _generate_rows(row_count, interval_seconds=1)
    trial.send_messages(json.dumps(rows[i : i + 1000]).encode() for i in range(0, row_count, 1000))
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(_probe_during_queries, port, row_count)
        model = {"window": {"rows": row_count}}
        usage = trial.run_service(_TIME_SETTINGS, model, port, future.done)
    query_ms, probe_ms = future.result()
    description = f"slowest probe {probe_ms:.0f} ms, slowest query {query_ms:.0f} ms"
    return Result(usage, description, probe_ms < _PROBE_TARGET_MS)


CASES = {
    "zeros": (measure_array_of_zeros, f"under {_MESSAGE_TARGET_MB} MB"),
    "arrays": (measure_valid_arrays, f"under {_MESSAGE_TARGET_MB} MB"),
    "alert": (measure_sliding_alert, f"under {_ALERT_TARGET_MB} MB, {_ALERT_TARGET_CPU_RATIO}x"),
    "late": (measure_late_rows, f"under {_LATE_TARGET_SECONDS} s"),
    "schemas": (measure_unknown_schemas, "rejected, and cached"),
    "query": (measure_large_query, f"probes under {_PROBE_TARGET_MS} ms"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help="the cases to run; default all")
    rows = [["Case", "Size", "Peak MB", "CPU s", "Measured", "Target", "Result"]]
    names = parser.parse_args().cases or CASES
    with start_environment() as environment:
        for name in names:
            measure_case, target = CASES[name]
            for scale in _SCALES:
                try:
                    trial = Trial(environment, f"{name}-{100 * scale:.0f}", scale)
                    usage, description, is_met = measure_case(trial)
                    cells = [f"{usage.peak_mb:.0f}", f"{usage.cpu_seconds:.1f}", description]
                except LimitExceededError as error:
                    cells, is_met = ["", "", str(error)], False
                rows.append([name, f"{scale:.0%}", *cells, target, format_target_result(is_met)])
    print(describe_hardware())
    print_table(rows)


def _require_delivery(error: KafkaError | None, _: object) -> None:
    if error:
        raise SystemExit(f"cannot write the input: {error}")


def _generate_rows(row_count: int, interval_seconds: int) -> list[dict]:
    x, noise = np.random.default_rng(0).normal(size=(2, row_count))
    pairs = zip(x.round(4).tolist(), (0.5 * x + noise).round(4).tolist(), strict=True)
    return [
        {"t": _START_SECONDS + row * interval_seconds, "x": x, "y": y}
        for row, (x, y) in enumerate(pairs)
    ]


def _probe_during_queries(port: int, row_count: int) -> tuple[float, float]:
    """Wait for `row_count` rows, and return the slowest query and probe in milliseconds."""
    deadline = time.monotonic() + _QUERY_TIMEOUT_SECONDS
    series_path = "/v1/models/m/series/all"
    while get_json(port, series_path).get("fit", {}).get("nobs") != row_count:
        if time.monotonic() > deadline:
            raise LimitExceededError(f"not all rows were learned in {_QUERY_TIMEOUT_SECONDS} s")
        time.sleep(0.5)
    paths = [series_path, f"{series_path}/predict?x=1", f"{series_path}/recent"]
    with ThreadPoolExecutor(1) as executor:
        queries = executor.submit(
            lambda: max(_measure_request_ms(port, path) for path in paths * 3)
        )
        probe_ms = _measure_request_ms(port, "/healthz")
        while not queries.done():
            time.sleep(0.005)
            probe_ms = max(probe_ms, _measure_request_ms(port, "/healthz"))
    return queries.result(), probe_ms


def _measure_request_ms(port: int, path: str) -> float:
    start_time = time.monotonic()
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", path)
        if (response := connection.getresponse()).status != 200:
            raise SystemExit(f"GET {path} returned {response.status}: {response.read()!r}")
        response.read()
    return 1000 * (time.monotonic() - start_time)


class _EmptyRegistry(ThreadingHTTPServer):
    """A registry with no schemas. Like Confluent's, it has no route for an id of 2^31 or more."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _RegistryHandler)
        self.url, self.paths = f"http://127.0.0.1:{self.server_address[1]}", []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _RegistryHandler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.server.paths.append(self.path)
        is_valid_id = int(self.path.rpartition("/")[2]) < 2**31
        content = json.dumps({"error_code": 40403 if is_valid_id else 404}).encode()
        self.send_response(404)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    main()
