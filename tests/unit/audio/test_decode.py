import csv
import os
import subprocess
import tracemalloc
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import soundfile

from streamclust.audio.decode import open_file, read_audio
from streamclust.audio.dsp.convert import AudioConverter
from streamclust.audio.files import check_file
from streamclust.core.errors import StreamclustError
from tests.support.http_server import serve_http
from tests.support.needs import require_formats
from tests.support.recordings import CODECS, estimate_frequency, generate_noisy_tone, generate_tone, write_recording
from tests.support.videos import write_video
from tests.support.wav_files import build_wav, quantize_samples


def decode(path, **options):
    with open_file(path, **options) as decoder:
        return np.concatenate([np.empty(0), *decoder]), decoder.damage


@pytest.mark.parametrize("suffix", CODECS)
def test_common_formats(tmp_path, suffix):
    path = write_recording(tmp_path / f"a{suffix}", np.outer(generate_tone(2, 48000), [1, 1]), 48000)
    samples, damage = decode(path)
    assert damage is None
    assert len(samples) / 16000 == pytest.approx(2, abs=0.05)
    assert estimate_frequency(samples[8000:24000]) == 440
    assert samples[8000:24000].std() == pytest.approx(0.3 / 2**0.5, rel=0.1)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_video_longer_than_audio(tmp_path, suffix):
    samples, damage = decode(write_recording(tmp_path / f"a{suffix}", generate_tone(2), video_seconds=4))
    assert (estimate_frequency(samples[8000:24000]), damage) == (440, None)


def test_video_without_audio_is_rejected(tmp_path):
    (tmp_path / "a.y4m").write_bytes(b"YUV4MPEG2 W2 H2 F1:1 Cmono\nFRAME\n\0\0\0\0")
    with pytest.raises(StreamclustError, match="has no sound"):
        read_audio(tmp_path / "a.y4m")


@pytest.mark.parametrize(("suffix", "channels"), [(".wav", 2), (".wav", 24), (".flac", 8), (".m4a", 6), (".opus", 8)])
def test_signal_on_second_of_many_channels(tmp_path, suffix, channels):
    samples = np.zeros((48000, channels))
    samples[:, 1] = generate_tone(1, 48000)
    path = write_recording(tmp_path / f"a{suffix}", samples, 48000)
    assert read_audio(path)[8000:].std() > 0.15
    assert read_audio(path, channel=2).std() > 0.15
    assert read_audio(path, channel=1).std() < 0.01
    with pytest.raises(StreamclustError, match=f"a{suffix}: there is no channel 99"):
        read_audio(path, channel=99)


def test_public_files_match_libsndfile_or_are_rejected():
    with (require_formats() / "formats.tsv").open() as table:
        paths = [require_formats() / row["path"] for row in csv.DictReader(table, delimiter="\t")]
    refused, compared = set(), 0
    for path in paths:
        try:
            samples = read_audio(path)
        except StreamclustError:
            refused.add(path.name)
            continue
        with suppress(soundfile.LibsndfileError):
            expected, rate = soundfile.read(path, dtype="float32")
            converter = AudioConverter(rate)
            assert np.allclose(samples, np.concatenate([converter.feed(expected), converter.flush()]), atol=1e-4), path
            compared += 1
    assert compared > len(paths) - 8
    assert refused == {
        "test-1234Hz-le-1ch-10S-20bit-extra.wav",
        "test-44100Hz-2ch-32bit-float-be.wav",
        "test-44100Hz-be-1ch-4bytes.wav",
    }


