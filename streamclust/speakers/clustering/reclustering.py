"""Reclustering as a pure function: a snapshot of embeddings and speakers in, new labels out.

Live reclustering gives it the recent speech, and the offline pass a whole recording.
"""

from typing import NamedTuple

import numpy as np

from streamclust.clustering.ids import match_clusters
from streamclust.core.types import Bools, Floats, Ints
from streamclust.speakers.clustering.centroids import Block, cluster_embeddings, cluster_to_count, label_block
from streamclust.speakers.embedding import SECONDS, SpeakerModels
from streamclust.speakers.scoring import Criteria, score_embeddings


class Snapshot(NamedTuple):
    """`blocks` hold embeddings in time order. `labels` index their speakers, and `first_labels` those under
    which they were first published.

    For each speaker, `summaries` holds its speech outside the blocks, `is_pinned` whether only similarity to that may
    add to it, and `is_protected` whether it may be smaller than `min_speaker_seconds`. `count_range` is the minimum
    and maximum number of speakers.
    """

    blocks: list[Block]
    labels: Ints
    first_labels: Ints
    summaries: Floats
    is_pinned: Bools
    is_protected: Bools
    count_range: tuple[int, int]
    is_confirmed: Bools


class Reclustering(NamedTuple):
    """New `labels`; those past the snapshot's speakers are new. `is_forced` if `count_range` overruled the evidence."""

    labels: Ints
    is_forced: bool


def recluster(snapshot: Snapshot, models: SpeakerModels, criteria: Criteria) -> Reclustering:
    """Cluster the embeddings, match the clusters to the known speakers, and resegment."""
    centroids = cluster_embeddings(snapshot.blocks, models, criteria)
    if not len(centroids):
        return Reclustering(snapshot.labels, False)
    speakers = _match_speakers(snapshot, centroids, models, criteria)
    seconds = centroids[:, SECONDS + models.primary]
    is_kept = seconds >= min(models.parameters.min_speaker_seconds, seconds.max())
    is_kept |= np.isin(speakers, np.flatnonzero(snapshot.is_protected))
    # A new speaker must differ by a margin from every larger cluster, or ids would come and go at the threshold.
    scores = score_embeddings(centroids, centroids, criteria.merge)
    margins = models.embedder_parameters.split_margin / seconds[:, None]
    is_similar = ((scores > -margins) & (seconds > seconds[:, None])).any(axis=1)
    is_kept &= ~(is_similar & ~np.isin(speakers, np.flatnonzero(snapshot.is_confirmed)))
    centroids, speakers = centroids[is_kept], speakers[is_kept]

    count = len(set(speakers.tolist()))
    required_count = min(max(count, snapshot.count_range[0]), snapshot.count_range[1])
    if is_forced := required_count != count:
        centroids = cluster_to_count(snapshot.blocks, required_count, models, criteria)
        speakers = _match_speakers(snapshot._replace(summaries=0 * snapshot.summaries), centroids, models, criteria)

    # Speakers that were found while the primary model was overloaded have no cluster, and compete by their summaries.
    unclustered = np.flatnonzero(
        (snapshot.summaries[:, SECONDS + models.primary] == 0) & snapshot.summaries.any(axis=1)
    )
    centroids, speakers = np.vstack([centroids, snapshot.summaries[unclustered]]), np.r_[speakers, unclustered]
    return Reclustering(speakers[_label_blocks(snapshot, centroids, models, criteria)], is_forced)


def _label_blocks(snapshot: Snapshot, centroids: Floats, models: SpeakerModels, criteria: Criteria) -> Ints:
    return np.concatenate([label_block(block, centroids, models, criteria) for block in snapshot.blocks])


def _match_speakers(snapshot: Snapshot, centroids: Floats, models: SpeakerModels, criteria: Criteria) -> Ints:
    """Return each centroid's speaker: the one whose summary it matches, or shares most speech with, or a new one."""
    scores = score_embeddings(centroids, snapshot.summaries, criteria.merge)
    speakers = np.where(scores.max(axis=1) > 0, scores.argmax(axis=1), -1)
    clusters = _label_blocks(snapshot, centroids, models, criteria)
    is_taken = snapshot.is_pinned.copy()
    is_taken[speakers[speakers >= 0]] = True
    # The first labels count most, so that after a split is undone the id that subscribers knew longest survives.
    labels, clusters = np.r_[snapshot.first_labels, snapshot.labels], np.r_[clusters, clusters]
    is_open = (speakers[clusters] < 0) & ~is_taken[labels]
    if is_open.any():
        seconds = np.concatenate([block.embeddings[:, SECONDS:].max(axis=1) for block in snapshot.blocks])
        for cluster, speaker in match_clusters(
            labels[is_open], clusters[is_open], np.r_[seconds, seconds / 10][is_open]
        ).items():
            speakers[cluster] = speaker
    speakers[speakers < 0] = len(snapshot.summaries) + np.arange(np.sum(speakers < 0))
    return speakers
