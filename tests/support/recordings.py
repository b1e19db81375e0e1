"""Audio files of any format, written by PyAV, and parts of the demo clip."""

from functools import cache

import av
import numpy as np

from streamclust.audio.decode import read_audio
from streamclust.demo import CLIP, REFERENCE
from streamclust.formats.rttm import read_rttm

CODECS = {
    ".wav": "pcm_s16le",
    ".aiff": "pcm_s16be",
    ".flac": "flac",
    ".mp3": "libmp3lame",
    ".aac": "aac",
    ".m4a": "aac",
    ".mp4": "aac",
    ".ogg": "libopus",
    ".opus": "libopus",
    ".webm": "libopus",
    ".mkv": "flac",
}


@cache
def read_demo_audio():
    return read_audio(CLIP)


def read_demo_turns(voice):
    """Return the reference turns of the demo's `first`, `second` or `third` voice."""
    return [span for span in read_rttm(REFERENCE)["demo"] if span.label == voice]


def read_demo_speech(voice):
    return np.concatenate(
        [read_demo_audio()[int(start * 16000) : int(end * 16000)] for start, end, _ in read_demo_turns(voice)]
    )


def find_majority_label(spans, voice):
    """Return the label in `spans` that overlaps most with the turns of the demo's `voice`."""
    overlap = dict.fromkeys((span.label for span in spans), 0)
    for span in spans:
        overlap[span.label] += sum(
            max(0, min(span.end, t.end) - max(span.start, t.start)) for t in read_demo_turns(voice)
        )
    return max(overlap, key=overlap.get)


def generate_tone(seconds, rate=16000, hertz=440, amplitude=0.3):
    return (amplitude * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def estimate_frequency(samples, rate=16000):
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)


def write_recording(path, samples, rate=16000, *, codec=None, options=None, video_seconds=0, starts=None):
    """Write float `(samples,)` or `(samples, channels)`. `starts` maps a sample's number to its timestamp."""
    samples = np.asarray(samples, np.float32).reshape(len(samples), -1)
    layout = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}.get(samples.shape[1], f"{samples.shape[1]} channels")
    with av.open(f"file:{path}", "w", options=options) as container:
        video = container.add_stream("mpeg4", 5, width=32, height=32) if video_seconds else None
        audio = container.add_stream(codec or CODECS[path.suffix], rate, layout=layout)
        for _ in range(video_seconds * 5):
            container.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))))
        for first in range(0, len(samples), 4000):
            frame = av.AudioFrame.from_ndarray(samples[first : first + 4000].reshape(1, -1), "flt", layout)
            frame.sample_rate, frame.pts = rate, starts(first) if starts else first
            container.mux(audio.encode(frame))
        for stream in container.streams:
            container.mux(stream.encode(None))
    return path


def generate_noisy_tone(seconds, rate=16000):
    """Return a tone in noise, which encodes at a nearly constant bit rate."""
    return generate_tone(seconds, rate) + np.random.default_rng(0).normal(0, 0.02, seconds * rate)
