import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import permutations

import pytest

import streamclust
from streamclust import voices
from streamclust.api import duplicate_voices
from streamclust.api.enroll import import_voices
from streamclust.core.errors import StreamclustError
from streamclust.core.settings import load_settings
from streamclust.demo import CLIP
from streamclust.events import RevisedSegment, Revision
from streamclust.models.loading import load_models
from streamclust.reports.timeline import Timeline
from streamclust.speakers.recognition.enrollment import Enrollment
from streamclust.storage.store import Store
from streamclust.storage.undo import MAX_STEPS
from tests.support.events import EventFactory
from tests.support.recordings import find_majority_label, read_demo_audio, read_demo_speech
from tests.support.voices import create_random_voice, dump_tables, get_embedding_bytes, is_same_voice, read_state_bytes

pytestmark = pytest.mark.usefixtures("long_retention")

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


@pytest.fixture
def store():
    with Store(writable=True) as store:
        yield store


@pytest.fixture
def add_segment(store):
    """Store a segment of 4 s, after the last one or `at` seconds after noon."""
    script = EventFactory()

    def add_segment(speaker, unnamed=None, *, at=None, condition="speech"):
        start = script.at if at is None else at
        segment = script.create_segment(start, start + 4, speaker, condition=condition)
        segment.time, segment.unnamed = NOON + timedelta(seconds=start), unnamed
        store.record([segment])

    add_segment.revise = lambda *segment: store.record(
        [script.assign_sequence(Revision(segments=[RevisedSegment(*segment)], merged=[]))]
    )
    return add_segment


@cache
def build_voice(person):
    enrollment = Enrollment(*load_models())
    enrollment.feed(read_demo_speech(person))
    return enrollment.finish("", "")


def add_enrolled_voice(store, person, name):
    store.enroll("enrol", voice := replace(build_voice(person), id=store.voices.reserve_ids()[0], name=name))
    return voice.id


def add_unnamed_voice(store, person, stream="main"):
    store.voices.save_discovered(
        stream, [voice := replace(build_voice(person), id=store.voices.reserve_ids()[0], name=None)]
    )
    return voice.id


def get_history_speakers(store):
    return [entry.name or entry.speaker for entry in store.history.iter_entries()]


def test_name_keeps_id_and_enables_recognition(store):
    pipeline = streamclust.Pipeline(new_id=lambda: store.voices.reserve_ids()[0])
    id = find_majority_label(Timeline(pipeline.feed(read_demo_audio()) + pipeline.flush()).speakers(), "second")
    store.voices.save_discovered("main", pipeline.heard_voices())
    assert streamclust.voices.name(id, "Guest").id == id
    assert id not in [voice.id for voice in store.voices.list_discovered("main")]
    assert find_majority_label(Timeline(streamclust.replay(CLIP)).speakers(), "second") == "Guest"


def test_name_joins_discovered_to_enrolled_voice(store):
    guest, id = add_enrolled_voice(store, "second", "Guest"), add_unnamed_voice(store, "second")
    joined = voices.name(id, "guest")
    assert (joined.id, joined.name, store.voices.get_retired_ids()) == (guest, "Guest", {id: guest})
    assert joined.seconds > build_voice("second").seconds
    with pytest.raises(StreamclustError, match=f"{id} was joined to Guest.*`streamclust voices undo {id}`"):
        voices.name(id, "Visitor")


def test_rename_and_join_enrolled_voices(store):
    host, guest = add_enrolled_voice(store, "first", "host"), add_enrolled_voice(store, "first", "Guest")
    assert is_same_voice(voices.name("host", "Host"), replace(build_voice("first"), id=host, name="Host"))
    with pytest.raises(StreamclustError, match="--join"):
        voices.name("Guest", "Host")
    with pytest.raises(StreamclustError, match="no voice 'Nobody'"):
        voices.name("Nobody", "Host")
    voices.name(guest, "Host", join=True)
    assert [voice.id for voice in store.voices.list_enrolled()] == [host]


def test_user_name_overrides_model_claim(store, add_segment):
    host, own = add_enrolled_voice(store, "first", "Host"), add_unnamed_voice(store, "second")
    add_segment(host, own)
    voices.name(own, "Guest")
    add_segment(host, own)
    add_segment.revise(0, host, "Host", own)
    assert get_history_speakers(store) == ["Guest", "Guest"]


