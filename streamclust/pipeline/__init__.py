"""Samples in, events out."""

from streamclust.pipeline.pipeline import Pipeline
from streamclust.pipeline.warmup import warm_up

__all__ = ["Pipeline", "warm_up"]
