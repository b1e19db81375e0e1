"""Samplers of the speech, music and noise in condition scenes, and channel simulation."""

from typing import cast

import av
import numpy as np
from scipy import ndimage

from streamclust.audio.dsp.resample import Resampler
from streamclust.core.types import Floats
from streamclust.core.units import SAMPLE_RATE
from training.augment import Augmenter, apply_speed, scale_to_dbfs
from training.corpus import CorpusSpeaker
from training.synthetic import (
    apply_filter_sweep,
    apply_random_gating,
    generate_sample_loop,
    synthesize_drums,
    synthesize_music,
    synthesize_noise,
    synthesize_rir,
    synthesize_tone,
)
from training.vocoder import convert_to_shout, convert_to_song, convert_to_whisper

_LEVEL_SAMPLES = SAMPLE_RATE // 100


class SoundSampler(Augmenter):
    """Random sounds of each kind. Lengths are in samples."""

    def sample_length(self, min_seconds: float, max_seconds: float) -> int:
        """Return a uniformly random length between `min_seconds` and `max_seconds`, in samples."""
        return int(self.rng.uniform(min_seconds, max_seconds) * SAMPLE_RATE)

    def sample_rir(self) -> Floats:
        """Return a measured room impulse response, or a synthetic far-field one."""
        return synthesize_rir(self) if self.sample_bool(0.35) else self.sample_measured_rir()

    def sample_speech(self, length: int, room: Floats | None = None) -> Floats:
        """Return at most `length` samples of one speaker at 0 dBFS, sometimes sped up, shouted or whispered."""
        speech, manner = self._sample_phrases(length), self.rng.random()
        if manner < 0.35:
            speech = apply_speed(speech, self.rng.uniform(0.84, 1.16))[:length]
        elif manner < 0.43:
            speech = apply_speed(speech, self.rng.uniform(1.16, 1.45))
        elif manner < 0.53:
            speech = convert_to_shout(self, speech)
        elif manner < 0.58:
            speech = convert_to_whisper(self, speech)
        if self.sample_bool(0.15):
            speech = self.apply_compression(speech)
        return scale_to_dbfs(self.apply_random_filter(speech, self.rng.uniform(0, 5), room=room), 0)

    def sample_music(self, length: int, *, singers: float = 0.3) -> Floats:
        """Return recorded or synthetic music, often layered. `singers` is the probability of vocals."""
        if self.sample_bool(0.3 * singers):
            music = self.sample_excerpt(self.choose(self.corpus.songs), length)
        else:
            music = synthesize_music(self, length) if self.sample_bool(0.2) else self._sample_recorded_music(length)
            for _ in range(self.rng.poisson(0.7)):
                music = self.mix(music, apply_random_gating(self, self._sample_music_layer(length)), -8, 8)
            if self.sample_bool(0.7 * singers):
                song = np.resize(convert_to_song(self, self._sample_phrases(length)), length)
                music = self.mix(
                    music,
                    self.apply_random_filter(
                        song, 3, room=self.sample_measured_rir() if self.sample_bool(0.6) else None
                    ),
                    -4,
                    10,
                )
        if self.sample_bool(0.15):
            music = self.apply_compression(music)
        return self.apply_random_filter(
            music, self.rng.uniform(0, 6), room=self.sample_rir() if self.sample_bool(0.2) else None
        )

    def _sample_recorded_music(self, length: int) -> Floats:
        """Return an excerpt of recorded music, perturbed so that the model cannot memorise the corpus."""
        music = self.sample_excerpt(self.choose(self.corpus.music), length)
        if self.sample_bool(0.2):
            music = np.resize(apply_speed(music, self.choose((0.6, 1.5, 2))), length)
        if self.sample_bool(0.1):
            music = np.tanh(scale_to_dbfs(self.apply_random_filter(music, 6), self.rng.uniform(0, 20)))
        return music[::-1] if self.sample_bool(0.1) else music

    def _sample_music_layer(self, length: int) -> Floats:
        """Return an additional layer for a piece of music: a loop of at most 8 s."""
        kind, loop = self.rng.random(), min(length, self.sample_length(3, 8))
        if kind < 0.2:
            part = synthesize_drums(self, loop, self.sample_length(0.09, 0.3))
        elif kind < 0.45:
            part = generate_sample_loop(
                self,
                self.choose(self.corpus.noises) if self.sample_bool(0.3) else self._sample_recorded_music(loop),
                loop,
            )
        else:
            part = synthesize_music(self, loop) if kind < 0.65 else self._sample_recorded_music(loop)
        if self.sample_bool(0.4):
            part = self.apply_bandpass(part, self.rng.uniform(100, 500), self.rng.uniform(1500, 6000))
        return np.resize(
            apply_filter_sweep(self, part) if self.sample_bool(0.3) else self.apply_random_filter(part, 6), length
        )

    def sample_noise(self, length: int) -> Floats:
        """Return a recorded or synthetic noise, or a mix of two."""
        kind = self.rng.random()
        if kind < 0.05:
            return synthesize_tone(self, length)
        if kind < 0.08:
            return self.generate_babble(length)
        noise = (
            synthesize_noise(self, length)
            if kind < 0.28
            else self.sample_excerpt(self.choose(self.corpus.noises), length)
        )
        if self.sample_bool(0.2):
            noise = self.mix(noise, self.sample_excerpt(self.choose(self.corpus.noises), length), -20, 0)
        room = self.sample_rir() if self.sample_bool(0.2) else None
        return self.apply_random_filter(
            noise[::-1] if self.sample_bool(0.1) else noise, self.rng.uniform(0, 6), room=room
        )

    def generate_babble(self, length: int) -> Floats:
        """Return babble noise of 12 to 29 voices."""
        crowd = np.zeros(min(length, 8 * SAMPLE_RATE), np.float32)
        for _ in range(self.rng.integers(12, 30)):
            crowd += scale_to_dbfs(
                np.roll(np.resize(self._sample_phrases(len(crowd)), len(crowd)), self.sample_length(0, 8)), 0
            )
        return self.apply_random_filter(np.resize(crowd, length), 4, room=synthesize_rir(self))

    def mix(self, sound: Floats, other: Floats, min_db: float, max_db: float) -> Floats:
        """Return `sound` at 0 dBFS plus `other` at a random level between `min_db` and `max_db`."""
        return scale_to_dbfs(sound, 0) + scale_to_dbfs(other, self.rng.uniform(min_db, max_db))

    def apply_compression(self, samples: Floats) -> Floats:
        """Compress the dynamic range of `samples`, preserving their RMS level."""
        samples = samples.astype(np.float32, copy=False)
        blocks = np.pad(samples, (0, -len(samples) % _LEVEL_SAMPLES)).reshape(-1, _LEVEL_SAMPLES)
        power = ndimage.gaussian_filter1d(np.square(blocks).mean(axis=1), self.rng.uniform(2, 15)) + 1e-14
        gains = (power / power.mean() + 0.01) ** -self.rng.uniform(0.1, 0.35)
        gains /= np.sqrt(np.mean(power * gains**2) / power.mean())
        return np.asarray((blocks * gains[:, None]).ravel()[: len(samples)], np.float32)

    def simulate_sample_rate(self, samples: Floats, rate: int) -> Floats:
        """Resample to `rate`, quantise to 16 bits, and resample back with the pipeline's resampler."""
        stored = np.rint(_resample(samples, SAMPLE_RATE, rate) * 32768) / 32768
        return np.resize(_resample(stored, rate, SAMPLE_RATE), len(samples))

    def simulate_codec(self, samples: Floats) -> Floats:
        """Encode and decode with MP3 or Opus at a low bit rate. This adds up to 70 ms of delay, under one tick."""
        name = self.choose(("libmp3lame", "libopus"))
        encoder = cast(av.AudioCodecContext, av.CodecContext.create(name, "w"))
        encoder.sample_rate, encoder.layout = SAMPLE_RATE, "mono"
        encoder.format, encoder.bit_rate = (
            ("flt", self.choose((12_000, 16_000))) if name == "libopus" else ("fltp", self.choose((24_000, 32_000)))
        )
        encoder.options = {"compression_level": "0" if name == "libopus" else "9"}
        frame = av.AudioFrame.from_ndarray(np.clip(samples, -1, 1, dtype=np.float32)[None], "flt", "mono")
        frame.sample_rate = SAMPLE_RATE
        decoder = cast(av.AudioCodecContext, av.CodecContext.create("opus" if name == "libopus" else "mp3float", "r"))
        decoder.layout = "mono"
        frames = [out for packet in encoder.encode(frame) + encoder.encode(None) for out in decoder.decode(packet)]
        decoded = np.concatenate([out.to_ndarray()[0] for out in frames])
        return _resample(decoded, frames[0].sample_rate, SAMPLE_RATE)[-len(samples) :]

    def _choose_speaker(self) -> CorpusSpeaker:
        return self.choose(self.corpus.speakers)

    def _sample_phrases(self, length: int) -> Floats:
        phrases = self._choose_speaker().phrases
        parts = [self.choose(phrases)]
        while sum(map(len, parts)) < length:
            parts += [np.zeros(self.sample_length(0.02, 0.3), np.float16), self.choose(phrases)]
        if len(parts) > 1 and self.sample_bool(0.6):
            del parts[-2:]
        return np.concatenate(parts)[:length].astype(np.float32)


def _resample(samples: Floats, rate: int, target_rate: int) -> Floats:
    resampler = Resampler(rate, target_rate)
    return np.concatenate((resampler.feed(samples), resampler.flush()))
