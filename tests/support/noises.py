"""Synthetic noises that vary with a seed, and WAV files of them."""

import wave

import numpy as np

RATE = 16000


def generate_noise(kind, seconds=2.0, seed=0):
    """Return a `hum`, `hiss`, `beeps` or `siren` at about -26 dBFS, over a low noise floor."""
    rng = np.random.default_rng([seed, len(kind), ord(kind[1])])
    time = np.arange(round(seconds * RATE)) / RATE
    pitch = rng.uniform(0.99, 1.01)
    sound = {
        "hum": lambda: sum(np.sin(2 * np.pi * 110 * pitch * n * time) / n for n in range(1, 9)),
        "hiss": lambda: np.diff(rng.normal(size=len(time) + 1)),
        "beeps": lambda: np.sin(2 * np.pi * 1500 * pitch * time) * np.sin(2 * np.pi * 2 * time) ** 4,
        "siren": lambda: np.sign(np.sin(2 * np.pi * 700 * pitch * time + 150 * np.sin(2 * np.pi * 3 * time))),
    }[kind]()
    return (0.05 * sound / sound.std() + rng.normal(0, 5e-4, len(time))).astype(np.float32)


def write_wav(path, samples, rate=RATE):
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(np.rint(np.asarray(samples) * 32767).astype("<i2").tobytes())
    return path


def write_noise_dataset(directory, kinds=("beeps", "hiss", "hum"), takes=4):
    """Write `takes` recordings of each of `kinds` into one subdirectory per kind."""
    for kind in kinds:
        for take in range(takes):
            write_wav(directory / kind / f"{take}.wav", generate_noise(kind, seed=take))
    return directory
