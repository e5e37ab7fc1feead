"""Runs `streamreg fit`: fits a file, and writes the report, residuals and plot."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TextIO

lazy import polars as pl

from streamreg.batch.fit.fits import FileFits
from streamreg.batch.fit.input_options import InputOptions
from streamreg.batch.fit.report import FitReport, ReportOptions
from streamreg.batch.fit.source import FitSource
from streamreg.connectors.files.input_file import InputFile
from streamreg.core.errors import StreamregError, UsageError, build_write_error
lazy from streamreg.batch.output_paths import require_distinct_file
lazy from streamreg.batch.reversal import reverse_batches
lazy from streamreg.reporting.diagnostics import ResidualDiagnostics
lazy from streamreg.reporting.plots.options import MAX_PLOT_SERIES_COUNT, PlotOptions
lazy from streamreg.reporting.plots.panels import draw_figure
lazy from streamreg.reporting.spreadsheets import escape_formulas

_MAX_LISTED_SERIES_COUNT = 5


@dataclass(frozen=True)
class OutputOptions:
    """The destinations of `fit`."""

    report_stream: BinaryIO
    log_stream: TextIO
    is_json: bool = False
    plot: PlotOptions | None = None
    residuals_path: Path | None = None


def fit_file(
    path: str, input_options: InputOptions, report_options: ReportOptions, outputs: OutputOptions
) -> None:
    """Fit the file at `path`, or standard input for `-`, and write `outputs`."""
    if outputs.residuals_path:
        require_distinct_file("--residuals", outputs.residuals_path, path, "input")
    needs_second_pass = bool(outputs.plot or outputs.residuals_path or not outputs.is_json)
    needs_second_pass |= bool(input_options.time_column) and input_options.checks_times
    is_rereadable = needs_second_pass or (path != "-" and Path(path).is_file())
    with (
        InputFile(path, needs_second_pass) as file,
        contextlib.closing(FitSource(file, input_options, is_rereadable)) as source,
    ):
        fits = FileFits(source, input_options)
        if source.reversal_notice:
            print(source.reversal_notice, file=outputs.log_stream)
        _log_dropped_rows(fits, outputs.log_stream)
        if not fits.series_names:
            problem = "no row that can be used" if fits.read_row_count else "no rows"
            if 0 < fits.filtered_row_count == fits.read_row_count:
                problem = "no row that --where selects"
            raise StreamregError(f"{file.name} has {problem}")
        _log_unfitted_series(fits.unfitted_series_names, outputs.log_stream)
        if outputs.plot and (series_count := len(fits.series_names)) > MAX_PLOT_SERIES_COUNT:
            raise UsageError(
                f"--plot shows at most {MAX_PLOT_SERIES_COUNT} series, not {series_count:,}"
            )

        formula = fits.formulas[0]
        report = FitReport(
            fits.formulas, fits.results, fits.series_names, input_options, report_options
        )
        for warning in [*fits.outlier_warnings, *report.list_warnings()]:
            print(f"warning: {warning}", file=outputs.log_stream)
        if outputs.is_json:
            sections = report.render_json()
        else:
            texts = report.render_text(fits.read_rows)
            sections = map(str.encode, texts)
        outputs.report_stream.writelines(section + b"\n" for section in sections)
        if outputs.residuals_path:
            _write_residuals(fits, outputs.residuals_path, bool(source.reversal_notice))
        if outputs.plot:
            titles = fits.series_names if input_options.series_columns else [""]
            draw_figure(formula, fits.results[0].moments, titles, fits.read_rows, outputs.plot)


def _log_dropped_rows(fits: FileFits, log_stream: TextIO) -> None:
    counts = {
        "filtered by --where": fits.filtered_row_count,
        "left out": fits.rejections.total_count,
    }
    if parts := [f"{count:,} {description}" for description, count in counts.items() if count]:
        header = ", ".join([f"{fits.read_row_count:,} rows read", *parts])
        print(header, *fits.rejections.format_lines(), sep="\n", file=log_stream)


def _log_unfitted_series(names: list[str], log_stream: TextIO) -> None:
    if names:
        listed_names = ", ".join(map(repr, names[:_MAX_LISTED_SERIES_COUNT]))
        ellipsis = ", ..." * (len(names) > _MAX_LISTED_SERIES_COUNT)
        print(f"{len(names):,} series had no usable row: {listed_names}{ellipsis}", file=log_stream)


def _write_residuals(fits: FileFits, path: Path, is_reversed: bool) -> None:
    frames = _iter_residual_frames(fits)
    if is_reversed:  # Restore the order of the file.
        frames = (
            frame.sort("line", maintain_order=True)
            for frame in reverse_batches(frames, "the residuals")
        )
    try:
        with path.open("wb") as file:
            for batch_index, frame in enumerate(frames):
                frame.write_csv(file, include_header=batch_index == 0)
    except OSError as error:
        raise build_write_error(path, error) from None


def _iter_residual_frames(fits: FileFits) -> Iterator[pl.DataFrame]:
    results = fits.results[0]
    diagnostics = ResidualDiagnostics(results.moments, results.has_intercept, results.level_columns)
    series_names = pl.select(escape_formulas(pl.lit(pl.Series(fits.series_names)))).to_series()
    for rows, line_numbers in fits.read_numbered_rows():
        errors = diagnostics.compute_residuals(rows)
        columns = {
            "line": line_numbers,
            "series": series_names.gather(rows.series_indices),
            "fitted": errors.fitted,
            "residual": errors.residuals,
        }
        yield pl.DataFrame(columns).fill_nan(None)
