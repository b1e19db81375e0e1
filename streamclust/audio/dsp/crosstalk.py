"""Crosstalk suppression, for channels that are labelled apart but were recorded by microphones in one room.

Every 128 ms, the channels are visited from the loudest down. A channel is muted if the spectrogram of the louder,
unmuted channels explains its own. A second speaker fills time-frequency cells that the first leaves empty, so
overlapping speech is not explained and stays. Only channels whose phases have been coherent can explain each other,
so channels without crosstalk pass unchanged.
"""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from streamclust.core.types import Floats

# Frames of 64 ms at 16 kHz, which is much longer than the delay between two microphones.
_FRAME_SAMPLES, _HOP_SAMPLES = 1024, 512
_FRAME_WINDOW = np.hanning(_FRAME_SAMPLES).astype(np.float32)
# One decision covers a step, and analyses this much context on each side of it.
_STEP_SAMPLES, _CONTEXT_SAMPLES = 2048, 3328
_FRAMES_PER_STEP = _STEP_SAMPLES // _HOP_SAMPLES
_FADE_SAMPLES = 160
# 190 to 3,440 Hz, which a telephone channel has too, in bands of 62.5 Hz.
_BINS, _BINS_PER_BAND = slice(12, 220), 4
_MIN_POWER = 1e-10
# A band's noise floor is its lowest step power of the last 5 s. Cells up to this many times that power are noise.
_NOISE_STEPS, _NOISE_MARGIN = 40, 6.0
# Reverberation: the share of a cell's power that may remain one frame later.
_REVERB_DECAY = 0.6
# A cell may exceed the predicted crosstalk by this factor, since a room's response varies with frequency.
_CROSSTALK_MARGIN = 10.0
# A channel has sound of its own if at least this share of its energy is not explained.
_MIN_RESIDUAL_SHARE = 0.15
# A muted channel takes a sound over only at this many times the energy, so equal levels do not alternate.
_HYSTERESIS = 2.0
# Unrelated recordings of calls and conversations scored at most 3.5 in 27 minutes.
_MIN_COHERENCE = 7.0
# Lowers the score of a few cells, such as those of one tone.
_PRIOR_PAIR_COUNT = 500
# Only this many of the loudest channels explain others, which keeps the work linear in the channel count.
_MAX_SOURCES = 4