@pytest.mark.parametrize(
    "data",
    [
        build_wav(quantize_samples(generate_tone(1), ">i2"), order=">"),
        build_wav(quantize_samples(generate_tone(1), "<i4", 24), bits=24, width=4),
        build_wav(((generate_tone(1) * 2**23).astype("<i4") << 8).tobytes(), bits=24, width=4),
        build_wav(quantize_samples(generate_tone(1)), size=0),
        build_wav(quantize_samples(generate_tone(1)), size=2**31),
        build_wav(quantize_samples(generate_tone(1)), size=2**32 - 1),
    ],
    ids=["big-endian", "24 bits low in 32", "24 bits high in 32", "no size", "piped by arecord", "piped by ffmpeg"],
)
def test_unusual_wav_files(tmp_path, data):
    (tmp_path / "a.wav").write_bytes(data)
    samples, damage = decode(tmp_path / "a.wav")
    assert np.allclose(samples, generate_tone(1), atol=1e-4)
    assert damage is None


@pytest.mark.parametrize("suffix", [".mp3", ".aac"])
def test_rate_and_channels_change_inside_file(tmp_path, suffix):
    options = {"write_xing": "0", "id3v2_version": "0"} if suffix == ".mp3" else None
    first = write_recording(tmp_path / f"a{suffix}", generate_tone(2, 44100), 44100, options=options)
    second = write_recording(
        tmp_path / f"b{suffix}", np.outer(generate_tone(2, 32000, 1000), [1, 1]), 32000, options=options
    )
    (tmp_path / f"c{suffix}").write_bytes(first.read_bytes() + second.read_bytes())
    samples = read_audio(tmp_path / f"c{suffix}")
    assert len(samples) / 16000 == pytest.approx(4, abs=0.2)
    assert (estimate_frequency(samples[8000:24000]), estimate_frequency(samples[-24000:-8000])) == (440, 1000)


@pytest.mark.parametrize("suffix", [".wav", ".aiff", ".flac", ".mp3", ".m4a", ".opus", ".webm"])
def test_truncated_file_is_read_and_reported(tmp_path, suffix):
    options = {"movflags": "faststart"} if suffix == ".m4a" else None
    path = write_recording(tmp_path / f"a{suffix}", generate_noisy_tone(10), options=options)
    expected = read_audio(path)
    os.truncate(path, path.stat().st_size * 6 // 10 | 1)
    samples, damage = decode(path)
    assert 4.5 < len(samples) / 16000 < 6.5
    assert np.allclose(samples[:64000], expected[:64000])
    assert f"is truncated; its first {len(samples) / 16000:.1f} s" in damage


def test_corruption_preserves_later_times(tmp_path):
    path = write_recording(tmp_path / "a.flac", generate_noisy_tone(10))
    expected, data = read_audio(path), bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 20000] = bytes(20000)
    path.write_bytes(data)
    samples, damage = decode(path)
    assert len(samples) == len(expected)
    assert np.array_equal(samples[-16000:], expected[-16000:])
    assert "damaged" in damage


def test_timestamp_gap_becomes_silence(tmp_path):
    path = tmp_path / "a.mkv"
    write_recording(path, generate_tone(2), codec="pcm_s16le", starts=lambda first: first + 48000 * (first >= 16000))
    samples, damage = decode(path)
    assert np.allclose(samples, np.concatenate([generate_tone(1), np.zeros(48000), generate_tone(1)]), atol=1e-4)
    assert damage is None


