import numpy as np

from streamclust.audio.decode import read_audio
from streamclust.core.units import SAMPLE_RATE
from streamclust.demo import CLIP, CONDITIONS_REFERENCE, REFERENCE


def read_spans(path):
    rows = [line.split() for line in path.read_text().splitlines()]
    return [(float(row[3]), float(row[3]) + float(row[4]), row[7]) for row in rows]


def test_clip_size_and_reference_bounds():
    samples = read_audio(CLIP)
    conditions = read_spans(CONDITIONS_REFERENCE)
    assert CLIP.stat().st_size < 300_000
    assert abs(len(samples) / SAMPLE_RATE - conditions[-1][1]) < 0.05
    assert conditions[-1][1] < 60
    assert {label for *_, label in conditions} == {"silence", "speech", "music", "noise"}
    assert sorted(label for *_, label in read_spans(REFERENCE)) == sorted(["first", "second", "third"] * 2)
    for start, end, label in conditions:
        level = 10 * np.log10(np.mean(samples[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)] ** 2))
        assert (level < -50) == (label == "silence")
