import numpy as np
import pytest

from streamclust.clustering.sounds import SoundClusterer, SoundSegment, compute_sound_vector
from streamclust.features.frontend import CEPSTRA, compute_frames
from tests.support.noises import generate_noise


def compute_vector(samples):
    return compute_sound_vector(compute_frames(samples)[:, CEPSTRA])


def make_segment(name, seed, kind="noise", seconds=3.0):
    return SoundSegment(kind, seconds, compute_vector(generate_noise(name, seconds, seed)))


def test_vector_is_gain_invariant():
    samples = generate_noise("beeps")
    np.testing.assert_allclose(compute_vector(samples), compute_vector(samples / 10), atol=0.2)


@pytest.mark.parametrize("frames", [1, 2, 11])
def test_vector_of_few_frames_is_finite(frames):
    assert np.isfinite(compute_sound_vector(np.zeros((frames, 40), np.float32))).all()


def test_cluster_has_majority_kind():
    sounds = [
        make_segment("hiss", 0),
        make_segment("siren", 0, "music"),
        make_segment("hiss", 1),
        make_segment("siren", 1, "music"),
    ]
    clusters = SoundClusterer().recluster([*sounds, make_segment("siren", 2), make_segment("beeps", 0)])
    assert [(c.id, c.kind, c.seconds) for c in clusters] == [("sound-1", "music", 9), ("sound-2", "noise", 6)]


def test_ids_are_stable():
    clusterer = SoundClusterer()
    hiss, hum, beeps = ([make_segment(name, seed) for seed in range(4)] for name in ("hiss", "hum", "beeps"))

    def get_durations(sounds):
        return {cluster.id: cluster.seconds for cluster in clusterer.recluster(sounds)}

    assert get_durations(hiss[:3] + hum[:2]) == {"sound-1": 9, "sound-2": 6}
    assert get_durations(hiss[2:] + hum) == {"sound-1": 6, "sound-2": 12}
    assert get_durations([]) == get_durations(hum[:1]) == {}
    assert get_durations(beeps) == {"sound-3": 12}
    assert get_durations(hum[2:]) == {"sound-2": 6}


def test_oldest_inactive_clusters_are_evicted():
    clusterer = SoundClusterer()
    sounds = [SoundSegment("noise", 5, np.full(63, 10.0 * n)) for n in range(100)]
    for segment in sounds:
        clusterer.recluster([segment])
    assert [clusterer.recluster([sounds[n]])[0].id for n in (50, 0)] == ["sound-51", "sound-101"]
