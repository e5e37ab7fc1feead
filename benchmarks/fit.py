"""Times `streamreg fit` or `replay` against DuckDB's `regr_*` functions, as whole processes."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

# DuckDB's fastest settings: declared types, no row order, and its cheapest `regr_*` functions, from
# which the rest follows. It has no t distribution, so it gives no p-values or intervals.
_DUCKDB_SCRIPT = """
import sys
import duckdb
path, is_grouped, types = sys.argv[1], sys.argv[2] == "True", sys.argv[3]
source = {
    "csv": f"read_csv('{path}', auto_detect = false, header = true, columns = {types})",
    "jsonl": f"read_json('{path}', format = 'newline_delimited', columns = {types})",
    "parquet": f"read_parquet('{path}')",
}[path.rpartition(".")[2]]
duckdb.connect(config={"preserve_insertion_order": False}).execute(f'''
SET enable_progress_bar = false;
COPY (
    SELECT series, n, sxy / sxx AS slope, mean_y - slope * mean_x AS intercept,
        (syy - slope * sxy) / (n - 2) AS mse, sqrt(mse / sxx) AS slope_error,
        sqrt(mse * (1 / n + mean_x * mean_x / sxx)) AS intercept_error,
        slope / slope_error AS slope_t, slope * sxy / syy AS r_squared
    FROM (
        SELECT {"sensor" if is_grouped else "'all'"} AS series, regr_count(y, x) AS n,
            regr_avgx(y, x) AS mean_x, regr_avgy(y, x) AS mean_y,
            regr_sxx(y, x) AS sxx, regr_sxy(y, x) AS sxy, regr_syy(y, x) AS syy
        FROM {source} {"GROUP BY sensor" if is_grouped else ""}
    )
) TO '/dev/stdout' (FORMAT json)''')
"""
# Runs in a separate process, since a child's peak memory includes that of its parent.
_WRITER_SCRIPT = """
import sys
import numpy as np, polars as pl
path, row_count, group_count, note = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
random = np.random.default_rng(1)
x = random.normal(20, 5, row_count)
columns = {"x": x.round(4), "y": (100 + 0.5 * x + random.normal(0, 2, row_count)).round(4)}
if group_count > 1:
    columns["sensor"] = "sensor-" + pl.Series(random.integers(0, group_count, row_count)).cast(str)
if note:
    columns["note"] = np.where(np.arange(row_count) % 50, "ok", note)
