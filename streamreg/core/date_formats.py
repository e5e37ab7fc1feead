"""The timestamp grammar of messages, files, the library and HTTP: ISO 8601, and the forms below.

    timestamp = [weekday] date [("T" | [","] spaces) time] [zone] | YYYYMMDDhhmm[ss] [zone]
    date      = 2027/1/31 | 2027-01 | 31.1.2027 | 31 Jan 2027 | Jan 31, 2027 | 31/1/2027 | 1/31/2027
    time      = h:mm[:ss[.digits]] ["am" | "pm"], also with "." for ":"
    zone      = ("Z" | "UTC" | "GMT" | ["UTC" | "GMT"] offset [abbreviation]) [annotation]

- A year of two digits is in 1969 to 2068, as in POSIX.
- An abbreviation, as Go writes it, and an annotation such as `[Europe/Paris]` (RFC 9557) are
  ignored: the offset defines the instant.

These forms are rewritten as ISO 8601, for core/timestamps.py to parse. Texts that differ only in
their digits have the same *shape*. Each shape is matched once, which gives a *template*: the source
of each byte of the ISO text. numpy then applies the templates to all rows.
"""

import functools
import re
from collections import defaultdict

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Bytes, Ints, Mask
from streamreg.core.binary_arrays import BinaryArray, as_byte_array
from streamreg.core.timestamps import NO_TIME, parse_clock_times, parse_timestamp

DATE_ORDERS = ("dmy", "mdy", "ymd")
MAX_TEXT_BYTES = 100

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_PREFIX = r"\s*(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
# Some locales put a no-break space, here in UTF-8, before "am" and "pm".
_TIME = r"""(?x:
    (?: (?:t|,?\ +) (?P<hour>\d\d?) [:.] (?P<minute>\d\d)
        (?: [:.] (?P<second>\d\d) (?: [.,] (?P<fraction>\d{1,9}) \d*+ )? )?
        (?: (?:\ |\xc2\xa0|\xe2\x80\xaf)? (?P<meridiem>[ap]) m )?
    )?
)"""
_ZONE = r"""(?x:
    (?: \ * (?P<zone> z | utc | gmt | (?:utc|gmt)? (?P<offset> [+-]\d\d (?::?\d\d){0,2} )
            (?: \ (?![ap]m\b) (?:[a-z]{1,5} | [+-]\d{2,4}) (?:\ m=[+-][\d.]+)? )? )
        (?: (?:\[[^\[\]]+\])+ | \ \([^()]+\) )?
    )? \s*
)"""
_DATES_BY_ORDER = {
    "dmy": rf"(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/]{_YEAR}",
    "mdy": rf"(?P<month>\d\d?)[-/](?P<day>\d\d?)[-/]{_YEAR}",
    "ymd": r"(?P<year>\d\d)[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)",
}
_DOTTED_YMD_DATE = r"(?P<year>\d\d)\.(?P<month>\d\d?)\.(?P<day>\d\d?)"
_COMPACT_DATE_AND_TIME = (
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)t?(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)?"
)
_FIXED_ORDER_DATES = (
    _COMPACT_DATE_AND_TIME,
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<year>\d{4})[-/](?P<month>\d\d)",
    rf"(?P<year>\d{{4}})[-/ ]{_MONTH}[-/ ](?P<day>\d\d?)",
    rf"(?P<day>\d\d?)\.(?P<month>\d\d?)\.{_YEAR}",
    rf"(?P<day>\d\d?)[-/ ]{_MONTH}[-/ ]{_YEAR}",
    rf"{_MONTH} +(?P<day>\d\d?),? {_YEAR}",
)

