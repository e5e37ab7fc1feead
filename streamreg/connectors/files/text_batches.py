"""Reads a table's text in batches of whole lines."""

import csv
import io
from typing import BinaryIO

from streamreg.connectors.files.message_lines import MAX_LINE_BYTES
from streamreg.core.errors import StreamregError, UsageError

BATCH_CHARACTER_COUNT = 4 * 2**20  # The first batch decides the decimal mark and the date order.
# Without a limit, a stray quote would merge all the following rows into one cell.
MAX_CELL_LENGTH = csv.field_size_limit()
_MAX_TRAILING_BLANK_LINES = 100


def build_encoding_error(file_name: str, encoding: str) -> StreamregError:
    return StreamregError(
        f"{file_name} is not {encoding} text; save it as CSV in UTF-8, "
        "or name its encoding, as in --encoding cp1252 or --encoding utf-16"
    )


class TextBatchReader:
    """Decodes `stream`, with one line of lookahead."""

    def __init__(
        self, stream: BinaryIO, file_name: str, encoding: str, errors: str = "strict"
    ) -> None:
        self._file_name, self._encoding = file_name, encoding
        try:
            self._stream = io.TextIOWrapper(stream, encoding, errors)
        except LookupError:
            raise UsageError(f"there is no encoding named {encoding!r}") from None
        self._lookahead_line = ""  # empty at the end, which identifies the last batch

    @property
    def is_at_end(self) -> bool:
        return not self._lookahead_line

    @property
    def lookahead_line(self) -> str:
        return self._lookahead_line

    def read_batch(self) -> str:
        """Return the next batch of lines, or "" at the end.

        A batch ends inside a cell only if a quote is stray or the cell exceeds MAX_CELL_LENGTH.
        """
        text = self._lookahead_line + self._read_text(BATCH_CHARACTER_COUNT)
        self._lookahead_line = self._read_text(0)
        quote_count, extra_lines, extra_length = text.count('"') if '"' in text else 0, [], 0
        while quote_count % 2 and self._lookahead_line and extra_length < MAX_CELL_LENGTH:
            extra_lines.append(line := self.read_line())
            quote_count, extra_length = quote_count + line.count('"'), extra_length + len(line)
        # Consume blank lines, so that a totals row before them is in the last batch.
        for _ in range(_MAX_TRAILING_BLANK_LINES):
            if self.is_at_end or self._lookahead_line.strip(' ,;|\t\n"'):
                break
            extra_lines.append(self.read_line())
        return text + "".join(extra_lines)

    def read_line(self) -> str:
        """Return the line after the last batch or line that was read."""
        line, self._lookahead_line = self._lookahead_line, self._read_text(0)
        return line

    def _read_text(self, character_count: int) -> str:
        """Read `character_count` characters, and then the rest of the line."""
        try:
            text = self._stream.read(character_count)
            rest_of_line = self._stream.readline(MAX_LINE_BYTES)
        except UnicodeError:
            raise build_encoding_error(self._file_name, self._encoding) from None
        if len(rest_of_line) == MAX_LINE_BYTES:
            limit = f"{MAX_LINE_BYTES // 2**20} MiB"
            raise StreamregError(f"{self._file_name} has a line longer than the limit of {limit}")
        # Concatenated files each start with a byte order mark.
        text = (text + rest_of_line).replace("\ufeff", "")
        return text if not text or text.endswith("\n") else text + "\n"
