"""Opening of pipes and network streams, which are decoded in small blocks as they arrive.

No error message contains a URL, which may contain a password.
"""

import errno
import os
import ssl
import stat
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from email.message import Message
from pathlib import PurePosixPath
from urllib.parse import urlsplit

import av
from av.container import InputContainer
from av.stream import Discard

from streamclust.audio import ogg
from streamclust.audio.container import describe_ffmpeg_error, open_container
from streamclust.audio.decode import Decoder, decode_file
from streamclust.audio.decode_options import DecodeOptions
from streamclust.audio.files import spool_to_file
from streamclust.audio.live import hls, playlists
from streamclust.audio.live.http_client import HttpClient, HttpResponse
from streamclust.audio.live.pcm import PcmDecoder
from streamclust.audio.pipe import PeekableReader
from streamclust.audio.timeout import AudioTimeout
from streamclust.audio.track_reader import TimestampMode
from streamclust.core.errors import StreamclustError
from streamclust.core.types import Floats

TIMEOUT_SECONDS = 5.0
# A playlist's segments arrive many seconds apart.
PLAYLIST_TIMEOUT_SECONDS = 30.0
_STREAM_NAME = "the stream"
# The quick probe covers a short duration, but must get past a large keyframe. The full probe runs only if that finds no
# audio. The size in a streamed WAV header is a placeholder.
_QUICK_PROBE_OPTIONS = {
    "probesize": str(16 << 20),
    "analyzeduration": "200000",
    "fpsprobesize": "0",
    "ignore_length": "1",
}
_FULL_PROBE_OPTIONS = _QUICK_PROBE_OPTIONS | {"probesize": str(64 << 20), "analyzeduration": "10000000"}
_FULL_PROBE_SECONDS = 10.0
_PLAIN_PROTOCOLS = "tcp,udp,rtp,srtp,rtmp"
_NON_RETRYABLE_ERRORS = (ConnectionError, TimeoutError, av.ExitError, av.HTTPUnauthorizedError, av.HTTPForbiddenError)
_MAX_BOXES_BYTES = 1 << 20
_MAX_SEGMENT_HASHES = 64


@dataclass
class LiveStream:
    """An open source. Iterate once; if it fails, `StreamclustError` is raised after its last block.

    `finite` means that it is known to be a recording, and `broadcast` that it is known to be none. After the last
    block, `is_complete` returns whether the source itself signalled its end.
    """

    decoder: Decoder | PcmDecoder
    finite: bool = False
    broadcast: bool = False
    is_complete: Callable[[], bool] = lambda: False
    failure: Callable[[], StreamclustError | None] = lambda: None
    audio_timeout: AudioTimeout | None = None

    def __iter__(self) -> Iterator[Floats]:
        with _raise_root_cause(self.failure):
            for block in self.decoder:
                yield block
                if self.audio_timeout:
                    self.audio_timeout.reset()
        if failure := self.failure():
            raise failure


@dataclass
class UrlSource:
    """A URL, and the state that persists between its connections."""

    url: str = field(repr=False)
    timeout: float = TIMEOUT_SECONDS
    segment_hashes: deque[bytes] = field(default_factory=lambda: deque(maxlen=_MAX_SEGMENT_HASHES), repr=False)


@contextmanager
def open_pipe(descriptor: int, options: DecodeOptions, raw: tuple[int, int, str] | None = None) -> Iterator[LiveStream]:
    """Open a file descriptor that gives a container, or headerless PCM of the `raw` rate, channels and format."""
    pipe = PeekableReader.from_descriptor(descriptor)
    finite = stat.S_ISREG(os.fstat(descriptor).st_mode)
    if raw:
        yield LiveStream(PcmDecoder.from_raw(pipe, *raw, options), finite, failure=lambda: pipe.failure)
    else:
        with _decode_bytes(pipe, "standard input", options, finite) as decoder:
            yield LiveStream(decoder, finite, failure=lambda: pipe.failure)


