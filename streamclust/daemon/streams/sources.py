"""Parses `[NAME=]SOURCE`. A URL may contain a password anywhere, so no message here includes one."""

import os
import re
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from streamclust.audio.clock import read_clock
from streamclust.audio.decode_options import DecodeOptions, TrackChoice
from streamclust.audio.live.microphone import record_microphone
from streamclust.audio.live.ring_buffer import AudioBlock
from streamclust.core.errors import StreamclustError
from streamclust.core.settings import Settings

if TYPE_CHECKING:
    from streamclust.audio.live.reconnecting_reader import ReconnectingReader

MAX_STREAMS = 250
MAX_NAME_LENGTH = 64
SCHEMES = ("http", "https", "rtsp", "rtsps", "rtmp", "rtmps", "tcp", "udp")

Blocks = Generator[AudioBlock, None, None]
# Receives an informational message for the user.
NoteCallback = Callable[[str], None]


@dataclass(frozen=True)
class Microphone:
    """An input device, selected by name substring or index, or the default device if None."""

    device: str | None
    channel: int | None

    def read_blocks(self, note: NoteCallback) -> Blocks:
        """Capture until the device fails."""
        return record_microphone(self.device, self.channel)


@dataclass(frozen=True)
class Url:
    """A network stream."""

    url: str = field(repr=False)
    channel: int | None
    track: TrackChoice = None

    def read_blocks(self, note: NoteCallback) -> Blocks:
        """Continue from the previous call's position. The end is an error unless the source is finite."""
        with closing(self._reader.read_samples(note)) as chunks:
            for samples in chunks:
                yield AudioBlock(samples, read_clock(), recorded=self._reader.finite)

    @cached_property
    def _reader(self) -> "ReconnectingReader":
        from streamclust.audio.live.reconnecting_reader import ReconnectingReader

        return ReconnectingReader(self.url, DecodeOptions(self.channel, self.track))


@dataclass(frozen=True)
class StandardInput:
    """A container on standard input, or with `raw_rate` headerless PCM."""

    channel: int | None
    raw_rate: int | None
    raw_channels: int
    raw_format: str
    track: TrackChoice = None

    def read_blocks(self, note: NoteCallback) -> Blocks:
        """Read until end of file."""
        from streamclust.audio.live.stream_reader import open_pipe

        raw = (self.raw_rate, self.raw_channels, self.raw_format) if self.raw_rate else None
        with ExitStack() as stack:
            try:
                live = stack.enter_context(open_pipe(0, DecodeOptions(self.channel, self.track), raw))
            except StreamclustError as error:
                hint = (
                    "" if raw or self.track else "; send wav, flac, mp3 or ogg, or give --raw-rate for headerless PCM"
                )
                raise StreamclustError(f"{error}{hint}") from None
            for text in live.decoder.notes:
                note(text)
            for samples in live:
                yield AudioBlock(samples, read_clock(), recorded=live.finite)


Source = Microphone | Url | StandardInput


def parse_sources(settings: Settings) -> dict[str, Source]:
    """Return the sources by stream name. The default names are `main`, then `stream2` and so on."""
    texts = settings.sources or ["mic"]
    if len(texts) > MAX_STREAMS:
        raise StreamclustError(f"{len(texts)} sources are too many: one daemon takes {MAX_STREAMS}; start several")
    channels = settings.channel
    sources: dict[str, Source] = {}
    for number, text in enumerate(texts, 1):
        # Text with `:`, `@` or `?` before its first `=` is a device or a URL without a name.
        named = re.fullmatch(r"([^=:@?]*)=(.*)", text, re.DOTALL)
        name, text = named.groups() if named else (f"stream{number}" if "main" in sources else "main", text)
        if not 0 < len(name) <= MAX_NAME_LENGTH or "/" in name or not name.isprintable():
            raise StreamclustError(
                f"source {number} has a bad name: use 1 to {MAX_NAME_LENGTH} printable characters and no `/`"
            )
        if name in sources:
            raise StreamclustError(f"two sources are named {name}; give each its own name, as NAME=SOURCE")
        channel = channels.get(name) if isinstance(channels, dict) else channels
        sources[name] = _parse_source(text, number, channel, settings)
    if sum(isinstance(source, StandardInput) for source in sources.values()) > 1:
        raise StreamclustError("only one source can be standard input")
    if isinstance(channels, dict) and (unknown_streams := channels.keys() - sources.keys()):
        raise StreamclustError(
            f"`channel` names the stream {min(unknown_streams)}, but the streams are {', '.join(sources)}"
        )
    return sources


def _parse_source(text: str, number: int, channel: int | None, settings: Settings) -> Source:
    kind, _, rest = text.partition(":")
    if kind.lower() == "mic":
        return Microphone(rest or None, channel)
    if kind.lower() in SCHEMES and rest.startswith("//"):
        return Url(f"{kind.lower()}:{rest}", channel, settings.track)
    if text == "-":
        if os.isatty(0):
            raise StreamclustError("standard input is a terminal; pipe audio in, as in `arecord | streamclust run -`")
        return StandardInput(channel, settings.raw_rate, settings.raw_channels, settings.raw_format, settings.track)
    if os.path.isfile(text):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        raise StreamclustError(f"{text} is a file; use `streamclust replay FILE`, with --publish for subscribers")
    raise StreamclustError(
        f"source {number} is not understood: give mic, mic:DEVICE, - for standard input, or a URL "
        f"({', '.join(SCHEMES)}); for a file use `streamclust replay`"
    )
