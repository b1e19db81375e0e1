"""A profile of the pipeline's stages."""

import time
from collections import Counter
from contextlib import ExitStack
from unittest.mock import patch

from streamclust import Pipeline
from streamclust.conditions.model import ConditionModel
from streamclust.features.frontend import FrontEnd
from streamclust.pipeline.segmenter import Segmenter
from streamclust.speakers.diarizer import Diarizer
from streamclust.speakers.embedders.gmm import GmmModel
from streamclust.speakers.embedders.network import EmbeddingNetwork
from streamclust.speakers.windows import WindowExtractor

STAGES = {
    "MFCC, cues and deltas": [(FrontEnd, "feed")],
    "condition network and GMMs": [(ConditionModel, "compute_probabilities")],
    "voice GMM and projection": [(GmmModel, "compute_sums")],
    "embedding network": [(EmbeddingNetwork, "run")],
    "windows and online assignment": [(WindowExtractor, "advance"), (Diarizer, "add_window")],
    "segments": [(Segmenter, "extend")],
    "reclustering": [(Diarizer, "_start_reclustering_if_due"), (Diarizer, "_apply_result")],
    "buffers, levels and events": [(Pipeline, "feed")],
}


def profile_stages(samples, block):
    """Return each stage's exclusive time in microseconds per frame, feeding `block` samples at a time."""
    stage_seconds, call_stack = Counter(), [None]

    def wrap_with_timer(stage, function):
        def call(*arguments, **options):
            call_stack.append(stage)
            start_time = time.perf_counter()
            result = function(*arguments, **options)
            elapsed = time.perf_counter() - start_time
            stage_seconds[call_stack.pop()] += elapsed
            stage_seconds[call_stack[-1]] -= elapsed
            return result

        return call

    with ExitStack() as patches:
        for stage, methods in STAGES.items():
            for owner, name in methods:
                patches.enter_context(patch.object(owner, name, wrap_with_timer(stage, getattr(owner, name))))
        pipeline = Pipeline()
        for start in range(0, len(samples), block):
            pipeline.feed(samples[start : start + block])
    return {stage: stage_seconds[stage] * 1e6 * 160 / len(samples) for stage in STAGES}
