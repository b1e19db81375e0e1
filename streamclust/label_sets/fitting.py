"""Fitting a label set to the features of clips."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from streamclust.core.types import Floats
from streamclust.features.config import MfccConfig
from streamclust.gmm.em import FitResult, fit_gmm
from streamclust.label_sets.clip_features import RESOLUTION, VALUES, FeatureChunk
from streamclust.label_sets.datasets.clips import Clip
from streamclust.label_sets.model import DEFAULT_MARGINS, SHRINKAGE, LabelSet

# The constants were chosen by cross-validation on the training clips of ESC-10 and on women's and men's speech.
_MIN_DIMENSIONS = 12
# The shrinkage of the pooled covariance towards its diagonal.
_SHARED_SHRINKAGE = 0.25
# Variances are inflated, because a class's few recordings underestimate them.
_VARIANCE_FLOOR, _ADDED_VARIANCE = 0.3, 0.3
_TICKS_PER_GAUSSIAN = 10
# Audio below `_ROOM_DB` is silence, unless a class has examples within `_QUIET_MARGIN_DB` of that level.
_ROOM_DB, _QUIET_MARGIN_DB = -48, 10


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """Training options. `gaussians` is the component count for each label, and `iterations` the limit of EM."""

    features: MfccConfig
    gaussians: int
    iterations: int
    seed: int


def group_by_label(clips: Iterable[Clip]) -> dict[str, list[FeatureChunk]]:
    """Return the feature chunks of each label, in alphabetical order of the labels."""
    classes = defaultdict[str, list[FeatureChunk]](list)
    for clip in clips:
        classes[clip.example.label] += clip.chunks
    return dict(sorted(classes.items(), key=lambda item: item[0].casefold()))


def fit_label_set(clips: Iterable[Clip], config: TrainingConfig) -> tuple[LabelSet, dict[str, FitResult]]:
    """Return a label set without an outlier `limit`, and each label's EM result. All labels have equal weight."""
    classes = group_by_label(clips)
    means, covariances = map(np.array, zip(*map(_compute_moments, classes.values()), strict=True))
    shared = covariances.mean(axis=0) + np.diag(RESOLUTION**2)
    centre, axes = means.mean(axis=0).astype(np.float32), _compute_lda_axes(means, shared)

    fits, mixtures, typical = {}, {}, []
    for label, chunks in classes.items():
        points = np.concatenate([(chunk.rows - centre) @ axes for chunk in chunks])
        fits[label] = fit_gmm(
            points,
            components=max(1, min(config.gaussians, len(points) // _TICKS_PER_GAUSSIAN)),
            iterations=config.iterations,
            variance_floor=_VARIANCE_FLOOR,
            seed=config.seed,
        )
        mixtures[label] = replace(fits[label].gmm, variances=fits[label].gmm.variances + _ADDED_VARIANCE)
        typical.append(mixtures[label].compute_log_likelihoods(points).mean())

    floor = np.diag(0.1 * np.diag(shared) + RESOLUTION**2)
    precisions = [np.linalg.inv(_shrink_covariance(covariance + floor, SHRINKAGE)) for covariance in covariances]
    quiet = [np.percentile([chunk.peak_db for chunk in chunks], 10) for chunks in classes.values()]
    label_set = LabelSet(
        name="",
        features=config.features,
        mixtures=mixtures,
        centre=centre,
        axes=axes,
        typical=np.array(typical),
        means=means.astype(np.float32),
        precisions=np.array(precisions, np.float32),
        quietest_db=np.minimum(np.array(quiet) - _QUIET_MARGIN_DB, _ROOM_DB),
        margins=np.tile(DEFAULT_MARGINS, (len(classes), 1)),
        limit=float(np.finfo(np.float32).max),
    )
    return label_set, fits


def _compute_moments(chunks: list[FeatureChunk]) -> tuple[Floats, Floats]:
    count, total, products = 0, np.zeros(VALUES), np.zeros((VALUES, VALUES))
    for chunk in chunks:
        rows = chunk.rows.astype(np.float64)
        count, total, products = count + len(rows), total + rows.sum(axis=0), products + rows.T @ rows
    return total / count, products / count - np.outer(total, total) / count**2


def _shrink_covariance(covariance: Floats, shrinkage: float) -> Floats:
    return (1 - shrinkage) * covariance + shrinkage * np.diag(np.diag(covariance))


def _compute_lda_axes(means: Floats, within: Floats) -> Floats:
    """Return axes with unit within-class variance: the discriminant ones first, then those of highest variance."""
    scales = np.diag(within) ** -0.5
    variances, directions = np.linalg.eigh(_shrink_covariance(within, _SHARED_SHRINKAGE) * np.outer(scales, scales))
    whitening = scales[:, None] * directions / np.sqrt(variances)
    between = np.cov((means @ whitening).T) + np.diag(0.01 * variances / variances.max())
    dimensions = max(_MIN_DIMENSIONS, min(len(means) + 2, VALUES // 2))
    return (whitening @ np.linalg.eigh(between)[1][:, ::-1][:, :dimensions]).astype(np.float32)