def test_operations_on_id_without_voiceprint(store, add_segment):
    add_enrolled_voice(store, "first", "Host")
    add_segment("voice-8"), add_segment("voice-9")
    assert voices.show("voice-8")[3:] == (NOON, NOON + timedelta(seconds=4), 1, 4, None, None, [])
    for command in (lambda: voices.name("voice-8", "Guest"), lambda: voices.ignore("voice-8")):
        with pytest.raises(StreamclustError, match="has no voiceprint"):
            command()
    voices.name("voice-8", "Host"), voices.forget("voice-9")
    assert get_history_speakers(store) == ["Host", None]
    with pytest.raises(StreamclustError, match="was forgotten"):
        voices.show("voice-9")


def test_show_reports_visits_and_nearest_voice(store, add_segment):
    add_enrolled_voice(store, "first", "Host")
    guest, own = add_enrolled_voice(store, "second", "Guest"), add_unnamed_voice(store, "second")
    (
        add_segment(own, at=0),
        add_segment(guest, own, at=1790),
        add_segment(guest, own, at=3500),
        add_segment(guest, own, at=5400),
        add_segment(None, at=9000),
    )
    profile = voices.show(own)
    assert (profile.first_heard, profile.last_heard) == (NOON, NOON + timedelta(seconds=5404))
    assert (profile.visits, profile.talk_seconds, profile.named_as, profile.nearest.name) == (2, 16, "Guest", "Guest")
    assert profile.nearest.probability > 0.9 > voices.show("guest").nearest.probability


def test_ignored_voice_is_unattributed_and_permanent(store, add_segment):
    own = add_unnamed_voice(store, "third")
    add_segment(own)
    voices.ignore(own)
    add_segment(None, own), add_segment(own)
    Store(load_settings(remember_voices=False), writable=True).close()
    assert get_history_speakers(store) == [None] * 3
    assert [total.speaker for total in store.history.sum_durations()] == [None]
    assert len([*store.history.iter_entries(speaker="unknown")]) == 3
    assert [(voice.id, voice.name, voice.ignored) for voice in streamclust.load_voices()] == [(own, None, True)]
    assert not voices.name(own, "Guest").ignored
    assert get_history_speakers(store) == ["Guest"] * 3


def test_assign_splits_segments_and_survives_revisions(store, add_segment):
    add_enrolled_voice(store, "first", "Host")
    add_segment("voice-7"), add_segment(None, condition="music"), add_segment("voice-8")
    seconds = voices.assign("host", since=NOON + timedelta(seconds=1), until="2026-03-01T12:00:09.5Z")
    add_segment.revise(0, "voice-9", None), add_segment.revise(2, "voice-9", None)
    assert seconds == 4.5
    assert [(e.name or e.speaker, e.seconds) for e in store.history.iter_entries()] == [
        *[("voice-9", 1), ("Host", 3), (None, 4), ("Host", 1.5), ("voice-9", 2.5)]
    ]
    with pytest.raises(StreamclustError, match="no speech on yard"):
        voices.assign("Host", since=NOON, until="now", stream="yard")
    with pytest.raises(StreamclustError, match="no voice 'Hots'"):
        voices.assign("Hots", since=NOON, until="now")


def test_undo_restores_store_for_each_change_kind(store, add_segment):
    host, first, second, third = (
        add_enrolled_voice(store, "first", "Host"),
        *(add_unnamed_voice(store, p) for p in ("first", "second", "third")),
    )
    add_segment(host, first), add_segment(host, second), add_segment(second), add_segment(third)
    before, done = [], []
    for change in (
        lambda: voices.name(second, "Guest"),
        lambda: voices.name(first, "Host"),
        lambda: voices.assign("Guest", since=NOON + timedelta(seconds=1), until=NOON + timedelta(seconds=14)),
        lambda: voices.assign("unknown", since=NOON + timedelta(seconds=2), until=NOON + timedelta(seconds=3)),
        lambda: voices.ignore(third),
        lambda: voices.name("Host", "Owner"),
        lambda: voices.name("Owner", "Guest", join=True),
        lambda: streamclust.enroll("Guest", read_demo_speech("second")),
        lambda: import_voices(
            store, [create_random_voice("voice-1", "Guest"), create_random_voice("voice-2", "Other")], overwrite=True
        ),
    ):
        before.append(dump_tables(store))
        change()
        assert dump_tables(store) != before[-1]
    while before:
        done.append(voices.undo())
        assert dump_tables(store) == before.pop()
    assert done[-2:] == [f"the joining of {first} to Host ({host})", f"the naming of Guest ({second})"]


