"""Opens an input file or standard input, which may be gzipped."""

import contextlib
import io
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, Self, cast

lazy from zlib_ng import gzip_ng, zlib_ng

from streamreg.connectors.files.progress import ProgressBar
from streamreg.core.errors import StreamregError, UsageError

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".xlsm", ".lvm")
_HEAD_BYTES = 2**16
_GZIP_MAGIC, _ZSTD_MAGIC, _PARQUET_MAGIC = b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"PAR1"
_ZIP_MAGIC, _OLE_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_LABVIEW_PATTERN = re.compile(rb"[\r\n]\*\*\*End_of_Header\*\*\*")
_JSON_LINE_PATTERN = re.compile(
    rb'^(?:\xef\xbb\xbf)?[ \t]*(?:(?:\[\s*)?\{\s*|"\[?\{\\)"', re.MULTILINE
)


class InputFile:
    """An input file, or standard input if `file` is "-".

    With `rereadable`, input that cannot be rewound is first copied to a temporary file.
    """

    def __init__(self, file: str, rereadable: bool = False) -> None:
        self.name = "standard input" if file == "-" else file
        self.suffix = Path(file.lower().removesuffix(".gz")).suffix
        self._cleanup = contextlib.ExitStack()
        self._path: Path | None = None
        self._warnings: set[str] = set()
        if file == "-" and sys.stdin is None:
            raise StreamregError("cannot read standard input: it is closed")
        try:
            raw_stream = sys.stdin.buffer if file == "-" else Path(file).open("rb")  # noqa: SIM115
        except OSError as error:
            raise UsageError(f"cannot read {file}: {error.strerror}") from None
        if file != "-":
            self._cleanup.enter_context(raw_stream)
            self._path = Path(file).absolute() if Path(file).is_file() else None
        self._progress_bar = ProgressBar(self.name, None)
        prefix = _PrefixedStream(self.name, b"", raw_stream, int).read(len(_ZSTD_MAGIC))
        if prefix == _ZSTD_MAGIC:  # Some lines of a small file would be readable.
            raise StreamregError(f"{self.name} is compressed with zstd; decompress it, or use gzip")
        self._is_gzipped = prefix.startswith(_GZIP_MAGIC)
        self._stream_after_head = self._decompress_stream(
            self._wrap_stream(prefix, raw_stream, self._report_progress)
        )
        self.head = self._stream_after_head.read(_HEAD_BYTES)
        if self.head.startswith(_OLE_MAGIC):
            raise StreamregError(
                f"{self.name} is an .xls or an encrypted workbook; save it as plain .xlsx or CSV"
            )
        self.is_rewritten = False  # as tab-separated UTF-8
        needs_path = self.is_parquet or self.is_workbook
        if ((rereadable or needs_path) and not self._path) or (needs_path and self._is_gzipped):
            self._spool_to_temporary_file(self._iter_content())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @property
    def is_parquet(self) -> bool:
        return self.suffix == ".parquet" or self.head.startswith(_PARQUET_MAGIC + b"\x15")

    @property
    def is_workbook(self) -> bool:
        return self.suffix == ".xlsx" or self.head.startswith(_ZIP_MAGIC)

    @property
    def is_labview(self) -> bool:
        return not self.is_rewritten and bool(_LABVIEW_PATTERN.search(self.head))

    @property
    def looks_like_json(self) -> bool:
        return not self.is_parquet and bool(_JSON_LINE_PATTERN.search(self.head))

    @property
    def path(self) -> Path:
        assert self._path is not None
        return self._path

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Open the decompressed content from its start, with a progress bar."""
        total_bytes = self._path.stat().st_size if self._path else None
        with ProgressBar(self.name, total_bytes) as self._progress_bar:
            if self._path is None:
                yield self._wrap_stream(self.head, self._stream_after_head)
                return
            with self._path.open("rb") as stream:
                yield self._decompress_stream(self._wrap_stream(b"", stream, self._report_progress))

    def replace_content(self, texts: Iterable[str]) -> None:
        """Make every later pass read the tab-separated `texts`, which may come from this file."""
        self._spool_to_temporary_file(map(str.encode, texts))
        self.suffix, self.head, self.is_rewritten = ".tsv", b"", True

    def write_warning(self, text: str) -> None:
        """Write `text` to standard error, once for all passes."""
        if text not in self._warnings:
            self._warnings.add(text)
            print(f"warning: {text}", file=sys.stderr)

    def _report_progress(self, size: int) -> None:
        self._progress_bar.advance_progress(size)

    def _iter_content(self) -> Iterator[bytes]:
        with self.open() as stream:
            yield from iter(lambda: stream.read(_HEAD_BYTES), b"")

    def _spool_to_temporary_file(self, chunks: Iterable[bytes]) -> None:
        try:
            temporary_file = self._cleanup.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
            temporary_file.writelines(chunks)
            temporary_file.flush()
        except OSError as error:
            raise StreamregError(
                f"cannot copy {self.name} to a temporary file: {error.strerror}; set TMPDIR"
            ) from None
        self._path, self._is_gzipped = Path(temporary_file.name), False

    def _decompress_stream(self, stream: BinaryIO) -> BinaryIO:
        if not self._is_gzipped:
            return stream
        return self._wrap_stream(b"", gzip_ng.GzipNGFile(fileobj=stream))  # type: ignore[no-untyped-call]

    def _wrap_stream(
        self, prefix: bytes, stream: Any, on_read: Callable[[int], object] = int
    ) -> BinaryIO:
        return cast(
            BinaryIO,
            io.BufferedReader(_PrefixedStream(self.name, prefix, stream, on_read), _HEAD_BYTES),
        )


class _PrefixedStream(io.RawIOBase):
    """Reads `prefix` and then `stream`, and calls `on_read` with the size of each read."""

    def __init__(
        self, name: str, prefix: bytes, stream: Any, on_read: Callable[[int], object]
    ) -> None:
        self._name = name
        self._prefix = io.BytesIO(prefix)
        self._stream = stream
        self._on_read = on_read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            size: int | None = self._prefix.readinto(buffer) or self._stream.readinto(buffer)
        except (OSError, EOFError, zlib_ng.error) as error:  # type: ignore[misc]
            raise StreamregError(f"cannot read {self._name}: {error}") from None
        if size is None:  # A buffered reader would take this for the end of the input.
            raise StreamregError(f"cannot read {self._name}: it is non-blocking, and has no data")
        self._on_read(size)
        return size
