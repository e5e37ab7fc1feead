"""`streamreg fit`: fits a formula to a table file."""

import argparse
import gc
import math
import re
import sys
from pathlib import Path

from streamreg.cli.file_options import add_file_arguments, build_parse_options
from streamreg.cli.options import Subparsers
from streamreg.core.errors import UsageError
lazy from streamreg.batch.fit.input_options import InputOptions
lazy from streamreg.batch.fit.report import ReportOptions
lazy from streamreg.batch.fit.run import OutputOptions, fit_file
lazy from streamreg.core.time_zones import validate_time_zone_name
lazy from streamreg.reporting.plots.options import PlotOptions


def register_command(commands: Subparsers) -> None:
    description = "fit a linear regression to a file, and print R's summary"
    parser = commands.add_parser("fit", help=description, description=description)
    add_file_arguments(parser)
    parser.add_argument("formula", metavar="FORMULA", help="an R formula, such as 'y ~ a + b'")
    parser.set_defaults(execute=_execute_command)

    add_argument = parser.add_argument_group("rows").add_argument
    add_argument(
        "--by",
        action="append",
        default=[],
        metavar="COLUMN",
        help="fit each value of this column separately; may be repeated",
    )
    add_argument(
        "--na",
        "--missing",
        action="append",
        default=[],
        metavar="VALUE",
        help="treat this number or text as a missing value; may be repeated",
    )
    add_argument(
        "--where",
        metavar="EXPR",
        help="fit only the rows that meet this condition, such as 'x > 0 & mode == \"on\"'",
    )
    add_argument("--weights", metavar="COLUMN", help="the column of precision weights")
    add_argument(
        "--time",
        metavar="COLUMN",
        help="the timestamp column, for trend(), lag() and other time terms; join several columns "
        "with +, as in Date+Time",
    )
    add_argument(
        "--time-unit", choices=("s", "ms", "us", "ns"), help="the unit of numeric timestamps"
    )
    add_argument(
        "--time-zone",
        metavar="NAME",
        help="the time zone of timestamps with no UTC offset, and of weekday() and hour(), such "
        "as Europe/Berlin (default: UTC)",
    )
    add_argument(
        "--clock-jumps",
        choices=("auto", "keep"),
        default="auto",
        help="auto (default) excludes rows with a wrong timestamp; keep fits them",
    )

    add_argument = parser.add_argument_group("results").add_argument
    add_argument("--json", action="store_true", help="print each fit as one line of JSON")
    add_argument(
        "--details",
        action="store_true",
        help="also print confidence intervals, ANOVA, means, standard deviations, r and tests",
    )
    add_argument(
        "--level",
        type=_parse_probability,
        default=0.95,
        help="the confidence level of intervals (default: 0.95)",
    )
    add_argument(
        "--test",
        action="append",
        default=[],
        type=_parse_null_hypothesis,
        metavar="TERM[=VALUE]",
        help="test a coefficient against VALUE (default: 0) with a t test; may be repeated",
    )
    add_argument(
        "--alternative",
        choices=("two-sided", "greater", "less"),
        help="the alternative hypothesis of the tests (default: two-sided)",
    )
    add_argument(
        "--alpha",
        type=_parse_probability,
        help="the significance level of the tests (default: 0.05)",
    )
    add_argument(
        "--predict",
        action="append",
        default=[],
        type=_parse_point,
        metavar="X=1,Z=2",
        help="predict the response at these predictor values; may be repeated",
    )
    add_argument(
        "--compare",
        action="append",
        default=[],
        metavar="FORMULA",
        help="compare with this formula, on the same rows; may be repeated",
    )
    add_argument(
        "--residuals", type=Path, metavar="FILE", help="write fitted values and residuals as CSV"
    )

    add_argument = parser.add_argument_group("plots").add_argument
    add_argument("--plot", metavar="FILE", help="write a plot to a .png, .svg or .pdf file")
    add_argument(
        "--plot-kind", choices=("fit", "residuals", "qq", "all"), help="what to plot (default: fit)"
    )
    for label in ("--title", "--xlabel", "--ylabel"):
        add_argument(label, metavar="TEXT")


def _execute_command(options: argparse.Namespace) -> None:
    plot, labels = None, (options.title, options.xlabel, options.ylabel)
    if options.plot:
        plot = PlotOptions(options.plot_kind or "fit", options.plot, *labels, options.level)
    elif options.plot_kind or any(labels):
        raise UsageError("--plot-kind, --title, --xlabel and --ylabel need --plot FILE")
    if options.time_zone is not None and not options.time:
        raise UsageError("--time-zone needs --time COLUMN")

    # Garbage collection during imports would take a quarter of a small fit's time.
    gc.disable()
    numeric_na_values = [_parse_finite_number(value.replace(",", ".")) for value in options.na]
    text_na_values = [
        value for value, number in zip(options.na, numeric_na_values, strict=True) if number is None
    ]
    time_zone = None if options.time_zone is None else validate_time_zone_name(options.time_zone)
    input_options = InputOptions(
        formulas=[options.formula, *options.compare],
        parse_options=build_parse_options(options, text_na_values)._replace(time_zone=time_zone),
        series_columns=options.by,
        weight_column=options.weights,
        time_column=options.time,
        time_unit=options.time_unit,
        missing_sentinels=[
            *(number for number in numeric_na_values if number is not None),
            *text_na_values,
        ],
        condition=options.where,
        checks_times=options.clock_jumps != "keep",
    )
    report_options = ReportOptions(
        confidence_level=options.level,
        null_hypotheses=options.test,
        test_slopes=bool(options.details or options.alternative or options.alpha or options.json),
        alternative=options.alternative or "two-sided",
        alpha=options.alpha or 0.05,
        prediction_points=options.predict,
        time_zone=time_zone,
        show_details=options.details,
    )
    output_options = OutputOptions(
        sys.stdout.buffer, sys.stderr, options.json, plot, options.residuals
    )
    gc.freeze()
    gc.enable()
    fit_file(options.file, input_options, report_options, output_options)


def _parse_finite_number(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None


def _parse_probability(text: str) -> float:
    if not 0 < (_parse_finite_number(text) or 0) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not between 0 and 1")
    return float(text)


def _parse_null_hypothesis(text: str) -> tuple[str, float]:
    has_value = "=" in text.rpartition(")")[2]  # A term such as I(x >= 3)TRUE has its own.
    term, _, value = text.rpartition("=") if has_value else (text, "", "0")
    if _parse_finite_number(value) is None:
        raise argparse.ArgumentTypeError(f"{value!r} is not a number")
    return term.strip(), float(value)


def _parse_point(text: str) -> dict[str, float | str]:
    point: dict[str, float | str] = {}
    for assignment in re.split(r",(?![^(]*\))", text):  # not the comma of lag(x, 1)
        name, _, value = (token.strip() for token in assignment.rpartition("="))
        if not name:
            raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE, or several with commas")
        number = _parse_finite_number(value)
        # A float would round a timestamp in nanoseconds.
        is_integer = number is not None and value.isdecimal()
        point[name.strip("`")] = value if number is None else int(value) if is_integer else number
    return point