@contextmanager
def open_url(source: UrlSource, options: DecodeOptions) -> Generator[LiveStream, None, None]:
    """Connect. A TLS server's certificate must be trusted by the system, or be in the file that SSL_CERT_FILE names."""
    with ExitStack() as stack:
        is_http = source.url.lower().startswith(("http:", "https:"))
        stream = _open_http(source, options, stack) if is_http else _open_native(source, options)
        with stream.decoder:
            yield stream


def _open_http(source: UrlSource, options: DecodeOptions, stack: ExitStack) -> LiveStream:
    client = stack.enter_context(closing(HttpClient(source.timeout)))
    response = stack.enter_context(closing(client.get(source.url)))
    broadcast = any(header.lower().startswith("icy-") for header in response.headers)
    finite = response.length is not None and not broadcast
    audio_timeout = None if finite else AudioTimeout(source.timeout)

    def read(size: int) -> bytes:
        if audio_timeout:
            audio_timeout.check()
        return response.read(size)

    pipe = PeekableReader(read, PurePosixPath(urlsplit(response.url).path).suffix)
    if playlists.is_url_list(pipe.peek(10)):
        raise StreamclustError(playlists.URL_LIST_MESSAGE)
    if playlists.is_playlist(pipe.peek(10)):
        return _open_playlist(hls.HlsFetcher(client, source.segment_hashes), response, pipe, options)
    decoder = _open_l16(pipe, response, options) or _decode_bytes(pipe, _STREAM_NAME, options, finite)
    return LiveStream(
        decoder, finite, broadcast, lambda: finite or decoder.complete, lambda: pipe.failure, audio_timeout
    )


def _open_playlist(
    fetcher: hls.HlsFetcher, response: HttpResponse, pipe: PeekableReader, options: DecodeOptions
) -> LiveStream:
    with _raise_root_cause(lambda: pipe.failure):
        playlist = fetcher.read_playlist(response, pipe.read)
    with _raise_root_cause(lambda: pipe.failure or fetcher.last_error), _translate_open_errors(_STREAM_NAME):
        container = open_container(
            playlist,
            _QUICK_PROBE_OPTIONS | hls.OPTIONS,
            timeout=PLAYLIST_TIMEOUT_SECONDS,
            format="hls",
            io_open=fetcher.open,
        )
        audio_timeout = None if fetcher.finite else AudioTimeout(PLAYLIST_TIMEOUT_SECONDS)
        decoder = Decoder(
            container,
            _STREAM_NAME,
            options,
            timestamp_mode="all" if fetcher.finite else "none",
            audio_timeout=audio_timeout,
        )
    _discard_unused_streams(container, decoder)
    return LiveStream(
        decoder, fetcher.finite, not fetcher.finite, lambda: fetcher.ended, lambda: fetcher.failure, audio_timeout
    )


def _open_native(source: UrlSource, options: DecodeOptions) -> LiveStream:
    """Open a URL with FFmpeg's own protocols. TLS is allowed only for the one connection that it verifies."""
    scheme = source.url.partition(":")[0].lower()
    ffmpeg_options = {"protocol_whitelist": _PLAIN_PROTOCOLS, "rtsp_flags": "prefer_tcp"}
    if secure := scheme in ("rtsps", "rtmps"):
        ffmpeg_options |= {"protocol_whitelist": f"{_PLAIN_PROTOCOLS},tls,rtmps", "tls_verify": "1"}
        if ca_file := ssl.get_default_verify_paths().cafile:
            ffmpeg_options["ca_file"] = ca_file
    with _translate_open_errors(_STREAM_NAME, tls=secure):
        container = _open_audio_only(source, ffmpeg_options)
        if container is None:
            timeout = (source.timeout + _FULL_PROBE_SECONDS, source.timeout)
            container = open_container(source.url, _FULL_PROBE_OPTIONS | ffmpeg_options, timeout=timeout)
    audio_timeout = AudioTimeout(source.timeout)
    decoder = Decoder(container, _STREAM_NAME, options, timestamp_mode="none", audio_timeout=audio_timeout)
    _discard_unused_streams(container, decoder)
    return LiveStream(decoder, is_complete=lambda: decoder.complete, audio_timeout=audio_timeout)


