"""The diarizer on synthetic embeddings: ids, names, the user's corrections, and the offline pass."""

from dataclasses import replace

import pytest

from streamclust.speakers.clustering.snapshots import RECENT_SEGMENTS
from streamclust.speakers.recognition.voice_index import VoiceIndex
from streamclust.speakers.windows import Window
from tests.support.speakers import DiarizerHarness, SyntheticSpeakers


@pytest.fixture
def speakers():
    return SyntheticSpeakers(similarity=0.2)


def test_72_people_keep_one_id_each(speakers):
    harness = DiarizerHarness(speakers)
    harness.speak(*[person for person in range(72) for _ in range(6)], 0, 0, 0)
    assert len(harness.people) > RECENT_SEGMENTS
    live_ids = [harness.get_labels(person) for person in range(72)]
    assert all(len(ids) == 1 for ids in live_ids) and len(set.union(*live_ids) - {None}) == 72
    harness.finish()
    assert [harness.get_labels(person) for person in range(72)] == live_ids


def test_name_given_and_withdrawn_without_merge(speakers):
    harness = DiarizerHarness(speakers)
    harness.speak(*[0, 1] * 6)
    before = harness.get_labels(0), harness.get_labels(1)
    harness.update_voices([speakers.create_voice(0, "voice-1", "Mum"), speakers.create_voice(2, "voice-2", "Dad")])
    assert (harness.get_labels(0), harness.get_labels(1)) == ({"Mum"}, before[1])
    assert {segment.unnamed for segment in harness.timeline.segments if segment.name} == before[0]
    harness.update_voices([])
    assert (harness.get_labels(0), harness.get_labels(1), harness.merges) == (*before, [])


def test_name_reaches_old_segments(speakers):
    harness = DiarizerHarness(speakers)
    harness.speak(*[0] * (RECENT_SEGMENTS + 60))
    harness.update_voices([speakers.create_voice(0, "voice-1", "Mum")])
    assert harness.get_labels(0) == {"Mum"}


def test_rename_revises_segments(speakers):
    harness = DiarizerHarness(speakers, [mum := speakers.create_voice(0, "voice-1", "Mum")])
    harness.speak(0, 0, 0, 0)
    harness.update_voices([replace(mum, name="Mother")])
    assert harness.get_labels(0) == {"Mother"}


def test_remembered_ids_are_never_retired(speakers):
    voices = [speakers.create_voice(person, f"voice-{number}") for number, person in enumerate([0, 0, 1], 1)]
    harness = DiarizerHarness(speakers, voices)
    harness.update_voices([speakers.create_voice(1, "voice-4", "Dad")])
    assert not harness.timeline.segments and not harness.get_saved_ids()
    harness.speak(*[0] * 12)
    harness.finish()
    assert harness.get_labels(0) in ({"voice-1"}, {"voice-2"}) and harness.merges == []
    assert "voice-3" not in harness.get_saved_ids()


def test_adopted_id_is_stable_beside_duplicates(speakers):
    harness = DiarizerHarness(speakers, [speakers.create_voice(0, f"voice-{number}") for number in range(1, 6)])
    harness.speak(*[0] * 12)
    harness.finish()
    assert len({event.speaker for event in harness.events if event.type in ("speaker", "segment")} - {None}) == 1


def test_join_outranks_model_until_undone(speakers):
    harness = DiarizerHarness(speakers, [mum := speakers.create_voice(0, "voice-1", "Mum")])
    harness.speak(*[0, 1, 2] * 4)
    [joined_id], other_ids = harness.get_labels(1), harness.get_labels(2)
    [joined] = [voice for voice in harness.diarizer.take_modified_voices() if voice.id == joined_id]
    harness.update_voices([mum], {joined_id: mum.id})
    harness.speak(*[0, 1, 2] * 10)
    assert [*map(harness.get_labels, range(3))] == [{"Mum"}, {"Mum"}, other_ids]
    harness.update_voices([mum], restored=[joined])
    assert [*map(harness.get_labels, range(3))] == [{"Mum"}, {joined_id}, other_ids]


