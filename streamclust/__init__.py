"""Tell what is heard and who is speaking.

Names are imported on first use, so a subscriber loads neither numba nor PortAudio.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamclust import voices as voices
    from streamclust.api.enroll import enroll as enroll
    from streamclust.api.enroll import load_voices as load_voices
    from streamclust.api.identify import identify as identify
    from streamclust.api.pause import pause as pause
    from streamclust.api.pause import resume as resume
    from streamclust.api.replay import replay as replay
    from streamclust.clustering.meanshift import mean_shift as mean_shift
    from streamclust.collection.files import cluster as cluster
    from streamclust.core.errors import StreamclustError as StreamclustError
    from streamclust.label_sets.model import LabelSet as LabelSet
    from streamclust.messaging.client.subscriber import subscribe as subscribe
    from streamclust.pipeline import Pipeline as Pipeline

_HOMES = {
    "LabelSet": "label_sets.model",
    "Pipeline": "pipeline",
    "StreamclustError": "core.errors",
    "cluster": "collection.files",
    "enroll": "api.enroll",
    "identify": "api.identify",
    "load_voices": "api.enroll",
    "mean_shift": "clustering.meanshift",
    "pause": "api.pause",
    "replay": "api.replay",
    "resume": "api.pause",
    "subscribe": "messaging.client.subscriber",
}
__all__ = [*_HOMES, "voices"]


def __getattr__(name: str) -> Any:
    if name == "voices":
        return import_module("streamclust.voices")
    if name not in _HOMES:
        raise AttributeError(f"module 'streamclust' has no attribute {name!r}")
    return getattr(import_module(f"streamclust.{_HOMES[name]}"), name)
