"""Measures the throughput of each window, alert and message shape, relative to a baseline."""

import argparse
import itertools
import logging
import math
import os
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import polars as pl

from benchmarks import contenders
from benchmarks.contenders import Job
from benchmarks.measure import measure_run
from benchmarks.report import describe_hardware, format_target_result, print_table
from benchmarks.shapes import SCHEMA_IDS, SHAPES, register_schemas
from benchmarks.snapshots import verify_snapshots
from benchmarks.workload import PARTITION_COUNT, ExpectedFits, Workload
from streamreg.tools.local_broker import LocalBroker
from tests.support.registry import MockSchemaRegistry

_ALERTS = {
    "steep": {"when": "slope", "above": 0.9, "for": "10m"},
    "drifted": {"when": "bias", "above": 0.5, "baseline": "10m", "over": "10m"},
    "changed": {"when": "change"},
}
_SLIDING = {"window": {"sliding": "1h", "step": "1m"}}
_RESIDUAL_RULE = {"when": "residual", "above_sigma": 4}


@dataclass(frozen=True)
class Case:
    target: float | None = None  # as a ratio to `baseline`
    shape: str = "flat"
    model: dict = field(default_factory=dict)
    baseline: str = "default"
    backlog_fraction: float = 1  # of --messages; smaller for a slow case
    row_filter: pl.Expr | None = None  # the model's `where`, for the expected fits


