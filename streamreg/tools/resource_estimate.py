"""Prints the memory that a configuration needs, and the bytes that it writes to Kafka."""

from typing import TextIO

from streamreg.config.root import ServiceConfig
from streamreg.runtime.memory_estimate import estimate_memory
from streamreg.runtime.write_estimate import estimate_write_rate

_DEFAULT_SERIES_COUNT = 10_000
_DEFAULT_ROW_INTERVAL_SECONDS = 10
_DAY_SECONDS = 86_400


def print_resource_estimate(
    config: ServiceConfig,
    shard_count: int,
    series_count: int | None,
    rows_per_second: float | None,
    output: TextIO,
) -> None:
    """Print the estimate for mature series, among which the rows are spread evenly."""
    max_series = config.input.max_series
    series_count = series_count or min(
        _DEFAULT_SERIES_COUNT if any(map(config.get_series_fields, config.models)) else 1,
        max_series,
    )
    rows_per_second = rows_per_second or series_count / _DEFAULT_ROW_INTERVAL_SECONDS
    memory = estimate_memory(config)
    write_rate = estimate_write_rate(config, series_count, rows_per_second, shard_count)
    state_bytes, output_bytes, score_bytes = (_DAY_SECONDS * rate for rate in write_rate)
    lines = [
        f"\nEstimate for {series_count:,} series (--series) at {rows_per_second:,.10g} rows a "
        "second (--rate):",
        f"memory: {_format_bytes(memory.get_total_bytes(series_count))} an instance, of which "
        f"{_format_bytes(memory.series_bytes)} for each series",
        f"written a day, before replication: {_format_bytes(state_bytes)} of state and "
        f"{_format_bytes(output_bytes)} of snapshots",
    ]
    if config.scored_models:
        lines[-1] += f", and {_format_bytes(score_bytes)} of scores"
    if megabytes := config.input.memory_limit_megabytes:
        max_count = memory.get_max_series_count(megabytes * 10**6)
        lines.append(f"input.memory_limit_megabytes has room for {max_count:,} series")
    if series_count > max_series:
        lines.append(f"input.max_series is {max_series:,}, so further series would be rejected")
    print(*lines, sep="\n  ", file=output)


def _format_bytes(byte_count: float) -> str:
    """Format to two significant digits, in decimal units."""
    rounded, units = float(f"{byte_count:.2g}"), ("bytes", "kB", "MB", "GB", "TB")
    power = sum(rounded >= 1000**power for power in range(1, len(units)))
    return f"{rounded / 1000**power:,g} {units[power]}"