def _open_audio_only(source: UrlSource, ffmpeg_options: dict[str, str]) -> InputContainer | None:
    """Return None if the quick probe finds no audio, or if an RTSP server refuses to send it without video."""
    try:
        quick = _QUICK_PROBE_OPTIONS | ffmpeg_options | {"allowed_media_types": "audio"}
        container = open_container(source.url, quick, timeout=source.timeout)
    except av.FFmpegError as error:
        if not source.url.lower().startswith("rtsp") or isinstance(error, _NON_RETRYABLE_ERRORS):
            raise
        return None
    if container.streams.audio:
        return container
    container.close()
    return None


def _decode_bytes(pipe: PeekableReader, name: str, options: DecodeOptions, finite: bool) -> Decoder | PcmDecoder:
    with _raise_root_cause(lambda: pipe.failure), _translate_open_errors(name):
        if _has_trailing_index(pipe):
            file = spool_to_file(pipe.read, name)
            if pipe.failure:
                file.close()
                raise pipe.failure
            return decode_file(file, name, options)
        if not finite and (pcm := PcmDecoder.from_wav(pipe, options)):
            return pcm
        magic, length_options = pipe.peek(4), {"ignore_length": "0"} if finite else {}
        timestamp_mode: TimestampMode = "all" if finite else "start"
        if magic == ogg.MAGIC:
            links = ogg.OggLinkReader(pipe.read)
            return Decoder(
                open_container(links, _QUICK_PROBE_OPTIONS), name, options, timestamp_mode=timestamp_mode, links=links
            )
        with pipe.record_reads():
            container = open_container(pipe, _QUICK_PROBE_OPTIONS | length_options)
            if not (found := bool(container.streams.audio)):
                container.close()
                pipe.rewind()
        if not found:
            container = open_container(pipe, _FULL_PROBE_OPTIONS | length_options)
        return Decoder(container, name, options, timestamp_mode=timestamp_mode, magic=magic)


def _open_l16(pipe: PeekableReader, response: HttpResponse, options: DecodeOptions) -> PcmDecoder | None:
    """Return a decoder if the Content-Type is `audio/L16`, which has no header, else None."""
    header = Message()
    header["Content-Type"] = response.headers.get("Content-Type", "")
    rate, channels = str(header.get_param("rate", "")), str(header.get_param("channels", "1"))
    if header.get_content_type() == "audio/l16" and rate.isdecimal() and channels in ("1", "2"):
        return PcmDecoder.from_raw(pipe, int(rate[:7]), int(channels), "s16be", options)
    return None


def _has_trailing_index(pipe: PeekableReader) -> bool:
    """Return whether this is an MP4 whose samples come before the index that is needed to decode them."""
    if pipe.peek(8)[4:] != b"ftyp":
        return False
    offset = 0
    while offset < _MAX_BOXES_BYTES:
        box = pipe.peek(offset + 8)[offset:]
        if box[4:] in (b"moov", b"mdat") or (size := int.from_bytes(box[:4])) < 8:
            return box[4:] != b"moov"
        offset += size
    return True


def _discard_unused_streams(container: InputContainer, decoder: Decoder) -> None:
    """Discard the streams that `decoder` does not use, which stops the download of separately fetched tracks."""
    for stream in container.streams:
        if stream.index not in decoder.stream_indexes:
            stream.discard = Discard.all


@contextmanager
def _translate_open_errors(name: str, *, tls: bool = False) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        # All that FFmpeg says of a TLS handshake that failed is "Input/output error".
        hint = "; if the server's certificate is your own, name its file in SSL_CERT_FILE"
        raise StreamclustError(
            f"cannot open {name}: {describe_ffmpeg_error(error)}{hint if tls and error.errno == errno.EIO else ''}"
        ) from None


@contextmanager
def _raise_root_cause(failure: Callable[[], StreamclustError | None]) -> Iterator[None]:
    """Raise `failure()`, if any, instead of a decoding error: FFmpeg sees a failed source as a truncated one."""
    try:
        yield
    except StreamclustError as error:
        raise failure() or error from None
