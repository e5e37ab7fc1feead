"""Compresses the records of a batch, and decompresses them into a buffer of a fixed size."""

import struct
from typing import NamedTuple, cast

import cramjam
from zlib_ng import zlib_ng

from streamreg.core.arrays import Bytes

_NONE, _GZIP, _SNAPPY, _LZ4, _ZSTD = range(5)
_CODEC_MODULES = {_LZ4: cramjam.lz4, _ZSTD: cramjam.zstd}
# Java's client frames snappy blocks as snappy-java does; librdkafka sends one bare block.
_FRAME_MAGIC, _FRAME_HEADER_BYTES = b"\x82SNAPPY\x00", 16
_GZIP_WINDOW_BITS = 16 + zlib_ng.MAX_WBITS
_ZlibError = cast(type[Exception], zlib_ng.error)  # Its stub declares an instance.
_GZIP_CHUNK_BYTES = 2**20  # zlib-ng is faster than cramjam, but allocates its output.


class Compression(NamedTuple):
    """A value of Kafka's `compression.type`, and for gzip a level, where 0 turns it off."""

    codec_name: str
    gzip_level: int = 0

    def compress_records(self, content: bytes) -> tuple[int, bytes]:
        """Return the codec's id in a batch header, and `content` in that codec."""
        match self.codec_name:
            case "gzip" if self.gzip_level:
                # Z_FILTERED ignores short matches, which among random digits cost more than they
                # save. Snapshots are a tenth smaller.
                deflater = zlib_ng.compressobj(
                    self.gzip_level, wbits=_GZIP_WINDOW_BITS, strategy=zlib_ng.Z_FILTERED
                )
                return _GZIP, deflater.compress(content) + deflater.flush()
            case "snappy":
                block = bytes(cramjam.snappy.compress_raw(content))
                return _SNAPPY, _FRAME_MAGIC + struct.pack(">III", 1, 1, len(block)) + block
            case "lz4":
                # Java's client reads only independent blocks.
                compressor = cramjam.lz4.Compressor(level=0, block_linked=False)
                compressor.compress(content)
                return _LZ4, bytes(compressor.finish())
            case "zstd":
                return _ZSTD, bytes(cramjam.zstd.compress(content, level=1))
        return _NONE, content


NO_COMPRESSION = Compression("none")


def decompress_into(codec: int, data: Bytes, output: Bytes) -> int | None:
    """Return the number of bytes written, or None if `data` is corrupt or overflows `output`."""
    try:
        if codec == _GZIP:
            return _decompress_gzip_into(data.data, output.data)
        if codec == _SNAPPY:
            return _decompress_snappy_into(data, output)
        if codec:
            return int(_CODEC_MODULES[codec].decompress_into(data, output))
        output[: len(data)] = data
    except cramjam.DecompressionError, _ZlibError, EOFError, KeyError, ValueError, struct.error:
        return None
    return len(data)


def _decompress_gzip_into(data: bytes | memoryview, output: memoryview) -> int:
    """Decompress every member of `data`. Raises ValueError if `output` is too small."""
    written_bytes = 0
    while data:
        member = zlib_ng.decompressobj(_GZIP_WINDOW_BITS)
        while not member.eof:
            chunk = member.decompress(data, _GZIP_CHUNK_BYTES)
            if not (chunk or member.eof):
                raise EOFError("the last gzip member is truncated")
            output[written_bytes : written_bytes + len(chunk)] = chunk
            written_bytes, data = written_bytes + len(chunk), member.unconsumed_tail
        data = member.unused_data
    return written_bytes


def _decompress_snappy_into(data: Bytes, output: Bytes) -> int:
    if data[: len(_FRAME_MAGIC)].tobytes() != _FRAME_MAGIC:
        return int(cramjam.snappy.decompress_raw_into(data.data, output.data))
    position, written_bytes = _FRAME_HEADER_BYTES, 0
    while position < len(data):
        (block_bytes,) = struct.unpack_from(">I", data.data, position)
        block = data[position + 4 : position + 4 + block_bytes]
        written_bytes += cramjam.snappy.decompress_raw_into(block.data, output[written_bytes:].data)
        position += 4 + block_bytes
    return written_bytes
