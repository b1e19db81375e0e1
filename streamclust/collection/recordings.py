"""One embedding for a whole recording, in memory that does not grow with its length.

All share one scale: at a distance of about 1, two recordings are as likely to be of one class as of two. The scales
were set on other draws of the `sixty` scenes than the reported one, and on the corpus's single utterances and sounds.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from streamclust.clustering.sounds import SPECTRUM_STDDEVS, compute_sound_vector
from streamclust.collection.music import compute_chroma, compute_rhythm
from streamclust.collection.speech_sample import SpeechSample
from streamclust.conditions.decoder import IS_SPEECH, QUICK, SETTLED
from streamclust.conditions.network import DELAYS
from streamclust.core.types import Floats, Ints
from streamclust.core.units import FRAMES_PER_SECOND, FRAMES_PER_TICK, SAMPLES_PER_TICK, TICKS_PER_SECOND
from streamclust.events import CONDITIONS
from streamclust.features.config import MfccConfig
from streamclust.features.extractor import FeatureExtractor
from streamclust.features.frontend import CEPSTRA, MFCC_CONFIG, FrontEnd
from streamclust.features.mfcc import compute_dct_basis
from streamclust.models.loading import Models, load_models
from streamclust.speakers.embedders.ubm import compute_frame_weights
from streamclust.speakers.embedding import SpeakerModels, normalize

Kind = Literal["speaker", "telephone", "music", "noise", "silence", "class"]

_CHUNK_TICKS = 10 * TICKS_PER_SECOND
# Weights in classifying a recording: noise is often only background, and singing resembles speech.
_NOISE_WEIGHT, _SPEECH_AND_MUSIC_WEIGHT = 0.3, 0.3
_MIN_SOUND_TICKS = 3
# The distance that each feature's scale maps to 1.
_VOICE_SCALE, _VOICE_SPECTRUM_SCALE = 0.9, 10.6
_TIMBRE_SCALE, _RHYTHM_SCALE, _CHROMA_SCALE, _NOISE_SCALE = 22.7, 1.3, 1.7, 10.0
_MFCC_SCALE, _WAVELET_MFCC_SCALE = 10.5, 8.3
# For a voice, the seconds of speech that make its embedding half reliable. For spectra, the squared error after 1 s.
_HALF_RELIABLE_SECONDS, _SPECTRUM_ERROR, _MFCC_ERROR = 0.5, 0.8, 2.0
# Voices differ less in a narrow band. The fraction of empty upper mel bands: in wide-band audio, at a rate
# of 11.025 kHz and on the telephone.
_EMPTY_BAND_DB, _EMPTY_FRACTIONS, _BAND_SCALES = 18, (0.05, 0.16, 0.39), (1.0, 1.6, 2.2)
_TELEPHONE_EMPTY_FRACTION = 0.32
# The same for the pretrained model, which is less sensitive to bandwidth.
_PRETRAINED_SCALE, _PRETRAINED_HALF_RELIABLE_SECONDS, _PRETRAINED_BAND_SCALES = 0.68, 1.6, (1.0, 1.1, 1.2)
# In music the higher cepstra follow the chord of the moment, so they count for less.
_FINE_SPECTRUM, _FINE_WEIGHT = slice(12, len(SPECTRUM_STDDEVS)), 0.4


class Summary(NamedTuple):
    """A recording's embedding. `error` is the expected squared estimation error of `vector`, larger for short audio."""

    kind: Kind
    vector: Floats
    error: float = 0.0


def summarize_mfcc(blocks: Iterable[Floats], config: MfccConfig) -> Summary:
    """Return the mean MFCC of mono `blocks` at the sample rate of `config`."""
    extractor, count, total = FeatureExtractor(config), 0, np.zeros(config.values)
    for block in blocks:
        frames = extractor.feed(block)
        count, total = count + len(frames), total + frames.sum(axis=0, dtype=np.float64)
    frames = extractor.flush()
    count, total = max(1, count + len(frames)), total + frames.sum(axis=0)
    scale = _WAVELET_MFCC_SCALE if config.wavelet else _MFCC_SCALE
    return Summary("class", total / count / scale, _MFCC_ERROR / max(1, count / FRAMES_PER_SECOND))


def summarize_voice(blocks: Iterable[Floats], models: Models | None = None) -> Summary:
    """Return the speaker embedding of 16 kHz mono `blocks`, or their music or noise features if those dominate."""
    models = models or load_models()
    front_end, conditions = FrontEnd(), models.conditions
    state, ticks = conditions.create_state(), np.zeros(len(CONDITIONS))
    speech, sound = _SpeechAccumulator(models.voices), _SoundAccumulator()
    for chunk in _iter_chunks(blocks):
        frames = front_end.feed(chunk)
        labels = _decode_conditions(conditions.compute_probabilities(frames, state))
        ticks += np.bincount(labels, minlength=len(CONDITIONS))
        speaking, silent = IS_SPEECH[labels], labels == CONDITIONS.index("silence")
        speech.add(chunk[speaking.repeat(SAMPLES_PER_TICK)], frames[speaking.repeat(FRAMES_PER_TICK)])
        sound.add(chunk, frames[:, CEPSTRA], int(np.count_nonzero(~silent)))
    counts = dict(zip(CONDITIONS, ticks, strict=True))
    if ticks.sum() - counts["silence"] <= min(_MIN_SOUND_TICKS, ticks.sum() / 2):
        return Summary("silence", np.zeros(1))
    speech_ticks = counts["speech"] + counts["telephone"] + _SPEECH_AND_MUSIC_WEIGHT * counts["speech+music"]
    if speech_ticks >= max(counts["music"], _NOISE_WEIGHT * counts["noise"]):
        return speech.summarize()
    is_music = counts["music"] + counts["speech+music"] > counts["noise"]
    return sound.summarize_music() if is_music else sound.summarize_noise()


