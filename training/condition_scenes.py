"""Random scenes with a known condition at every tick, for training."""

import numpy as np

from streamclust.core.types import Floats, Ints
from streamclust.core.units import SAMPLE_RATE, SAMPLES_PER_TICK
from streamclust.events import CONDITIONS
from training.augment import scale_to_dbfs
from training.condition_sources import SoundSampler
from training.synthetic import synthesize_tone

SCENE_SECONDS = 30
SILENCE_CEILING_DBFS = -46
_MAX_BREATH_SECONDS = 0.45
_SCENE_SAMPLES = SCENE_SECONDS * SAMPLE_RATE
SILENCE, SPEECH, TELEPHONE, SPEECH_AND_MUSIC, MUSIC, NOISE = range(len(CONDITIONS))


def make_scene(sampler: SoundSampler) -> tuple[Floats, Ints]:
    """Return a random scene's samples, and for each tick an index into `CONDITIONS`."""
    scene, kind = _Scene(sampler), sampler.rng.random()
    if kind < 0.37:
        scene.add_broadcast()
    elif kind < 0.65:
        scene.add_conversation(scene.add_room(), SPEECH)
    elif kind < 0.8:
        scene.add_conversation(scene.add_background_track(MUSIC), SPEECH_AND_MUSIC)
    elif kind < 0.89:
        scene.add_background_track(MUSIC, alone=True)
    elif kind < 0.98:
        scene.add_conversation(scene.add_background_track(NOISE), SPEECH)
    else:
        scene.add_tone()
        return scene.record()  # a line might remove the tone
    scene.simulate_channel()
    return scene.record()


