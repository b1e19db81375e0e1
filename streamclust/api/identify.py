"""Speaker identification: comparing one recording with the enrolled voices."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from streamclust.api.recording_input import Recording, feed_recording
from streamclust.audio.decode_options import TrackChoice
from streamclust.core.settings import get_voice_model_setting
from streamclust.core.units import SAMPLE_RATE
from streamclust.core.voice import Voice
from streamclust.models.loading import VoiceModel, load_models
from streamclust.speakers.embedding import SpeakerModels
from streamclust.speakers.recognition.identification import Identification, identify_speaker
from streamclust.speakers.recognition.utterances import UtteranceCollector
from streamclust.speakers.recognition.voice_index import VoiceIndex
from streamclust.storage.store import StateLocation, Store

# The cache key and the index of the last store that was read.
_cached: tuple[object, VoiceIndex] | None = None


def identify(
    recording: Recording,
    *,
    sample_rate: int = SAMPLE_RATE,
    channel: int | None = None,
    track: TrackChoice = None,
    voices: Iterable[Voice] | None = None,
    state_dir: StateLocation = None,
    voice_model: VoiceModel | None = None,
) -> Identification:
    """Identify the single speaker of a file, or of an array of samples at `sample_rate`.

    The result's `name` is None for an unknown speaker, a match below the threshold, or too little speech. `voices`
    defaults to the current voices of `state_dir`, including its unnamed ones as competitors. `state_dir` and
    `voice_model` default to the settings. No state is changed. The models and voices are cached. Thread-safe.
    """
    models = load_models(get_voice_model_setting(voice_model))
    speech = UtteranceCollector(*models)
    feed_recording(speech, recording, sample_rate=sample_rate, channel=channel, track=track)
    index = _load_index(state_dir, models.voices) if voices is None else _build_index(tuple(voices), models.voices)
    return identify_speaker(speech, index)


_build_index = lru_cache(maxsize=1)(VoiceIndex)


def _load_index(state_dir: StateLocation, models: SpeakerModels) -> VoiceIndex:
    """Return the stored voices, unnamed ones too. They are read again only when the database has changed."""
    global _cached
    with Store(state_dir) as store:
        # The version alone would miss unnamed voices, and a database that was deleted or restored from a backup.
        stats = [path.stat() for path in (store.path, Path(f"{store.path}-wal")) if path.exists()]
        file_versions = [(s.st_ino, s.st_mtime_ns) for s in stats if s.st_size]
        cache_key = store.path, models, store.voices.get_version(), file_versions
        if (cached := _cached) is None or cached[0] != cache_key:
            cached = _cached = (
                cache_key,
                VoiceIndex([*store.voices.list_enrolled(), *store.voices.list_discovered()], models),
            )
    return cached[1]