# The ISO text with its defaults, then room for an offset, then one byte for "a" or "p".
_DEFAULT_TEXT = b"??00-00-01T00:00:00.000000000" + b" " * 9 + b" "
_FIELD_ENDS = {"year": 4, "month": 7, "day": 10, "hour": 13, "minute": 16, "second": 19}
_FIELD_STARTS = {"fraction": 20, "offset": 29, "meridiem": 38}
_HOUR_START, _ZERO = 11, ord("0")
_SHAPE_BYTES = bytes(range(256)).lower().translate(bytes.maketrans(b"123456789", b"0" * 9))
_MAX_CHUNK_ROW_COUNT = 2**14  # Each row has several temporary copies of its text.


def parse_time(text: str, date_order: str | None = None) -> int:
    """Return the Unix nanoseconds of `text` as `parse_times` does, reading a local time as UTC."""
    if (time_ns := parse_timestamp(text)) != NO_TIME:
        return time_ns
    return int(parse_times(to_text_array(text), date_order)[0][0])


def parse_times(texts: BinaryArray, date_order: str | None = None) -> tuple[Ints, Mask]:
    """Return Unix nanoseconds or NO_TIME, and the mask of the valid texts that have no zone.

    Without `date_order`, a date that has different meanings in two orders gives NO_TIME.
    """
    times_ns, is_local = parse_clock_times(texts)
    if times_ns.min(initial=0) != NO_TIME:
        return times_ns, is_local
    has_valid_length = (texts.lengths > 0) & (texts.lengths <= MAX_TEXT_BYTES)
    unparsed_rows = np.flatnonzero((times_ns == NO_TIME) & has_valid_length)
    for start in range(0, len(unparsed_rows), _MAX_CHUNK_ROW_COUNT):
        rows = unparsed_rows[start : start + _MAX_CHUNK_ROW_COUNT]
        times_ns[rows], is_local[rows] = _parse_other_forms(texts.take(rows), date_order)
    return times_ns, is_local


def match_any_date_order(texts: BinaryArray) -> Mask:
    """Return the mask of the `texts` that are valid in at least one of `DATE_ORDERS`."""
    return np.any([parse_times(texts, order)[0] != NO_TIME for order in DATE_ORDERS], axis=0)


def to_text_array(text: str) -> BinaryArray:
    """Return an array that has only `text`."""
    return binary_arrays.from_list([text.encode(errors="replace")])


def _parse_other_forms(texts: BinaryArray, date_order: str | None) -> tuple[Ints, Mask]:
    groups = [
        (rows, _build_templates(shape, date_order))
        for shape, rows in _group_by_shape(texts).items()
    ]
    times_ns = np.full(texts.size, NO_TIME)
    is_local, is_ambiguous = np.zeros((2, texts.size), np.bool_)
    for candidate in range(max(len(templates) for _, templates in groups)):
        parts = [
            (rows, _apply_template(templates[candidate], texts.data, texts.starts[rows]))
            for rows, templates in groups
            if candidate < len(templates)
        ]
        rows, iso_rows = map(np.concatenate, zip(*parts, strict=True))
        candidate_ns, is_candidate_local = _parse_iso_rows(iso_rows)
        is_valid = candidate_ns != NO_TIME
        rows, candidate_ns = rows[is_valid], candidate_ns[is_valid]
        is_ambiguous[rows] |= (times_ns[rows] != NO_TIME) & (times_ns[rows] != candidate_ns)
        times_ns[rows], is_local[rows] = candidate_ns, is_candidate_local[is_valid]
    return np.where(is_ambiguous, NO_TIME, times_ns), is_local & ~is_ambiguous


def _group_by_shape(texts: BinaryArray) -> dict[bytes, Ints]:
    """Return the rows that have each shape."""
    content = texts.pack_bytes().tobytes().translate(_SHAPE_BYTES)
    shapes = binary_arrays.from_packed(as_byte_array(content), texts.lengths)
    first_shape = shapes.get_bytes(0) or b""
    if binary_arrays.match_string(shapes, first_shape).all():
        return {first_shape: np.arange(texts.size)}
    rows_by_shape = defaultdict(list)
    for row, shape in enumerate(shapes.to_list()):
        rows_by_shape[shape].append(row)
    return {shape: np.array(rows) for shape, rows in rows_by_shape.items()}


