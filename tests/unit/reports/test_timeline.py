from hypothesis import given
from hypothesis import strategies as st

from streamclust.events import Condition, End, Merge, RevisedSegment, Revision, Speaker
from streamclust.reports.timeline import Timeline, sum_durations
from tests.support.events import EventFactory


def make_speaker_event(start, at, id, name=None, speaking=True):
    return Speaker(start=start, at=at, speaking=speaking, speaker=id, name=name, confidence=1)


def test_merges_apply_before_revised_segments():
    script = EventFactory()
    segments = [
        script.create_segment(0, 1, "voice-1"),
        script.create_segment(1, 2, "voice-2"),
        script.create_segment(2, 3, None, condition="music"),
        script.create_segment(3, 4, None, condition="telephone"),
        script.create_segment(4, 5, "voice-2"),
        script.create_segment(5, 6, "voice-3", condition="speech+music"),
    ]
    revisions = [
        Revision(merged=[Merge("voice-2", "voice-1")], segments=[RevisedSegment(4, "voice-3", None)]),
        Revision(merged=[Merge("voice-1", "voice-9", "Host")], segments=[]),
    ]
    timeline = Timeline([*segments, *map(script.assign_sequence, revisions)])
    assert timeline.speakers() == [(0, 2, "Host"), (3, 4, "unknown"), (4, 6, "voice-3")]
    assert timeline.conditions()[:2] == [(0, 2, "speech"), (2, 3, "music")]
    assert sum_durations(timeline.conditions()) == {"speech": 3, "music": 1, "telephone": 1, "speech+music": 1}
    assert segments[0].speaker == "voice-1"


def test_live_label_respects_delay():
    events = [
        make_speaker_event(1, 1.3, None),
        make_speaker_event(1, 2.5, "voice-1"),
        make_speaker_event(4, 4.5, "voice-2"),
        make_speaker_event(4, 4.9, "voice-3", "Host"),
        make_speaker_event(6, 6.4, None, speaking=False),
        End(at=8, reason="finished"),
    ]
    assert Timeline(events).live_speakers() == [(1, 1.5, "unknown"), (1.5, 4, "voice-1"), (4, 6, "Host")]


@given(st.lists(st.tuples(st.integers(0, 15), st.integers(0, 30), st.sampled_from(["speech", "music", "noise"]))))
def test_live_conditions_match_definition(steps):
    events, at = [], 0
    for wait, delay, label in steps:
        at += wait
        events.append(Condition(at=at / 10, start=max(0, at - delay) / 10, label=label, confidence=1))
    spans = Timeline([*events, End(at=at / 10 + 1, reason="finished")]).live_conditions()
    for instant in (tick / 10 + 0.05 for tick in range(at + 10)):
        expected = [event.label for event in events if event.at <= instant + 1 and event.start <= instant][-1:]
        assert [span.label for span in spans if span.start <= instant < span.end] == expected


def test_empty_timeline():
    timeline = Timeline()
    assert timeline.speakers() == timeline.live_speakers() == timeline.live_conditions() == []


def test_merge_updates_unnamed_id_and_name_can_be_withdrawn():
    script = EventFactory()
    named = script.assign_sequence(Revision(merged=[], segments=[RevisedSegment(0, "voice-1", "Host", "voice-5")]))
    timeline = Timeline([script.create_segment(0, 1, "voice-5"), named])
    timeline.add(script.assign_sequence(Revision(merged=[Merge("voice-5", "voice-4")], segments=[])))
    assert [(s.speaker, s.name, s.unnamed) for s in timeline.segments] == [("voice-1", "Host", "voice-4")]
    timeline.add(script.assign_sequence(Revision(merged=[], segments=[RevisedSegment(0, "voice-4", None)])))
    assert [(s.speaker, s.name, s.unnamed) for s in timeline.segments] == [("voice-4", None, None)]


def test_renumber_is_gapless_and_injective():
    script = EventFactory()
    final = [script.create_segment(n, n + 1, f"voice-{id}") for n, id in enumerate((5, 3, 5, 9))]
    live = [script.create_speaker(f"voice-{id}", start=n) for n, id in enumerate((5, 3, 1, 9))]
    for event in live:
        event.at = event.start
    timeline = Timeline(final + live)
    timeline.renumber()
    assert [span.label for span in timeline.speakers()] == ["voice-1", "voice-2", "voice-1", "voice-3"]
    assert [span.label for span in timeline.live_speakers()] == ["voice-1", "voice-2", "voice-4", "voice-3"]
    timeline = Timeline([*final, script.create_segment(4, 5, "voice-1", "Host")])
    timeline.renumber()
    assert [s.speaker for s in timeline.segments] == ["voice-2", "voice-3", "voice-2", "voice-4", "voice-1"]


def test_channels_overlap_speakers_but_not_conditions():
    left, right = EventFactory("left"), EventFactory("right")
    events = [
        left.create_segment(0, 2),
        right.create_segment(0, 1, None, condition="silence"),
        right.create_segment(1, 3, "voice-2"),
    ]
    events += [
        left.create_segment(2, 4, None, condition="music"),
        right.create_segment(3, 4, None, condition="silence"),
    ]
    timeline = Timeline(events)
    assert timeline.speakers() == [(0, 2, "voice-1"), (1, 3, "voice-2")]
    assert timeline.conditions() == [(0, 3, "speech"), (3, 4, "music")]
