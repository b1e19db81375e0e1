import numpy as np
import pytest

from streamclust import StreamclustError
from streamclust.audio.decode import read_audio
from streamclust.label_sets.clip_features import create_mfcc_config, extract_chunks
from streamclust.label_sets.datasets import clips
from streamclust.label_sets.datasets.clips import read_clips
from streamclust.label_sets.datasets.examples import Example
from tests.support.noises import RATE, generate_noise, write_wav
from tests.support.videos import write_video

FEATURES = create_mfcc_config()


def test_intervals_are_extracted_from_long_file(tmp_path):
    path = write_wav(tmp_path / "a.wav", generate_noise("siren", 95))
    whole, short, late = read_clips(
        [Example(path, "a"), Example(path, "b", 28, 35.5), Example(path, "c", 50, 95.4)], FEATURES, print
    )
    [expected] = extract_chunks(read_audio(path)[28 * RATE : round(35.5 * RATE)], FEATURES)
    np.testing.assert_array_equal(short.chunks[0].rows, expected.rows)
    for clip, seconds in ((whole, 95), (late, 45)):
        assert sum(chunk.seconds for chunk in clip.chunks) == pytest.approx(seconds)
        assert all(5 <= chunk.seconds <= 10 for chunk in clip.chunks)


def test_error_lists_unusable_files_with_rows(tmp_path):
    (tmp_path / "a.wav").write_text("not audio")
    short = write_wav(tmp_path / "b.wav", generate_noise("hum"))
    examples = [Example(tmp_path / "a.wav", "x", origin="row 2"), Example(short, "x", 1, 60, origin="row 7")]
    with pytest.raises(StreamclustError, match=r"row 2: .*a.wav is not audio.*row 7: 60 s is past the end .* 2.0 s"):
        read_clips(examples, FEATURES, print)


def test_silent_and_truncated_files_are_reported(tmp_path):
    cut = write_wav(tmp_path / "a.wav", generate_noise("hum"))
    cut.write_bytes(cut.read_bytes()[:32044])
    silent, notes = write_wav(tmp_path / "b.wav", np.zeros(RATE)), []
    [clip] = read_clips([Example(cut, "x"), Example(silent, "x")], FEATURES, notes.append)
    assert clip.chunks[0].seconds == 1
    assert "truncated" in notes[0]
    assert "b.wav is digital silence" in notes[1]


def test_duration_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(clips, "MAX_HOURS", 1 / 3600)
    with pytest.raises(StreamclustError, match=r"exceed the limit of .* hours of labelled audio"):
        read_clips([Example(write_wav(tmp_path / "a.wav", generate_noise("hum")), "x")], FEATURES, print)


def test_skipped_track_is_reported(tmp_path):
    notes = []
    read_clips(
        [Example(write_video(tmp_path / "a.mkv", generate_noise("hum"), generate_noise("hiss")), "a")],
        FEATURES,
        notes.append,
    )
    assert ["left out track 2" in note for note in notes] == [True]