def _decode_conditions(probabilities: Floats) -> Ints:
    """Return each tick's most probable condition: from the `SETTLED` track, or near the end from the `QUICK` one."""
    best_labels = probabilities.argmax(axis=2)
    labels = np.full(len(best_labels), best_labels[-1, QUICK])
    for track in (QUICK, SETTLED):
        labels[: -DELAYS[track]] = best_labels[DELAYS[track] :, track]
    return labels


class _SpeechAccumulator:
    """Accumulates the pretrained model's embedding, if that model is loaded.

    Otherwise it accumulates the GMM's, plus the mean spectrum at a low weight, which separates microphones.
    """

    def __init__(self, models: SpeakerModels) -> None:
        self._model, self._embedder, self._sample = models.gmm, models.embedder, SpeechSample()
        self._sums: Floats | float = 0.0

    def add(self, samples: Floats, frames: Floats) -> None:
        if self._embedder:
            self._sample.add(samples)
        if len(frames):
            voice = self._model.compute_sums(frames, len(frames))[0]
            spectrum = compute_frame_weights(frames) @ frames[:, CEPSTRA][:, 1:]
            self._sums = self._sums + np.concatenate([spectrum, voice])

    def summarize(self) -> Summary:
        spectrum, voice, [frames] = np.split(np.asarray(self._sums), [len(SPECTRUM_STDDEVS), -1])
        spectrum = spectrum / max(frames, 1)
        empty = _measure_empty_bands(spectrum)
        kind: Kind = "telephone" if empty > _TELEPHONE_EMPTY_FRACTION else "speaker"
        # A short recording's unit vector is partly noise. Scale it so that the signal part has length 1.
        if self._embedder:
            voice, seconds = self._sample.embed(self._embedder)
            noise_ratio = min(1.0, _PRETRAINED_HALF_RELIABLE_SECONDS / seconds)
            scale = float(np.interp(empty, _EMPTY_FRACTIONS, _PRETRAINED_BAND_SCALES)) / _PRETRAINED_SCALE
            return Summary(kind, voice * np.sqrt(1 + noise_ratio) * scale, noise_ratio * scale**2)
        seconds = max(float(frames) / FRAMES_PER_SECOND, _HALF_RELIABLE_SECONDS)
        noise_ratio = _HALF_RELIABLE_SECONDS / seconds
        band_scale = np.interp(empty, _EMPTY_FRACTIONS, _BAND_SCALES)
        voice = normalize(voice) * np.sqrt(1 + noise_ratio) * band_scale / _VOICE_SCALE
        parts = voice, spectrum / SPECTRUM_STDDEVS / _VOICE_SPECTRUM_SCALE
        return Summary(kind, np.concatenate(parts), noise_ratio / _VOICE_SCALE**2 + _SPECTRUM_ERROR / seconds)


def _measure_empty_bands(cepstrum: Floats) -> float:
    """Return the fraction of the upper mel bands that are empty in the mean `cepstrum`, which starts at c1."""
    bands = cepstrum @ compute_dct_basis(MFCC_CONFIG)[1:]
    return float(np.mean(bands[len(bands) // 2 :] < np.median(bands) - _EMPTY_BAND_DB))


class _SoundAccumulator:
    """Accumulates the timbre, rhythm and chroma of non-speech audio."""

    def __init__(self) -> None:
        self._ticks = 0
        self._sums: list[Floats] = [np.zeros(1)] * 3

    def add(self, samples: Floats, cepstra: Floats, ticks: int) -> None:
        if ticks:
            parts = compute_sound_vector(cepstra), compute_rhythm(cepstra), compute_chroma(samples)
            self._sums = [total + ticks * part for total, part in zip(self._sums, parts, strict=True)]
            self._ticks += ticks

    def summarize_music(self) -> Summary:
        timbre, rhythm, chroma = self._sums
        timbre = timbre / self._ticks / _TIMBRE_SCALE
        timbre[_FINE_SPECTRUM] *= _FINE_WEIGHT
        return Summary(
            "music", np.concatenate([timbre, normalize(rhythm) / _RHYTHM_SCALE, normalize(chroma) / _CHROMA_SCALE])
        )

    def summarize_noise(self) -> Summary:
        return Summary("noise", self._sums[0] / self._ticks / _NOISE_SCALE)


def _iter_chunks(blocks: Iterable[Floats]) -> Iterator[Floats]:
    """Yield the samples of `blocks` in chunks of 10 s. The last has the remaining whole ticks, and at least one."""
    size, pending = _CHUNK_TICKS * SAMPLES_PER_TICK, np.empty(0, np.float32)
    for block in blocks:
        pending = np.concatenate((pending, block))
        while len(pending) >= 2 * size:
            yield pending[:size]
            pending = pending[size:]
    if len(pending):
        yield np.resize(pending, max(1, len(pending) // SAMPLES_PER_TICK) * SAMPLES_PER_TICK)
