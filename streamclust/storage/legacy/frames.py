"""Voiceprints from the feature frames that formats 1 and 2 stored with each enrolled voice.

Speech can be reconstructed from those frames, so migration and import convert them here and then discard them.
"""

import numpy as np

from streamclust.core.types import Bools, Floats
from streamclust.core.units import FRAMES_PER_SECOND, FRAMES_PER_TICK
from streamclust.core.voice import Voiceprint
from streamclust.storage.serialization import PackedVoiceprint, pack_voiceprint

# The number of float16 values in a stored frame.
_FRAME_WIDTH = 105


def add_missing_voiceprints(
    voiceprints: dict[str, PackedVoiceprint], frames: bytes | None, frame_width: int
) -> dict[str, PackedVoiceprint]:
    """Return `voiceprints` plus those of the built-in models that it lacks and that `frames` can give.

    `frames` is little-endian float16 in rows of `frame_width` values. Malformed frames give no voiceprint.
    """
    if not frames or frame_width != _FRAME_WIDTH or len(frames) % (2 * frame_width):
        return voiceprints
    # Imported here, because opening a database of the current format must not import numba.
    from streamclust.models.loading import load_models

    models, values = load_models().voices, np.frombuffer(frames, "<f2").astype(np.float32).reshape(-1, frame_width)
    if not np.isfinite(values).all():
        return voiceprints
    sums: dict[str, tuple[Floats, float]] = {}
    if models.gmm.fingerprint not in voiceprints:
        [row] = models.gmm.compute_sums(values, len(values))
        sums[models.gmm.fingerprint] = row[:-1], row[-1]
    recorded = values[~is_sampled(values)]
    if models.network.fingerprint not in voiceprints and 2 * len(recorded) >= len(values) >= 2 * FRAMES_PER_TICK:
        sums[models.network.fingerprint] = models.network.run(recorded).sum(axis=0), len(recorded)
    return voiceprints | {
        model_id: pack_voiceprint(Voiceprint(vector[None] / norm, np.array([frame_count / FRAMES_PER_SECOND])))
        for model_id, (vector, frame_count) in sums.items()
        if 0 < (norm := np.linalg.norm(vector)) < np.inf
    }


def is_sampled(frames: Floats) -> Bools:
    """Return which `frames` were drawn from a GMM when a discovered voice was named. They suit only the GMM."""
    from streamclust.features.cues import BAND_COUNT, LEVEL

    return np.asarray(np.all(frames[:, LEVEL : LEVEL + BAND_COUNT] == 0, axis=1))
