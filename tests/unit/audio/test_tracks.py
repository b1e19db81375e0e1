import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamclust.audio.decode import open_file, read_audio
from streamclust.audio.dsp.mixing import TrackMixer
from streamclust.core.errors import StreamclustError
from tests.support.recordings import estimate_frequency, generate_tone
from tests.support.videos import write_video


def decode_with_notes(path, **options):
    with open_file(path, **options) as decoder:
        return np.concatenate(list(decoder)), decoder.notes


@pytest.mark.parametrize(("suffix", "video"), [(".mkv", "mpeg4"), (".mp4", "mpeg4"), (".ts", "mpeg2video")])
def test_delayed_audio_keeps_its_time(tmp_path, suffix, video):
    samples, notes = decode_with_notes(
        write_video(tmp_path / f"a{suffix}", generate_tone(2), seconds=11, delay=8.6, video=video)
    )
    assert np.argmax(np.abs(samples) > 0.1) / 16000 == pytest.approx(8.6, abs=0.1)
    assert notes == []


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
@pytest.mark.parametrize(("default", "hertz", "other"), [(None, 440, 2), (2, 1000, 1)])
def test_default_track_is_decoded_and_others_are_listed(tmp_path, suffix, default, hertz, other):
    path = write_video(tmp_path / f"a{suffix}", generate_tone(2), generate_tone(2, hertz=1000), default=default)
    samples, [note] = decode_with_notes(path)
    assert estimate_frequency(samples[8000:24000]) == hertz
    assert f"left out track {other}" in note
    samples, notes = decode_with_notes(path, track=other)
    assert (estimate_frequency(samples[8000:24000]), notes) == (1440 - hertz, [])


def test_all_tracks_are_summed(tmp_path):
    first, second = generate_tone(1), np.concatenate([np.zeros(16000), generate_tone(2, hertz=1000)])
    samples, notes = decode_with_notes(write_video(tmp_path / "a.mkv", first, second, codec="flac"), track="all")
    assert np.allclose(samples, np.concatenate([first, second[16000:]]), atol=1e-4)
    assert notes == []


@pytest.mark.parametrize("track", [0, 3, "both"])
def test_missing_track_is_rejected(tmp_path, track):
    with pytest.raises(StreamclustError, match=f"a.mkv: there is no .*track '?{track}"):
        read_audio(write_video(tmp_path / "a.mkv", generate_tone(1), generate_tone(1)), track=track)


def test_pid_change_is_followed(tmp_path):
    halves = [
        write_video(
            tmp_path / "a.ts", generate_tone(20, hertz=hertz), seconds=0, delay=delay, options={"mpegts_start_pid": pid}
        ).read_bytes()
        for hertz, delay, pid in ((440, 0, "256"), (1000, 20, "300"))
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(halves))
    samples, _ = decode_with_notes(tmp_path / "a.ts")
    assert len(samples) / 16000 == pytest.approx(40, abs=0.3)
    assert estimate_frequency(samples[-24000:-8000]) == 1000


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 9)), max_size=30))
def test_mix_is_the_sum_for_any_interleaving(turns):
    mixer, tracks, mixed = TrackMixer([0, 1, 2], max_lag=1000), np.zeros((3, 300), np.float32), []
    ends = [0, 0, 0]
    for number, (track, size) in enumerate(turns, 1):
        tracks[track, ends[track] : ends[track] + size] = number
        ends[track] += size
        mixed += mixer.add(track, np.full(size, number, np.float32))
    assert np.array_equal(np.concatenate([[], *mixed, *mixer.flush()]), tracks.sum(axis=0)[: max(ends)])


def test_paused_track_does_not_block_the_mix():
    mixer = TrackMixer([0, 1], max_lag=10)
    mixed = mixer.add(0, np.ones(100, np.float32))
    assert len(mixed[0]) == 90
    mixed += mixer.add(1, np.zeros(95, np.float32)) + mixer.add(1, np.ones(5, np.float32))
    assert np.concatenate(mixed).tolist() == [1] * 95 + [2] * 5


def test_program_change_is_reported(tmp_path):
    other = {"mpegts_start_pid": "300", "mpegts_service_id": "7", "mpegts_pmt_start_pid": "400"}
    halves = [
        write_video(
            tmp_path / "a.ts", generate_tone(20), seconds=0, codec="mp2", delay=delay, options=options
        ).read_bytes()
        for delay, options in ((0, {}), (20, other))
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(halves))
    with open_file(tmp_path / "a.ts") as decoder:
        assert sum(map(len, decoder)) / 16000 == pytest.approx(20, abs=0.2)
    assert "changes to another programme" in decoder.damage


@pytest.mark.parametrize("track", [None, 1, 2, "all"])
def test_multitrack_file_without_video_is_not_damaged(tmp_path, track):
    path = write_video(tmp_path / "a.mkv", generate_tone(1), generate_tone(1), codec="flac", seconds=0)
    with open_file(path, track=track) as decoder:
        assert sum(map(len, decoder)) == 16000
    assert decoder.damage is None
