"""A sequential byte stream from a file descriptor or a server."""

import os
import select
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

from streamclust.core.errors import StreamclustError


class PeekableReader:
    """A file object over `read_source`, with lookahead.

    An exception cannot propagate through FFmpeg, so a read error ends the stream and is stored in `failure`. `suffix`
    is a format hint for FFmpeg.
    """

    def __init__(self, read_source: Callable[[int], bytes], suffix: str = "") -> None:
        self._read_source = read_source
        self._lookahead = bytearray()
        self._recorded: bytearray | None = None
        self.name = f"stream{suffix}"
        self.failure: StreamclustError | None = None

    @classmethod
    def from_descriptor(cls, descriptor: int) -> Self:
        return cls(partial(read_descriptor, descriptor))

    def peek(self, size: int) -> bytes:
        """Return the next `size` bytes, or fewer at the end of the stream, without consuming them."""
        while len(self._lookahead) < size and (chunk := self._read_or_fail(size - len(self._lookahead))):
            self._lookahead += chunk
        return bytes(self._lookahead[:size])

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes as soon as any are available, or none at the end of the stream."""
        data = bytes(self._lookahead[:size]) or self._read_or_fail(size)
        del self._lookahead[:size]
        if self._recorded is not None:
            self._recorded += data
        return data

    @contextmanager
    def record_reads(self) -> Iterator[None]:
        """Record the bytes that are read inside the context, for `rewind`."""
        self._recorded = bytearray()
        try:
            yield
        finally:
            self._recorded = None

    def rewind(self) -> None:
        """Push the recorded bytes back, so that they are read again."""
        self._lookahead[:0], self._recorded = self._recorded or b"", bytearray()

    def _read_or_fail(self, size: int) -> bytes:
        try:
            return b"" if self.failure else self._read_source(size)
        except StreamclustError as error:
            self.failure = error
        except OSError as error:
            self.failure = StreamclustError(f"reading failed: {error.strerror}")
        return b""


def read_descriptor(descriptor: int, size: int) -> bytes:
    """Return up to `size` bytes, blocking even if `descriptor` is non-blocking."""
    while True:
        try:
            return os.read(descriptor, size)
        except BlockingIOError:
            select.select([descriptor], [], [])
