"""Feeding files or arrays to an enrollment or an identification."""

import os
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from streamclust.audio.decode import open_file
from streamclust.audio.decode_options import TrackChoice
from streamclust.audio.dsp.convert import BYTES_HINT, AudioConverter
from streamclust.core.errors import StreamclustError
from streamclust.core.units import SAMPLE_RATE
from streamclust.speakers.recognition.utterances import UtteranceCollector

Recording = str | os.PathLike[str] | NDArray[np.generic]


def feed_recording(
    utterances: UtteranceCollector,
    recording: Recording,
    *,
    sample_rate: int = SAMPLE_RATE,
    channel: int | None = None,
    track: TrackChoice = None,
    on_progress: Callable[[float], object] = lambda fraction: None,
) -> list[str]:
    """Feed `recording` to `utterances`, and return warnings about skipped tracks or corrupt audio.

    `on_progress` receives the fraction of a file that has been decoded.
    """
    notes = []
    if isinstance(recording, np.ndarray):
        converter = AudioConverter(sample_rate, channel=channel)
        utterances.feed(np.concatenate([converter.feed(recording), converter.flush()]))
    elif isinstance(recording, str | os.PathLike):
        seconds = 0.0
        with open_file(recording, channel=channel, track=track) as decoder:
            for block in decoder:
                utterances.feed(block)
                seconds += len(block) / SAMPLE_RATE
                on_progress(min(1.0, seconds / decoder.duration) if decoder.duration else 0.0)
        notes = [*decoder.notes, *filter(None, [decoder.damage])]
    elif isinstance(recording, bytes | bytearray | memoryview):
        raise StreamclustError(
            f"a recording must be a path or a numpy array, not {type(recording).__name__}; {BYTES_HINT}"
        )
    else:
        raise StreamclustError(
            f"a recording must be a path or a numpy array, not a {type(recording).__name__}; "
            "give each recording as an argument of its own, as in enroll(name, *recordings)"
        )
    utterances.end_recording()
    return notes
