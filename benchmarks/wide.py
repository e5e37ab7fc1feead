"""Compares streamreg with the tuned Kafka Streams job on variations of the default workload."""

import argparse
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchmarks.environment import Backlog, start_environment
from benchmarks.report import describe_hardware, format_target_result, print_table
from benchmarks.workload import Workload


class Case(NamedTuple):
    workload: Workload
    target: float = 2.5
    heap: str = "512m"  # of the peer


CASES = {
    "plain": Case(Workload(30_000_000), target=3.5),
    "digits": Case(Workload(20_000_000, decimal_count=15), target=3),
    "iso": Case(Workload(20_000_000, shape="iso"), target=3),
    "mixed": Case(Workload(20_000_000, shape="mixed"), target=3),
    "shuffled": Case(Workload(20_000_000, shape="shuffled"), target=2),
    "predictors": Case(Workload(8_000_000, predictor_count=10)),
    "large": Case(Workload(5_000_000, padding_bytes=920, max_batch_records=500)),
    "bad": Case(Workload(18_000_000, malformed_fraction=0.01)),
    "gzip": Case(Workload(18_000_000, compression="gzip")),
    "zstd": Case(Workload(20_000_000, compression="zstd")),
    "unbatched": Case(Workload(16_000_000, max_batch_records=1)),
    "series": Case(Workload(20_000_000, series_count=100_000), target=4, heap="2g"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--size", type=float, default=1, help="multiplies each backlog")
    parser.add_argument("--heap", help="the peer's -Xmx, overriding each case's value")
    parser.add_argument("--runs", type=int, default=1, help="runs of each contender, interleaved")
    options = parser.parse_args()
    rows = [["Case", "streamreg M/s", "MB", "Kafka Streams M/s", "MB", "Ratio", "Target", "Result"]]
    with start_environment() as environment:
        # The broker's own compiler would otherwise take a fifth of the machine from the first run.
        with environment.create_backlog("warm-up", Workload(5_000_000)) as backlog:
            backlog.run_streamreg()
        for name in options.cases:
            case = CASES[name]
            workload = replace(
                case.workload, message_count=round(case.workload.message_count * options.size)
            )
            with environment.create_backlog(name, workload) as backlog:
                medians = _measure_both(backlog, options.heap or case.heap, options.runs)
            cells = (cell for rate, mb in medians for cell in (f"{rate / 1e6:.2f}", f"{mb:.0f}"))
            ratio = medians[0, 0] / medians[1, 0]
            result = (
                "too few commits: raise --size"
                if math.isnan(ratio)
                else format_target_result(ratio >= case.target)
            )
            rows.append([name, *cells, f"{ratio:.2f}x", f"{case.target}x", result])
            print(*rows[-1], flush=True)
    print(describe_hardware())
    print_table(rows)


def _measure_both(backlog: Backlog, heap: str, run_count: int) -> np.ndarray:
    """Return the median rate and peak memory of streamreg, and then of its peer."""
    rounds = [
        (
            backlog.run_streamreg(f"streamreg-{index}"),
            backlog.run_kafka_streams(heap, f"streams-{index}"),
        )
        for index in range(run_count)
    ]
    return np.median(
        [[(run.rate, run.peak_mb) for run in measurements] for measurements in rounds], axis=0
    )


if __name__ == "__main__":
    main()
