"""Between a `SpeakerTable` and `recluster`: taking a snapshot, applying its result, and bounding the table."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamclust.core.types import Floats
from streamclust.core.voice import MAX_DISCOVERED_PER_STREAM
from streamclust.speakers.clustering.centroids import Block
from streamclust.speakers.clustering.reclustering import Reclustering, Snapshot
from streamclust.speakers.embedding import SECONDS, SpeakerModels, create_embeddings, get_seconds
from streamclust.speakers.online import SpeakerTable
from streamclust.speakers.records import SpeakerCluster, SpeechRecord
from streamclust.speakers.revisions import split_into_batches
from streamclust.speakers.scoring import score_embeddings

RECENT_SEGMENTS = 240  # that live reclustering can move: about six minutes of speech
MIN_SAVED_SECONDS = 5.0  # a speaker with less speech can't be recognised later, so it is not kept
_MAX_BLOCK_SEGMENTS = 2 * RECENT_SEGMENTS
_MAX_SUMMARY_SECONDS = 300.0  # older speech fades beyond this, so that a voice may drift


class SnapshotSource(NamedTuple):
    """The `records` and `speakers` that the rows and labels of `snapshot` stand for."""

    snapshot: Snapshot
    records: list[SpeechRecord]
    speakers: list[SpeakerCluster]


def limit_summary(embedding: Floats) -> Floats:
    """Return `embedding`, scaled down to at most `_MAX_SUMMARY_SECONDS`."""
    return embedding * np.float32(_MAX_SUMMARY_SECONDS / max(get_seconds(embedding), _MAX_SUMMARY_SECONDS))


def summarize_old_records(table: SpeakerTable, max_record_count: int) -> bool:
    """Add the records past `RECENT_SEGMENTS` to their speakers' summaries. Return whether any left the log."""
    records, recent_start = table.log.records, max(table.recent_start, len(table.log.records) - RECENT_SEGMENTS)
    speakers = set()
    for record in records[table.recent_start : recent_start]:
        if record.speaker and record.embedding is not None:
            record.speaker.summary += record.embedding
            record.embedding = record.embedding.astype(np.float16)
            speakers.add(record.speaker)
    for speaker in speakers:
        speaker.summary = limit_summary(speaker.summary)
    excess = max(0, len(records) - max_record_count)
    del records[:excess]
    table.recent_start = recent_start - excess
    return excess > 0


def build_block(records: Sequence[SpeechRecord]) -> Block:
    """Return the embeddings of consecutive `records`."""
    continues = [False, *(second.start <= first.end for first, second in pairwise(records))]
    return Block(np.array([record.embedding for record in records]), np.array(continues))


def take_snapshot(
    table: SpeakerTable,
    records: list[SpeechRecord],
    summaries: list[Floats],
    count_range: tuple[int, int],
    models: SpeakerModels,
) -> SnapshotSource:
    """Return the input of `recluster` for `records`. `summaries` hold each speaker's other speech."""
    speakers, speaking = [*table.speakers], {record.speaker for record in table.windows}
    # One more row stands for no speaker. It is pinned and empty, so no cluster can continue it.
    rows = np.array([*summaries, create_embeddings(1)[0]])
    is_unclustered = np.flatnonzero(table.centroids[:, SECONDS + models.primary] == 0)
    rows[is_unclustered] = table.centroids[is_unclustered]
    is_protected = [
        speaker in speaking or speaker.match is not None or table.is_permanent(speaker) or row.any()
        for speaker, row in zip(speakers, rows, strict=False)
    ]
    snapshot = Snapshot(
        [build_block(batch) for batch in split_into_batches(records, _MAX_BLOCK_SEGMENTS)],
        table.get_labels((record.speaker for record in records), len(speakers)),
        table.get_labels((record.first_speaker for record in records), len(speakers)),
        rows,
        np.array([*(speaker.is_pinned for speaker in speakers), True]),
        np.array([*is_protected, False]),
        count_range,
        np.array([*(speaker.id is not None for speaker in speakers), False]),
    )
    return SnapshotSource(snapshot, records, speakers)


def apply_reclustering(table: SpeakerTable, source: SnapshotSource, result: Reclustering) -> None:
    """Relabel the records, add the new speakers, and merge away those that no cluster continues."""
    old_labels, known_count = source.snapshot.labels, len(source.speakers)
    speakers: dict[int, SpeakerCluster] = {}
    for label in dict.fromkeys(result.labels.tolist()):
        # A provisional speaker may have been merged away since the snapshot.
        if label < known_count and source.speakers[label] in table.speakers:
            speakers[label] = source.speakers[label]
        elif label != known_count:
            table.speakers.append(speakers.setdefault(label, SpeakerCluster()))
    for record, label in zip(source.records, result.labels.tolist(), strict=True):
        if (speaker := speakers.get(label)) is not record.speaker and speaker:
            if record.speaker:
                record.speaker.is_modified = True
            record.speaker, speaker.is_modified, speaker.last_heard = speaker, True, max(speaker.last_heard, record.end)
    for label in sorted(set(old_labels.tolist()) - speakers.keys() - {known_count}):
        if source.speakers[label] in table.speakers and not source.snapshot.summaries[label].any():
            [(target, _)] = Counter(result.labels[old_labels == label].tolist()).most_common(1)
            table.merge(source.speakers[label], speakers[target])
    table.update_centroids()


def merge_similar_speakers(table: SpeakerTable) -> None:
    """Merge the most similar two speakers, if all their speech shows them to be one and an id can be retired."""
    is_permanent = np.array([table.is_permanent(speaker) for speaker in table.speakers])
    is_open = np.array([not speaker.is_pinned and speaker.summary.any() for speaker in table.speakers])
    if is_open.sum() < 2:
        return
    scores = np.triu(score_embeddings(table.centroids, table.centroids, table.criteria.merge), 1)
    scores *= np.outer(is_open, is_open) & ~np.outer(is_permanent, is_permanent)
    if scores.max() > 0:
        pair = np.unravel_index(scores.argmax(), scores.shape)
        source, target = sorted(pair, key=lambda index: (is_permanent[index], get_seconds(table.centroids[index])))
        table.merge(table.speakers[source], table.speakers[target])
        table.update_centroids()


def remove_absent_speakers(table: SpeakerTable) -> None:
    """Of the speakers with no recent records, keep the latest that have enough speech to be recognised."""
    recent = {record.speaker for record in table.get_recent_records()}
    absent = sorted((each for each in table.speakers if each not in recent), key=lambda each: -each.last_heard)
    kept = [each for each in absent if each.is_pinned or get_seconds(each.summary) >= MIN_SAVED_SECONDS]
    table.index.remove_unnamed(each.id for each in kept[MAX_DISCOVERED_PER_STREAM:] if each.id)
    if removed := set(absent).difference(kept[:MAX_DISCOVERED_PER_STREAM]):
        table.speakers = [speaker for speaker in table.speakers if speaker not in removed]
        table.update_centroids()
