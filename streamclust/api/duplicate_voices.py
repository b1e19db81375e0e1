"""Finding the stored voices that belong to one person, for `show`, `forget` and `undo`.

The voice models are imported only when there are voices to compare.
"""

from collections.abc import Sequence
from typing import NamedTuple

from streamclust.core.voice import Voice
from streamclust.storage.store import Store
from streamclust.storage.undo import Change


class VoiceMatch(NamedTuple):
    """A voice, and the `probability` that it is the same person as another; None if it has no voiceprint."""

    id: str
    name: str | None
    probability: float | None


def find_duplicate_voices(store: Store, id: str, excluded_ids: Sequence[str]) -> list[tuple[VoiceMatch, bool]]:
    """Return `(match, is_certain)` for each voice outside `excluded_ids` that may be the same person as `id`.

    `is_certain` can be true only for an unnamed voice that is not ignored.
    """
    voice, claimed_ids = store.voices.get(id), set(store.history.list_matched_ids(id))
    if not any(summary.id not in excluded_ids for summary in store.voices.list_summaries()) and not claimed_ids:
        return []
    from streamclust.speakers.recognition.voice_index import CANDIDATE_THRESHOLD, MATCH_THRESHOLD

    others = {
        other.id: other
        for other in (*store.voices.list_enrolled(), *store.voices.list_discovered())
        if other.id not in excluded_ids
    }
    named_voices = [other for other in others.values() if other.name]
    duplicates = []
    for other in compute_matches(voice, [*others.values()]) if voice else ():
        probability = other.probability or 0.0
        is_certain = not (other.name or others[other.id].ignored) and probability >= MATCH_THRESHOLD
        if is_certain:
            rivals = compute_matches(others[other.id], named_voices)
            is_certain = not any((rival.probability or 0) > probability for rival in rivals)
        if probability >= (MATCH_THRESHOLD if other.name else CANDIDATE_THRESHOLD) or other.id in claimed_ids:
            duplicates.append((other, is_certain))
    for unnamed_id in sorted(claimed_ids - others.keys() - set(excluded_ids)):
        # Without a voiceprint, use the fraction of its segments that were attributed to `id`.
        fraction = store.history.get_match_shares(unnamed_id).get(id, 0)
        duplicates.append((VoiceMatch(unnamed_id, None, None), fraction >= MATCH_THRESHOLD))
    return duplicates


def find_claims_to_withdraw(store: Store, change: Change) -> dict[str | None, list[str]]:
    """Map each speaker whose claims may depend on `change` to the unnamed voices that also match without it.

    The key None stands for the ignored voices.
    """
    if change.kind in ("rename", "assign"):
        return {}
    claims: dict[str | None, list[str]] = {}
    for speaker in [*change.ids, *([None] if any(v and v.ignored for v in map(store.voices.get, change.ids)) else [])]:
        claims[speaker] = []
        claimants = [
            voice
            for id in store.history.list_matched_ids_since(change.voices_version, speaker)
            if (voice := store.voices.get(id))
        ]
        if not claimants:
            continue
        from streamclust.speakers.recognition.voice_index import MATCH_THRESHOLD

        previous_voices = store.undo.get_restored_voices(change)
        if speaker is None:
            unchanged_voices = [v for v in store.voices.list_enrolled() if v.id not in change.ids]
            previous_voices = [v for v in (*previous_voices, *unchanged_voices) if v.ignored]
        else:
            previous_voices = [v for v in previous_voices if v.id == speaker and v.name]
        claims[speaker] = [
            other.id
            for voice in previous_voices
            for other in compute_matches(voice, claimants)
            if (other.probability or 0) >= MATCH_THRESHOLD
        ]
    return claims


def compute_matches(voice: Voice, others: Sequence[Voice]) -> list[VoiceMatch]:
    """Return the probability that each of `others` is the same person as `voice`."""
    if not others:
        return []
    from streamclust.models.loading import load_models
    from streamclust.speakers.recognition.identification import compute_match_probabilities

    probabilities = compute_match_probabilities(voice, others, load_models().voices)
    return [VoiceMatch(other.id, other.name, round(p, 4)) for other, p in zip(others, probabilities, strict=True)]