file_format = path.rpartition(".")[2].replace("jsonl", "ndjson")
getattr(pl.DataFrame(columns), f"write_{file_format}")(path)
"""
_SMALL_ROW_COUNT, _TARGET_ROW_COUNT, _TARGET_GROUP_COUNT = 25, 10_000_000, 10_000


class _Case(NamedTuple):
    file_format: str
    row_count: int
    group_count: int


class _Run(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_mb: float
    output: bytes


# The least ratio of DuckDB's time to that of `fit`.
_TARGET_RATIOS = {_Case("csv", _SMALL_ROW_COUNT, 1): 0.5} | {
    _Case(file_format, _TARGET_ROW_COUNT, group_count): 1
    for file_format in ("csv", "parquet")
    for group_count in (1, _TARGET_GROUP_COUNT)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=_TARGET_ROW_COUNT)
    parser.add_argument("--groups", type=int, nargs="+", default=[1, _TARGET_GROUP_COUNT])
    parser.add_argument(
        "--format", choices=["csv", "parquet", "jsonl"], nargs="+", default=["csv", "parquet"]
    )
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--breaks", action="store_true", help="add notes, some with a line break")
    parser.add_argument("--replay", action="store_true", help="which adds the robust errors")
    options = parser.parse_args()
    cases = [_Case(options.format[0], _SMALL_ROW_COUNT, 1)] + [
        _Case(file_format, options.rows, group_count)
        for file_format in options.format
        for group_count in options.groups
    ]
    print(f"Median of {options.runs}. The ratio is DuckDB's wall time over that of streamreg.\n")
    print(
        "| File | Rows | Groups | streamreg s | CPU s | MB | DuckDB s | CPU s | MB "
        "| Ratio | Target |"
    )
    print("|---" * 11 + "|")
    for case in cases:
        with tempfile.TemporaryDirectory() as directory:
            commands = _prepare_commands(case, Path(directory), options)
            # The first runs also fill the page cache and the cache of compiled code.
            _require_same_fits(*(_measure_command(command).output for command in commands))
            runs = [list(map(_measure_command, commands)) for _ in range(options.runs)]
        own, peer = (
            [statistics.median(run[index] for run in command_runs) for index in range(3)]
            for command_runs in zip(*runs, strict=True)
        )
        ratio = peer[0] / own[0]
        target = None if options.breaks or options.replay else _TARGET_RATIOS.get(case)
        cells = [
            f"{case.file_format} | {case.row_count:,} | {case.group_count:,}",
            *("{:.2f} | {:.2f} | {:.0f}".format(*medians) for medians in (own, peer)),
            f"{ratio:.2f}x",
            f"{target}x, {'met' if ratio >= target else 'missed'}" if target else "",
        ]
        print("|", " | ".join(cells), "|", flush=True)


def _prepare_commands(case: _Case, directory: Path, options: argparse.Namespace) -> list[list[str]]:
    """Write the file of `case`, and return the commands of streamreg and of DuckDB."""
    path, is_grouped = str(directory / f"table.{case.file_format}"), case.group_count > 1
    note = "two\nlines" if options.breaks else ""
    writer_arguments = [path, str(case.row_count), str(case.group_count), note]
    subprocess.run([sys.executable, "-c", _WRITER_SCRIPT, *writer_arguments], check=True)
    arguments = ["fit", path, "y ~ x", "--json", *["--by", "sensor"] * is_grouped]
    if options.replay:
        config_path = directory / "config.yaml"
        input_section = "input: {series: sensor}\n" * is_grouped
        config_path.write_text(input_section + "models: {m: {formula: y ~ x}}")
        arguments = ["replay", path, "-c", str(config_path)]
    text_names = ["sensor"] * is_grouped + ["note"] * options.breaks
    types = {"x": "DOUBLE", "y": "DOUBLE"} | dict.fromkeys(text_names, "VARCHAR")
    return [
        [sys.executable, "-m", "streamreg", *arguments],
        [sys.executable, "-c", _DUCKDB_SCRIPT, path, str(is_grouped), repr(types)],
    ]


def _require_same_fits(own_output: bytes, peer_output: bytes) -> None:
    peer_fits = {fit["series"]: fit for fit in map(json.loads, peer_output.splitlines())}
    for snapshot in map(json.loads, own_output.splitlines()):
        peer_fit, (intercept, slope) = peer_fits.pop(snapshot["series"]), snapshot["coefficients"]
        figures = {
            "n": snapshot["fit"]["nobs"],
            "r_squared": snapshot["fit"]["r_squared"],
            "intercept": intercept["estimate"],
            "intercept_error": intercept["std_error"],
            "slope": slope["estimate"],
            "slope_error": slope["std_error"],
        }
        for name, value in figures.items():
            if not math.isclose(value, peer_fit[name], rel_tol=1e-8):
                raise SystemExit(
                    f"{name} of {snapshot['series']} is {value}, but {peer_fit[name]} in DuckDB"
                )
    if peer_fits:
        raise SystemExit(f"streamreg lacks {len(peer_fits):,} of DuckDB's series")


def _measure_command(command: list[str]) -> _Run:
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    wall_seconds = time.perf_counter() - start_time
    if status:
        raise SystemExit(f"{command[:4]} failed")
    peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return _Run(wall_seconds, usage.ru_utime + usage.ru_stime, peak_mb, output)


if __name__ == "__main__":
    main()
