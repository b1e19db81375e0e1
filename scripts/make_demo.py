# /// script
# requires-python = ">=3.11"
# dependencies = ["av>=14", "huggingface-hub", "numpy>=2", "onnxruntime", "piper-tts>=1.3", "scipy"]
# ///
"""Generate the demo clip and its references in streamclust/demo: `uv run scripts/make_demo.py`.

Nothing in it is a recording. The three Piper voices (240 MB) are downloaded on first use.
"""

from functools import cache
from pathlib import Path

import av
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from piper import PiperVoice
from scipy import signal

OUT = Path(__file__).resolve().parents[1] / "streamclust" / "demo"
RATE = 16000
BIT_RATE = 36000
SEED = 1
TURN_GAP_S = 0.4
BEAT_S = 60 / 112

VOICES = {
    "first": "en/en_US/ljspeech/medium/en_US-ljspeech-medium",
    "second": "en/en_US/john/medium/en_US-john-medium",
    "third": "en/en_GB/cori/high/en_GB-cori-high",
}
# A voice and its words, or a condition and its seconds.
PARTS = [
    ("silence", 1.5),
    ("first", "Welcome to the demonstration. Every voice in this clip is synthetic, and so are all the other sounds."),
    ("second", "Nobody told the program how many of us there are. It has to work that out by listening to us talk."),
    ("third", "Then I suppose I make three. Before we go any further, shall we have a little music, please?"),
    ("music", 7.5),
    ("second", "That was a pleasant change. Now that I am back, I ought to get the same label that I had before."),
    ("first", "So should I, although I have been quiet for a while. Listen, I think it has started to rain outside."),
    ("noise", 4.5),
    (
        "third",
        "The rain is only noise, so it belongs to nobody. That is all we have to say, and thank you for listening.",
    ),
    ("silence", 2.0),
]

random = np.random.default_rng(SEED)


def create_time_axis(seconds: float) -> np.ndarray:
    return np.arange(round(seconds * RATE)) / RATE


def scale_to_dbfs(samples: np.ndarray, dbfs: float) -> np.ndarray:
    return samples * 10 ** (dbfs / 20) / np.sqrt(np.mean(samples**2))


def apply_fades(samples: np.ndarray, rise_s: float, fall_s: float) -> np.ndarray:
    t = np.arange(len(samples)) / RATE
    return samples * np.minimum(1, t / rise_s) * np.minimum(1, t[::-1] / fall_s)


def generate_band_noise(seconds: float, low_hz: float, high_hz: float) -> np.ndarray:
    band = signal.butter(1, [low_hz, high_hz], "bandpass", fs=RATE, output="sos")
    return signal.sosfilt(band, random.standard_normal(len(create_time_axis(seconds))))


def add(track: np.ndarray, start_s: float, sound: np.ndarray) -> None:
    place = track[round(start_s * RATE) :][: len(sound)]
    place += sound[: len(place)]


@cache
def load_piper_voice(name: str) -> PiperVoice:
    model, config = (hf_hub_download("rhasspy/piper-voices", VOICES[name] + end) for end in (".onnx", ".onnx.json"))
    return PiperVoice.load(model, config)


def synthesize_speech(name: str, words: str) -> np.ndarray:
    """Return `words` spoken by voice `name`, with 0.2 s between sentences and no leading or trailing silence."""
    pieces = []
    for sentence in load_piper_voice(name).synthesize(words):
        samples = signal.resample_poly(sentence.audio_float_array, RATE, sentence.sample_rate)
        loud = np.flatnonzero(np.abs(samples) > 0.015)
        pieces += [apply_fades(samples[loud[0] : loud[-1]], 0.005, 0.01), np.zeros(round(0.2 * RATE))]
    return scale_to_dbfs(np.concatenate(pieces[:-1]), -24)


def synthesize_note(
    note: int, seconds: float, *, slope: float, decay: float, vibrato: float = 0, stiff: float = 0
) -> np.ndarray:
    """Return MIDI `note`. `slope` sets the partials' roll-off, `decay` their damping, `stiff` their inharmonicity."""
    t = create_time_axis(seconds)
    hz = 440 * 2 ** ((note - 69 + random.normal(0, 0.03)) / 12)
    phase = 2 * np.pi * hz * np.cumsum(1 + vibrato * np.sin(2 * np.pi * random.uniform(4.8, 5.8) * t)) / RATE
    partials = [
        np.sin(ratio * phase + random.uniform(0, 6.3)) * np.exp(-decay * (1 + 0.3 * k) * t) / k**slope
        for k in range(1, 25)
        if (ratio := k * np.sqrt(1 + stiff * k * k)) * hz < 0.47 * RATE
    ]
    return np.sum(partials, axis=0)


def synthesize_drums(seconds: float) -> np.ndarray:
    track, t = np.zeros(len(create_time_axis(seconds))), create_time_axis(0.3)
    kick = np.sin(2 * np.pi * (50 * t + 2.5 * (1 - np.exp(-30 * t)))) * np.exp(-14 * t)
    for eighth in range(int(2 * seconds / BEAT_S)):
        start = eighth * BEAT_S / 2
        add(track, start, random.uniform(0.06, 0.11) * generate_band_noise(0.3, 5500, 7800) * np.exp(-45 * t))
        if eighth % 8 in (0, 3, 4):
            add(track, start, 0.7 * kick)
        if eighth % 4 == 2:
            add(
                track,
                start,
                (0.3 * generate_band_noise(0.3, 900, 6000) + 0.2 * np.sin(2 * np.pi * 190 * t)) * np.exp(-22 * t),
            )
    return track