class _Scene:
    def __init__(self, sampler: SoundSampler) -> None:
        self.sampler, self.rng = sampler, sampler.rng
        self.samples, self.labels = (
            np.zeros(_SCENE_SAMPLES, np.float32),
            np.full(_SCENE_SAMPLES // SAMPLES_PER_TICK, SILENCE),
        )
        self.level = self.rng.uniform(-32, -18) if sampler.sample_bool(0.6) else self.rng.uniform(-54, -12)

    def add_broadcast(self) -> None:
        """Add a sequence of random conditions, each 2 to 14 s long."""
        sampler, offset = self.sampler, 0
        if sampler.sample_bool(0.9):
            self._add_background(min(self.level - self.rng.uniform(25, 50), -50))
        while offset < _SCENE_SAMPLES - SAMPLE_RATE:
            label = int(self.rng.choice(len(CONDITIONS), p=[0.1, 0.1, 0.08, 0.17, 0.3, 0.25]))
            length, level = (
                min(sampler.sample_length(2, 14), _SCENE_SAMPLES - offset),
                self.level + self.rng.uniform(-7, 7),
            )
            if label == SILENCE:
                sound, level = (
                    sampler.sample_background(length),
                    self.rng.uniform(sampler.choose((-95, -60)), SILENCE_CEILING_DBFS),
                )
            elif label in (MUSIC, NOISE):
                sound, level = (
                    (sampler.sample_music if label == MUSIC else sampler.sample_noise)(length),
                    max(level, -51),
                )
            else:
                sound = sampler.sample_speech(length, sampler.sample_rir() if sampler.sample_bool(0.2) else None)
                if label == SPEECH_AND_MUSIC:
                    sound = sampler.mix(sound, sampler.sample_music(len(sound), singers=0.15), -18, 1)
                elif sampler.sample_bool(0.3):
                    sound = sampler.mix(sound, sampler.sample_noise(len(sound)), -30, 0)
                if label == TELEPHONE:
                    sound = sampler.simulate_telephone(sound)
            offset = self._add_sound(offset, sound, level, label)

    def add_room(self) -> float:
        """Add stationary noise and sporadic noise events. Return the minimum audible speech level in dBFS."""
        sampler = self.sampler
        floor = self.level - self.rng.uniform(5, 45)
        self._add_background(floor)
        for _ in range(self.rng.poisson(3)):
            length, level = sampler.sample_length(0.2, 3), self.rng.uniform(floor, self.level + 3)
            noise = sampler.apply_random_filter(
                sampler.sample_noise(length), 2, room=sampler.sample_rir() if sampler.sample_bool(0.5) else None
            )
            self._add_sound(
                int(self.rng.integers(_SCENE_SAMPLES - length)), noise, level, NOISE if level > floor + 6 else None
            )
        if sampler.sample_bool(0.1):  # a murmur from next door is nobody's turn
            murmur = sampler.apply_random_filter(
                sampler.sample_speech(_SCENE_SAMPLES // 3, sampler.sample_measured_rir()),
                4,
                room=sampler.sample_measured_rir(),
            )
            faint = min(floor + self.rng.uniform(-12, -4), self.level - 25)
            self._add_sound(int(self.rng.integers(_SCENE_SAMPLES // 2)), murmur, faint, None)
        return floor + 1

    def add_background_track(self, label: int, *, alone: bool = False) -> float:
        """Add continuous music or noise, up to the speech level. Return the minimum audible speech level in dBFS."""
        sampler = self.sampler
        self.level = max(self.level, -36)
        track_dbfs = max(
            self.level - self.rng.uniform(-1, 10 if sampler.sample_bool(0.6) else 20), SILENCE_CEILING_DBFS
        )
        self._add_background(min(track_dbfs - self.rng.uniform(12, 40), -50))
        self._add_sound(
            0,
            sampler.sample_music(_SCENE_SAMPLES, singers=0.5 if alone else 0.15)
            if label == MUSIC
            else sampler.sample_noise(_SCENE_SAMPLES),
            track_dbfs,
            label,
        )
        return track_dbfs - 3

    def add_tone(self) -> None:
        """Add a loud, steady tone or hum, with a random onset and little or no background."""
        sampler = self.sampler
        if sampler.sample_bool(0.5):
            self._add_background(self.rng.uniform(-90, -50))
        start = sampler.sample_length(0, 10) * sampler.sample_bool(0.4)
        self._add_sound(start, synthesize_tone(sampler, _SCENE_SAMPLES - start), self.rng.uniform(-42, -4), NOISE)

    def add_conversation(self, min_dbfs: float, label: int) -> None:
        """Add turns of at least `min_dbfs` in one room, with overlap and pauses, and mark them with `label`."""
        sampler = self.sampler
        rooms = (
            [sampler.sample_rir() for _ in range(3)] if sampler.sample_bool(0.65 if label == SPEECH else 0.45) else []
        )
        offset, long_pause_probability = (
            sampler.sample_length(0, 6) if sampler.sample_bool(0.7) else 0,
            sampler.choose((0.1, 0.25, 0.5)),
        )
        while offset < _SCENE_SAMPLES - SAMPLE_RATE // 2:
            level = max(self.level + self.rng.uniform(-12, 5), min_dbfs + self.rng.uniform(0, 4))
            speech = sampler.sample_speech(int(min(12, self.rng.lognormal(0.5, 1.1)) * SAMPLE_RATE) + SAMPLE_RATE // 3)
            filtered = sampler.apply_random_filter(
                np.pad(speech, (0, SAMPLE_RATE // 2)), 2, room=sampler.choose(rooms) if rooms else None
            )
            self._add_sound(offset, filtered, level + 10 * np.log10(len(speech) / len(filtered)), None)
            pause = (
                sampler.sample_length(2, 8)
                if sampler.sample_bool(long_pause_probability)
                else sampler.sample_length(-1, 1.8)
            )
            breath = pause if 0 < pause < _MAX_BREATH_SECONDS * SAMPLE_RATE else 0
            self._label(offset, offset + len(speech) + breath, label)
            if pause > SAMPLE_RATE // 4 and sampler.sample_bool(0.5) and offset + len(speech) < _SCENE_SAMPLES:
                self._add_sound(
                    offset + len(speech),
                    sampler.choose(sampler.corpus.pauses)[:pause],
                    level - self.rng.uniform(15, 32),
                    None,
                )
            offset += max(len(speech) + pause, SAMPLE_RATE // 4)

    def simulate_channel(self) -> None:
        """Randomly apply clipping, a telephone line, a lower sample rate or a codec."""
        sampler, channel_draw = self.sampler, self.rng.random()
        samples: Floats = self.samples
        if sampler.sample_bool(0.06):
            loudest = float(np.abs(samples).max()) * self.rng.uniform(0.15, 0.7)
            samples = np.clip(samples, -loudest, loudest)
        if channel_draw < 0.13:
            samples = sampler.simulate_telephone(samples) if sampler.sample_bool(0.4) else samples
            samples = sampler.simulate_sample_rate(samples, 8000)
            self.labels[np.isin(self.labels, (SPEECH, SPEECH_AND_MUSIC))] = TELEPHONE
        elif channel_draw < 0.17:
            samples = sampler.simulate_sample_rate(samples, sampler.choose((11_025, 12_000)))
        elif channel_draw < 0.3:
            samples = sampler.apply_bandpass(samples, self.rng.uniform(40, 300), self.rng.uniform(4900, 7500))
        elif channel_draw < 0.38:
            samples = sampler.simulate_codec(samples)
        self.samples = samples

    def record(self) -> tuple[Floats, Ints]:
        """Return the samples, often quantised to 16 bits, and the labels."""
        samples = (
            np.rint(np.clip(self.samples, -1, 1) * 32768) / 32768 if self.sampler.sample_bool(0.6) else self.samples
        )
        return samples.astype(np.float32, copy=False), self.labels

    def _add_sound(self, offset: int, sound: Floats, dbfs: float, label: int | None) -> int:
        self.samples[offset : offset + len(sound)] += scale_to_dbfs(sound, dbfs)[: _SCENE_SAMPLES - offset]
        if label is not None:
            self._label(offset, offset + len(sound), label)
        return offset + len(sound)

    def _label(self, start: int, end: int, label: int) -> None:
        self.labels[round(start / SAMPLES_PER_TICK) : round(end / SAMPLES_PER_TICK)] = label

    def _add_background(self, dbfs: float) -> None:
        sampler = self.sampler
        background = sampler.sample_background(_SCENE_SAMPLES)
        if dbfs > -60 and sampler.sample_bool(0.4):
            recorded = sampler.sample_excerpt(sampler.choose(sampler.corpus.noises), _SCENE_SAMPLES)
            loudness = recorded.reshape(-1, 2 * SAMPLES_PER_TICK).std(axis=1)
            if loudness.std() < 0.45 * loudness.mean():
                background = recorded
        if sampler.sample_bool(0.3):
            background = background * np.linspace(
                1, 10 ** self.rng.uniform(-0.3, 0.3), _SCENE_SAMPLES, dtype=np.float32
            )
        self._add_sound(0, background, dbfs, SILENCE if dbfs < SILENCE_CEILING_DBFS else NOISE)
