"""pyannote's segmentation model 3.0 (Plaquet and Bredin, 2023), on ONNX Runtime."""

from pathlib import Path

import numpy as np

from streamclust.core.errors import StreamclustError
from streamclust.core.types import Floats
from streamclust.core.units import SAMPLE_RATE, SAMPLES_PER_TICK
from streamclust.models.files import SEGMENTATION
from streamclust.models.sessions import open_session

_FRAME_STEP, _FIRST_FRAME_CENTRE = 270, 495  # samples
_FIRST_CLASSES = (0, 1, 4)  # of the powerset classes with 0, 1 and 2 speakers


class OnnxSegmentation:
    """Uses only the model's count of speakers. Its speakers are local to a chunk, and less reliable than windows."""

    def __init__(self, path: Path) -> None:
        try:
            self._session = open_session(path)
            self.count_speakers(np.zeros(SAMPLES_PER_TICK, np.float32))
        except Exception:  # ONNX Runtime's errors have no base class of their own
            raise StreamclustError(
                f"{path} is damaged, or is not {SEGMENTATION.description}; `streamclust models get` replaces it"
            ) from None

    def count_speakers(self, samples: Floats) -> Floats:
        """Return `(ticks, 3)` probabilities of 0, 1 and 2 speakers in whole ticks of 16 kHz mono `samples`."""
        padded = np.pad(samples, (0, max(0, SAMPLE_RATE - len(samples))))
        log_probabilities = self._session.run(None, {"input_values": padded[None, None]})[0][0]
        frames = np.add.reduceat(np.exp(log_probabilities), _FIRST_CLASSES, axis=1)
        starts = (np.arange(0, len(samples), SAMPLES_PER_TICK) - _FIRST_FRAME_CENTRE) // _FRAME_STEP + 1
        indices = (starts[:, None] + np.arange(round(SAMPLES_PER_TICK / _FRAME_STEP))).clip(0, len(frames) - 1)
        return np.asarray(frames[indices].mean(axis=1))
