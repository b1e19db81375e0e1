from hypothesis import given
from hypothesis import strategies as st

from streamclust.events import Cluster, Clusters, Label, Merge, Overlap, RevisedSegment, Revision, decode, encode
from streamclust.messaging.server.backlog import Backlog
from tests.support.events import EventFactory


def create_backlog(events, max_bytes=10**6):
    backlog = Backlog(max_bytes)
    for event in events:
        backlog.add(event, encode(event))
    return backlog


@given(st.lists(st.sampled_from("abc"), max_size=60), st.integers(0, 5000), st.integers(0, 30))
def test_evicts_oldest_events(names, max_bytes, index):
    scripts = {name: EventFactory(name) for name in "abc"}
    events = [scripts[name].create_segment() for name in names]
    backlog = create_backlog(events, max_bytes)
    while sum(len(encode(event)) for event in events) > max_bytes:
        events.pop(0)
    for name in scripts:
        expected = [event for event in events if event.stream == name and event.index >= index]
        assert list(map(decode, backlog.get_events_since(name, index))) == expected


def test_restarted_stream_resets_backlog():
    old, new = EventFactory(run="old"), EventFactory(run="new")
    backlog = create_backlog([old.create_speaker(), old.create_end(), first := new.create_condition()])
    assert (
        list(map(decode, backlog.get_events_since("main", 0)))
        == list(map(decode, backlog.get_states()["main"].state))
        == [first]
    )


def test_forget_erases_voice_without_gap():
    script = EventFactory()
    voices = [("voice-1", "Guest"), ("voice-12", "Host")]
    backlog = create_backlog(
        [
            other := script.create_segment(speaker="voice-12", name="Host"),
            script.create_segment(speaker="voice-1", name="Guest"),
            script.create_speaker("voice-1", "Guest"),
            script.assign_sequence(Clusters(clusters=[Cluster(*voice, "voice", 3.0) for voice in voices])),
            script.assign_sequence(
                Revision(segments=[RevisedSegment(0, *voices[0])], merged=[Merge("voice-3", *voices[0])])
            ),
        ]
    )
    backlog.forget({"voice-1"})
    events = backlog.get_events_since("main", 0)
    payloads = encode([events, backlog.get_states()])
    assert b"Guest" not in payloads
    assert b'"voice-1"' not in payloads
    assert [decode(event).index for event in events] == list(range(5))
    assert decode(events[0]) == other
    assert [cluster.name for cluster in decode(events[3]).clusters] == ["Host"]


def test_forget_erases_unnamed_id():
    def forget_and_get_labels(*ids):
        segment = EventFactory().create_segment(speaker="voice-1", name="Guest")
        segment.unnamed = "voice-7"
        revision = Revision(stream="other", segments=[RevisedSegment(0, "voice-1", "Guest", "voice-7")], merged=[])
        backlog = create_backlog([segment, revision])
        backlog.forget(ids)
        items = (
            decode(backlog.get_events_since("main", 0)[0]),
            decode(backlog.get_events_since("other", 0)[0]).segments[0],
        )
        [result] = {(item.speaker, item.name, item.unnamed) for item in items}
        return result

    assert forget_and_get_labels("voice-1") == (None, None, None)
    assert forget_and_get_labels("voice-7") == ("voice-1", "Guest", None)


def test_forget_erases_overlap_entries():
    script = EventFactory()
    overlap = [Overlap(0, 0.5, "voice-2", "Guest"), Overlap(0.5, 1, "voice-3", None)]
    revision = Revision(segments=[RevisedSegment(0, "voice-1", None, overlap=overlap)], merged=[])
    backlog = create_backlog([script.create_segment(overlap=overlap), script.assign_sequence(revision)])
    backlog.forget({"voice-2"})
    segment, revision = map(decode, backlog.get_events_since("main", 0))
    assert segment.overlap == revision.segments[0].overlap == [Overlap(0, 0.5, None, None), overlap[1]]


def test_state_keeps_active_labels():
    script = EventFactory()
    dog = script.assign_sequence(Label(start=0, set="pets", label="dog", labels={"pets": "dog"}))
    bell = script.assign_sequence(Label(start=1, set="door", label="bell", labels={"pets": "dog", "door": "bell"}))
    assert list(map(decode, create_backlog([dog, bell], max_bytes=0).get_states()["main"].state)) == [bell]
