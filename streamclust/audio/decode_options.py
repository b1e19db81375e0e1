"""The channel, track and sample rate to decode."""

from typing import Literal, NamedTuple

from streamclust.core.units import SAMPLE_RATE

TrackChoice = int | Literal["all"] | None


class DecodeOptions(NamedTuple):
    """`channel` and `track` count from 1. By default, channels are mixed and a player's track is selected."""

    channel: int | None = None
    track: TrackChoice = None
    rate: int = SAMPLE_RATE
