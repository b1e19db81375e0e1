"""Chained Ogg: complete Ogg streams, called links, one after another, as Icecast sends a link for each title.

FFmpeg fails at a link with another rate or channel count, and decodes one with other Vorbis codebooks as noise. So
each link is opened as a container of its own.
"""

import re
from collections.abc import Callable

MAGIC = b"OggS"
# A page starts with the magic, version 0 and flags. Each track's first page has flag 2, and those pages come first.
_FIRST_PAGE = MAGIC + b"\0\2"
_LATER_PAGE = re.compile(MAGIC + b"\0[\0\1\4\5]")
_READ_BYTES = 1 << 16


class OggLinkReader:
    """A file object that gives the bytes from `read_source` up to the end of the current link."""

    name = "link.ogg"

    def __init__(self, read_source: Callable[[int], bytes]) -> None:
        self._read_source = read_source
        self._buffer = b""
        self._in_first_pages = True

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes as soon as there are any, or none at the end of the link."""
        # A page header may be split between two reads.
        while (not self._buffer or _ends_in_partial_header(self._buffer)) and (more := self._read_source(_READ_BYTES)):
            self._buffer += more
        if self._in_first_pages:
            later_page = _LATER_PAGE.search(self._buffer)
            end = later_page.end() if later_page else len(self._buffer)
            self._in_first_pages = not later_page or size <= later_page.start()
        elif (end := self._buffer.find(_FIRST_PAGE)) < 0:
            end = len(self._buffer)
        end = min(end, size)
        data, self._buffer = self._buffer[:end], self._buffer[end:]
        return data

    def advance_link(self) -> bool:
        """Skip the rest of the current link, and return whether another follows."""
        while self.read(_READ_BYTES):
            pass
        self._in_first_pages = True
        return bool(self._buffer)


def _ends_in_partial_header(data: bytes) -> bool:
    return data.endswith(tuple(_FIRST_PAGE[:length] for length in range(1, len(_FIRST_PAGE))))
