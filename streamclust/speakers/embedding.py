"""The layout of an embedding, and its conversion to and from a stored voiceprint.

An embedding is one float32 row of `ROW_SIZE`: for each of the models `GMM`, `NETWORK` and `PRETRAINED`, a unit vector
times the seconds of speech behind it, followed by those three durations, and the seconds of telephone speech. A model
that did not run leaves zeros. So the centroid of any speech is the sum of its rows.
"""

from itertools import accumulate, pairwise
from typing import Protocol

import numpy as np

from streamclust.core.errors import StreamclustError
from streamclust.core.types import Floats
from streamclust.core.voice import Voice, Voiceprint
from streamclust.speakers.embedders import gmm, network
from streamclust.speakers.parameters import SpeakerParameters

GMM, NETWORK, PRETRAINED = range(3)
PRETRAINED_ID, PRETRAINED_DIMENSIONS = "campplus-zh-en", 192
OFFSETS = tuple(accumulate((0, gmm.DIMENSIONS, network.DIMENSIONS, PRETRAINED_DIMENSIONS)))
COLUMNS = tuple(slice(*pair) for pair in pairwise(OFFSETS))
SECONDS = OFFSETS[-1]  # the column of the first duration
NARROWBAND = SECONDS + len(COLUMNS)
NAME_OFFSET = NARROWBAND + 1  # in a `VoiceIndex`, what is added to the built-in models' threshold for this voice
ROW_SIZE = NAME_OFFSET + 1


class Embedder(Protocol):
    """A pretrained speaker model. Several threads may call it at once."""

    def embed(self, samples: Floats) -> Floats:
        """Return the `(PRETRAINED_DIMENSIONS,)` unit vector of at least 0.2 s of 16 kHz mono `samples`."""


class SegmentationModel(Protocol):
    """A model that counts active speakers. Several threads may call it at once."""

    def count_speakers(self, samples: Floats) -> Floats:
        """Return `(ticks, 3)` probabilities of 0, 1 and 2 speakers in whole ticks of 16 kHz mono `samples`."""


class SpeakerModels:
    """The built-in GMM and network, and the optional pretrained models. It holds no stream's state.

    `ids` are the models' keys in `Voice.voiceprints`. `primary` is the best model that runs, `name` is what users call
    it, and `embedder_parameters` are its constants.
    """

    def __init__(
        self,
        gmm_model: gmm.GmmModel,
        embedding_network: network.EmbeddingNetwork,
        embedder: Embedder | None = None,
        segmentation: SegmentationModel | None = None,
        parameters: SpeakerParameters = SpeakerParameters(),  # noqa: B008 (it is frozen)
    ) -> None:
        self.gmm, self.network, self.embedder, self.segmentation = gmm_model, embedding_network, embedder, segmentation
        self.parameters = parameters
        self.ids = (gmm_model.fingerprint, embedding_network.fingerprint, PRETRAINED_ID)
        self.primary, self.name = (PRETRAINED, "pretrained") if embedder else (NETWORK, "builtin")
        self.embedder_parameters = parameters.pretrained if embedder else parameters.builtin

    def is_compatible(self, voice: Voice) -> bool:
        """Return whether `voice` has a voiceprint of any of these models."""
        return any(id in voice.voiceprints for id in self.ids)

    def to_embeddings(self, voice: Voice) -> Floats:
        """Return a row for each session of `voice`. A model with fewer sessions than another repeats its own."""
        voiceprints = {model: voice.voiceprints[id] for model, id in enumerate(self.ids) if id in voice.voiceprints}
        if not voiceprints:
            raise StreamclustError(
                f"the voiceprint of {voice.name or voice.id} does not fit this version: forget it and enroll again"
            )
        rows = create_embeddings(max(len(voiceprint.seconds) for voiceprint in voiceprints.values()))
        for model, (vectors, seconds) in voiceprints.items():
            if vectors.shape[1] != OFFSETS[model + 1] - OFFSETS[model]:
                raise StreamclustError(
                    f"the voiceprint of {voice.name or voice.id} is damaged: forget it and enroll again"
                )
            sessions = -1 - np.arange(len(rows)) % len(seconds)
            rows[:, COLUMNS[model]] = vectors[sessions] * seconds[sessions, None]
            rows[:, SECONDS + model] = seconds[sessions]
        return rows

    def to_voiceprints(self, embedding: Floats) -> dict[str, Voiceprint]:
        """Return one row as voiceprints of one session."""
        return {
            id: Voiceprint(normalize(embedding[None, COLUMNS[model]]), embedding[[SECONDS + model]])
            for model, id in enumerate(self.ids)
            if embedding[SECONDS + model] > 0
        }


def create_embeddings(count: int) -> Floats:
    """Return `count` rows that hold no speech."""
    return np.zeros((count, ROW_SIZE), np.float32)


def set_pretrained_vector(embedding: Floats, vector: Floats, seconds: float) -> None:
    """Write the pretrained model's unit `vector` for `seconds` of speech into the row `embedding`."""
    embedding[COLUMNS[PRETRAINED]], embedding[SECONDS + PRETRAINED] = vector * seconds, seconds


def get_seconds(embedding: Floats) -> float:
    """Return the duration of the speech behind one row."""
    return max(embedding[SECONDS:].tolist())


def normalize(vectors: Floats) -> Floats:
    """Scale the last axis to length 1. Zeros stay zeros."""
    return vectors / np.sqrt(np.vecdot(vectors, vectors) + 1e-20)[..., None]
