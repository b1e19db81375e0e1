"""The pretrained voice model, CAM++ (Wang et al., 2023), on ONNX Runtime."""

from pathlib import Path

import numpy as np

from streamclust.core.errors import StreamclustError
from streamclust.core.types import Floats
from streamclust.models.files import EMBEDDER, is_published
from streamclust.models.sessions import open_session
from streamclust.speakers.embedders.filter_banks import BANDS, compute_mel_energies
from streamclust.speakers.embedding import normalize

# Each band is lifted to this far under the mean of all. Otherwise the network takes what leaks into the bands that a
# telephone line has emptied for a trait that all voices share.
_FLOOR = np.float32(10 ** (-28 / 10))
_MIN_ENERGY = np.finfo(np.float32).eps
# Exports of one model differ in their bytes, so the model is known by the signs of its output for a fixed input.
_PROBE = 2 * np.sin(np.outer(np.arange(200) / 7, 1 + np.arange(BANDS) / 9), dtype=np.float32)
_SIGNS = "--+--+--++++-++-+--+++-+---++++++----++-++--+-+++-+---+-+-+--++---++--++++--++-+++-++++---+---++"
_MIN_AGREEMENT = 0.85
# ONNX Runtime before 1.29 computes AveragePool with `ceil_mode` wrongly, unless the input is a multiple of 200 frames.
# That fault leaves 84 % of the signs for this short input.
_SHORT_FRAME_COUNT, _MIN_SHORT_AGREEMENT = 20, 0.93
_SHORT_SIGNS = "--+--+++-+-++-+-----++-+--++-+--+----+++++-++---+-+-+-+-+----++--++++-+++---++-++--+++++---+-+-+"


class OnnxEmbedder:
    """Runs on the calling thread alone. Any file but an export of CAM++ is refused, since it has no calibration."""

    def __init__(self, path: Path) -> None:
        fix = f"it must be {EMBEDDER.description}, which `streamclust models get` downloads"
        try:
            self._session = open_session(path)
            agreement = self._measure_agreement(_PROBE, _SIGNS)
            short_agreement = self._measure_agreement(_PROBE[:_SHORT_FRAME_COUNT], _SHORT_SIGNS)
        except Exception:  # ONNX Runtime's errors have no base class of their own
            raise StreamclustError(f"{path} is not a voice model in ONNX format, or is damaged; {fix}") from None
        if agreement < _MIN_AGREEMENT and not is_published(path):
            raise StreamclustError(f"{path} is another model than the one that streamclust is calibrated for; {fix}")
        if short_agreement < _MIN_SHORT_AGREEMENT * agreement:
            raise StreamclustError(
                f"{path} gives wrong embeddings for short audio on the installed ONNX Runtime; versions before 1.29 "
                "compute AveragePool with ceil_mode wrongly, so install onnxruntime>=1.29"
            )

    def embed(self, samples: Floats) -> Floats:
        """Return the unit vector of at least 0.2 s of 16 kHz mono `samples`."""
        energies = compute_mel_energies(samples)
        banks = np.log(np.maximum(energies + energies.mean() * _FLOOR, _MIN_ENERGY))
        return normalize(self._run(banks - banks.mean(axis=0)))

    def _measure_agreement(self, banks: Floats, signs: str) -> float:
        """Return the share of `signs` that the output for `banks` has."""
        return float(np.mean(np.where(self._run(banks)[: len(signs)] > 0, "+", "-") == list(signs)))

    def _run(self, banks: Floats) -> Floats:
        return np.asarray(self._session.run(None, {"x": banks[None]})[0][0])
