"""Decoding of a recording's channels as separate mono streams."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Literal, Self, SupportsIndex

import numpy as np

from streamclust.audio.decode import Decoder, decode_file
from streamclust.audio.decode_options import DecodeOptions, TrackChoice
from streamclust.audio.dsp.crosstalk import suppress_crosstalk
from streamclust.audio.files import AnyPath, FileView, check_file, get_display_name, open_seekable
from streamclust.core.errors import StreamclustError
from streamclust.core.types import Floats

ChannelChoice = int | Sequence[int] | Literal["each"] | None

# The file is decoded once per channel.
MAX_SEPARATE_CHANNELS = 32


class ChannelDecoder:
    """Yields lists of equally long blocks, one for each of `channel_numbers`. Iterate once, inside a `with`.

    `channel` is a number counted from 1, several, `each`, or None for one mix of all. `duration`, `notes` and `damage`
    are as for a `Decoder`. Crosstalk between several channels is muted.
    """

    def __init__(self, path: AnyPath, channel: ChannelChoice, track: TrackChoice) -> None:
        self.channel_numbers = _parse_channel_numbers(channel)
        path = check_file(path)
        with open_seekable(path) as file, ExitStack() as stack:

            def open_channel(number: int | None) -> Decoder:
                decoder = decode_file(FileView(file), get_display_name(path), DecodeOptions(number, track), path.suffix)
                return stack.enter_context(decoder)

            self._decoders = [open_channel(self.channel_numbers[0])]
            if channel == "each":
                self.channel_numbers = _parse_channel_numbers(range(1, self._decoders[0].channel_count + 1))
            self._decoders += map(open_channel, self.channel_numbers[1:])
            self._stack = stack.pop_all()
        self.duration = self._decoders[0].duration
        self.notes = self._decoders[0].notes

    @property
    def damage(self) -> str | None:
        return self._decoders[0].damage

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def __iter__(self) -> Iterator[list[Floats]]:
        blocks = self._read_aligned_blocks()
        return suppress_crosstalk(blocks, len(self.channel_numbers)) if len(self.channel_numbers) > 1 else blocks

    def _read_aligned_blocks(self) -> Iterator[list[Floats]]:
        sources = [filter(len, decoder) for decoder in self._decoders]
        empty = np.empty(0, np.float32)
        remainders = [empty] * len(sources)
        while True:
            remainders = [
                remainder if len(remainder) else next(source, empty)
                for remainder, source in zip(remainders, sources, strict=True)
            ]
            if not (length := min(filter(None, map(len, remainders)), default=0)):
                return
            yield [remainder[:length] if len(remainder) else np.zeros(length, np.float32) for remainder in remainders]
            remainders = [remainder[length:] for remainder in remainders]


def _parse_channel_numbers(channel: ChannelChoice) -> list[int | None]:
    if isinstance(channel, str):
        if channel == "each":
            return [1]
        raise StreamclustError(f"there is no channel {channel!r}: give a number, counted from 1, or `each`")
    if channel is None or isinstance(channel, SupportsIndex):
        return [channel]
    numbers: list[int] = sorted(set(channel))
    if len(numbers) > MAX_SEPARATE_CHANNELS:
        raise StreamclustError(f"at most {MAX_SEPARATE_CHANNELS} channels can be labelled apart, not {len(numbers)}")
    return [*numbers] if numbers else [None]