def synthesize_music(seconds: float) -> np.ndarray:
    """Return four bars of piano, bass, strings, bells and drums, with reverberation."""
    chords = [(48, 52, 55, 59), (45, 48, 52, 55), (41, 45, 48, 52), (43, 47, 50, 55)]
    tunes = [(76, 79, 83, 79), (81, 76, 72, 76), (77, 81, 84, 81), (79, 74, 71, 74)]
    track = synthesize_drums(seconds)
    for bar, (chord, tune) in enumerate(zip(chords, tunes, strict=True)):
        start = bar * 4 * BEAT_S
        for note in chord * 2:  # Two players to a note, slightly out of tune with each other.
            strings = synthesize_note(note + 12, 4.2 * BEAT_S, slope=1.2, decay=0, vibrato=0.003)
            add(track, start, 0.04 * apply_fades(strings, 0.2, 0.3))
        for eighth, step in enumerate((0, 1, 2, 3, 2, 1, 2, 3)):
            piano = synthesize_note(chord[step] + 12, 1.4, slope=1.3, decay=1.5, stiff=0.0003)
            when = start + eighth * BEAT_S / 2 + random.uniform(0, 0.012)
            add(track, when, random.uniform(0.15, 0.22) * apply_fades(piano, 0.004, 0.2))
        for beat, step in ((0, 0), (1.5, 0), (2, 2), (3, 0)):
            bass = synthesize_note(chord[step] - 12, 1.3 * BEAT_S, slope=1.6, decay=1.5)
            add(track, start + beat * BEAT_S, 0.3 * apply_fades(bass, 0.008, 0.08))
        for beat, note in zip((0, 1, 1.5, 3), tune, strict=True):
            bell = synthesize_note(note, 1.5, slope=1.8, decay=1.4, stiff=0.001)
            add(track, start + beat * BEAT_S, 0.22 * apply_fades(bell, 0.003, 0.3))
    hall = generate_band_noise(1.2, 150, 4500) * np.exp(-5.5 * create_time_axis(1.2))
    echo = signal.fftconvolve(track, hall)[: len(track)]
    return apply_fades(scale_to_dbfs(scale_to_dbfs(track, 0) + scale_to_dbfs(echo, -7), -24), 0.01, 0.25)


def synthesize_rain(seconds: float) -> np.ndarray:
    """Return modulated band noise with short bursts as raindrops."""
    t = create_time_axis(seconds)
    track = (1 + 0.15 * np.sin(1.7 * t)) * generate_band_noise(seconds, 500, 6000) + 2 * generate_band_noise(
        seconds, 40, 300
    )
    for start in random.uniform(0, seconds, round(120 * seconds)):
        low = random.uniform(700, 3500)
        add(
            track,
            start,
            random.lognormal(0.6, 0.6)
            * generate_band_noise(0.02, low, 2 * low)
            * np.exp(-300 * create_time_axis(0.02)),
        )
    return apply_fades(scale_to_dbfs(track, -30), 0.05, 0.1)


def write_opus(path: Path, samples: np.ndarray) -> None:
    with av.open(str(path), "w", options={"fflags": "+bitexact"}) as container:
        container.metadata["title"] = "streamclust demo (synthetic)"
        stream = container.add_stream("libopus", rate=RATE, layout="mono")
        stream.bit_rate = BIT_RATE
        frame = av.AudioFrame.from_ndarray(samples.astype(np.float32)[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = RATE, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])


def write_rttm(path: Path, stretches: list[tuple[float, float, str]]) -> None:
    lines = (f"SPEAKER demo 1 {a:.2f} {b - a:.2f} <NA> <NA> {label} <NA> <NA>\n" for a, b, label in stretches)
    path.write_text("".join(lines))


def main() -> None:
    onnxruntime.set_seed(SEED)
    sounds = {
        "music": synthesize_music,
        "noise": synthesize_rain,
        "silence": lambda seconds: 0 * create_time_axis(seconds),
    }
    clip, turns, conditions = np.zeros(0), [], []
    for kind, content in PARTS:
        label = "speech" if kind in VOICES else kind
        continues = bool(conditions) and conditions[-1][2] == label
        clip = np.append(clip, 0 * create_time_axis(TURN_GAP_S if continues else 0))
        start = round(len(clip) / RATE, 2)
        clip = np.append(clip, synthesize_speech(kind, content) if kind in VOICES else sounds[kind](content))
        end = round(len(clip) / RATE, 2)
        conditions.append((conditions.pop()[0] if continues else start, end, label))
        if kind in VOICES:
            turns.append((start, end, kind))
    room = generate_band_noise(len(clip) / RATE, 30, 250) + 0.05 * generate_band_noise(len(clip) / RATE, 200, 7000)
    write_opus(OUT / "demo.opus", clip + scale_to_dbfs(room, -62))
    write_rttm(OUT / "demo.rttm", turns)
    write_rttm(OUT / "demo.conditions.rttm", conditions)


if __name__ == "__main__":
    main()
