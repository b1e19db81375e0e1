"""Training a label set, and evaluating it by cross-validation."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamclust.core.errors import StreamclustError
from streamclust.core.parallel import parallel_map
from streamclust.core.types import Floats
from streamclust.gmm.em import FitResult
from streamclust.label_sets.datasets.clips import Clip
from streamclust.label_sets.datasets.examples import Example
from streamclust.label_sets.fitting import TrainingConfig, fit_label_set
from streamclust.label_sets.model import DEFAULT_MARGINS, LabelSet, Match

FOLDS = 5
# The outlier limit is a scaled quantile of the held-out scores. Its lower bound is higher for few held-out chunks.
_LIMIT_QUANTILE, _LIMIT_SCALE = 0.98, 1.15
_MIN_LIMIT, _PRIOR_LIMIT, _PRIOR_COUNT = 18.0, 40.0, 5
# A class's margins against the background's speech, music and noise are a quantile of its held-out deficits, plus an
# offset, clipped. With few held-out chunks they stay near `DEFAULT_MARGINS`.
_MARGIN_QUANTILE, _MARGIN_OFFSET = 0.95, 1.0
_MIN_MARGINS, _MAX_MARGIN = (3.0, 2.0, 0.0), 20.0
# With more classes, a noise is more likely to be one of them. So each class beyond two widens the noise margin.
_MARGINS_PER_CLASS, _MAX_EXTRA_CLASSES = np.array([0, 0, 1.0]), 8

Trial = tuple[str, list[Match]]


@dataclass(frozen=True)
class ConfusionMatrix:
    """The count of each (true label, predicted label or None) pair."""

    counts: Counter[tuple[str, str | None]]

    @classmethod
    def from_trials(cls, trials: Iterable[Trial], label_set: LabelSet) -> "ConfusionMatrix":
        """Return the counts of the labels that `label_set` selects for `trials`."""
        return cls(Counter((truth, label_set.select_label(matches)) for truth, matches in trials))

    @property
    def correct_count(self) -> int:
        """The number of correctly labelled examples."""
        return sum(count for (truth, predicted), count in self.counts.items() if truth == predicted)

    @property
    def percent(self) -> float:
        """The accuracy. An example that got no label counts as wrong."""
        return 100 * self.correct_count / self.counts.total()


@dataclass(frozen=True)
class TrainingResult:
    """The label set trained on all clips, each label's EM result, and the cross-validation result."""

    label_set: LabelSet
    fits: dict[str, FitResult]
    held_out: ConfusionMatrix


def train(
    clips: Sequence[Clip], config: TrainingConfig, progress: Callable[[float], None] = lambda fraction: None
) -> TrainingResult:
    """Train on all `clips`, and cross-validate over `FOLDS` folds to measure accuracy and calibrate rejection."""
    require_two_labels(clip.example for clip in clips)
    folds = assign_folds([clip.example for clip in clips], config.seed)

    def evaluate_fold(fold: int) -> list[Trial]:
        train_clips = [clip for clip, index in zip(clips, folds, strict=True) if index != fold]
        labels = {clip.example.label for clip in train_clips}
        test_clips = [c for c, index in zip(clips, folds, strict=True) if index == fold and c.example.label in labels]
        return _score_clips(fit_label_set(train_clips, config)[0], test_clips) if test_clips and len(labels) > 1 else []

    label_set, fits = fit_label_set(clips, config)
    trials: list[Trial] = []
    for step, results in enumerate(parallel_map(evaluate_fold, range(FOLDS)), 2):
        trials += results
        progress(step / (FOLDS + 1))
    margins = np.array([_estimate_margins(trials, label) for label in label_set.labels])
    margins += _MARGINS_PER_CLASS * min(len(margins) - 2, _MAX_EXTRA_CLASSES)
    label_set = replace(label_set, limit=_estimate_limit(trials), margins=margins)
    return TrainingResult(label_set, fits, ConfusionMatrix.from_trials(trials, label_set))


def evaluate(label_set: LabelSet, clips: Iterable[Clip]) -> ConfusionMatrix:
    """Return the confusion matrix of `label_set` on `clips`."""
    spellings = {label.casefold(): label for label in label_set.labels}
    trials = [(spellings.get(truth.casefold(), truth), matches) for truth, matches in _score_clips(label_set, clips)]
    return ConfusionMatrix.from_trials(trials, label_set)


def require_two_labels(examples: Iterable[Example]) -> None:
    """Raise unless `examples` have at least two different labels."""
    labels = {example.label for example in examples}
    if len(labels) < 2:
        found = f"only the label {labels.pop()!r} has" if labels else "no label has"
        raise StreamclustError(f"{found} any sound, and training needs two; add examples of another, such as 'other'")


def assign_folds(examples: Sequence[Example], seed: int) -> list[int]:
    """Return each example's fold, stratified by label. A file, or a group of files, lies in one fold."""
    groups = {example.path: example.group for example in examples if example.group}
    units = [groups.get(example.path, example.path) for example in examples]
    labels = defaultdict(set)
    for unit, example in zip(units, examples, strict=True):
        labels[unit].add(example.label.casefold())
    random_keys = dict(zip(labels, np.random.default_rng(seed).random(len(labels)), strict=True))
    ordered_units = sorted(labels, key=lambda unit: (sorted(labels[unit]), random_keys[unit]))
    folds = {unit: index % FOLDS for index, unit in enumerate(ordered_units)}
    return [folds[unit] for unit in units]


def _score_clips(label_set: LabelSet, clips: Iterable[Clip]) -> list[Trial]:
    return [(clip.example.label, [label_set.match(chunk) for chunk in clip.chunks]) for clip in clips]


def _estimate_margins(trials: list[Trial], label: str) -> Floats:
    deficits = [m.background_deficits for truth, matches in trials for m in matches if m.label == truth == label]
    quantiles = np.quantile(deficits or [DEFAULT_MARGINS], _MARGIN_QUANTILE, axis=0) + _MARGIN_OFFSET
    measured = np.clip(quantiles, _MIN_MARGINS, _MAX_MARGIN)
    return np.asarray(np.average([measured, DEFAULT_MARGINS], axis=0, weights=[len(deficits), _PRIOR_COUNT]))


def _estimate_limit(trials: list[Trial]) -> float:
    genuine = [m.outlier_score for truth, matches in trials for m in matches if m.label == truth]
    genuine = [score for score in genuine if score < np.inf]
    floor = _MIN_LIMIT + _PRIOR_LIMIT * _PRIOR_COUNT / (len(genuine) + _PRIOR_COUNT)
    return max(floor, _LIMIT_SCALE * float(np.quantile(genuine or [0], _LIMIT_QUANTILE)))
