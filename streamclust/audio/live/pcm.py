"""Low-latency decoding of PCM from a pipe.

FFmpeg's demuxers buffer seconds of a WAV stream before they start, and whole packets after that. So the bytes are read
here as they arrive, and FFmpeg only parses the header and decodes them.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal, Self

import av

from streamclust.audio.container import open_container
from streamclust.audio.decode_options import DecodeOptions
from streamclust.audio.dsp.blocks import BlockAssembler
from streamclust.audio.pipe import PeekableReader
from streamclust.audio.wav import create_pcm_decoder, select_packet_decoder
from streamclust.core.errors import StreamclustError
from streamclust.core.types import Floats

_MAX_READ_BYTES = 1 << 16
_MAX_HEADER_BYTES = 1 << 20
_RAW_SAMPLE_BYTES = {"u8": 1, "s16le": 2, "s16be": 2, "s24le": 3, "s32le": 4, "f32le": 4}


class PcmDecoder:
    """Like `Decoder`, for a pipe of PCM in which one sample of every channel takes `frame_size` bytes."""

    def __init__(
        self,
        pipe: PeekableReader,
        decode: Callable[[av.Packet], list[av.AudioFrame]],
        frame_size: int,
        options: DecodeOptions,
    ):
        if options.track not in (None, "all", 1):
            raise StreamclustError(f"there is no sound track {options.track}: PCM has one")
        self.notes: list[str] = []
        self.damage: str | None = None
        self.complete = False
        self._pipe = pipe
        self._decode = decode
        self._frame_size = frame_size
        self._assembler = BlockAssembler(0, channel=options.channel, rate=options.rate)

    @classmethod
    def from_raw(cls, pipe: PeekableReader, rate: int, channels: int, format: str, options: DecodeOptions) -> Self:
        codec = create_pcm_decoder(f"pcm_{format}", rate, av.AudioLayout(f"{channels} channels"))
        return cls(pipe, codec.decode, channels * _RAW_SAMPLE_BYTES[format], options)

    @classmethod
    def from_wav(cls, pipe: PeekableReader, options: DecodeOptions) -> Self | None:
        """Return a decoder if `pipe` holds PCM in WAV, else None and consume nothing. The declared size is ignored."""
        if (magic := pipe.peek(4)) not in (b"RIFF", b"RF64", b"RIFX"):
            return None
        byte_order: Literal["big", "little"] = "big" if magic == b"RIFX" else "little"
        size, frame_size = 12, 0
        while (chunk := pipe.peek(size + 8)[size:])[:4] != b"data":
            if chunk.startswith(b"fmt "):
                frame_size = int.from_bytes(pipe.peek(size + 22)[size + 20 :], byte_order)
            length = int.from_bytes(chunk[4:], byte_order)
            size += 8 + length + length % 2
            if len(chunk) < 8 or size > _MAX_HEADER_BYTES:
                return None
        with (
            suppress(av.FFmpegError),
            open_container(io.BytesIO(pipe.peek(size + 8)), {}) as header,
        ):
            stream = header.streams.audio[0]
            if frame_size and stream.codec_context and stream.codec_context.name.startswith("pcm_"):
                pipe.read(size + 8)
                return cls(pipe, select_packet_decoder(stream, magic), frame_size, options)
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Return the descriptor is the caller's to close."""

    def __iter__(self) -> Iterator[Floats]:
        data = b""
        while chunk := self._pipe.read(_MAX_READ_BYTES):
            data += chunk
            if complete_size := len(data) - len(data) % self._frame_size:
                for frame in self._decode(av.Packet(data[:complete_size])):
                    yield from self._assembler.feed(frame)
                data = data[complete_size:]
        yield from self._assembler.flush()
