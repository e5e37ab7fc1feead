"""Measures query latency under load, and the throughput lost to an open dashboard."""

import argparse
import http.client
import itertools
import multiprocessing
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import datetime

import numpy as np

from benchmarks.contenders import Job
from benchmarks.environment import Backlog, BenchmarkEnvironment, start_environment
from benchmarks.http_access import build_command_with_http_port, get_json
from benchmarks.measure import measure_run
from benchmarks.process import ProcessTree
from benchmarks.report import describe_hardware, format_target_result, print_table
from benchmarks.workload import PARTITION_COUNT, Workload
from streamreg.tools.ports import reserve_port

_SERIES_PATH = "/v1/models/pressure/series"
_SORTED_PAGE_PATH = f"{_SERIES_PATH}?sort=coefficient&order=desc&limit=50"
# The requests per second of two tabs: one on the sorted list of series, and one on a series.
_DASHBOARD_PATHS = (
    *("/v1/service", "/v1/models") * 2,
    _SORTED_PAGE_PATH,
    f"{_SERIES_PATH}/s-0001/recent",
)
_SERIES_TARGET_MS, _SORTED_PAGE_TARGET_MS, _MAX_THROUGHPUT_LOSS = 15, 100, 0.1
_QUERIES_PER_SECOND = 20  # for one series; a sorted page is requested once a second
_SCRAPE_COUNT, _SCRAPE_TARGET_MS = 10, 1000
_WARM_UP_SECONDS = 5
_SEND_INTERVAL_SECONDS = 0.01


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--rate", type=int, default=100_000, help="messages a second, while queries are timed")
    add("--series", type=int, default=100_000, help="number of sensors, while queries are timed")
    add("--seconds", type=int, default=30, help="duration of the timed queries; 0 for none")
    add("--scraped-series", type=int, default=10_000, help="sensors in /metrics/fits; 0 for none")
    add("--backlog", type=int, default=20_000_000, help="messages")
    add("--backlog-series", type=int, default=1000, help="number of sensors in the backlog")
    add(
        "--rounds",
        type=int,
        default=3,
        help="backlog runs with and without a dashboard; 0 for none",
    )
    options = parser.parse_args()
    rows = [["Figure", "Measured", "Target", "Result"]]
    with start_environment() as environment:
        if options.seconds:
            rows += _measure_latencies(environment, options.rate, options.series, options.seconds)
        if options.scraped_series:
            rows += _measure_scrapes(environment, options.rate, options.scraped_series)
        if options.rounds:
            workload = Workload(options.backlog, options.backlog_series)
            with environment.create_backlog("backlog", workload) as backlog:
                rows += _measure_dashboard_cost(backlog, options.rounds)
    print(describe_hardware())
    print_table(rows)


@contextmanager
def _serve_under_load(
    environment: BenchmarkEnvironment, name: str, rate: int, series_count: int
) -> Iterator[int]:
    """Run the service while `rate` messages a second arrive, and yield its HTTP port."""
    job = Job(name, environment.broker.address, f"{name}-sensors", environment.temp_directory)
    port = reserve_port()
    environment.broker.create_topics([job.input_topic], PARTITION_COUNT)
    sender = multiprocessing.get_context("spawn").Process(
        target=_send_forever, args=(job, rate, series_count), daemon=True
    )
    with ProcessTree(
        build_command_with_http_port(job, port), job.directory / f"{name}.log"
    ) as daemon:
        sender.start()
        while get_json(port, "/v1/service").get("messages", 0) < rate * _WARM_UP_SECONDS:
            if not (daemon.is_running() and sender.is_alive()):
                raise daemon.build_error("or the sender ended early")
            time.sleep(0.2)
        yield port
        sender.kill()


def _measure_scrapes(
    environment: BenchmarkEnvironment, rate: int, series_count: int
) -> list[list[str]]:
    """Time /metrics/fits. Every series changes between two requests, so none is cached."""
    with _serve_under_load(environment, "scrapes", rate, series_count) as port:
        latencies_ms = _time_requests(port, ["/metrics/fits"] * _SCRAPE_COUNT, 2.03)
    summary = f"p50 {np.median(latencies_ms):.0f} ms, slowest {max(latencies_ms):.0f} ms"
    result = format_target_result(max(latencies_ms) < _SCRAPE_TARGET_MS)
    return [
        [f"/metrics/fits, {series_count:,} series", summary, f"< {_SCRAPE_TARGET_MS} ms", result]
    ]


