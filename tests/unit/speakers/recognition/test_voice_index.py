from dataclasses import replace

from streamclust.core.voice import format_voice_id
from streamclust.speakers.embedding import NETWORK
from streamclust.speakers.recognition.enrollment import MAX_SESSIONS, join_voices
from streamclust.speakers.recognition.identification import compute_match_probabilities
from streamclust.speakers.recognition.voice_index import (
    CANDIDATE_THRESHOLD,
    MATCH_THRESHOLD,
    NAME_THRESHOLD,
    VoiceIndex,
)
from tests.support.speakers import SyntheticSpeakers


def compute_probabilities(speakers, voices, person, seconds=10.0):
    return VoiceIndex(voices, speakers.models).search(speakers.embed(person, seconds)).probabilities


def test_only_enrolled_people_are_named():
    speakers = SyntheticSpeakers(similarity=0.4)
    for count in (1, 90):
        voices = [speakers.create_voice(person, format_voice_id(person), f"Guest {person}") for person in range(count)]
        assert compute_probabilities(speakers, voices, 0, 25.0)[0] > NAME_THRESHOLD
        assert max(compute_probabilities(speakers, voices, stranger).max() for stranger in range(90, 100)) < 0.2


def test_person_with_two_names_gets_neither():
    speakers = SyntheticSpeakers()
    voice = speakers.create_voice(0, "voice-1", "Host")
    assert compute_probabilities(speakers, [voice, replace(voice, id="voice-2", name="Guest")], 0).max() <= 0.5


def test_more_speech_raises_probability():
    speakers = SyntheticSpeakers()
    voices = [speakers.create_voice(0, "voice-1", "Host")]
    assert compute_probabilities(speakers, voices, 0, 0.5) < compute_probabilities(speakers, voices, 0, 25.0)


def test_sessions_are_matched_and_capped():
    speakers = SyntheticSpeakers()
    voice = speakers.create_voice(0, "voice-1", "Host")
    for person in [1, *[2] * MAX_SESSIONS]:  # as unlike as one person on different microphones could ever be
        voice = join_voices(voice, speakers.create_voice(person, "voice-2"))
    assert len(voice.voiceprints[speakers.models.ids[NETWORK]].seconds) == MAX_SESSIONS
    assert min(compute_probabilities(speakers, [voice], person)[0] for person in range(3)) > NAME_THRESHOLD


def test_voices_compare_under_shared_model():
    speakers = SyntheticSpeakers()
    host, duplicate, guest = (speakers.create_voice(person, "voice-1") for person in (0, 0, 1))
    others = [duplicate, guest, replace(duplicate, voiceprints={})]
    same, other, unknown = compute_match_probabilities(host, others, speakers.models)
    assert same > MATCH_THRESHOLD and other < CANDIDATE_THRESHOLD and unknown == 0
