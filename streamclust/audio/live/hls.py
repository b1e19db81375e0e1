"""HTTP requests on behalf of FFmpeg's HLS demuxer, which does not check the certificates of segments itself."""

import base64
import hashlib
import io
import re
from collections import deque
from collections.abc import Callable
from contextlib import closing
from urllib.parse import urlsplit

import av

from streamclust.audio.container import open_container
from streamclust.audio.live.http_client import HttpClient, HttpResponse
from streamclust.audio.live.playlists import PlaylistRewriter, decode_inline_url, is_playlist
from streamclust.core.errors import StreamclustError

MAX_PLAYLIST_BYTES = 16 << 20
MAX_SEGMENT_BYTES = 256 << 20
# Each fetch is closed at once, and a segment's name needs no check, since it is never a local file.
OPTIONS = {"http_persistent": "0", "http_multiple": "0", "extension_picky": "0"}
_KEY_BYTES = 16
_READ_BYTES = 1 << 16
_MAX_CONSECUTIVE_ERRORS = 5


class HlsFetcher:
    """Serves one connection to a playlist. `segment_hashes` identify the last segments of earlier connections.

    `finite` is whether the playlist was complete from the start, and `ended` whether it is by now. `failure` is the
    fatal error, if any. An exception cannot propagate through FFmpeg, so a failed request returns an empty file.
    """

    def __init__(self, client: HttpClient, segment_hashes: deque[bytes]) -> None:
        self._client = client
        self._segment_hashes = segment_hashes
        self._previous_hashes = set(segment_hashes)
        self._error_count = 0
        self._rewriter = PlaylistRewriter()
        self.last_error: StreamclustError | None = None
        self.failure: StreamclustError | None = None

    @property
    def ended(self) -> bool:
        return self._rewriter.ended

    @property
    def finite(self) -> bool:
        return self.ended and not self._rewriter.growing

    def read_playlist(self, response: HttpResponse, read: Callable[[int], bytes]) -> io.BytesIO:
        """Return the first playlist, for FFmpeg to open."""
        file = io.BytesIO(self._rewrite(_read_all(read, MAX_PLAYLIST_BYTES), response.url))
        file.name = response.url
        return file

    def open(self, url: str, _flags: int, options: dict[str, str]) -> io.BytesIO:
        """Return the playlist, key or segment at `url`. This is PyAV's `io_open` callback."""
        try:
            return io.BytesIO(b"" if self.failure else self._fetch(url, options))
        except StreamclustError as error:
            self._error_count += 1
            self.last_error = error
            # A live playlist's segment may expire before it is fetched. A recording is retried, as a truncated download
            # is.
            if self.finite or self._error_count >= _MAX_CONSECUTIVE_ERRORS:
                self.failure = error
            return io.BytesIO()

    def _fetch(self, url: str, options: dict[str, str]) -> bytes:
        url, encrypted = re.subn(r"^crypto[+:]", "", url)
        if (inline := decode_inline_url(url)) is not None:
            return _decrypt(inline, options["key"], options["iv"]) if inline and encrypted else inline
        first, end = int(options.get("offset", 0)), int(options.get("end_offset", 0))
        with closing(self._client.get(url, {"Range": f"bytes={first}-{end - 1}"} if end else None)) as response:
            data = _read_all(response.read, MAX_SEGMENT_BYTES)
        if is_playlist(data):
            return self._rewrite(data, response.url)
        if end and not response.is_partial:
            data = data[first:end]
        if encrypted:
            data = _decrypt(data, options["key"], options["iv"])
        if len(data) <= _KEY_BYTES or data[4:8] == b"ftyp":
            return data
        self._error_count = 0
        if self._rewriter.growing or self._previous_hashes:
            segment_hash = hashlib.sha256(urlsplit(url).path.rpartition("/")[2].encode() + data).digest()
            if segment_hash in self._previous_hashes:
                return b""
            self._segment_hashes.append(segment_hash)
        return data

    def _rewrite(self, data: bytes, url: str) -> bytes:
        if len(data) > MAX_PLAYLIST_BYTES:
            raise StreamclustError(f"the playlist is larger than {MAX_PLAYLIST_BYTES >> 20} MiB")
        return self._rewriter.rewrite(data, url)


def _read_all(read: Callable[[int], bytes], limit: int) -> bytes:
    data = bytearray()
    while len(data) <= limit and (chunk := read(_READ_BYTES)):
        data += chunk
    if len(data) > limit:
        raise StreamclustError(f"a part of the playlist is larger than {limit >> 20} MiB")
    return bytes(data)


def _decrypt(data: bytes, key: str, iv: str) -> bytes:
    """Decrypt AES-128 `data` with FFmpeg's `crypto` protocol."""
    url = "crypto:data:application/octet-stream;base64," + base64.b64encode(data).decode()
    options = {"protocol_whitelist": "crypto,data", "key": key, "iv": iv, "raw_packet_size": str(_READ_BYTES)}
    try:
        with open_container(url, options, format="data") as container:
            return b"".join(bytes(packet) for packet in container.demux() if packet.size)
    except av.FFmpegError:
        raise StreamclustError("a segment of the playlist cannot be decrypted") from None
