"""Trains the condition GMMs and their projection together, to raise the right condition's posterior."""

import logging
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from streamclust.conditions.decoder import IS_SPEECH
from streamclust.conditions.network import DELAYS, FRAME_STRIDE
from streamclust.core.types import Floats, Ints
from streamclust.core.units import FRAMES_PER_TICK, TICKS_PER_SECOND
from streamclust.events import CONDITIONS
from streamclust.features.frontend import FEATURE_COUNT, compute_frames
from streamclust.gmm.model_file import ModelFile
from training.condition_hard_negatives import HardNegativeSampler
from training.condition_network import TrainableConditions
from training.condition_scenes import SCENE_SECONDS, make_scene
from training.condition_sources import SoundSampler
from training.corpus import Corpus

_log = logging.getLogger(__name__)
_SCENE_TICKS = SCENE_SECONDS * TICKS_PER_SECOND
_BATCH_SIZE, _CROP_TICKS = 24, 100
_LEARNING_RATE, _FINE_TUNING_RATE, _WEIGHT_DECAY, _WARM_UP_STEPS = 3e-3, 1e-3, 0.1, 100
_LABEL_SMOOTHING = 0.02
_INPUT_DROPOUT = 0.05


def train_conditions(corpus: Corpus, *, scenes: int, steps: int, seed: int) -> ModelFile:
    """Mix `scenes` scenes of 30 s, and run `steps` of gradient descent on crops of them.

    The last quarter of the scenes comes from `HardNegativeSampler`. Only the last fifth of the steps uses them, with
    an equal number of ordinary scenes.
    """
    plain, fine_steps = scenes - scenes // 4, steps // 5
    frames = np.empty((scenes, _SCENE_TICKS * FRAMES_PER_TICK // FRAME_STRIDE, FEATURE_COUNT), np.float16)
    labels = np.empty((scenes, _SCENE_TICKS), np.int64)
    for scene in range(scenes):
        sampler = (SoundSampler if scene < plain else HardNegativeSampler)(
            corpus, np.random.default_rng([seed, 1, scene])
        )
        samples, labels[scene] = make_scene(sampler)
        frames[scene] = compute_frames(samples)[FRAME_STRIDE - 1 :: FRAME_STRIDE]

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    sample = frames[: min(plain, 1000), ::25].reshape(-1, FEATURE_COUNT).astype(np.float32)
    centre, scale = sample.mean(axis=0), 1 / sample.std(axis=0)
    model = TrainableConditions()
    stages = (
        (slice(plain), steps - fine_steps, _LEARNING_RATE),
        (slice(scenes // 2, None), fine_steps, _FINE_TUNING_RATE),
    )
    for stage, (part, count, rate) in enumerate(stages):
        batches = _iter_batches(frames[part], labels[part], centre, scale, np.random.default_rng([seed, 2 + stage]))
        _run_optimizer(model, batches, count, rate)
    return model.to_file(centre, scale)


def _run_optimizer(
    model: TrainableConditions, batches: Iterator[tuple[Tensor, Tensor]], steps: int, rate: float
) -> None:
    """Train with Muon for the matrices and AdamW for the rest. `rate` warms up and then decays linearly to 0."""
    matrices = [layer.weight for layer in model.layers.values()]
    others = [value for name, value in model.named_parameters() if not name.endswith("weight")]
    optimizers = [
        torch.optim.Muon(matrices, lr=rate, weight_decay=_WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, lr=rate, weight_decay=0.01),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / _WARM_UP_STEPS, 1 - step / max(steps, 1))
        )
        for optimizer in optimizers
    ]
    losses = []
    for step in range(1, steps + 1):
        batch, targets = next(batches)
        with torch.autocast("cpu", torch.bfloat16):
            log_posteriors = model(batch)
        loss = _compute_loss(log_posteriors, targets)
        model.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        for part in (*optimizers, *schedules):
            part.step()
        losses.append(loss.item())
        if step % 500 == 0:
            _log.info("conditions: step %d of %d, loss %.3f", step, steps, np.mean(losses[-500:]))


def _iter_batches(
    frames: Floats, labels: Ints, centre: Floats, scale: Floats, rng: np.random.Generator
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield standardised crops with input dropout, and their labels at `DELAYS` before each tick."""
    by_tick = torch.from_numpy(frames).unflatten(1, (labels.shape[1], -1))
    while True:
        scenes = rng.integers(len(frames), size=_BATCH_SIZE)
        # Some pieces start with their scene, as a stream does.
        starts = rng.integers(-_CROP_TICKS // 3, labels.shape[1] - _CROP_TICKS + 1, _BATCH_SIZE).clip(0)
        kept = torch.from_numpy(scale * (rng.random((_BATCH_SIZE, FEATURE_COUNT)) > _INPUT_DROPOUT))
        crops = [by_tick[scene, start : start + _CROP_TICKS] for scene, start in zip(scenes, starts, strict=True)]
        batch = torch.stack([crop.transpose(0, 1) for crop in crops], dim=2).float()
        ticks = (np.arange(_CROP_TICKS)[:, None, None] + starts[:, None] - DELAYS).clip(0)
        yield batch.sub_(torch.from_numpy(centre)).mul_(kept), torch.from_numpy(labels[scenes[:, None], ticks])


def _compute_loss(log_posteriors: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy of the six conditions plus that of speech against non-speech."""
    smoothed_targets = (torch.eye(len(CONDITIONS)) * (1 - _LABEL_SMOOTHING) + _LABEL_SMOOTHING / len(CONDITIONS))[
        targets
    ]
    sides = torch.from_numpy(np.c_[IS_SPEECH, ~IS_SPEECH]).float()
    agreement = (smoothed_targets * log_posteriors).sum() + (
        smoothed_targets @ sides * (log_posteriors.exp() @ sides).log()
    ).sum()
    return -agreement / targets.numel()
