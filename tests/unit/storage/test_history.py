from datetime import UTC, datetime, timedelta

import pytest

from streamclust.events import Merge, RevisedSegment, Revision
from streamclust.storage.store import Store
from tests.support.events import EventFactory
from tests.support.voices import add_voice

pytestmark = pytest.mark.usefixtures("long_retention")

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path, writable=True) as store:
        yield store


def make_segment(script, start, end, start_time=NOON, **fields):
    event = script.create_segment(start, end, **fields)
    event.time = start_time + timedelta(seconds=start)
    return event


def get_speakers(store, **filters):
    return [entry.speaker for entry in store.history.iter_entries(**filters)]


def test_revision_affects_only_own_run(store):
    old, new, other = EventFactory(run="old"), EventFactory(run="new"), EventFactory("yard", "new")
    store.history.record(
        [make_segment(old, 0, 1, speaker="voice-1"), make_segment(old, 1, 2, speaker="voice-2"), old.create_end()]
    )
    store.history.record([make_segment(new, 2, 3, speaker="voice-1"), make_segment(new, 3, 4, speaker="voice-2")])
    store.history.record([make_segment(other, 4, 5, speaker="voice-7")])
    revision = Revision(segments=[RevisedSegment(0, "voice-2", None)], merged=[Merge("voice-2", "voice-3")])
    store.history.record([new.assign_sequence(revision)])
    assert get_speakers(store) == ["voice-1", "voice-2", "voice-2", "voice-3", "voice-7"]


def test_naming_is_retroactive(store):
    store.history.record([make_segment(EventFactory(), 0, 1, speaker="voice-1")])
    add_voice(store, "Host")
    assert [entry.name for entry in store.history.iter_entries()] == ["Host"]


def test_segments_are_clipped_to_range(store):
    script = EventFactory()
    store.history.record([make_segment(script, *times) for times in [(0, 1), (1, 600), (600, 610), (610, 620)]])
    since, until = NOON + timedelta(seconds=590), NOON + timedelta(seconds=604)
    first, second = store.history.iter_entries(since=since, until=until)
    assert (first.start, first.seconds, second.end, second.seconds) == (since, 10, until, 4)
    assert len(get_speakers(store, since=NOON + timedelta(seconds=600), until=NOON + timedelta(seconds=610))) == 1


def test_filters(store):
    hall, yard = EventFactory("hall"), EventFactory("yard")
    store.history.record([make_segment(hall, 0, 1), make_segment(hall, 1, 2, speaker=None), make_segment(yard, 2, 3)])
    store.history.record([make_segment(yard, 3, 4, speaker=None, condition="music")])
    assert get_speakers(store, stream="hall") == ["voice-1", None]
    assert get_speakers(store, speaker="voice-1") == ["voice-1"] * 2
    assert get_speakers(store, speaker="voice-1", stream="yard") == ["voice-1"]
    assert [entry.stream for entry in store.history.iter_entries(speaker="unknown")] == ["hall"]


def test_batched_read_is_complete_and_holds_no_lock(store, tmp_path):
    scripts = [EventFactory(stream) for stream in "abc"]
    store.history.record(make_segment(script, n, n + 1) for n in range(4000) for script in scripts)
    with Store(tmp_path) as reader, Store(tmp_path, writable=True, timeout=0) as other:
        entries = reader.history.iter_entries()
        first = next(entries)
        other.forget("voice-1")
        assert len({(entry.stream, entry.start) for entry in (first, *entries)}) == 12000


def test_merge_updates_unnamed_id(store):
    host, script = add_voice(store, "Host"), EventFactory()
    named = make_segment(script, 0, 1, speaker=host.id)
    named.unnamed = "voice-3"
    store.history.record([named, script.assign_sequence(Revision(segments=[], merged=[Merge("voice-3", "voice-2")]))])
    assert (get_speakers(store), store.history.list_matched_ids(host.id)) == ([host.id], ["voice-2"])


def test_future_segments_are_shifted_to_now(store):
    script, before = EventFactory(), datetime.now(UTC)
    store.history.record(make_segment(script, 60 * n, 60 * n + 60, before, speaker=f"voice-{n}") for n in range(120))
    entries = list(store.history.iter_entries())
    assert [entry.speaker for entry in entries] == [f"voice-{n}" for n in range(120)]
    assert before - timedelta(seconds=0.01) < entries[-1].end < datetime.now(UTC) + timedelta(seconds=0.01)
