"""Refuses a damaged or oversized workbook before it is loaded, which takes memory for each cell."""

import lzma
import re
import zipfile
import zlib
from pathlib import Path
from typing import IO

from streamreg.core.errors import StreamregError

MAX_WORKBOOK_BYTES = 512 * 2**20  # decompressed
MAX_SHEET_CELL_COUNT = 10_000_000  # from A1 to the last row and column that have a value
_MAX_COLUMN_COUNT = 2**14  # Excel's limit. The time to load is quadratic in the columns.
_CHUNK_BYTES, _MAX_TAG_BYTES = 2**20, 512
# The reference of a cell that has content. A cell that has only a format ends in "/>".
_CELL_REGEX = re.compile(rb"""\sr=["']([A-Za-z]{1,50})(\d{1,50})["'][^<>/]{0,200}>""")
_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,  # encryption, or an unknown compression method
    ValueError,
)


def check_workbook(path: Path, file_name: str) -> None:
    """Raise StreamregError unless `path` is an intact .xlsx archive within the limits."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if not any(member.filename.lower().endswith("workbook.xml") for member in members):
                raise StreamregError(
                    f"{file_name} is a zip archive, but no .xlsx workbook; "
                    "extract it, or save it as .xlsx or CSV"
                )
            if (byte_count := sum(member.file_size for member in members)) > MAX_WORKBOOK_BYTES:
                raise StreamregError(
                    f"{file_name} has {byte_count // 2**20:,} MiB when decompressed, over a "
                    f"workbook's limit of {MAX_WORKBOOK_BYTES // 2**20} MiB; save the sheet as CSV"
                )
            for member in members:
                # zipfile verifies the declared size and the checksum as it reads.
                with archive.open(member) as stream:
                    _check_sheet_extent(stream, f"{file_name}: {member.filename}")
    except _ARCHIVE_ERRORS as error:
        raise StreamregError(
            f"cannot read {file_name} as a workbook: it is damaged or is not .xlsx ({error})"
        ) from None


def _check_sheet_extent(stream: IO[bytes], description: str) -> None:
    row_count, column_count, overlap = 0, 0, b""
    while chunk := stream.read(_CHUNK_BYTES):
        if references := _CELL_REGEX.findall(overlap + chunk):
            letters, digits = map(set, zip(*references, strict=True))
            row_count = max(row_count, *map(int, digits))
            column_count = max(column_count, *map(_parse_column_number, letters))
        if row_count * column_count > MAX_SHEET_CELL_COUNT or column_count > _MAX_COLUMN_COUNT:
            raise StreamregError(
                f"{description} extends to row {row_count:,} and column {column_count:,}, over a "
                f"sheet's limit of {MAX_SHEET_CELL_COUNT:,} cells "
                f"or {_MAX_COLUMN_COUNT:,} columns; save the sheet as CSV"
            )
        overlap = chunk[-_MAX_TAG_BYTES:]


def _parse_column_number(letters: bytes) -> int:
    number = 0
    for letter in letters.upper():
        number = 26 * number + letter - ord("A") + 1
    return number