def test_undo_withdraws_dependent_claims(store, add_segment):
    host, own, wrong = (
        add_enrolled_voice(store, "first", "Host"),
        add_unnamed_voice(store, "first"),
        add_unnamed_voice(store, "second"),
    )
    add_segment(host, "voice-20")
    voices.name(wrong, "Host")
    add_segment(host, wrong), add_segment(host, add_unnamed_voice(store, "second", "yard")), add_segment(host, own)
    voices.undo()
    assert get_history_speakers(store) == ["Host", wrong, "voice-4", "Host"]
    voices.undo()
    add_segment(host, own)
    assert get_history_speakers(store) == ["voice-20", wrong, "voice-4", own, own]
    voices.ignore(wrong)
    add_segment(None, "voice-4")
    voices.undo()
    assert get_history_speakers(store) == ["voice-20", wrong, "voice-4", own, own, "voice-4"]


def test_undo_stack_depth_and_age_are_bounded(store, monkeypatch):
    for number in range(MAX_STEPS + 2):
        store.enroll("rename", create_random_voice("voice-1", f"Take {number} of it", seed=number))
    for _ in range(MAX_STEPS - 1):
        voices.undo()
    assert store.voices.get("voice-1").name == "Take 2 of it"
    assert [f"Take {number} of".encode() in read_state_bytes(store.path.parent) for number in range(4)] == [0, 1, 1, 0]
    later = time.time() + 8 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(StreamclustError, match="nothing to undo"):
        voices.undo()
    assert store.delete_expired_batch() and store.checkpoint_wal()
    assert b"Take 1 of" not in read_state_bytes(store.path.parent)


def test_forget_deletes_duplicates_in_all_streams(store, add_segment):
    hall, yard, stranger = (
        add_unnamed_voice(store, "first", "hall"),
        add_unnamed_voice(store, "first", "yard"),
        add_unnamed_voice(store, "second"),
    )
    host = add_enrolled_voice(store, "first", "Host of it")
    voices.name("Host of it", "Owner of it")
    (
        add_segment(hall),
        add_segment(host, yard),
        add_segment(host, "voice-20"),
        add_segment(host, stranger),
        add_segment(stranger),
        add_segment(stranger),
    )
    erased, doubtful = voices.forget("Owner of it")
    assert ([voice.id for voice in erased], [voice.id for voice in doubtful]) == ([hall, yard, "voice-20"], [stranger])
    assert [summary.id for summary in voices.summaries()] == [stranger]
    assert get_history_speakers(store) == [None] * 4 + [stranger] * 2
    with closing(sqlite3.connect(store.path)) as plain:
        assert plain.execute("SELECT count(unnamed) FROM history").fetchall() == [(0,)]
    data = read_state_bytes(store.path.parent)
    assert b" of it" not in data and get_embedding_bytes(build_voice("first"))[:32] not in data
    with pytest.raises(StreamclustError, match="nothing to undo"):
        voices.undo()


def test_forget_unnamed_keeps_enrolled_voice(store, add_segment):
    host, own = add_enrolled_voice(store, "first", "Host"), add_unnamed_voice(store, "first")
    add_segment(host, own)
    assert [voice.name for voice in voices.forget(own).doubtful] == ["Host"]
    assert get_history_speakers(store) == ["Host"]


def test_forget_keeps_doubtful_and_ignored_voices(store, add_segment, monkeypatch):
    def compute_stub_matches(voice, others):
        return [duplicate_voices.VoiceMatch(other.id, other.name, probabilities[other.id]) for other in others]

    host = add_enrolled_voice(store, "first", "Host")
    confident, doubtful, ignored = (add_unnamed_voice(store, "first") for _ in range(3))
    voices.ignore(ignored)
    add_segment(host, doubtful), add_segment(host, doubtful), add_segment(doubtful)
    add_segment(host, "voice-20"), add_segment(host, "voice-20"), add_segment("voice-20")
    probabilities = {confident: 0.95, doubtful: 0.5, ignored: 0.99}
    monkeypatch.setattr(duplicate_voices, "compute_matches", compute_stub_matches)
    result = voices.forget("Host")
    assert [voice.id for voice in result.erased] == [confident]
    assert {voice.id for voice in result.doubtful} == {doubtful, ignored, "voice-20"}
    assert {summary.id for summary in voices.summaries()} == {doubtful, ignored}
    assert get_history_speakers(store) == [None, None, doubtful, None, None, "voice-20"]


