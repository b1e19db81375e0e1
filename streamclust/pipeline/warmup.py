"""Loading the models and kernels before live audio starts."""

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

import numpy as np

from streamclust.conditions.model import ConditionModel
from streamclust.conditions.network import DELAYS
from streamclust.core.types import Floats
from streamclust.core.units import FRAMES_PER_TICK, SAMPLE_RATE
from streamclust.events import CONDITIONS
from streamclust.label_sets.model import LabelSet
from streamclust.models.loading import Models, VoiceModel, load_models
from streamclust.pipeline.pipeline import Pipeline
from streamclust.speakers.recognition.enrollment import Enrollment


def warm_up(labels: Iterable[LabelSet] = (), voice_model: VoiceModel = "builtin") -> None:
    """Load the models, and load or compile every kernel, so that no block of audio has to wait for that."""
    noise = np.random.default_rng(0).normal(0, 0.1, 5 * SAMPLE_RATE).astype(np.float32)
    conditions, models = load_models(voice_model)
    pipeline = Pipeline(labels=labels)
    pipeline.feed(noise[:SAMPLE_RATE])
    pipeline.flush()
    # The speaker kernels run only on audio that is classified as speech.
    enrollment = Enrollment(speech_model := cast(ConditionModel, _AlwaysSpeechModel(conditions)), models)
    enrollment.feed(noise[: 2 * SAMPLE_RATE])
    voice = enrollment.finish("", "noise", adding=True)
    voices = [voice, replace(voice, id="unnamed", name=None)]
    pipeline = Pipeline(voices=voices, voice_model=Models(speech_model, models))
    pipeline.feed(noise)
    pipeline.flush()


class _AlwaysSpeechModel:
    """A condition model that classifies every tick as speech."""

    def __init__(self, model: ConditionModel) -> None:
        self.create_state = model.create_state

    def compute_probabilities(self, frames: Floats, state: Floats) -> Floats:
        probabilities = np.zeros((len(frames) // FRAMES_PER_TICK, len(DELAYS), len(CONDITIONS)), np.float32)
        probabilities[..., CONDITIONS.index("speech")] = 1
        return probabilities
