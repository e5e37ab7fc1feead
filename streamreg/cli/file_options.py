"""The options of the commands that read a file."""

import argparse
from collections.abc import Sequence

lazy from streamreg.connectors.files.request import ParseOptions


def add_file_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the FILE argument and the options that control how it is parsed."""
    file_help = "CSV, TSV, JSON Lines, Parquet, .xlsx or .lvm, or - for standard input"
    parser.add_argument("file", metavar="FILE", help=file_help)
    add_argument = add_layout_arguments(parser).add_argument
    add_argument("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, . or ,")
    add_argument(
        "--date-order",
        choices=("dmy", "mdy", "ymd"),
        help="the order of day, month and year in dates such as 01/02/27",
    )
    add_argument("--serial-dates", action="store_true", help="read times as Excel serial dates")


def add_layout_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add the options that locate a table's cells, and return their group."""
    group = parser.add_argument_group("parsing, for ambiguous tables")
    group.add_argument(
        "--columns",
        type=_parse_column_names,
        default=(),
        metavar="A,B,C",
        help="the column names of a file with no header",
    )
    group.add_argument("--sheet", metavar="NAME", help="the sheet of an Excel workbook to read")
    group.add_argument(
        "--encoding", default="utf-8", help="the text encoding, such as cp1252 (default: utf-8)"
    )
    return group


def build_layout_options(options: argparse.Namespace) -> ParseOptions:
    """Return the parse options that `add_layout_arguments` has added."""
    return ParseOptions(options.encoding, column_names=options.columns, sheet_name=options.sheet)


def build_parse_options(
    options: argparse.Namespace, missing_values: Sequence[str] = ()
) -> ParseOptions:
    """Return the parse options in `options`. `missing_values` are strings that mean no value."""
    return build_layout_options(options)._replace(
        decimal_mark=options.decimal,
        date_order=options.date_order,
        missing_texts=missing_values,
        has_serial_dates=options.serial_dates,
    )


def _parse_column_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not any(names):
        raise argparse.ArgumentTypeError(f"{text!r} has no name; write them as a,b,c")
    return names
