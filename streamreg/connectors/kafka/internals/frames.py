"""Receives each response directly into one buffer.

kafka-python reads 4 KB at a time and copies a response seven times, which for a fetch costs as much
as parsing its JSON. This module patches its transport and parser to avoid the copies.
"""

import functools
import socket
import ssl
import sys
from typing import Any

import numpy as np
from kafka import errors

_LENGTH_BYTES = 4
# The TLS layer may buffer part of a record, which does not count toward the low-water mark.
_TLS_BUFFER_BYTES = 32 * 1024
_MAX_LOW_WATER_MARK_BYTES = 2**19


class _Frame:
    """A response, with the file interface that kafka-python's decoders use."""

    def __init__(self, content: memoryview) -> None:
        self._content, self._position = content, 0

    def read(self, size: int | None = None) -> bytes | memoryview:
        remaining = self._content[self._position :]
        self._position += len(remaining) if size is None else size
        return remaining if size is None else bytes(remaining[:size])

    def seek(self, position: int) -> None:
        self._position = position

    def tell(self) -> int:
        return self._position


def _parse_frames(parser: Any, frames: list[_Frame]) -> list[Any]:
    responses = list(map(parser._process_response, frames))
    frames.clear()  # The transport holds the list until the next response has its own buffer.
    return responses


class FrameReceiver:
    """Replaces the socket read method of `transport`."""

    def __init__(self, transport: Any) -> None:
        self._transport = transport
        self._allocate_buffer(None)
        transport._sock_recv = self._receive_frames

    def _allocate_buffer(self, size: int | None) -> None:
        """Allocate the buffer for a response of `size` bytes, or for None a length prefix."""
        self._is_reading_body = size is not None
        self._buffer = np.empty(_LENGTH_BYTES if size is None else size, np.uint8).data
        self._filled_bytes = 0

    def _receive_frames(self) -> tuple[list[_Frame], Exception | None]:
        """Return the complete responses, which kafka-python passes to its parser, and any error."""
        parser = self._transport.get_protocol().parser
        parser.receive_bytes = functools.partial(_parse_frames, parser)
        frames = []
        try:
            while received_bytes := self._transport._sock.recv_into(
                self._buffer[self._filled_bytes :]
            ):
                self._filled_bytes += received_bytes
                if self._filled_bytes < len(self._buffer):
                    continue
                if self._is_reading_body:
                    frames.append(_Frame(self._buffer))
                    self._allocate_buffer(None)
                else:
                    size = int.from_bytes(self._buffer, signed=True)
                    parser._validate_frame_size(size)
                    self._allocate_buffer(size)
            raise ConnectionResetError("socket disconnected")
        except BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError:
            self._set_low_water_mark()
            return frames, None
        except (OSError, errors.KafkaProtocolError) as error:
            # Deliver final responses first, such as a rejected login. The next read fails again.
            return frames, None if frames else errors.KafkaConnectionError(error)

    def _set_low_water_mark(self) -> None:
        """Delay read events until most of the response has arrived.

        Otherwise each packet of a large response costs an iteration of the event loop.
        """
        if sys.platform == "linux":
            mark_bytes = min(
                len(self._buffer) - self._filled_bytes - _TLS_BUFFER_BYTES,
                _MAX_LOW_WATER_MARK_BYTES,
            )
            self._transport._sock.setsockopt(
                socket.SOL_SOCKET, socket.SO_RCVLOWAT, max(mark_bytes, 1)
            )
