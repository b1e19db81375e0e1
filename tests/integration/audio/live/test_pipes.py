import os
import subprocess
import threading
from contextlib import contextmanager

import numpy as np
import pytest

from streamclust.audio.decode import read_audio
from streamclust.audio.decode_options import DecodeOptions
from streamclust.audio.live.stream_reader import open_pipe
from streamclust.core.errors import StreamclustError
from tests.support.needs import require_formats
from tests.support.recordings import estimate_frequency, generate_noisy_tone, generate_tone, write_recording
from tests.support.videos import write_video
from tests.support.wav_files import build_wav, quantize_samples


def decode_through_pipe(path, **options):
    with (
        subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat,
        open_pipe(cat.stdout.fileno(), DecodeOptions(**options)) as live,
    ):
        return np.concatenate([np.empty(0), *live])


@contextmanager
def open_filled_pipe(data):
    """Return a pipe that stays open, as a live source's does."""
    reading, writing = os.pipe()
    threading.Thread(target=os.write, args=(writing, data), daemon=True).start()
    yield reading
    os.close(writing)
    os.close(reading)


def read_first_samples(decoder, count):
    blocks = []
    for block in decoder:
        blocks.append(block)
        if sum(map(len, blocks)) >= count:
            break
    return np.concatenate(blocks)[:count]


def test_raw_pcm_is_not_buffered():
    data = quantize_samples(np.outer(generate_tone(0.5, 48000), [0, 1]))
    with open_filled_pipe(data) as pipe, open_pipe(pipe, DecodeOptions(channel=2), (48000, 2, "s16le")) as decoder:
        assert np.allclose(read_first_samples(decoder, 7950)[100:], generate_tone(1)[100:7950], atol=2e-3)


@pytest.mark.parametrize("size", [0, 100, 2**31])
def test_piped_wav_ignores_declared_size(size):
    with (
        open_filled_pipe(build_wav(quantize_samples(generate_tone(0.1)) + b"\1", size=size)) as pipe,
        open_pipe(pipe, DecodeOptions()) as decoder,
    ):
        assert np.allclose(read_first_samples(decoder, 1600), generate_tone(0.1), atol=1e-4)


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        (".wav", "pcm_s24le"),
        (".wav", "pcm_mulaw"),
        (".wav", "adpcm_ms"),
        (".flac", None),
        (".mp3", None),
        (".webm", None),
        (".m4a", None),
    ],
)
def test_pipe_matches_file(tmp_path, suffix, codec):
    path = write_recording(tmp_path / f"a{suffix}", np.outer(generate_noisy_tone(3, 48000), [1, 1]), 48000, codec=codec)
    assert np.allclose(decode_through_pipe(path)[:47000], read_audio(path)[:47000])


@pytest.mark.parametrize("data", [b"", b"RIFF", build_wav(b"")[:30], b"These are notes.\n" * 50], ids=range(4))
def test_pipe_without_audio_is_rejected(tmp_path, data):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(StreamclustError, match="standard input"):
        decode_through_pipe(tmp_path / "a")


def test_public_wav_files_match_through_pipe():
    compared = []
    for path in require_formats().rglob("*.wav"):
        try:
            samples = read_audio(path)
        except StreamclustError:
            continue
        # A pipe's header is not believed about the length, so tags at the end count as a few more samples.
        kept = max(0, len(samples) - 40)
        assert np.allclose(decode_through_pipe(path)[:kept], samples[:kept], atol=1e-4), path
        compared.append(path.name)
    assert "RIFX-16bit-mono.wav" in compared


@pytest.mark.parametrize(("suffix", "video"), [(".mkv", "mpeg4"), (".ts", "mpeg2video"), (".flv", "flv")])
def test_delayed_audio_keeps_its_time(tmp_path, suffix, video):
    samples = decode_through_pipe(
        write_video(tmp_path / f"a{suffix}", generate_tone(2), seconds=5, delay=3, video=video)
    )
    assert np.argmax(np.abs(samples) > 0.1) / 16000 == pytest.approx(3, abs=0.1)


def test_track_selection(tmp_path):
    path = write_video(tmp_path / "a.mkv", generate_tone(2), generate_tone(2, hertz=1000))
    assert estimate_frequency(decode_through_pipe(path, track=2)[8000:24000]) == 1000
    with pytest.raises(StreamclustError, match="no sound track 2"):
        decode_through_pipe(write_recording(tmp_path / "a.wav", generate_tone(1)), track=2)
