"""Hard negatives for the `music` class: droning machines, and slow, monotone speech."""

import numpy as np
from scipy import fft

from streamclust.core.types import Floats
from streamclust.core.units import SAMPLE_RATE
from training.augment import scale_to_dbfs
from training.condition_sources import SoundSampler
from training.corpus import CorpusSpeaker
from training.synthetic import synthesize_music

# Learners and children who read aloud, and single words.
_SLOW_CORPORA = ("speechocean", "speechocean", "commands")


class HardNegativeSampler(SoundSampler):
    """A `SoundSampler` that oversamples hard negatives, for fine-tuning."""

    def sample_noise(self, length: int) -> Floats:
        """Return machine noise with probability 0.5, and otherwise ordinary noise."""
        if self.sample_bool(0.5):
            return super().sample_noise(length)
        machine = self._generate_drone(length)
        for _ in range(self.rng.poisson(0.7)):
            machine = self.mix(machine, self._generate_drone(length), -15, 0)
        if self.sample_bool(0.6):
            machine = self.mix(machine, self.sample_excerpt(self.choose(self.corpus.noises), length), -25, 6)
        return machine

    def _generate_drone(self, length: int) -> Floats:
        """Return a stationary sound with partials or resonances but no notes, optionally amplitude-modulated."""
        rng, kind, size = self.rng, self.rng.random(), 4 * SAMPLE_RATE
        if kind < 0.25:
            drone = np.resize(self.sample_excerpt(self.choose(self.corpus.noises), self.sample_length(0.1, 1.5)), size)
        elif kind < 0.4:
            drone = scale_to_dbfs(self.generate_hum(size), 0) + scale_to_dbfs(
                self.generate_hum(size), rng.uniform(-20, 0)
            )
        else:
            excerpt_length = self.sample_length(0.03, 0.5)
            source = self.choose((self.corpus.music, self.corpus.noises, None))
            sound = (
                self.sample_excerpt(self.choose(source), excerpt_length)
                if source
                else synthesize_music(self, size)[-excerpt_length:]
            )
            magnitudes = np.abs(fft.rfft(sound * np.hanning(excerpt_length), size))
            drone = fft.irfft(magnitudes * np.exp(2j * np.pi * rng.random(len(magnitudes))), size)
        if self.sample_bool(0.5):
            drone = drone * (
                1 + rng.uniform(0.2, 0.9) * np.sin(np.arange(size) * (2 * np.pi * int(100 ** rng.random()) / size))
            )
        if self.sample_bool(0.3):
            drone = self.apply_bandpass(drone, 30, 150 * 10 ** rng.random())
        return np.resize(self.apply_random_filter(drone, 7), length)

    def _choose_speaker(self) -> CorpusSpeaker:
        corpus = self.choose(_SLOW_CORPORA)
        slow = [speaker for speaker in self.corpus.speakers if speaker.name.startswith(corpus)]
        return self.choose(slow) if slow and self.sample_bool(0.4) else super()._choose_speaker()
