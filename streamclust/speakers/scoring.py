"""Comparing embeddings by a duration-corrected cosine, under the best model that both have.

The cosine between two embeddings of one voice falls with their durations t, by the reliability
`sqrt(t1 / (t1 + noise_seconds) * t2 / (t2 + noise_seconds))`. A score is `cosine - threshold * reliability`, so a
positive score means one person, however short the speech is.
"""

from typing import NamedTuple

import numpy as np

from streamclust.core.types import Floats, Ints
from streamclust.kernels import kernel
from streamclust.kernels.simd import LANES, load, reduce_sum, splat
from streamclust.speakers.embedding import GMM, NAME_OFFSET, NARROWBAND, NETWORK, OFFSETS, PRETRAINED, SECONDS
from streamclust.speakers.parameters import SpeakerParameters

INCOMPARABLE = -1.0  # the score of two embeddings that share no model
_NETWORK_START, _PRETRAINED_START = OFFSETS[NETWORK], OFFSETS[PRETRAINED]
# A criterion is one array, which is the cheapest argument for a kernel. It starts with a threshold for each model.
_NOISE_SECONDS, _GMM_WEIGHT, _NARROWBAND_COSINE, _IMBALANCE_BONUS, _IS_SECOND_STORED = 3, 6, 7, 8, 9


class Criteria(NamedTuple):
    """The arguments of `score_embeddings` for each kind of decision."""

    merge: Floats  # two clusters of one stream
    assign: Floats  # a window or segment, and a recent speaker
    name: Floats  # a cluster and a stored voice
    agree: Floats  # a window or segment, and the voice that its cluster is named as
    mismatch: Floats  # an enrollment, and the voice that it is added to


def build_criteria(parameters: SpeakerParameters) -> Criteria:
    """Return the criteria that `parameters` define."""
    embedders = parameters.builtin, parameters.builtin, parameters.pretrained
    merge = np.array([embedder.merge_threshold for embedder in embedders])
    name = np.array([embedder.name_threshold for embedder in embedders])
    cluster_noise, noise = [parameters.cluster_noise_seconds] * 3, [parameters.noise_seconds] * 3
    shared = parameters.gmm_weight, parameters.narrowband_cosine
    return Criteria(
        np.array([*merge, *cluster_noise, *shared, parameters.imbalance_bonus, False]),
        np.array([*(merge - parameters.assignment_margin), *noise, *shared, 0, False]),
        np.array([*name, *noise, *shared, 0, True]),
        np.array([*(name - parameters.agreement_margin), *noise, *shared, 0, True]),
        np.array([*[parameters.mismatch_threshold] * 3, *noise, parameters.gmm_weight, 0, 0, False]),
    )


@kernel
def compute_dot(first: Floats, i: int, second: Floats, j: int, start: int, end: int) -> float:
    """Return the dot product of two rows over the columns from `start` to `end`, a multiple of `LANES` apart."""
    products = splat(0)
    for column in range(start, end, LANES):
        products += load(first, (i, column)) * load(second, (j, column))
    return float(reduce_sum(products))


@kernel
def _compute_inverse_norms(rows: Floats) -> Floats:
    inverses = np.zeros((len(rows), 3))
    for row in range(len(rows)):
        for model, start, end in (
            (GMM, 0, _NETWORK_START),
            (NETWORK, _NETWORK_START, _PRETRAINED_START),
            (PRETRAINED, _PRETRAINED_START, SECONDS),
        ):
            if rows[row, SECONDS + model] > 0:
                inverses[row, model] = 1 / np.sqrt(compute_dot(rows, row, rows, row, start, end) + 1e-20)
    return inverses


@kernel
def score_embeddings(first: Floats, second: Floats, criterion: Floats) -> Floats:
    """Return the `(len(first), len(second))` scores under one of `Criteria`."""
    scores = np.empty((len(first), len(second)))
    first_inverses, second_inverses = _compute_inverse_norms(first), _compute_inverse_norms(second)
    for i in range(len(first)):
        for j in range(len(second)):
            gmm_scale = first_inverses[i, GMM] * second_inverses[j, GMM]
            network_scale = first_inverses[i, NETWORK] * second_inverses[j, NETWORK]
            pretrained_scale = first_inverses[i, PRETRAINED] * second_inverses[j, PRETRAINED]
            if pretrained_scale > 0:
                model = PRETRAINED
                cosine = pretrained_scale * compute_dot(first, i, second, j, _PRETRAINED_START, SECONDS)
            elif gmm_scale > 0 or network_scale > 0:
                model = NETWORK if network_scale > 0 else GMM
                weight = 1.0 if model == GMM else criterion[_GMM_WEIGHT] * (gmm_scale > 0)
                cosine = weight * gmm_scale * compute_dot(first, i, second, j, 0, _NETWORK_START)
                cosine += (
                    (1 - weight) * network_scale * compute_dot(first, i, second, j, _NETWORK_START, _PRETRAINED_START)
                )
            else:
                scores[i, j] = INCOMPARABLE
                continue
            one, other, noise = first[i, SECONDS + model], second[j, SECONDS + model], criterion[_NOISE_SECONDS + model]
            threshold = criterion[model] - criterion[_IMBALANCE_BONUS] * abs(one - other) / (one + other)
            narrow = first[i, NARROWBAND] / (first[i, SECONDS + GMM] + 1e-6)
            other_narrow = second[j, NARROWBAND] / (second[j, SECONDS + GMM] + 1e-6)
            if criterion[_IS_SECOND_STORED]:  # its bandwidth is not stored, and assuming the same one is safe
                other_narrow = narrow
                threshold += second[j, NAME_OFFSET] * (model != PRETRAINED)
            common = criterion[_NARROWBAND_COSINE] * (min(narrow, other_narrow) - abs(narrow - other_narrow))
            threshold += common * (1 - criterion[model])
            scores[i, j] = cosine - threshold * np.sqrt(one / (one + noise) * other / (other + noise))
    return scores


@kernel
def sum_by_label(rows: Floats, labels: Ints, count: int) -> Floats:
    """Return the sum of the `rows` of each label below `count`. Negative `labels` are skipped."""
    sums = np.zeros((count, rows.shape[1]), np.float32)
    for row in range(len(rows)):
        if labels[row] >= 0:
            source, target = rows[row], sums[labels[row]]
            for column in range(len(source)):
                target[column] += source[column]
    return sums
