import numpy as np
import pytest

from streamclust.collection.music import compute_chroma, compute_rhythm
from streamclust.features.frontend import CEPSTRA, compute_frames

TIME = np.arange(160_000) / 16000
NOISE = np.random.default_rng(0).normal(0, 0.01, len(TIME))


@pytest.mark.parametrize("beat", [0.37, 0.8])
def test_rhythm_peaks_at_beat_period(beat):
    drum = NOISE * (1 + 30 * np.exp(-(TIME % beat) * 40))
    assert (10 + compute_rhythm(compute_frames(drum)[:, CEPSTRA]).argmax()) / 100 == pytest.approx(beat, abs=0.011)


@pytest.mark.parametrize(("hertz", "semitones"), [(440, 0), (1760, 0), (523.25, 3), (1318.5, 7)])
def test_chroma_is_octave_invariant(hertz, semitones):
    assert compute_chroma(NOISE + 0.1 * np.sin(2 * np.pi * hertz * TIME)).argmax() == 3 * semitones