@pytest.mark.parametrize("name", ["12:30.wav", "pipe:0", "concat:a|b", "http:x.wav", "%03d é.wav", "./-", "\udcff.wav"])
def test_path_is_never_a_protocol(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path(name).write_bytes(build_wav(quantize_samples(generate_tone(1))))
    assert estimate_frequency(read_audio(name)) == 440


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.wav", b"", "is empty"),
        ("a.wav", b"These are notes.\n" * 50, "is not audio"),
        ("a.txt", b"These are notes.\n" * 500, "has no sound|is not audio"),
        ("a.mp3", bytes(range(200)) * 50, "is not audio|holds no audio"),
        ("a.flac", b"These are notes.\n" * 50, "is not audio|holds no audio"),
        ("a.wav", build_wav(b""), "holds no audio"),
        ("a.wav", build_wav(b"")[:20], "header"),
        ("a.wav", build_wav(quantize_samples(generate_tone(1)), rate=4000), "4000 Hz"),
    ],
    ids=range(8),
)
def test_non_audio_is_rejected_by_name(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(StreamclustError, match=f"{name}.*({message})"):
        read_audio(tmp_path / name)


def test_url_is_rejected_without_its_password():
    with pytest.raises(StreamclustError, match="is a URL, not a file") as refused:
        check_file(Path("rtsp://user:s3cret@127.0.0.1/audio"))
    assert "s3cret" not in str(refused.value)


def test_missing_file_and_directory_are_rejected(tmp_path):
    with pytest.raises(StreamclustError, match="No such file"):
        read_audio(tmp_path / "a.wav")
    with pytest.raises(StreamclustError, match="is a directory"):
        read_audio(tmp_path)


def test_memory_is_bounded(tmp_path):
    (tmp_path / "a.wav").write_bytes(build_wav(quantize_samples(generate_tone(1)) * 1200))
    tracemalloc.start()
    with open_file(tmp_path / "a.wav") as decoder:
        samples = sum(map(len, decoder))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (samples, decoder.duration) == (1200 * 16000, 1200)
    assert peak < 12e6


@pytest.mark.parametrize("suffix", [".flac", ".mp3", ".mkv", ".m4a"])
def test_non_utf8_tags(tmp_path, suffix):
    path = write_video(tmp_path / f"a{suffix}", generate_tone(1), seconds=0, codec=CODECS[suffix])
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"L\xe4vf").replace(b"Person", b"P\xe9rson"))
    assert estimate_frequency(read_audio(path)[4000:12000]) == 440


PLAYLISTS = {
    "a.wav": "ffconcat version 1.0\nfile {}\n",
    "a.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n",
    "a.mpd": '<MPD profiles="urn:mpeg:dash:profile:isoff-on-demand:2011" type="static" '
    'mediaPresentationDuration="PT1S"><Period><AdaptationSet contentType="audio"><Representation id="0">'
    "<BaseURL>{}</BaseURL></Representation></AdaptationSet></Period></MPD>",
}


@pytest.mark.parametrize("name", PLAYLISTS)
def test_playlist_file_opens_no_file_or_url(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    sibling = write_recording(tmp_path / "b.mp4", generate_tone(1), options={"movflags": "faststart"})
    with serve_http({"/b.mp4": sibling.read_bytes()}) as server:
        for target in ("b.mp4", sibling, f"{server.url}/b.mp4"):
            Path(name).write_text(PLAYLISTS[name].format(target))
            with pytest.raises(StreamclustError, match=name):
                read_audio(name)
    assert not server.requested_paths


@contextmanager
def replace_stdin(path):
    saved_descriptor = os.dup(0)
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        os.dup2(cat.stdout.fileno(), 0)
        try:
            yield
        finally:
            os.dup2(saved_descriptor, 0)
            os.close(saved_descriptor)


@pytest.mark.parametrize("suffix", [".wav", ".m4a", ".opus"])
def test_stdin_matches_file(tmp_path, suffix):
    path = write_recording(tmp_path / f"a{suffix}", generate_noisy_tone(3))
    with replace_stdin(path):
        assert np.array_equal(read_audio(check_file("-")), read_audio(path))


def test_truncated_empty_or_oversized_stdin(tmp_path, monkeypatch):
    (tmp_path / "a").write_bytes(build_wav(quantize_samples(generate_tone(2)))[:32044])
    with replace_stdin(tmp_path / "a"):
        assert decode("-")[1] == "standard input is truncated; its first 1.0 s were read"
    with replace_stdin(os.devnull), pytest.raises(StreamclustError, match="standard input is empty"):
        decode("-")
    monkeypatch.setattr("streamclust.audio.files.MAX_SPOOL_BYTES", 30000)
    with replace_stdin(tmp_path / "a"), pytest.raises(StreamclustError, match="save it as a file"):
        decode("-")
