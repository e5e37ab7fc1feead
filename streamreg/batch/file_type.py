"""Decides whether a file is a table or has one message per line, as docs/files.md specifies."""

import re

from streamreg.connectors.files.input_file import TABLE_SUFFIXES, InputFile
lazy from streamreg.formats.csv_messages import SEPARATORS
lazy from streamreg.formats.spec import FormatSpec

_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".json")


def is_table(file: InputFile, message_format: FormatSpec | None = None) -> bool:
    """Return whether `file` is delimited text, Parquet or a workbook.

    `message_format` is the configured format of `replay`. `fit` has none: for it, the only
    alternative to a table is JSON Lines.
    """
    if file.suffix in TABLE_SUFFIXES or file.is_parquet or file.is_workbook or file.is_labview:
        return True
    if file.suffix in _JSON_LINES_SUFFIXES or file.looks_like_json:
        return False
    if message_format is None:
        return True
    if message_format.format not in ("json", "csv") or file.head.lstrip().startswith((b"{", b"[")):
        return False
    # Messages of CSV have no header, and are not separated by spaces.
    head = file.head.decode(errors="replace")
    if message_format.format == "csv" and not set(SEPARATORS) & set(head):
        return len(message_format.csv_columns) > 1
    if message_format.format == "json" and message_format.csv_columns:
        return True
    names = (re.escape(part) for path in message_format.paths for part in path.split("+"))
    return any(re.search(rf"(?<!\w){name}(?!\w)", head, re.IGNORECASE) for name in names)
