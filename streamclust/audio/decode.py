"""Decoding of recordings and containers to blocks of mono audio, with PyAV."""

import errno
import io
import os
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Self

import av
import numpy as np
from av.container import InputContainer

from streamclust.audio import ogg
from streamclust.audio.container import describe_ffmpeg_error, iter_packets, open_container
from streamclust.audio.decode_options import DecodeOptions, TrackChoice
from streamclust.audio.dsp.blocks import BlockAssembler
from streamclust.audio.dsp.mixing import TrackMixer
from streamclust.audio.files import FORMAT_HINT, AnyPath, check_file, get_display_name, open_seekable
from streamclust.audio.timeout import AudioTimeout
from streamclust.audio.track_reader import TimestampMode, TrackReader
from streamclust.audio.tracks import TRACK_OPTION_HINT, choose_tracks, describe_unused_tracks
from streamclust.audio.truncation import has_program_change, is_truncated
from streamclust.core.errors import StreamclustError
from streamclust.core.types import Floats
from streamclust.core.units import SAMPLE_RATE

_FILE_BLOCK_SECONDS = 30.0
_LIVE_BLOCK_SECONDS = 0.02
# How far a track may lag behind the tracks that it is mixed with.
_FILE_MAX_LAG_SECONDS = 90
_LIVE_MAX_LAG_SECONDS = 1
# `max_size` is the WAV packet size in bytes. Large packets decode faster.
_FILE_OPTIONS = {"max_size": "65536"}
_LINK_OPTIONS = {"analyzeduration": "200000", "fpsprobesize": "0"}
# A source is complete at this fraction of its declared duration, which some formats estimate from the bit rate.
_MIN_DURATION_RATIO = 0.9


class Decoder:
    """Yields a source's audio as float32 mono blocks at `options.rate`. Iterate once, inside a `with`.

    `duration` is the declared length in seconds, if any. `stream_indexes` are the decoded tracks. `unused_tracks_note`
    lists the others, and `notes` adds a hint for a command that has `--track`.

    When iteration ends, `damage` describes why a file gave only part of its audio. A live source, which has no `file`,
    raises `StreamclustError` instead, after its last block. `complete` is then whether a file, or the declared duration
    of a live source, was read.

    For Ogg, `container` is the first of `links`, and the others are opened in turn.
    """

    def __init__(
        self,
        container: InputContainer,
        name: str,
        options: DecodeOptions,
        *,
        timestamp_mode: TimestampMode = "all",
        magic: bytes = b"",
        file: io.FileIO | None = None,
        audio_timeout: AudioTimeout | None = None,
        links: ogg.OggLinkReader | None = None,
    ) -> None:
        channel, track, rate = options
        self._container = container
        self._name = name
        self._file = file
        self._audio_timeout = audio_timeout
        self._links = links
        self._track = track
        self._truncated = self._skipped_link = False
        self._last_packet_offset = 0
        try:
            streams = choose_tracks(container, track)
        except StreamclustError as error:
            container.close()
            raise StreamclustError(f"{name}: {error}") from None
        if not streams:
            container.close()
            raise StreamclustError(f"{name} has no sound that can be decoded; {FORMAT_HINT}")
        seconds = _FILE_BLOCK_SECONDS if file else _LIVE_BLOCK_SECONDS
        self._tracks = {
            stream.index: TrackReader(
                stream,
                BlockAssembler(seconds, channel=channel, rate=rate),
                magic,
                timestamp_mode,
                _get_start_time(container),
            )
            for stream in streams
        }
        self._mixer = TrackMixer(list(self._tracks), rate * (_FILE_MAX_LAG_SECONDS if file else _LIVE_MAX_LAG_SECONDS))
        self.duration = container.duration / av.time_base if container.duration else None
        self.unused_tracks_note = (note := describe_unused_tracks(container, streams, track)) and (
            f"{name}: {note}" if file else note
        )
        self.notes = [self.unused_tracks_note + ("" if track else TRACK_OPTION_HINT)] if self.unused_tracks_note else []
        self.stream_indexes = set(self._tracks)
        self.channel_count = min(stream.codec_context.layout.nb_channels for stream in streams)
        self.damage: str | None = None
        self.complete = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()
        if self._file:
            self._file.close()

    def __iter__(self) -> Iterator[Floats]:
        try:
            yield from self._decode()
        except StreamclustError as error:
            raise StreamclustError(f"{self._name}: {error}") from None
        tracks = self._tracks.values()
        seconds = max(track.seconds for track in tracks)
        self.complete = bool(self._file or (self.duration and seconds >= _MIN_DURATION_RATIO * self.duration))
        if self._file and not seconds:
            raise StreamclustError(f"{self._name} holds no audio that can be decoded; {FORMAT_HINT}")
        # Other formats may have intentional timestamp gaps, as a recorded call does.
        is_gapless_format = self._container.format.name in ("flac", "ogg")
        if self._truncated:
            self.damage = f"{self._name} is truncated; its first {seconds:.1f} s were read"
        elif self._file and has_program_change(self._file, self._container, self._last_packet_offset):
            self.damage = f"{self._name} changes to another programme; only its first {seconds:.1f} s were read"
        elif self._skipped_link or any(
            track.has_decode_error or (track.has_gap and is_gapless_format) for track in tracks
        ):
            self.damage = f"{self._name} is damaged; what could not be read was left out or taken for silence"

    def _decode(self) -> Iterator[Floats]:
        """Yield the mixed blocks. Unused tracks are demuxed too, since the longest one sets the file's duration."""
        last_packets: dict[int, av.Packet] = {}
        try:
            for index, packet in self._read_packets():
                if packet.size:
                    last_packets[index] = packet
                    self._last_packet_offset = packet.pos or self._last_packet_offset
                if track := self._tracks.get(index):
                    for block in track.feed(packet):
                        yield from self._mixer.add(index, block)
                if self._audio_timeout:
                    self._audio_timeout.check()
        except (av.FFmpegError, OSError) as error:
            if not self._file and isinstance(error, av.FFmpegError):
                raise StreamclustError(describe_ffmpeg_error(error)) from None
            self._truncated = True
        for index, track in self._tracks.items():
            for block in track.flush():
                yield from self._mixer.add(index, block)
        yield from self._mixer.flush()
        if self._file and not self._truncated:
            self._truncated = is_truncated(self._file, self._container, last_packets.values())

    def _read_packets(self) -> Iterator[tuple[int, av.Packet]]:
        """Yield each packet with its stream's index in the first link, or -1 for an unused stream of a later link."""
        # The empty packets that flush the decoders all have `stream_index` 0. Only their `stream` is correct.
        for packet in iter_packets(self._container):
            yield packet.stream.index, packet
        while self._links and self._links.advance_link():
            try:
                container = open_container(self._links, _LINK_OPTIONS)
            except av.FFmpegError:
                self._skipped_link = True
                continue
            self._container.close()
            self._container = container
            stream_indexes = {}
            for index, stream in zip(self._tracks, choose_tracks(container, self._track), strict=False):
                self._tracks[index].switch_stream(stream)
                stream_indexes[stream.index] = index
            for packet in iter_packets(container):
                yield stream_indexes.get(packet.stream.index, -1), packet


