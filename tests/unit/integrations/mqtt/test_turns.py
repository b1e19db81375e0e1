import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamclust.events import RevisedSegment, Revision, Segment, Speaker, Status
from streamclust.integrations.mqtt.turns import NAME_CONFIDENCE_THRESHOLD, TurnTracker


def make_speech(at, voice=None, name=None, confidence=0.95):
    return Speaker(start=at, at=at, speaking=True, speaker=voice, name=name, confidence=confidence)


def make_host_speech(at, confidence=0.95):
    return make_speech(at, "voice-1", "Host", confidence)


def make_pause(at):
    return Speaker(start=at, at=at, speaking=False, speaker=None, name=None, confidence=1)


def track_speakers(*events):
    """Return the current and the last speaker after each event: `?` if unidentified, `-` if none."""
    turns, labels = TurnTracker(), []
    for event in events:
        turns.add(event)
        labels.append(
            [(identity.name or identity.voice or "?") if identity else "-" for identity in (turns.current, turns.last)]
        )
    return [" ".join(column) for column in zip(*labels, strict=True)]


def test_name_requires_confidence_threshold():
    assert track_speakers(
        make_speech(0), make_host_speech(1, 0.82), make_host_speech(2, 0.9), make_host_speech(3, 0.82)
    ) == ["? ? Host Host", "- - Host Host"]


def test_name_is_held_through_pauses():
    events = (
        make_host_speech(0),
        make_pause(3),
        Status(at=4),
        make_speech(4.5),
        Status(at=5),
        make_host_speech(5.3, 0.81),
        make_pause(8),
        Status(at=10),
    )
    assert track_speakers(*events) == ["Host " * 7 + "-", "Host " * 7 + "Host"]


@pytest.mark.parametrize(
    ("events", "current"),
    [
        ([make_pause(3), make_speech(4, "voice-2")], "Host Host voice-2"),
        ([make_pause(3), make_speech(4, "voice-2", "Guest", 0.85)], "Host Host ?"),
        ([make_pause(3), make_speech(4), Status(at=6)], "Host Host Host ?"),
        ([make_pause(3), make_speech(4), make_pause(5), make_speech(5.5), Status(at=6)], "Host Host Host Host Host ?"),
        ([make_pause(3), make_host_speech(6, 0.85)], "Host Host ?"),
        ([make_speech(3)], "Host ?"),
        ([make_pause(3), Status(at=3, source="lost")], "Host Host -"),
    ],
)
def test_name_is_not_held_for_other_speaker(events, current):
    assert track_speakers(make_host_speech(0), *events)[0] == current


def test_unidentified_turn_replaces_last_speaker():
    assert track_speakers(make_host_speech(0), make_pause(3), make_speech(9), make_pause(10))[1] == "Host Host Host ?"


@pytest.mark.parametrize(
    ("revised", "label"),
    [((None, None), "?"), (("voice-7", None), "voice-7"), (("voice-2", "Guest"), "?"), (("voice-1", "Mum"), "Mum")],
)
def test_last_speaker_follows_revisions(revised, label):
    segment = Segment(id=4, start=0, end=3, condition="speech", speaker="voice-1", name="Host", confidence=1)
    revision = Revision(at=9, segments=[RevisedSegment(4, *revised)], merged=[])
    assert track_speakers(make_host_speech(0), make_pause(3), segment, revision)[1] == f"Host Host Host {label}"


@given(st.lists(st.tuples(st.sampled_from(["stop", "Host", "Guest", None]), st.floats(0.8, 1), st.floats(0, 3))))
def test_low_confidence_names_never_appear(steps):
    turns, at, confident_names = TurnTracker(), 0, {None}
    for name, confidence, wait in steps:
        at += wait
        confident_names |= {name} if confidence >= NAME_CONFIDENCE_THRESHOLD else set()
        turns.add(
            make_pause(at) if name == "stop" else make_speech(at, name and f"voice-{len(name)}", name, confidence)
        )
        assert {identity.name for identity in (turns.current, turns.last) if identity} <= confident_names
