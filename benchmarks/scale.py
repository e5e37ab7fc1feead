"""Time and memory under default settings, at one and at ten times the rows and the series.

Time is that of the whole process, from its start until every series' last snapshot is published.
With --memory, it measures only the peak memory of mature state, with queries on.
"""

import argparse

from benchmarks.environment import start_environment
from benchmarks.report import describe_hardware, format_target_result, print_table
from benchmarks.state_memory import measure_state_memory
from benchmarks.workload import Workload

_SCALE_FACTOR = 10
_MILLION = 1_000_000
# Enough for a series to fill every segment.
_MATURE_ROW_COUNT = 32
_MAX_MB_PER_MILLION_SERIES = 2800
_SLIDING_SERIES_COUNT, _MAX_SLIDING_MB = 10_000, 700
_SLIDING_MESSAGE_COUNT = 7_200_000  # two hours of event time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--messages", type=int, default=_MILLION, help="messages in the smallest run"
    )
    parser.add_argument(
        "--series", type=int, default=_MILLION // _SCALE_FACTOR, help="series in the smallest run"
    )
    parser.add_argument("--memory", nargs="+", choices=["mature", "sliding"], help="the cases")
    parser.add_argument("--limit", action="store_true", help="set the target as the memory limit")
    options = parser.parse_args()
    if options.memory:
        report_state_memory(options.memory, options.series * _SCALE_FACTOR, options.limit)
        return
    workloads = {
        "base": Workload(options.messages, options.series),
        "rows": Workload(options.messages * _SCALE_FACTOR, options.series),
        "both": Workload(options.messages * _SCALE_FACTOR, options.series * _SCALE_FACTOR),
    }
    rows, runs = [["Rows", "Series", "Wall s", "CPU s", "Peak MB"]], {}
    with start_environment() as environment:
        # The first is not reported: it fills the compile cache, and warms up the broker.
        for name, workload in {"warm-up": Workload(10_000), **workloads}.items():
            with environment.create_backlog(name, workload) as backlog:
                run = runs[name] = backlog.run_streamreg()
            if name in workloads:
                cells = f"{run.wall_seconds:.1f}", f"{run.cpu_seconds:.1f}", f"{run.peak_mb:.0f}"
                rows.append([f"{workload.message_count:,}", f"{workload.series_count:,}", *cells])
    print(describe_hardware())
    print_table(rows)

    rows = [["Figure", "Measured", "Target", "Result"]]
    comparisons = {
        "rows": ("base", "rows"),
        "series": ("rows", "both"),
        "rows and series": ("base", "both"),
    }
    for dimension, (smaller, larger) in comparisons.items():
        for metric, label in {"wall_seconds": "Time", "peak_mb": "Memory"}.items():
            growth = getattr(runs[larger], metric) / getattr(runs[smaller], metric)
            name = f"{label} at {_SCALE_FACTOR}x the {dimension}"
            rows.append(
                [
                    name,
                    f"{growth:.1f}x",
                    f"{_SCALE_FACTOR}x",
                    format_target_result(growth <= _SCALE_FACTOR),
                ]
            )
    for name, workload in workloads.items():
        if workload.series_count == _MILLION:
            peak_mb, limit_mb = runs[name].peak_mb, _MAX_MB_PER_MILLION_SERIES
            label = f"MB for a million series of {workload.message_count // _MILLION} rows"
            rows.append(
                [label, f"{peak_mb:.0f}", f"{limit_mb}", format_target_result(peak_mb < limit_mb)]
            )
    print_table(rows)


def report_state_memory(case_names: list[str], mature_series_count: int, has_limit: bool) -> None:
    cases = {
        "mature": (
            Workload(mature_series_count * _MATURE_ROW_COUNT, mature_series_count),
            {},
            _MAX_MB_PER_MILLION_SERIES if mature_series_count == _MILLION else None,
        ),
        "sliding": (
            Workload(_SLIDING_MESSAGE_COUNT, _SLIDING_SERIES_COUNT),
            {"window": {"sliding": "1h"}},
            _MAX_SLIDING_MB,
        ),
    }
    rows = [["Case", "Series", "Phase", "Peak MB", "Failed queries", "Target", "Result"]]
    with start_environment() as environment:
        for name in case_names:
            workload, model, target_mb = cases[name]
            input_settings = {"memory_limit_megabytes": target_mb} if has_limit else {}
            with environment.create_backlog(name, workload) as backlog:
                peaks = measure_state_memory(backlog, model, input_settings)
            for phase, peak in peaks.items():
                failures = f"{peak.failed_query_count} of {peak.query_count}"
                result = format_target_result(peak.peak_mb <= target_mb) if target_mb else ""
                cells = phase, f"{peak.peak_mb:.0f}", failures, str(target_mb or ""), result
                rows.append([name, f"{workload.series_count:,}", *cells])
    print(describe_hardware())
    print_table(rows)


if __name__ == "__main__":
    main()