def _get_start_time(container: InputContainer) -> float | None:
    """Return the timestamp at which a player shows 0:00, or None if the container has a single stream."""
    if len(container.streams) < 2 or container.start_time is None:
        return None
    return container.start_time / av.time_base


def open_file(
    path: AnyPath, *, channel: int | None = None, track: TrackChoice = None, rate: int = SAMPLE_RATE
) -> Decoder:
    """Open a recording or a video. `path` is always a file name, except for `-`, which is standard input.

    `track` is a sound track's number, counted from 1, or `all` to mix them; the default is the track that a player
    selects. Blocks are large, and missing audio becomes silence, so that times match a player's.
    """
    path = check_file(path)
    return decode_file(open_seekable(path), get_display_name(path), DecodeOptions(channel, track, rate), path.suffix)


def decode_file(file: io.FileIO, name: str, options: DecodeOptions, suffix: str = "") -> Decoder:
    """Return a decoder that owns the open `file`. FFmpeg detects some formats only by their `suffix`."""
    with ExitStack() as stack:
        stack.enter_context(file)
        file.name = f"recording{suffix}"
        magic, links = os.pread(file.fileno(), 4, 0), None
        try:
            container = open_container(file, _FILE_OPTIONS)
            duration = container.duration
            if magic == ogg.MAGIC:
                container.close()
                file.seek(0)
                container = open_container(links := ogg.OggLinkReader(file.read), _FILE_OPTIONS)
        except av.error.PatchWelcomeError:
            raise StreamclustError(
                f"{name} is in a variant of its format that is not supported; {FORMAT_HINT}"
            ) from None
        except (av.FFmpegError, OSError) as error:
            if not isinstance(error, av.FFmpegError) and error.errno != errno.EINVAL:
                raise StreamclustError(f"cannot read {name}: {error.strerror}") from None
            raise StreamclustError(f"{name} is not audio, or its header is damaged or missing; {FORMAT_HINT}") from None
        decoder = Decoder(container, name, options, magic=magic, file=file, links=links)
        # An `OggLinkReader` cannot seek to the last page, which states the duration.
        decoder.duration = duration / av.time_base if duration else None
        stack.pop_all()
    return decoder


def read_audio(
    path: AnyPath, rate: int = SAMPLE_RATE, *, channel: int | None = None, track: TrackChoice = None
) -> Floats:
    """Return a whole file as float32 mono. Use `open_file` for a long file, or to detect damage."""
    with open_file(path, channel=channel, track=track, rate=rate) as decoder:
        return np.concatenate([np.empty(0, np.float32), *decoder])
