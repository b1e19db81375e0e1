import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamclust.events import Merge, Overlap, RevisedSegment, Revision
from streamclust.reports.recent import MAX_SEGMENTS, RecentActivity
from streamclust.reports.timeline import Timeline, sum_durations
from tests.support.events import EventFactory


def feed_events(events, activity=None):
    activity = activity or RecentActivity()
    for event in events:
        activity.add(event)
    return activity


def get_talk_seconds(activity):
    return {speaker.label: seconds for speaker, seconds in activity.get_talk_times()}


def test_backdated_events_and_segments_replace_labels():
    script = EventFactory()
    activity = feed_events(
        [script.create_condition("noise"), script.create_condition("music", 3), script.create_condition("speech", 1)]
    )
    feed_events(
        [script.create_speaker(None, start=1), script.create_speaker("voice-1", start=2), script.create_status(at=5)],
        activity,
    )
    times = [0.5, 1.5, 3.5, 6]
    assert activity.get_labels_at(times) == [("noise", None), ("speech", ""), ("speech", "voice-1"), (None, None)]
    assert get_talk_seconds(activity) == {"voice-1": 3}
    feed_events([script.create_segment(0, 4, "voice-1")], activity)
    assert activity.get_labels_at(times[:3]) == [("speech", "voice-1")] * 3
    assert get_talk_seconds(activity) == {"voice-1": 5}


VOICES = st.sampled_from(["voice-1", "voice-2", "voice-3"])


@given(st.lists(st.tuples(st.sampled_from(["segment", "segment", "move", "merge"]), VOICES, VOICES, st.integers(0, 9))))
def test_talk_time_matches_timeline_after_revisions(steps):
    script, events = EventFactory(), []
    for kind, one, other, number in steps:
        segment_starts = [event.start for event in events if event.type == "segment"]
        start = segment_starts[number] if kind == "move" and number < len(segment_starts) else script.at
        overlap = [Overlap(start, start + 0.5, other, None)] if other != one else []
        if kind == "segment":
            events.append(script.create_segment(start, start + number + 1, one, overlap=overlap))
        elif kind == "move":
            revised = RevisedSegment(number, one, None, overlap=overlap)
            events.append(script.assign_sequence(Revision(segments=[revised], merged=[])))
        else:
            events.append(script.assign_sequence(Revision(segments=[], merged=[Merge(one, other)])))
    assert get_talk_seconds(feed_events(events)) == pytest.approx(sum_durations(Timeline(events).speakers()))


def test_forgotten_voice_is_removed():
    script = EventFactory()
    activity = feed_events([script.create_segment(0, 1, "voice-1", "Guest") for _ in range(MAX_SEGMENTS + 5)])
    erasures = [RevisedSegment(id, None, None) for id in range(5, MAX_SEGMENTS + 5)]
    assert (
        get_talk_seconds(feed_events([script.assign_sequence(Revision(segments=erasures, merged=[]))], activity)) == {}
    )


def test_outage_has_no_labels():
    script = EventFactory()
    activity = feed_events(
        [
            script.create_condition(),
            script.create_speaker(),
            script.create_segment(0, 2),
            script.create_status(at=9, source="lost"),
        ]
    )
    assert activity.get_labels_at([1, 5]) == [("speech", "voice-1"), (None, None)]
    assert get_talk_seconds(activity) == {"voice-1": 2}


def test_memory_is_bounded_and_named_voice_is_kept():
    script = EventFactory()
    activity, sizes = feed_events([script.create_segment(0, 1, "voice-0", "Host")]), []
    for _ in range(2):
        for _ in range(MAX_SEGMENTS + 100):
            at, unnamed_id = script.at, f"voice-{script.at + 10_000:.0f}"
            feed_events([script.create_condition(start=at), script.create_speaker(unnamed_id, start=at)], activity)
            feed_events([script.create_segment(at, at + 1, unnamed_id)], activity)
        sizes.append(len(pickle.dumps(activity)))
    assert sizes[1] < sizes[0] * 1.02
    assert get_talk_seconds(activity)["Host"] == 1