def test_join_survives_offline_pass(speakers):
    harness = DiarizerHarness(speakers, [mum := speakers.create_voice(0, "voice-1", "Mum")])
    harness.speak(*[0, 1] * 4)
    harness.update_voices([mum], dict.fromkeys(harness.get_labels(1), mum.id))
    harness.speak(*[0, 1] * 4)
    harness.finish()
    assert harness.get_labels(0) == harness.get_labels(1) == {"Mum"}


def test_ignored_voice_is_unlabelled_and_unsaved(speakers):
    harness = DiarizerHarness(speakers, [speakers.create_voice(0, "voice-1", ignored=True)])
    harness.speak(*[0, 1] * 6)
    assert harness.get_labels(0) == {None}
    assert harness.get_saved_ids() == harness.get_labels(1)


def test_forget_erases_cluster_under_name(speakers):
    harness = DiarizerHarness(speakers, [mum := speakers.create_voice(0, "voice-1", "Mum")])
    harness.speak(*[0, 1] * 6)
    cluster_ids = {segment.unnamed for segment in harness.timeline.segments} - {None}
    harness.update_voices([], {mum.id: None})
    assert harness.get_labels(0) == {None} and not any(segment.unnamed for segment in harness.timeline.segments)
    harness.speak(0, 0, 0)
    assert cluster_ids and not cluster_ids & (harness.get_labels(0) | harness.get_saved_ids())


def test_forget_discards_pending_reclustering(speakers):
    harness = DiarizerHarness(speakers)
    harness.speak(*[0, 1] * 4)
    while not harness.jobs:
        harness.speak(1)
    harness.update_voices([], dict.fromkeys(harness.get_labels(0)))
    harness.speak(1, 1)
    harness.finish()
    assert harness.get_labels(0) == {None} and harness.get_saved_ids() == harness.get_labels(1)


def test_stored_duplicate_blocks_no_name(speakers):
    duplicates = [speakers.create_voice(0, f"voice-{number}") for number in (2, 3, 4)]
    harness = DiarizerHarness(speakers, [speakers.create_voice(0, "voice-1", "Mum"), *duplicates])
    harness.speak(*[0] * 6)
    assert harness.get_labels(0) == {"Mum"}


def test_streams_share_unnamed_voice(speakers):
    index = VoiceIndex([], speakers.models)
    kitchen, hall = DiarizerHarness(speakers, index), DiarizerHarness(speakers, index, first_id=301)
    kitchen.speak(*[0] * 6)
    index.add_voices(kitchen.diarizer.take_modified_voices())
    hall.speak(*[0, 1] * 6)
    assert hall.get_labels(0) == kitchen.get_labels(0) != hall.get_labels(1)


def test_streams_converge_on_one_id(speakers):
    index = VoiceIndex([], speakers.models)
    harnesses = DiarizerHarness(speakers, index), DiarizerHarness(speakers, index, first_id=301)
    for _ in range(3):
        for harness in harnesses:
            harness.speak(*[0] * 4)
        for harness in harnesses:
            index.add_voices(harness.diarizer.take_modified_voices())
    [id] = harnesses[0].get_labels(0) | harnesses[1].get_labels(0)
    assert [merge.into for harness in harnesses for merge in harness.merges] == [id]


def test_offline_pass_revises_old_segments():
    """A live stream has at most the requested number of speakers, but only the offline pass enforces the minimum."""
    speakers = SyntheticSpeakers(similarity=0.97)
    harness = DiarizerHarness(speakers, count_range=(2, 2))
    harness.speak(*[0] * 40, *[1] * (RECENT_SEGMENTS + 60))
    before = [segment.speaker for segment in harness.timeline.segments]
    assert harness.finish() is None
    after = [segment.speaker for segment in harness.timeline.segments]
    assert (len(set(before)), len(set(after))) == (1, 2)
    assert before[:-RECENT_SEGMENTS] != after[:-RECENT_SEGMENTS]


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_requested_count_is_met(speakers, count):
    harness = DiarizerHarness(speakers, count_range=(count, count))
    harness.speak(*[0, 1, 2] * 6)
    assert harness.finish() is None
    assert len({segment.speaker for segment in harness.timeline.segments} - {None}) == count


def test_unmet_count_is_explained(speakers):
    harness = DiarizerHarness(speakers, count_range=(4, 4))
    harness.speak(0, 1)
    assert "speakers=4 was requested" in harness.finish()


