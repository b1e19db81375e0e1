import numpy as np
import pytest

from streamclust.clustering.ids import match_clusters
from streamclust.speakers.clustering.centroids import ANY_COUNT
from streamclust.speakers.clustering.reclustering import recluster
from streamclust.speakers.clustering.snapshots import take_snapshot
from streamclust.speakers.embedding import create_embeddings
from streamclust.speakers.online import SpeakerTable
from streamclust.speakers.recognition.voice_index import VoiceIndex
from streamclust.speakers.records import SpeakerCluster, SpeechRecord
from streamclust.speakers.segmentation import split_speech
from streamclust.speakers.tick_embeddings import WEIGHT
from tests.support.speakers import SyntheticSpeakers


def compute_labels(truth, labels, similarity=0.0, count_range=ANY_COUNT):
    speakers = SyntheticSpeakers(similarity)
    table = SpeakerTable(speakers.models, VoiceIndex([], speakers.models), str, count_range[1])
    table.speakers = [SpeakerCluster(f"voice-{label}") for label in range(max(labels) + 1)]
    table.log.records = [
        SpeechRecord(3 * index, 3 * index + 2.5, speakers.embed(person), table.speakers[label])
        for index, (person, label) in enumerate(zip(truth, labels, strict=True))
    ]
    table.update_centroids()
    summaries = [*create_embeddings(len(table.speakers))]
    source = take_snapshot(table, table.log.records, summaries, count_range, speakers.models)
    return recluster(source.snapshot, speakers.models, table.criteria).labels


def is_same_partition(first, second):
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


@pytest.mark.parametrize("speaker_count", [1, 2, 12])
@pytest.mark.parametrize("labels", [[0] * 96, range(96)], ids=["together", "apart"])
def test_speakers_found_from_any_labels(speaker_count, labels):
    truth = np.arange(96) % speaker_count
    assert is_same_partition(compute_labels(truth, labels), truth)


def test_similar_voices_are_split():
    truth = np.arange(40) % 2
    assert is_same_partition(compute_labels(truth, [0] * 40, similarity=0.5), truth)


def test_count_range_splits_and_merges():
    two, four = np.arange(40) % 2, np.arange(40) % 4
    assert is_same_partition(compute_labels(two, two, similarity=0.85, count_range=(2, 2)), two)
    assert len(set(compute_labels(four, four, count_range=(1, 3)))) == 3
    assert is_same_partition(compute_labels(four, four, count_range=(2, 6)), four)


def test_larger_part_keeps_id():
    old, new = np.array([0, 0, 0, 1, 2, 2]), np.array([3, 4, 4, 5, 5, 5])
    assert match_clusters(old, new, np.ones(6)) == {4: 0, 5: 2}


def create_tick_rows(person, tick_count):
    rows = np.random.default_rng([person, tick_count]).normal(0, 2, (tick_count, WEIGHT + 2)).astype(np.float32)
    rows += np.random.default_rng(person).normal(size=WEIGHT + 2)
    rows[:, WEIGHT] = 1
    return rows


@pytest.mark.parametrize("tick_counts", [(17, 20), (24, 6)])
def test_speech_is_split_at_speaker_change(tick_counts):
    rows = np.concatenate([create_tick_rows(person, count) for person, count in enumerate(tick_counts, 1)])
    assert list(split_speech(rows, 25, 15)) == [tick_counts[0], len(rows)]


def test_weightless_speech_is_split():
    ends = list(split_speech(np.zeros((100, WEIGHT + 2), np.float32), 25, 15))
    assert ends[-1] == 100 and all(0 < length <= 25 for length in np.diff([0, *ends]))
