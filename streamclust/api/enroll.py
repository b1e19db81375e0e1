"""Enrolling, importing and loading the voices of a state directory."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from streamclust.audio.decode_options import TrackChoice
from streamclust.core.errors import StreamclustError
from streamclust.core.settings import get_voice_model_setting
from streamclust.core.units import SAMPLE_RATE
from streamclust.core.voice import Voice
from streamclust.storage.exports import read_voices
from streamclust.storage.names import validate_name
from streamclust.storage.serialization import pack_voice
from streamclust.storage.store import StateLocation, Store

# The models and the decoder are imported lazily, because reading a state directory needs neither.
if TYPE_CHECKING:
    from streamclust.api.recording_input import Recording
    from streamclust.audio.files import AnyPath
    from streamclust.models.loading import VoiceModel
    from streamclust.speakers.recognition.enrollment import Enrollment


def load_voices(source: "AnyPath | None" = None) -> list[Voice]:
    """Return the enrolled voices of `source`: an exported file, or a state directory (default: the configured one)."""
    if source is not None and not Path(source).is_dir():
        return [_validate_voiceprints(voice, Path(source)) for voice in read_voices(Path(source))]
    with Store(source) as store:
        return store.voices.list_enrolled()


def enroll(
    name: str,
    *recordings: "Recording",
    sample_rate: int = SAMPLE_RATE,
    channel: int | None = None,
    track: TrackChoice = None,
    state_dir: StateLocation = None,
    voice_model: "VoiceModel | None" = None,
    force: bool = False,
) -> Voice:
    """Enroll one person's voice from files, or from arrays of samples at `sample_rate`, and return it.

    Only the speech is used. An existing voice with that `name` is extended. A running daemon reloads the voice. Raises
    `StreamclustError`, and stores nothing, if the audio has too little speech or several speakers, or if it does not
    match the existing voice and `force` is false. `state_dir` and `voice_model` default to the settings.
    """
    from streamclust.api.recording_input import feed_recording

    name = validate_name(name)
    enrollment = create_enrollment(get_voice_model_setting(voice_model))
    for recording in recordings:
        feed_recording(enrollment, recording, sample_rate=sample_rate, channel=channel, track=track)
    return save_enrollment(enrollment, name, state_dir, force=force)


def create_enrollment(voice_model: "VoiceModel") -> "Enrollment":
    """Return an `Enrollment` for every installed model, so that the voice stays usable if `voice_model` changes."""
    from streamclust.models.loading import load_models
    from streamclust.speakers.recognition.enrollment import Enrollment

    if voice_model == "builtin":
        with suppress(StreamclustError):  # a corrupt model that was not requested must not fail the enrollment
            return Enrollment(*load_models("auto"))
    return Enrollment(*load_models(voice_model))


def save_enrollment(enrollment: "Enrollment", name: str, state_dir: StateLocation, *, force: bool = False) -> Voice:
    """Store `enrollment` under the validated `name`, merged with the existing voice of that name, if any."""
    from streamclust.speakers.recognition.enrollment import check_same_person, join_voices

    with Store(state_dir) as store:
        existing = store.voices.find(name)
    voice = enrollment.finish("", name, existing is not None)
    if existing and not force:
        check_same_person(existing, voice, enrollment.models)
    with Store(state_dir, writable=True) as store, store.transaction():
        existing = store.voices.find(name)
        voice = (
            replace(join_voices(existing, voice), ignored=False)
            if existing
            else replace(voice, id=store.voices.reserve_ids()[0])
        )
        store.enroll("enrol", voice)
    return voice


def import_voices(store: Store, voices: Iterable[Voice], *, overwrite: bool = False) -> list[Voice]:
    """Enroll `voices` under ids of `store`, in one transaction. Return those that were not already stored.

    Raises `StreamclustError` if a name is enrolled with a different voiceprint, unless `overwrite`.
    """
    imported = []
    with store.transaction():
        for voice in voices:
            existing = store.voices.find(voice.name or "")
            voice = replace(voice, id=existing.id if existing else store.voices.reserve_ids()[0])
            if existing and pack_voice(existing) == pack_voice(voice):
                continue
            if existing and not overwrite:
                raise StreamclustError(
                    f"{existing.name} is already enrolled with another voiceprint, so nothing was imported; "
                    "add --replace to take the file's, or rename the one that is here"
                )
            imported.append(voice)
        if imported:
            with store.undo.record_step("import", [voice.id for voice in imported]):
                for voice in imported:
                    store.voices.save_enrolled(voice)
    return imported


def _validate_voiceprints(voice: Voice, file: Path) -> Voice:
    """Return `voice`, or raise if its voiceprints are incompatible with the models: no daemon could load it."""
    from streamclust.models.loading import load_models

    try:
        load_models().voices.to_embeddings(voice)
    except StreamclustError as error:
        raise StreamclustError(f"{file}: {error}") from None
    return voice
