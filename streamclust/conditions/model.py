"""The six condition GMMs with their projection: frames in, each condition's probability out."""

from typing import Any

import numpy as np

from streamclust.conditions.loudness import EXCESS, reject_loud_silence
from streamclust.conditions.network import BLOCKS, DELAYS, POINT_SIZE, WIDTH, pack_layers, run_network
from streamclust.core.types import Floats
from streamclust.core.units import FRAMES_PER_TICK
from streamclust.events import CONDITIONS
from streamclust.gmm.mixture import Gmm, score_frames
from streamclust.gmm.model_file import ModelFile
from streamclust.kernels import kernel

KIND = "conditions"
_CLASS_COUNT = len(CONDITIONS)


class ConditionModel:
    """A model file's mixtures, one for each of `CONDITIONS`, and its arrays: `priors` and the network's layers."""

    def __init__(self, file: ModelFile) -> None:
        layers = dict(file.arrays)
        priors, mixtures = layers.pop("priors"), [file.mixtures[label] for label in CONDITIONS]
        # All six as one mixture, so that one pass scores them.
        joint = Gmm(
            np.concatenate([prior * gmm.weights for prior, gmm in zip(priors, mixtures, strict=True)]),
            np.vstack([gmm.means for gmm in mixtures]),
            np.vstack([gmm.variances for gmm in mixtures]),
        )
        network, components = pack_layers(layers), len(mixtures[0].weights)
        self._arguments = network, joint.centre, joint.terms, components, EXCESS, np.array(DELAYS)

    @staticmethod
    def create_state() -> Floats:
        """Return the initial recurrent state of one stream, which `compute_probabilities` updates in place."""
        return np.zeros((BLOCKS + 1, WIDTH), np.float32)  # the network's blocks, then the count of loud ticks

    def compute_probabilities(self, frames: Floats, state: Floats) -> Floats:
        """Return `(ticks, len(DELAYS), len(CONDITIONS))` probabilities: at each tick, of the ticks `DELAYS` earlier."""
        return _compute_probabilities(frames, state, self._arguments)


def build_padding_frames(frames: Floats) -> Floats:
    """Return the last `frames` reversed, as the look-ahead that the labels of a stream's last ticks need."""
    count = max(DELAYS) * FRAMES_PER_TICK
    return np.resize(frames[: -count - 1 : -1], (count, frames.shape[1]))


@kernel
def _compute_probabilities(frames: Floats, state: Floats, arguments: tuple[Any, ...]) -> Floats:
    network, centre, terms, components, excess, delays = arguments
    points, tracks = run_network(frames, state, network), len(delays)
    posteriors = score_frames(points.reshape(len(points) * tracks, POINT_SIZE), centre, terms, len(points) * tracks)[1]
    probabilities = np.zeros((len(points), tracks, _CLASS_COUNT), np.float32)
    for row in range(len(posteriors)):
        for component in range(components):
            for k in range(_CLASS_COUNT):
                probabilities[row // tracks, row % tracks, k] += posteriors[row, k * components + component]
    reject_loud_silence(frames, excess, delays, probabilities, state[BLOCKS])
    return probabilities
