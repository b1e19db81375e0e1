"""The embedder's training data: each speaker at several speeds, rendered through many rooms and channels."""

import io
from typing import NamedTuple

import av
import numpy as np

from streamclust.core.types import Floats, Ints
from streamclust.core.units import FRAMES_PER_SECOND, SAMPLE_RATE
from streamclust.features.frontend import compute_frames
from streamclust.speakers.embedders.network import INPUTS
from training.augment import Augmenter, apply_speed, scale_to_dbfs
from training.corpus import CorpusSpeaker
from training.voice_sessions import SPEEDS, concatenate_phrases

# The first renderings are on telephone lines: two, so that a line's cut-offs cannot identify a voice. The next is dry,
# and the rest are reverberant.
TELEPHONE_COUNT = DRY_INDEX = 2
KEPT_FRAME_STRIDE = 3  # frames; neighbours are too alike to be worth their memory
_MIN_SECONDS = 2.6
_POSITION_SAMPLES = 3 * SAMPLE_RATE  # the interval at which reverberation and noise change
_NOISE_COUNT, _RIR_COUNT = 1500, 600


class Renderings(NamedTuple):
    """Voice `v` has `sizes[v]` frames from `starts[v]` on. They are of the same instants in each rendering."""

    frames: Floats  # (renderings, frames, len(INPUTS)), float16
    starts: Ints
    sizes: Ints


class ChannelSimulator:
    """Applies reverberation, noise and telephone channels to speech."""

    def __init__(self, augmenter: Augmenter) -> None:
        self._augmenter = augmenter
        self._rooms = [augmenter.sample_measured_rir()[: SAMPLE_RATE // 2] for _ in range(_RIR_COUNT)]
        self._noises = [scale_to_dbfs(self._sample_noise(), 0) for _ in range(_NOISE_COUNT)]

    def render(self, speech: Floats, rendering: int) -> Floats:
        """Return `speech` dry, on a telephone line, or with varying reverberation and noise, by index `rendering`."""
        augmenter = self._augmenter
        positions = [
            self._render_position(speech[offset : offset + _POSITION_SAMPLES], rendering)
            for offset in range(0, len(speech), _POSITION_SAMPLES)
        ]
        rendered = np.concatenate(positions)
        if rendering < TELEPHONE_COUNT:
            rendered = (
                augmenter.simulate_telephone(rendered)
                if augmenter.sample_bool(0.6)
                else augmenter.apply_bandpass(rendered, 50, augmenter.rng.uniform(3500, 3900))
            )
        elif rendering != DRY_INDEX and augmenter.sample_bool(0.12):
            rendered = augmenter.apply_bandpass(
                rendered, augmenter.rng.uniform(40, 250), augmenter.rng.uniform(4800, 7400)
            )
        return np.asarray(
            rendered
            + np.resize(augmenter.generate_white_noise(4001), len(rendered)) * 10 ** augmenter.rng.uniform(-5.5, -3.6),
            np.float32,
        )

    def _render_position(self, speech: Floats, rendering: int) -> Floats:
        augmenter = self._augmenter
        if rendering != DRY_INDEX and augmenter.sample_bool(0.5 if rendering < TELEPHONE_COUNT else 0.85):
            speech = augmenter.apply_random_filter(
                speech, augmenter.rng.uniform(0, 1.5), room=augmenter.choose(self._rooms)
            )
        noisy = rendering != DRY_INDEX and augmenter.sample_bool(0.6)
        depth_db = augmenter.rng.uniform(4, 25) if noisy else augmenter.rng.uniform(25, 55)
        return scale_to_dbfs(speech, -26) + augmenter.choose(self._noises)[: len(speech)] * np.float32(
            10 ** (-(26 + depth_db) / 20)
        )

    def _sample_noise(self) -> Floats:
        augmenter, kind = self._augmenter, self._augmenter.rng.random()
        if kind < 0.35:
            return augmenter.sample_background(_POSITION_SAMPLES)
        if kind < 0.9:
            sound = augmenter.sample_excerpt(
                augmenter.choose(augmenter.corpus.noises if kind < 0.68 else augmenter.corpus.music), _POSITION_SAMPLES
            )
            return augmenter.apply_random_filter(sound, 3)
        voices = (
            scale_to_dbfs(
                augmenter.sample_excerpt(
                    concatenate_phrases(augmenter.choose(augmenter.corpus.speakers)), _POSITION_SAMPLES
                ),
                0,
            )
            for _ in range(4)
        )
        return augmenter.apply_random_filter(np.sum(list(voices), axis=0), 3, room=augmenter.choose(self._rooms))


def render_voices(
    speakers: list[CorpusSpeaker], simulator: ChannelSimulator, count: int, rng: np.random.Generator
) -> Renderings:
    """Return the network's input for every voice, in `count` renderings."""
    voices = [(speaker, speed) for speaker in speakers for speed in SPEEDS if speaker.seconds / speed > _MIN_SECONDS]
    sizes = np.array(
        [len(concatenate_phrases(t)) / speed * FRAMES_PER_SECOND // SAMPLE_RATE for t, speed in voices], np.int64
    )
    sizes //= KEPT_FRAME_STRIDE
    starts = np.cumsum(sizes) - sizes
    frames = np.empty((count, sizes.sum(), len(INPUTS)), np.float16)
    last, coded = None, np.empty(0, np.float32)
    for (speaker, speed), start, size in zip(voices, starts, sizes, strict=True):
        plain = concatenate_phrases(speaker).astype(np.float32)
        if speaker is not last:
            last, coded = (
                speaker,
                simulate_voip_codec(plain, int(rng.integers(7, 14)) * 1000) if rng.random() < 0.6 else plain,
            )
        speech = plain if speed == 1 else apply_speed(plain, speed)
        for rendering in range(count):
            source = apply_speed(coded, speed) if rendering == 0 and coded is not plain else speech
            rendered = compute_frames(simulator.render(source, rendering))[
                rendering % KEPT_FRAME_STRIDE :: KEPT_FRAME_STRIDE, INPUTS
            ]
            frames[rendering, start : start + size] = np.resize(rendered, (size, len(INPUTS)))
    return Renderings(frames, starts, sizes)


def simulate_voip_codec(samples: Floats, bit_rate: int) -> Floats:
    """Encode and decode with Opus's speech codec, as an internet call does."""
    file = io.BytesIO()
    with av.open(file, "w", format="ogg") as container:
        options = {"application": "voip", "compression_level": "0", "b": str(bit_rate)}
        stream = container.add_stream("libopus", SAMPLE_RATE, options, layout="mono")
        frame = av.AudioFrame.from_ndarray(scale_to_dbfs(samples, -26)[None], format="flt", layout="mono")
        frame.sample_rate = SAMPLE_RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])
    file.seek(0)
    with av.open(file, "r") as decoder:
        resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
        parts = [part.to_ndarray()[0] for frame in decoder.decode(audio=0) for part in resampler.resample(frame)]
    return np.concatenate(parts).astype(np.float32)