def test_forced_count_changes_no_stored_voice(speakers):
    harness = DiarizerHarness(speakers, [speakers.create_voice(0, "voice-1")], count_range=(1, 1))
    harness.speak(*[0] * 12, 1, 1)
    harness.finish()
    assert harness.get_labels(1) == {"voice-1"} and not harness.get_saved_ids()


def test_overlap_is_published_and_revised(speakers):
    harness = DiarizerHarness(speakers)
    harness.speak(*[0, 1] * 4)
    harness.speak(0, publish=False, overlap=True)
    harness.speak(1)
    *_, segment, _ = (event for event in harness.events if event.type == "segment")
    assert {overlap.speaker for overlap in segment.overlap} == harness.get_labels(1)
    harness.update_voices([speakers.create_voice(1, "voice-1", "Dad")])
    [revised] = [each for each in harness.events[-1].segments if each.id == segment.id]
    assert [(each.start, each.end, each.name) for each in revised.overlap] == [(segment.end - 0.5, segment.end, "Dad")]
    harness.update_voices([], {"voice-1": None})
    assert harness.timeline.segments[segment.id].overlap == []


def test_echo_is_no_second_speaker(speakers):
    harness = DiarizerHarness(speakers)
    harness.speak(1, 1, 1, 0, 0, 0, 0)
    harness.speak(0, 0, 0, overlap=True)
    harness.finish()
    assert not any(segment.overlap for segment in harness.timeline.segments)


def test_live_state_is_bounded(speakers):
    harness = DiarizerHarness(speakers, max_record_count=RECENT_SEGMENTS + 10)
    harness.speak(*[0, 1, 2] * RECENT_SEGMENTS)
    table = harness.diarizer._table
    assert len(table.log.records) < 1.5 * RECENT_SEGMENTS and (len(table.speakers), table.windows) == (3, [])
    labels = [*map(harness.get_labels, range(3))]
    harness.finish()
    assert [*map(harness.get_labels, range(3))] == labels


def test_other_stream_removes_enrolled_voice(speakers):
    index = VoiceIndex([speakers.create_voice(0, "voice-1", "Mum")], speakers.models)
    kitchen, hall = DiarizerHarness(speakers, index), DiarizerHarness(speakers, index, first_id=301)
    hall.speak(*[0] * 4)
    kitchen.update_voices([])
    hall.speak(1, 1, 1)
    assert "Mum" not in hall.get_labels(0)


def test_forget_covers_unpublished_speech(speakers):
    harness = DiarizerHarness(speakers)
    harness.speak(*[0, 1] * 4)
    harness.speak(0, 0, 0, 1, publish=False)
    harness.update_voices([], dict.fromkeys(harness.get_labels(0)))
    harness.publish_segments()
    harness.finish()
    assert harness.get_labels(0) == {None} and harness.get_saved_ids() == harness.get_labels(1)


def test_join_covers_unpublished_speech(speakers):
    harness = DiarizerHarness(speakers, [mum := speakers.create_voice(0, "voice-1", "Mum")])
    harness.speak(0, 0, 0)
    harness.speak(1, 1, 1, publish=False)
    harness.update_voices([mum], dict.fromkeys(harness.get_saved_ids(), mum.id))
    harness.publish_segments()
    harness.speak(*[0, 1] * 4)
    harness.finish()
    assert harness.get_labels(1) == {"Mum"}


def test_live_speaker_follows_merge(speakers):
    harness = DiarizerHarness(speakers, [mum := speakers.create_voice(0, "voice-1", "Mum")])
    harness.speak(1, 1, 1, 0, 0, 0)
    diarizer, now = harness.diarizer, harness.scheduler.now
    diarizer.start_speech(now, speakers.embed(0))
    diarizer.add_window(Window(now, now + 15, 15, speakers.embed(0)))
    diarizer.add_window(Window(now + 15, now + 30, 15, speakers.embed(0)))
    table, current = diarizer._table, diarizer._live.current
    [target] = [speaker for speaker in table.speakers if speaker is not current.speaker]
    table.windows.remove(current)  # as when a segment covers it
    table.merge(current.speaker, target)
    table.update_centroids()
    harness.update_voices([replace(mum, name="Mother")])
    assert [event.speaker for event in harness.events if event.type == "speaker"][-1] == target.id
