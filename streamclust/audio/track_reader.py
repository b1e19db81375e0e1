"""Decoding of one sound track's packets to mono blocks, aligned with their timestamps."""

from collections.abc import Iterator
from typing import Literal

import av

from streamclust.audio.dsp.blocks import BlockAssembler
from streamclust.audio.wav import select_packet_decoder
from streamclust.core.types import Floats

# A timestamp jump within this range is missing audio. A larger one is a clock discontinuity.
_GAP_SECONDS = (0.1, 600.0)
# A shorter lead before the first frame is timestamp rounding, and a longer one than the maximum is ignored.
_MIN_LEAD_SECONDS = 0.002
_MAX_LEAD_SECONDS = {"all": 86400.0, "start": 30.0, "none": 0.0}

# Which timestamps to trust. Those of a live source may jitter, and `CaptureClock` measures its outages.
TimestampMode = Literal["all", "start", "none"]


class TrackReader:
    """Decodes a track into `assembler`. `magic` is the source's first four bytes.

    As far as `timestamp_mode` allows, silence fills timestamp gaps, and the time from `start`, when the earliest track
    begins, to the first frame. `seconds` is the duration of the output so far.
    """

    def __init__(
        self,
        stream: av.AudioStream,
        assembler: BlockAssembler,
        magic: bytes,
        timestamp_mode: TimestampMode,
        start: float | None,
    ) -> None:
        self._decode = select_packet_decoder(stream, magic)
        self._assembler = assembler
        self._timestamp_mode = timestamp_mode
        self._origin = start
        self.seconds = 0.0
        self.has_decode_error = False
        self.has_gap = False

    def switch_stream(self, stream: av.AudioStream) -> None:
        """Continue with the packets of `stream`, whose timestamps have an origin of their own."""
        self._decode = stream.codec_context.decode
        self._origin = None

    def feed(self, packet: av.Packet) -> Iterator[Floats]:
        """Yield the blocks that `packet` completes."""
        try:
            frames = self._decode(packet)
        except av.FFmpegError:
            self.has_decode_error = True
            return
        for frame in frames:
            use_timestamp = self._timestamp_mode == "all" or not self.seconds
            if use_timestamp and (time := frame.time) is not None and (gap := self._measure_gap(time)):
                yield from self._assembler.insert_silence(gap)
                self.seconds += gap
            self.seconds += frame.samples / frame.sample_rate
            yield from self._assembler.feed(frame)

    def flush(self) -> list[Floats]:
        """Return the buffered samples."""
        return self._assembler.flush()

    def _measure_gap(self, time: float) -> float:
        gap = 0.0 if self._origin is None else time - self._origin - self.seconds
        min_gap, max_gap = (
            _GAP_SECONDS if self.seconds else (_MIN_LEAD_SECONDS, _MAX_LEAD_SECONDS[self._timestamp_mode])
        )
        if min_gap < gap < max_gap:
            self.has_gap |= self.seconds > 0
            return gap
        if self._origin is None or abs(gap) > min_gap:
            self._origin = time - self.seconds
        return 0.0