def suppress_crosstalk(source: Iterable[list[Floats]], channel_count: int) -> Iterator[list[Floats]]:
    """Yield the 16 kHz blocks of `source`, one for each channel, with crosstalk replaced by zeros.

    Samples keep their positions and are held back by up to 0.34 s. Block sizes do not affect the result.
    """
    detector = _CrosstalkDetector(channel_count)
    buffer = np.zeros((channel_count, _CONTEXT_SAMPLES), np.float32)
    for blocks in source:
        buffer = np.hstack([buffer, np.stack(blocks)])
        if (step_count := (buffer.shape[1] - 2 * _CONTEXT_SAMPLES) // _STEP_SAMPLES) > 0:
            yield list(_mute_steps(buffer, step_count, detector))
            buffer = buffer[:, step_count * _STEP_SAMPLES :]
    if remaining := buffer.shape[1] - _CONTEXT_SAMPLES:
        buffer = np.pad(buffer, ((0, 0), (0, _STEP_SAMPLES + _CONTEXT_SAMPLES)))
        yield list(_mute_steps(buffer, -(-remaining // _STEP_SAMPLES), detector)[:, :remaining])


class _CrosstalkDetector:
    """Decides for consecutive steps which channels are `muted`."""

    def __init__(self, channel_count: int) -> None:
        self.muted = np.zeros(channel_count, bool)
        self._coupled = np.zeros((channel_count, channel_count), bool)
        self._step_powers: deque[Floats] = deque(maxlen=_NOISE_STEPS)

    def update(self, samples: Floats) -> None:
        """Set `muted` for the step in the middle of the `(channel_count, sample_count)` `samples`."""
        frames = sliding_window_view(samples, _FRAME_SAMPLES, axis=1)[:, ::_HOP_SAMPLES]
        spectra = np.fft.rfft(frames * _FRAME_WINDOW)[:, :, _BINS]
        powers = np.abs(spectra).reshape(*spectra.shape[:2], -1, _BINS_PER_BAND) ** 2
        powers = powers.sum(axis=3) + _MIN_POWER
        self._step_powers.append(powers[:, -_FRAMES_PER_STEP:].mean(axis=1))
        noise = _NOISE_MARGIN * np.min(self._step_powers, axis=0)[:, np.newaxis]
        spectra *= np.repeat(powers > noise, _BINS_PER_BAND, axis=2)
        energies = np.maximum(powers - noise, 0).sum(axis=(1, 2))
        energies[self.muted] /= _HYSTERESIS
        sources: list[int] = []
        self.muted = np.zeros_like(self.muted)
        for channel in np.argsort(-energies, kind="stable").tolist():
            coupled = [source for source in sources if self._detect_coupling(spectra, source, channel)]
            if coupled:
                crosstalk = sum(_predict_crosstalk(powers[source], powers[channel]) for source in coupled)
                unexplained = powers[channel] > _CROSSTALK_MARGIN * crosstalk + noise[channel]
                self.muted[channel] = powers[channel][unexplained].sum() < _MIN_RESIDUAL_SHARE * powers[channel].sum()
            if not self.muted[channel] and len(sources) < _MAX_SOURCES:
                sources.append(channel)

    def _detect_coupling(self, spectra: NDArray[np.complexfloating], first: int, second: int) -> bool:
        """Return whether two channels have been coherent in this step or an earlier one."""
        if not self._coupled[first, second] and _compute_coherence(spectra[first], spectra[second]) > _MIN_COHERENCE:
            self._coupled[first, second] = self._coupled[second, first] = True
        return bool(self._coupled[first, second])


def _mute_steps(buffer: Floats, step_count: int, detector: _CrosstalkDetector) -> Floats:
    """Return the `step_count` steps that follow the leading context of `buffer`, with muted channels faded out."""
    output = buffer[:, _CONTEXT_SAMPLES : _CONTEXT_SAMPLES + step_count * _STEP_SAMPLES].copy()
    for start in range(0, output.shape[1], _STEP_SAMPLES):
        was_muted = detector.muted
        detector.update(buffer[:, start : start + _STEP_SAMPLES + 2 * _CONTEXT_SAMPLES])
        for channel in np.flatnonzero(was_muted | detector.muted):
            step, gain = output[channel, start : start + _STEP_SAMPLES], float(not detector.muted[channel])
            step[:_FADE_SAMPLES] *= np.linspace(float(not was_muted[channel]), gain, _FADE_SAMPLES)
            step[_FADE_SAMPLES:] *= gain
    return output


def _compute_coherence(first: NDArray[np.complexfloating], second: NDArray[np.complexfloating]) -> float:
    """Return a score for how constant the phase difference of two `(frame_count, bin_count)` spectra is over time.

    It sums the cosines between all pairs of frames that do not overlap, over the square root of the pair count. Cells
    that are zero are left out.
    """
    cross = first * second.conj()
    used = cross != 0
    phases = cross / np.where(used, np.abs(cross), 1)
    cosine_sum = (phases[2:] * phases[:-2].cumsum(axis=0).conj()).real.sum()
    pair_count = (used[2:] * used[:-2].cumsum(axis=0)).sum()
    return float(cosine_sum / np.sqrt(pair_count + _PRIOR_PAIR_COUNT))


def _predict_crosstalk(source: Floats, target: Floats) -> Floats:
    """Return the power that `source` can cause in `target`, both `(frame_count, band_count)`.

    The gain is their median ratio, weighted by the source's power: in those cells its speaker dominates both.
    """
    ratios = (target / source).ravel()
    order = ratios.argsort()
    weights = source.ravel()[order].cumsum()
    gain = ratios[order[weights.searchsorted(weights[-1] / 2)]]
    decay = _REVERB_DECAY ** np.arange(len(source))[:, np.newaxis]
    return gain * np.maximum.accumulate(source / decay) * decay
