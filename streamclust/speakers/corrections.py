"""Applying the user's changes to a stream's speakers: naming, joining, forgetting, and their undoing."""

from collections.abc import Iterable, Mapping

from streamclust.core.voice import EXPIRY_DAYS, Voice
from streamclust.speakers.online import SpeakerTable
from streamclust.speakers.records import SpeakerCluster, SpeakerMatch, SpeechRecord

_EXPIRY_SECONDS = EXPIRY_DAYS * 86400


def apply_voice_changes(
    table: SpeakerTable, enrolled: Iterable[Voice], retired: Mapping[str, str | None], restored: Iterable[Voice]
) -> None:
    """See `Pipeline.update_voices`. All that is known of the `retired` ids with no successor is erased."""
    forgotten, restored = {id for id, successor in retired.items() if successor is None}, list(restored)
    # Segments may still belong to a speaker that has left the table.
    known = dict.fromkeys([*table.speakers, *(record.speaker for record in table.log.records if record.speaker)])
    erased = {each for each in known if each.id in forgotten or (each.match and each.match.voice.id in forgotten)}
    _erase_speakers(table, erased)
    table.index.set_enrolled(enrolled)
    table.index.remove_unnamed(retired)
    table.index.add_voices(restored)
    restored_ids, voices = {voice.id for voice in restored}, table.index.enrolled
    for speaker in known:
        if speaker.id is None:
            continue
        id = speaker.match.voice.id if speaker.is_pinned and speaker.match else speaker.id
        id = speaker.id if speaker.id in restored_ids or speaker.id in voices else retired.get(id) or id
        if id in voices and not speaker.is_pinned:
            _freeze_records(table, speaker)
        if id in voices:
            speaker.match = SpeakerMatch(voices[id], 1.0)
        elif speaker.match:
            voice = None if speaker.is_pinned else voices.get(speaker.match.voice.id)
            speaker.match = speaker.match._replace(voice=voice) if voice else None
        speaker.is_pinned = id in voices
    table.update_centroids()
    for speaker in table.speakers:
        table.identify(speaker)
    table.is_stale = True


def extend_corrections(table: SpeakerTable, records: Iterable[SpeechRecord]) -> None:
    """Erase or freeze each new segment whose main window was erased or frozen before the segment closed."""
    if any(window.embedding is None for window in table.windows):
        for record in records:
            shared_seconds = [min(each.end, record.end) - max(each.start, record.start) for each in table.windows]
            window = table.windows[shared_seconds.index(max(shared_seconds))]
            if window.embedding is None and max(shared_seconds) > 0:
                record.speaker, record.embedding = window.speaker, None


def expire_speakers(table: SpeakerTable, seconds: float) -> bool:
    """Erase the speakers that are unheard for `EXPIRY_DAYS` at the stream time `seconds`. Return whether any were."""
    if expired := {speaker for speaker in table.speakers if seconds - speaker.last_heard > _EXPIRY_SECONDS}:
        records = table.log.records  # their segments keep the published ids, so they leave the log
        table.recent_start = sum(record.speaker not in expired for record in records[: table.recent_start])
        records[:] = [record for record in records if record.speaker not in expired]
        _erase_speakers(table, expired)
        table.update_centroids()
    return bool(expired)


def _erase_speakers(table: SpeakerTable, speakers: set[SpeakerCluster]) -> None:
    for record in (*table.log.records, *table.windows):
        if record.speaker in speakers:
            record.speaker = record.embedding = None
    table.index.remove_unnamed(speaker.id for speaker in speakers if speaker.id)
    table.speakers = [speaker for speaker in table.speakers if speaker not in speakers]
    for speaker in speakers:
        speaker.id = speaker.match = speaker.stored_embedding = None
        speaker.summary[:] = 0


def _freeze_records(table: SpeakerTable, speaker: SpeakerCluster) -> None:
    """The user has said who `speaker` is, so no reclustering may move what was published as that voice."""
    for index, record in enumerate((*table.log.records, *table.windows)):
        if record.speaker is speaker and record.embedding is not None:
            if index >= table.recent_start:
                speaker.summary += record.embedding
            record.embedding = None