def _apply_template(template: Ints, data: Bytes, starts: Ints) -> Bytes:
    """Return the ISO text of each text that starts in `data` at one of `starts`."""
    iso_rows, is_copied = np.empty((len(starts), len(template)), np.uint8), template >= 0
    iso_rows[:] = (template % 256).astype(np.uint8)
    iso_rows.T[is_copied] = data.take(template[is_copied, None] + starts)
    return iso_rows


def _parse_iso_rows(iso_rows: Bytes) -> tuple[Ints, Mask]:
    """Apply the century and the meridiem to rows like `_DEFAULT_TEXT`, in place, and parse them."""
    if len(rows := np.flatnonzero(iso_rows[:, 0] == _DEFAULT_TEXT[0])):
        _write_digit_pairs(iso_rows, rows, 0, 20 - (_read_digit_pairs(iso_rows, rows, 2) >= 69))
    if len(rows := np.flatnonzero(iso_rows[:, -1] != _DEFAULT_TEXT[-1])):
        hours = _read_digit_pairs(iso_rows, rows, _HOUR_START)
        is_pm = np.isin(iso_rows[rows, -1], list(b"pP"))
        hours = np.where(hours > 12, hours, hours % 12 + 12 * is_pm)
        _write_digit_pairs(iso_rows, rows, _HOUR_START, hours)
    row_count, width = iso_rows.shape
    return parse_clock_times(
        BinaryArray(iso_rows.ravel(), np.arange(row_count) * width, np.full(row_count, width - 1))
    )


def _read_digit_pairs(iso_rows: Bytes, rows: Ints, start: int) -> Ints:
    numbers: Ints = (iso_rows[rows, start : start + 2] - _ZERO) @ np.array([10, 1])
    return numbers


def _write_digit_pairs(iso_rows: Bytes, rows: Ints, start: int, numbers: Ints) -> None:
    iso_rows[rows, start], iso_rows[rows, start + 1] = numbers // 10 + _ZERO, numbers % 10 + _ZERO


@functools.lru_cache(maxsize=4096)
def _build_templates(shape: bytes, date_order: str | None) -> list[Ints]:
    """Return a template for each order in which `shape` may be a date."""
    dotted_dates = [_DOTTED_YMD_DATE] if date_order == "ymd" else []
    for date in (*dotted_dates, *_FIXED_ORDER_DATES):
        if match := _compile_pattern(date).fullmatch(shape):
            return [_build_template(match)]
    dates = (_DATES_BY_ORDER[order] for order in ([date_order] if date_order else DATE_ORDERS))
    matches = (_compile_pattern(date).fullmatch(shape) for date in dates)
    return [_build_template(match) for match in matches if match]


@functools.cache
def _compile_pattern(date: str) -> re.Pattern[bytes]:
    time = "" if date == _COMPACT_DATE_AND_TIME else _TIME
    return re.compile((_PREFIX + date + time + _ZONE).encode())


def _build_template(match: re.Match[bytes]) -> Ints:
    """Return the index in the text of each byte of the ISO text, or a constant byte minus 256."""
    template = _encode_constants(_DEFAULT_TEXT)
    for name, text in match.groupdict().items():
        if text is None:
            continue
        sources = np.arange(*match.span(name))
        if name == "zone":  # `offset` is a later group, and overwrites this.
            name, sources = "offset", _encode_constants(b"Z")
        elif name == "month" and text.isalpha():
            sources = _encode_constants(b"%02d" % (_MONTHS.index(text.decode()) + 1))
        start = _FIELD_STARTS[name] if name in _FIELD_STARTS else _FIELD_ENDS[name] - len(sources)
        template[start : start + len(sources)] = sources
    return template


def _encode_constants(content: bytes) -> Ints:
    return np.array([byte - 256 for byte in content])