def test_forget_deletes_only_undo_entries_of_that_person(store, add_segment):
    guest = add_unnamed_voice(store, "second")
    imported = import_voices(
        store, [replace(build_voice("first"), name="Host"), replace(build_voice("third"), name="Other")]
    )
    host = imported[0].id
    add_segment(host, guest), add_segment(host), add_segment("voice-20")
    voices.name(guest, "Guest")
    voices.name("Host", "Owner")
    for name, start, end in (("Guest", 4, 8), ("Guest", 8, 11), ("Owner", 9, 12)):
        voices.assign(name, since=NOON + timedelta(seconds=start), until=NOON + timedelta(seconds=end))
    voices.forget("Owner")
    tables = dump_tables(store)
    assert host not in repr([tables[name] for name in ("undo_steps", "undo_voices", "undo_history", "history")])
    assert b"Host" not in read_state_bytes(store.path.parent)
    assert [voices.undo() for _ in range(3)] == [
        "the last `history assign`",
        f"the naming of Guest ({guest})",
        f"the import of Other ({imported[1].id})",
    ]
    assert (get_history_speakers(store), store.undo.get_last_change()) == ([guest, None, guest, None, None], None)


def test_undo_of_a_wrong_join_keeps_later_changes(store, add_segment):
    host, wrong, other = (
        add_enrolled_voice(store, "first", "Host"),
        add_unnamed_voice(store, "second"),
        add_unnamed_voice(store, "third"),
    )
    same = add_unnamed_voice(store, "first")
    add_segment(host), add_segment(wrong), add_segment(other), add_segment(same)
    voices.name(wrong, "Host")
    add_segment(host, later := add_unnamed_voice(store, "second", "yard"))
    voices.name(other, "Other"), voices.name(same, "Host"), voices.name("Host", "Owner")
    assert voices.undo(wrong) == f"the joining of {wrong} to Owner ({host})"
    assert get_history_speakers(store) == ["Owner", wrong, "Other", "Owner", later]
    assert is_same_voice(store.voices.get(wrong), replace(build_voice("second"), id=wrong, name=None))
    for model_id, voiceprint in store.voices.get(host).voiceprints.items():
        assert voiceprint.embeddings.tolist() == build_voice("first").voiceprints[model_id].embeddings.tolist() * 2
    voices.undo("owner"), voices.undo("Host")
    assert get_embedding_bytes(store.voices.get(host)) == get_embedding_bytes(store.voices.get(same))
    assert store.voices.get(host).seconds == pytest.approx(build_voice("first").seconds)
    assert get_history_speakers(store) == ["Host", wrong, "Other", same, later]
    with pytest.raises(StreamclustError, match=f"nothing to undo for {wrong}"):
        voices.undo(wrong)


@pytest.mark.parametrize("order", [*permutations(range(3))])
def test_undo_of_independent_changes_in_any_order_is_exact(store, add_segment, order):
    host, own, ignored = (
        add_enrolled_voice(store, "first", "Host"),
        add_unnamed_voice(store, "second"),
        add_unnamed_voice(store, "third"),
    )
    add_segment(host, own), add_segment(host, ignored), add_segment(own)
    before = dump_tables(store)
    voices.name(own, "Guest")
    voices.assign("Host", since=NOON + timedelta(seconds=1), until=NOON + timedelta(seconds=10))
    voices.ignore(ignored)
    for index in order:
        voices.undo((own, host, ignored)[index])
    assert dump_tables(store) == before


def test_undo_voice_reverts_its_part_of_import(store):
    import_voices(store, [create_random_voice("voice-1", "Host"), create_random_voice("voice-2", "Guest")])
    assert voices.undo("Host") == "the import of Host (voice-1)"
    assert [summary.name for summary in voices.summaries()] == ["Guest"]
    assert voices.undo() == "the import of Guest (voice-2)"


def test_undo_rejects_change_with_dependents(store, add_segment):
    host, wrong = add_enrolled_voice(store, "first", "Host"), add_unnamed_voice(store, "second")
    other = add_enrolled_voice(store, "third", "Other")
    add_segment(host)
    voices.name(wrong, "Host")
    import_voices(store, [create_random_voice("voice-1", "Host")], overwrite=True)
    voices.name("Other", "Renamed"), voices.name(host, "Other")
    for voice in (host, "voice-20"):
        add_segment("voice-20")
        voices.assign(voice, since=NOON, until=NOON + timedelta(seconds=2))
    before = dump_tables(store)
    for voice, message in [
        (wrong, f"first with `streamclust voices undo {host}`"),
        (other, "another voice is now called Other"),
        (host, "first with `streamclust voices undo voice-20`"),
        ("Nobody", "no voice 'Nobody'"),
    ]:
        with pytest.raises(StreamclustError, match=message):
            voices.undo(voice)
        assert dump_tables(store) == before
