"""Rewrites a LabVIEW measurement file (.lvm) as tab-separated text with the same line numbers.

The file has header blocks between its segments, whose lines would pass for rows of readings.
"""

import io
import math
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from streamreg.connectors.files.input_file import InputFile
from streamreg.connectors.files.layout import normalize_name
from streamreg.connectors.files.request import ParseOptions
from streamreg.connectors.files.text_batches import TextBatchReader, build_encoding_error
from streamreg.core.date_formats import parse_time
from streamreg.core.durations import SECOND_NS
from streamreg.core.errors import StreamregError
from streamreg.core.timestamps import MAX_TIME_NS

MAX_BLOCK_LINE_COUNT = 10_000
_HEADER_END, _X_NAME = "***End_of_Header***", "X_Value"
# The last line of a block, by the tags that can start one.
_BLOCK_ENDS = {"***Start_Special***": "***End_Special***"} | dict.fromkeys(
    ("LabVIEW Measurement", "Channels", "Notes", "Test_Name", "Test_Numbers", "Test_Series"),
    _HEADER_END,
)
_SEPARATOR_REGEX = re.compile(r"^(?:Separator|Channels)([\t,;])", re.MULTILINE)


def iter_labview_text(file: InputFile, options: ParseOptions) -> Iterator[str]:
    """Yield the rewritten text of `file`, in batches of lines."""
    with file.open() as stream:
        # The header blocks are dropped, so a unit or an operator's name needs no encoding.
        reader = TextBatchReader(stream, file.name, options.encoding, errors="replace")
        text = reader.read_batch()
        separator = match[1] if (match := _SEPARATOR_REGEX.search(text)) else "\t"
        rewriter = _LineRewriter(file.name, options)
        while text:
            lines = io.StringIO(text.replace(separator, "\t"))
            rewritten = "".join(rewriter.rewrite_line(line[:-1]) + "\n" for line in lines)
            if "\N{REPLACEMENT CHARACTER}" in rewritten:
                raise build_encoding_error(file.name, options.encoding)
            yield rewritten
            text = reader.read_batch()
        rewriter.require_closed_block()


class _SegmentClock:
    """Converts X values to dates, or with `is_elapsed` to seconds on the first segment's scale.

    X may start again in each segment. The segment's date and time then give its position.
    """

    def __init__(self, is_elapsed: bool) -> None:
        self._is_elapsed = is_elapsed
        self._start_ns: int | None = None  # of the segment, until its first row
        self._first_origin_ns: int | None = None
        self._origin_ns, self._last_x = 0, math.inf  # The origin is the time at which X is 0.

    def start_segment(self, date_and_time: str) -> None:
        # A channel with no timestamp has LabVIEW's epoch, 1904.
        if (start_ns := parse_time(date_and_time)) > 0:
            self._start_ns = start_ns

    def convert_cell(self, cell: str) -> str:
        """Return the time of the X value `cell`, or `cell` if the headers have no date."""
        try:
            x = float(cell.replace(",", "."))
            x_ns = round(x * SECOND_NS)
        except ValueError, OverflowError:
            return cell
        if self._start_ns is not None and x <= self._last_x:
            self._origin_ns = self._start_ns - x_ns
            self._first_origin_ns = self._first_origin_ns or self._origin_ns
        self._start_ns, self._last_x, time_ns = None, x, self._origin_ns + x_ns
        if self._first_origin_ns is None or abs(time_ns) > MAX_TIME_NS:
            return cell
        if self._is_elapsed:
            return repr((time_ns - self._first_origin_ns) / SECOND_NS)
        return str(np.datetime64(time_ns, "ns"))


class _LineRewriter:
    """Empties the lines of header blocks, and completes the rows."""

    def __init__(self, file_name: str, options: ParseOptions) -> None:
        self._file_name, self._decimal_mark = file_name, options.decimal_mark or "."
        self._other_mark = "," if self._decimal_mark == "." else "."
        is_x_time = normalize_name(options.time_name or "") == normalize_name(_X_NAME)
        has_clock = is_x_time and options.time_unit in (None, "s")
        self._clock = _SegmentClock(is_elapsed=bool(options.time_unit)) if has_clock else None
        self._line_number = self._block_line_number = 0
        self._block_end: str | None = None  # set within a block
        self._tags: dict[str, str] = {}  # with the value of the first channel
        self._names: list[str] = []
        self._x_scale: tuple[float, float] | None = None  # X0 and Delta_X, if X is not written
        self._sample_index = 0

    def rewrite_line(self, line: str) -> str:
        self._line_number += 1
        cells = line.split("\t")
        tag = cells[0].strip()
        if not self._block_end and tag in _BLOCK_ENDS:
            self._block_end, self._block_line_number = _BLOCK_ENDS[tag], self._line_number
        if self._block_end or tag == _HEADER_END:
            self._read_block_line(tag, cells[1] if len(cells) > 1 else "")
            return ""
        if tag == _X_NAME:
            return self._rewrite_names(cells)
        if not line.strip():
            return ""
        return line if tag[:1].isalpha() else self._rewrite_row(cells)

    def require_closed_block(self) -> None:
        if self._block_end:
            raise StreamregError(
                f"{self._file_name}, line {self._block_line_number}: the header block has no "
                f"{self._block_end} within {MAX_BLOCK_LINE_COUNT:,} lines; it may be truncated"
            )

    def _read_block_line(self, tag: str, value: str) -> None:
        if tag == (self._block_end or _HEADER_END):
            if tag == _HEADER_END:
                self._x_scale, self._sample_index = self._parse_x_scale(), 0
                if self._clock:
                    self._clock.start_segment(f"{self._tags.get('Date')} {self._tags.get('Time')}")
            self._block_end = None
        elif self._line_number - self._block_line_number >= MAX_BLOCK_LINE_COUNT:
            self.require_closed_block()
        elif tag in ("X_Columns", "X0", "Delta_X", "Date", "Time"):
            self._tags[tag] = value.strip().replace(",", ".")

    def _parse_x_scale(self) -> tuple[float, float] | None:
        if self._tags.get("X_Columns", "No") != "No":
            return None
        try:
            return float(self._tags.get("X0", "0")), float(self._tags.get("Delta_X", ""))
        except ValueError:
            return None

    def _rewrite_names(self, cells: list[str]) -> str:
        """Number the repeated names: each channel may have its own X_Value."""
        counts, names = Counter[str](), []
        for name in map(str.strip, cells):
            counts[name] += 1
            names.append(f"{name}_{counts[name]}" if name and counts[name] > 1 else name)
        is_repeated, self._names = names == self._names, names
        return "" if is_repeated else "\t".join(map(_quote_cell, names))

    def _rewrite_row(self, cells: list[str]) -> str:
        # A row ends after its last value, and channels may differ in length.
        cells += [""] * (len(self._names) - len(cells))
        if self._x_scale and not cells[0]:
            cells[0] = f"{self._x_scale[0] + self._sample_index * self._x_scale[1]:.15g}"
        if self._clock:
            cells[0] = self._clock.convert_cell(cells[0])
        self._sample_index += 1
        has_comment = self._names[-1:] == ["Comment"]
        comment = "\t" + _quote_cell(cells.pop()) if has_comment else ""
        # LabVIEW writes no thousands separator, so either mark is a decimal mark.
        return "\t".join(cells).replace(self._other_mark, self._decimal_mark) + comment


def _quote_cell(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if '"' in text else text