CASES = {
    "default": Case(),
    "half_life": Case(0.6, model={"window": {"half_life": "10m"}}),
    "sliding": Case(0.6, model=_SLIDING),
    "rows": Case(0.6, model={"window": {"rows": 500}}),
    "tumbling": Case(0.6, model={"window": {"tumbling": "1h"}}),
    "tumbling-1m": Case(0.5, model={"window": {"tumbling": "1m"}}),
    "streams-tumbling": Case(2, model={"window": {"tumbling": "1h"}}, baseline="peer"),
    "alerts": Case(0.7, model={"alerts": _ALERTS}),
    "residual": Case(0.7, model={"alerts": {"spike": _RESIDUAL_RULE}}),
    "residual-for": Case(0.7, model={"alerts": {"spike": _RESIDUAL_RULE | {"for": "10s"}}}),
    "residual-baseline": Case(0.7, model={"baseline": "10m", "alerts": {"spike": _RESIDUAL_RULE}}),
    "residual-sliding": Case(None, model=_SLIDING | {"alerts": {"spike": _RESIDUAL_RULE}}),
    "scores": Case(0.25, model={"scores": True}),
    "where": Case(
        0.85,
        model={"where": "temp > 20 & pressure < 1000"},
        row_filter=(pl.col("temp") > 20) & (pl.col("pressure") < 1000),
    ),
    "where-text": Case(
        0.85,
        model={"where": "sensor != 's-0007' & temp > 20"},
        row_filter=(pl.col("sensor") != 7) & (pl.col("temp") > 20),
    ),
    "sigma": Case(None, model={"outliers": {"sigma": 6}}),
    "unkeyed": Case(None, "unkeyed"),
    "nested": Case(0.5, "nested"),
    "arrays": Case(0.5, "arrays"),
    "indexed": Case(None, "indexed", backlog_fraction=0.6),
    "influx": Case(0.5, "influx", backlog_fraction=0.6),
    "paired": Case(0.4, "paired", backlog_fraction=0.4),
    "shared": Case(0.4, "shared", backlog_fraction=0.6),
    "senml": Case(0.25, "senml", backlog_fraction=0.3),
    "avro": Case(2, "avro", baseline="peer", backlog_fraction=0.15),
    "protobuf": Case(2, "protobuf", baseline="peer", backlog_fraction=0.6),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--messages", type=int, default=20_000_000, help="rows in a backlog")
    parser.add_argument("--runs", type=int, default=1, help="rounds, of which the median is given")
    options = parser.parse_args()
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    rates: dict[str, list[float]] = {name: [] for name in ("default", *options.cases)}
    peer_rates: dict[str, list[float]] = {name: [] for name in rates}
    with (
        LocalBroker() as broker,
        MockSchemaRegistry() as registry,
        tempfile.TemporaryDirectory() as temp_directory,
    ):
        register_schemas(registry)
        runner = _CaseRunner(broker, registry.url, Path(temp_directory), options.messages)
        for index, name in itertools.product(range(options.runs), rates):
            rates[name].append(rate := runner.measure_streamreg(f"{name}-{index}", CASES[name]))
            if CASES[name].baseline == "peer":
                peer_rates[name].append(runner.measure_peer(f"{name}-{index}", CASES[name]))
            if any(map(math.isnan, [rate, *peer_rates[name]])):
                sys.exit(f"{name} ended in too few commits to give a rate; raise --messages")
            print(f"{name}: {rate / 1e6:.2f} M rows/s", flush=True)
    rows = [["Case", "M rows/s", "Against", "Ratio", "Target", "Result"]]
    for name, case_rates in rates.items():
        rows.append(_format_row(name, case_rates, peer_rates[name] or rates["default"]))
    print(describe_hardware())
    print_table(rows)


def _format_row(name: str, rates: list[float], baseline_rates: list[float]) -> list[str]:
    case, rate, baseline_rate = CASES[name], median(rates), median(baseline_rates)
    ratio = rate / baseline_rate
    return [
        name,
        f"{rate / 1e6:.2f} ({min(rates) / 1e6:.2f}-{max(rates) / 1e6:.2f})",
        f"{case.baseline} {baseline_rate / 1e6:.2f}",
        f"{ratio:.2f}x",
        f"{case.target or ''}",
        "" if case.target is None else format_target_result(ratio >= case.target),
    ]


def _compute_filtered_fits(workload: Workload, row_filter: pl.Expr) -> ExpectedFits:
    """The readings are seeded, so generating them again gives those of the backlog."""
    expected = ExpectedFits(workload)
    for readings in workload.generate_readings():
        expected.add(readings.filter(row_filter))
    return expected


class _CaseRunner:
    def __init__(
        self, broker: LocalBroker, registry_url: str, temp_directory: Path, row_count: int
    ) -> None:
        self._broker, self._registry_url, self._temp_directory, self._row_count = (
            broker,
            registry_url,
            temp_directory,
            row_count,
        )
        self._expected_by_shape = {}

    def measure_streamreg(self, name: str, case: Case) -> float:
        """Return streamreg's rate in rows per second."""
        job, message_count = self._create_job(name, case)
        shape = SHAPES[case.shape]
        registry_settings = (
            {"schema_registry": {"url": self._registry_url}} if case.shape in SCHEMA_IDS else {}
        )
        settings = {"input": shape.settings | registry_settings, "model": case.model}
        command = contenders.build_streamreg_command(job, "--until-caught-up", **settings)
        rate = measure_run(job, command, message_count, exits_itself=True).rate
        if not case.model.keys() & {"window", "outliers"}:
            expected = self._expected_by_shape[case.shape]
            if case.row_filter is not None:
                expected = _compute_filtered_fits(job.workload, case.row_filter)
            verify_snapshots(self._broker.address, job.output_topic, expected)
        return rate / shape.messages_per_row

    def measure_peer(self, name: str, case: Case) -> float:
        job, message_count = self._create_job(f"{name}-peer", case)
        if case.shape in SCHEMA_IDS:
            return measure_run(
                job,
                contenders.build_deserializer_loop_command(
                    job, self._registry_url, SCHEMA_IDS[case.shape]
                ),
                message_count,
                duration_seconds=8,
            ).rate
        return measure_run(
            job,
            contenders.build_kafka_streams_command(job, "512m", window_ms=3_600_000),
            message_count,
        ).rate

    def _create_job(self, name: str, case: Case) -> tuple[Job, int]:
        """Return the job and its backlog's message count, producing the backlog on first use."""
        workload = Workload(
            message_count=int(round(self._row_count * case.backlog_fraction, -3)), shape=case.shape
        )
        job = Job(f"{name}-job", self._broker.address, case.shape, self._temp_directory, workload)
        self._broker.create_topics([job.output_topic], PARTITION_COUNT)
        if case.shape not in self._expected_by_shape:
            self._broker.create_topics([job.input_topic], PARTITION_COUNT)
            self._expected_by_shape[case.shape] = workload.produce_backlog(
                job.address, job.input_topic
            )
            os.sync()
        return job, round(workload.message_count * SHAPES[case.shape].messages_per_row)


if __name__ == "__main__":
    main()
