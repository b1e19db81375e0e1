"""Embeddings in, speakers' centroids out: PCA and mean shift propose clusters, and similar centroids merge."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamclust.clustering.meanshift import mean_shift
from streamclust.clustering.pca import project_on_leading_axes
from streamclust.core.types import Bools, Floats, Ints
from streamclust.kernels import kernel
from streamclust.speakers.embedding import COLUMNS, GMM, NETWORK, PRETRAINED, SECONDS, SpeakerModels, normalize
from streamclust.speakers.resegmentation import resegment
from streamclust.speakers.scoring import Criteria, score_embeddings, sum_by_label

ANY_COUNT = (1, 1 << 30)
_REFINEMENT_COUNT = 2


class Block(NamedTuple):
    """Consecutive `embeddings`. `continues` marks those that follow the previous one without a pause."""

    embeddings: Floats
    continues: Bools


def cluster_embeddings(blocks: Sequence[Block], models: SpeakerModels, criteria: Criteria) -> Floats:
    """Return the centroids of the speakers in `blocks`, as sums. Clusters may be of any size.

    Mean shift is quadratic, so it runs on each block alone; time is then linear in the number of blocks.
    """
    proposals = [_merge_centroids(_propose_centroids(block, models, criteria), criteria.merge) for block in blocks]
    centroids = _merge_centroids(np.concatenate(proposals), criteria.merge)
    for _ in range(_REFINEMENT_COUNT):
        centroids = _merge_centroids(_refine_centroids(blocks, centroids, models, criteria), criteria.merge)
    return centroids


def label_block(block: Block, centroids: Floats, models: SpeakerModels, criteria: Criteria) -> Ints:
    """Return the index in `centroids` of each embedding of `block`."""
    rows = block.embeddings.astype(np.float32, copy=False)
    return resegment(rows, block.continues, centroids, criteria.assign, models.parameters)[0]


def _refine_centroids(blocks: Sequence[Block], centroids: Floats, models: SpeakerModels, criteria: Criteria) -> Floats:
    """Resegment, and return the sums that are not empty. Two clusters that alternate within turns grow alike."""
    sums = np.zeros_like(centroids)
    for block in blocks if len(centroids) else ():
        labels = label_block(block, centroids, models, criteria)
        sums += sum_by_label(block.embeddings.astype(np.float32, copy=False), labels, len(centroids))
    return sums[sums[:, SECONDS + models.primary] > 0]


def cluster_to_count(blocks: Sequence[Block], count: int, models: SpeakerModels, criteria: Criteria) -> Floats:
    """Return `count` centroids, or one for each embedding if there are fewer.

    Ward's criterion picks the merges. It absorbs small clusters first, so an outlier cannot take a speaker's place.
    """
    centroids = np.concatenate([_propose_centroids(block, models, criteria) for block in blocks])
    if np.sum(centroids[:, SECONDS + models.primary] >= models.parameters.min_speaker_seconds) < count:
        stride = len(blocks)
        centroids = np.concatenate([_select_usable(block, models)[::stride] for block in blocks])
    while len(centroids) > count:
        points, seconds = _to_points(centroids, models), centroids[:, SECONDS + models.primary]
        costs = (1 - points @ points.T) / (1 / seconds + 1 / seconds[:, None])
        np.fill_diagonal(costs, np.inf)
        kept, removed = np.unravel_index(costs.argmin(), costs.shape)
        centroids[kept] += centroids[removed]
        centroids = np.delete(centroids, removed, axis=0)
    refined = _refine_centroids(blocks, centroids, models, criteria)
    return refined if len(refined) == len(centroids) else centroids


def _select_usable(block: Block, models: SpeakerModels) -> Floats:
    """Return, as float32, the rows that the primary model has embedded."""
    return block.embeddings[block.embeddings[:, SECONDS + models.primary] > 0].astype(np.float32, copy=False)


def _to_points(rows: Floats, models: SpeakerModels) -> Floats:
    """Return unit vectors whose dot products are the primary model's cosines."""
    if models.primary == PRETRAINED:
        return normalize(rows[:, COLUMNS[PRETRAINED]])
    weight = models.parameters.gmm_weight
    parts = normalize(rows[:, COLUMNS[GMM]]) * weight**0.5, normalize(rows[:, COLUMNS[NETWORK]]) * (1 - weight) ** 0.5
    return np.concatenate(parts, axis=1)


def _propose_centroids(block: Block, models: SpeakerModels, criteria: Criteria) -> Floats:
    rows = _select_usable(block, models)
    if len(rows) < 2:
        return rows
    points = _to_points(rows, models)
    projected = project_on_leading_axes(points, models.parameters.pca_dimensions)
    labels: Ints = mean_shift(projected, bandwidth=models.embedder_parameters.bandwidth, variable=False).labels
    # With more speakers than axes, some coincide. So a cluster is halved along its own axis while the halves differ.
    pending, centroids = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)], []
    while pending:
        members = pending.pop()
        if len(members) == 1:
            centroids.append(rows[members[0]])
            continue
        sides = (project_on_leading_axes(points[members], 1)[:, 0] > 0).astype(np.int64)
        halves = sum_by_label(rows[members], sides, 2)
        # Two halves of a crowd are alike, since each averages many voices. Its single embeddings are not.
        sample = rows[members[:: 1 + len(members) // 16]]
        pair_scores = score_embeddings(sample, sample, criteria.assign)
        is_crowd = pair_scores.sum() < pair_scores.trace()
        if 0 < sides.sum() < len(sides) and (
            is_crowd or score_embeddings(halves[:1], halves[1:], criteria.assign).item() < 0
        ):
            pending += members[sides == 0], members[sides == 1]
        else:
            centroids.append(halves[0] + halves[1])
    return np.array(centroids)


@kernel
def _merge_centroids(centroids: Floats, criterion: Floats) -> Floats:
    """Merge the best-scoring pair of `centroids` for as long as its score is positive."""
    sums, count = centroids.copy(), len(centroids)
    scores = score_embeddings(sums, sums, criterion)
    while True:
        best_score, kept, removed = 0.0, -1, -1
        for i in range(count):
            for j in range(i + 1, count):
                if scores[i, j] > best_score:
                    best_score, kept, removed = scores[i, j], i, j
        if kept < 0:
            return sums[:count]
        count -= 1
        for column in range(sums.shape[1]):
            sums[kept, column] += sums[removed, column]
            sums[removed, column] = sums[count, column]
        for changed in (kept, removed):
            row = score_embeddings(sums[changed : changed + 1], sums[:count], criterion)
            for other in range(count):
                scores[changed, other] = scores[other, changed] = row[0, other]