def _measure_latencies(
    environment: BenchmarkEnvironment, rate: int, series_count: int, duration_seconds: int
) -> list[list[str]]:
    with _serve_under_load(environment, "queries", rate, series_count) as port:
        first_page = get_json(port, f"{_SERIES_PATH}?limit=1000")
        names = itertools.cycle(snapshot["series"] for snapshot in first_page["series"])
        paths = [
            f"{_SERIES_PATH}/{next(names)}" for _ in range(_QUERIES_PER_SECOND * duration_seconds)
        ]
        get_json(port, _SORTED_PAGE_PATH)
        before = get_json(port, "/v1/service")
        with ThreadPoolExecutor() as pool:
            page_latencies_future = pool.submit(
                _time_requests, port, [_SORTED_PAGE_PATH] * duration_seconds, 1.03
            )
            series_latencies_ms = _time_requests(port, paths, 1 / _QUERIES_PER_SECOND)
        after = get_json(port, "/v1/service")
    start_commit_time, end_commit_time = (
        datetime.fromisoformat(status["committed_at"]) for status in (before, after)
    )
    if start_commit_time == end_commit_time:
        sys.exit("nothing was committed while the queries were timed; raise --seconds")
    ingest_rate = (after["messages"] - before["messages"]) / (
        end_commit_time - start_commit_time
    ).total_seconds()
    load = f"{ingest_rate:,.0f} a second into {first_page['total']:,} series, lag {after['lag']:,}"
    rows = [
        ["Ingested meanwhile", load, f"{rate:,}", format_target_result(ingest_rate > 0.95 * rate)]
    ]
    latencies_by_query = {
        "One series": (series_latencies_ms, _SERIES_TARGET_MS),
        "Sorted page": (page_latencies_future.result(), _SORTED_PAGE_TARGET_MS),
    }
    for name, (latencies_ms, target_ms) in latencies_by_query.items():
        p50, p99 = np.percentile(latencies_ms, [50, 99])
        summary = f"p50 {p50:.1f} ms, p99 {p99:.1f} ms, of {len(latencies_ms):,}"
        rows.append([name, summary, f"p99 < {target_ms} ms", format_target_result(p99 < target_ms)])
    return rows


def _send_forever(job: Job, rate: int, series_count: int) -> None:
    """Send the same few seconds of messages in a loop, at `rate` per second."""
    workload = Workload(message_count=10 * series_count, series_count=series_count)
    rows = [row for chunk in workload.generate_readings() for row in workload.encode(chunk).rows()]
    messages, producer = itertools.cycle(rows), workload.create_producer(job.address)
    start_time, sent_count = time.monotonic(), 0
    while True:
        due_count = int((time.monotonic() - start_time) * rate)
        for key, body in itertools.islice(messages, due_count - sent_count):
            producer.produce(job.input_topic, body, key)
        sent_count = due_count
        time.sleep(_SEND_INTERVAL_SECONDS)


def _time_requests(port: int, paths: list[str], interval_seconds: float) -> list[float]:
    """Return each latency in ms from the request's scheduled time (no coordinated omission)."""
    latencies_ms, start_time = [], time.monotonic()
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        for index, path in enumerate(paths):
            time.sleep(
                max((scheduled_time := start_time + index * interval_seconds) - time.monotonic(), 0)
            )
            connection.request("GET", path)
            body = (response := connection.getresponse()).read()
            latencies_ms.append(1000 * (time.monotonic() - scheduled_time))
            if response.status != 200:
                sys.exit(f"{path} gave {response.status}: {body.decode()}")
    return latencies_ms


def _measure_dashboard_cost(backlog: Backlog, round_count: int) -> list[list[str]]:
    rates: dict[bool, list[float]] = {False: [], True: []}
    for index, has_dashboard in itertools.product(range(round_count), (False, True)):
        job = Job(
            f"run-{index}-{has_dashboard}",
            backlog.broker.address,
            backlog.topic,
            backlog.temp_directory,
        )
        port, stop_event = reserve_port(), threading.Event()
        with ThreadPoolExecutor() as pool:
            refresh_future = (
                pool.submit(_refresh_dashboard, port, stop_event) if has_dashboard else None
            )
            try:
                run = measure_run(
                    job,
                    build_command_with_http_port(job, port if has_dashboard else None),
                    backlog.workload.message_count,
                )
            finally:
                stop_event.set()
        if refresh_future and not refresh_future.result():
            sys.exit("the dashboard's requests were never answered")
        rates[has_dashboard].append(run.rate / 1e6)
    labels = {False: "Backlog, `http: null`", True: "Backlog, dashboard open"}
    rows = [
        [
            labels[has_dashboard],
            f"{np.median(run_rates):.2f} M/s ({min(run_rates):.2f}-{max(run_rates):.2f})",
            "",
            "",
        ]
        for has_dashboard, run_rates in rates.items()
    ]
    loss = 1 - np.median(rates[True]) / np.median(rates[False])
    return [
        *rows,
        [
            "Rate lost",
            f"{loss:.1%}",
            f"< {_MAX_THROUGHPUT_LOSS:.0%}",
            format_target_result(loss < _MAX_THROUGHPUT_LOSS),
        ],
    ]


def _refresh_dashboard(port: int, stop_event: threading.Event) -> int:
    """Refresh the dashboard every second, and return the number of complete refreshes."""
    refresh_count = 0
    while not stop_event.wait(1):
        refresh_count += all(get_json(port, path) for path in _DASHBOARD_PATHS)
    return refresh_count


if __name__ == "__main__":
    main()
