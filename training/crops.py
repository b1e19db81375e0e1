"""Batches for the embedder: pairs of crops of many voices, with augmentations that preserve identity."""

import numpy as np
import torch
from torch import Tensor

from streamclust.core.types import Floats, Ints
from streamclust.features.cues import PITCH
from streamclust.features.frontend import MFCC_CONFIG
from streamclust.features.mfcc import compute_dct_basis, compute_mel_edges
from streamclust.speakers.embedders.network import INPUT_CUES, INPUTS, ORDERS
from training.renderings import TELEPHONE_COUNT, Renderings

BASIS = compute_dct_basis(MFCC_CONFIG)[1:].astype(np.float32)  # (ORDERS, bands)
_HERTZ, _ORDER = compute_mel_edges(MFCC_CONFIG)[1:-1], np.arange(1, ORDERS + 1)
_HARMONIC = np.clip((_ORDER - 11) / 6, 0, 1)  # the high orders of a cepstrum hold the harmonics, the low the formants
_CROP_FRAMES, _CROP_STEP = 28, 2  # of the frames that were kept: 1.7 s
_GROUP_COUNT = 5  # the first is on the telephone
_CHANNEL_STD_DB = 12 / _ORDER**0.9 + 1.0  # a microphone's smooth response, and a seat's ragged one
# Shifts of frequency, as natural logarithms.
_PITCH_SHIFTS, _PITCH_STD, _PITCH_SHIFT_PROBABILITY = np.linspace(-0.35, 0.35, 29), 0.09, 0.6
_TRACT_COUNT, _TRACT_KNOTS_HZ, _TRACT_STD = 500, (200, 500, 1200, 2500, 4500, 7600), 0.06


def _build_warp_matrix(shifts: Floats | float) -> Floats:
    """Return the matrix that warps a cepstrum's frequencies up by the log ratio `shifts`, scalar or per band."""
    moved = np.array([np.interp(_HERTZ / np.exp(shifts), _HERTZ, band) for band in np.eye(len(_HERTZ))])
    return np.asarray(BASIS @ moved @ BASIS.T)


class CropSampler:
    """A batch has several groups of voices. Each group shares a microphone, so that it can't tell a voice.

    One group alone would not do: batch normalisation would then take the channel out, which it can't do later.
    """

    def __init__(self, renderings: Renderings, rng: np.random.Generator) -> None:
        self._renderings, self._rng = renderings, rng
        self.sample = renderings.frames[:, ::97].reshape(-1, len(INPUTS)).astype(np.float32)
        self._voice_probabilities = np.sqrt(renderings.sizes) / np.sqrt(renderings.sizes).sum()
        self._pitch_warps = _to_tensor(
            [np.diag(1 - _HARMONIC) + _HARMONIC[:, None] * _build_warp_matrix(s) for s in _PITCH_SHIFTS]
        )
        knots = rng.normal(0, _TRACT_STD, (_TRACT_COUNT, len(_TRACT_KNOTS_HZ)))
        curves = (np.interp(np.log(_HERTZ), np.log(_TRACT_KNOTS_HZ), shifts) for shifts in knots)
        self._tract_warps = _to_tensor(
            [np.diag(_HARMONIC) + _build_warp_matrix(curve) * (1 - _HARMONIC) for curve in curves]
        )

    def sample_batch(self, count: int) -> tuple[Tensor, Tensor]:
        """Return frames `(crops, frames, inputs)` and voice indices. Both halves have the same voices, in order."""
        rng, (frames, starts, sizes) = self._rng, self._renderings
        voices = np.tile(rng.choice(len(sizes), min(count, len(sizes)), replace=False, p=self._voice_probabilities), 2)
        groups = np.tile(np.arange(len(voices) // 2) % _GROUP_COUNT, 2)
        pairs = len(voices) // 2
        wide = (
            TELEPHONE_COUNT + rng.random((len(frames) - TELEPHONE_COUNT, pairs)).argsort(axis=0)[:2].ravel()
        )  # two that differ
        renderings = np.where(groups == 0, np.repeat([0, 1], pairs), wide)[:, None]
        crops = torch.from_numpy(
            frames[renderings, starts[voices, None] + self._sample_frame_indices(sizes[voices])]
        ).float()
        self._augment(crops, groups)
        return crops, torch.from_numpy(voices)

    def _sample_frame_indices(self, sizes: Ints) -> Ints:
        """Return each crop's frame indices. A pair's crops lie apart, so that they share no words."""
        size, span = sizes[: len(sizes) // 2], _CROP_FRAMES * _CROP_STEP
        first, spare = self._rng.integers(size), np.maximum(size - 2 * span, 0)
        second = first + (size - spare) // 2 + self._rng.integers(spare + 1)
        return np.asarray((np.r_[first, second][:, None] + np.arange(0, span, _CROP_STEP)) % sizes[:, None])

    def _augment(self, crops: Tensor, groups: Ints) -> None:
        """Warp each pair's formants, which makes a new voice. Give each crop a pitch shift and a channel offset."""
        rng, count = self._rng, len(crops)
        tracts = np.tile(rng.integers(_TRACT_COUNT, size=count // 2), 2)
        shifts = rng.normal(0, _PITCH_STD, count) * (rng.random(count) < _PITCH_SHIFT_PROBABILITY)
        pitch_indices = np.abs(shifts[:, None] - _PITCH_SHIFTS).argmin(axis=1)
        cepstra = crops[..., len(INPUT_CUES) :].unflatten(2, (2, ORDERS))  # and their deltas
        cepstra[:] = (cepstra.flatten(1, 2) @ (self._tract_warps[tracts] @ self._pitch_warps[pitch_indices])).view(
            cepstra.shape
        )
        crops[..., INPUT_CUES.index(PITCH)] += _to_tensor(_PITCH_SHIFTS[pitch_indices, None] / np.log(2))
        channel_offsets = rng.normal(0, _CHANNEL_STD_DB, (_GROUP_COUNT + count, ORDERS)) * rng.random(
            (_GROUP_COUNT + count, 1)
        )
        cepstra[:, :, 0] += _to_tensor(channel_offsets[groups] + channel_offsets[_GROUP_COUNT:])[:, None]


def _to_tensor(array: Floats | list[Floats]) -> Tensor:
    return torch.from_numpy(np.asarray(array, np.float32))
