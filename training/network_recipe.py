"""Trains the built-in embedder to discriminate speakers across rooms, noise, channels and pitch shifts."""

import logging
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from streamclust.core.types import Floats
from streamclust.features.frontend import MFCC_CONFIG
from streamclust.gmm.model_file import ModelFile
from streamclust.speakers.embedders import network
from streamclust.speakers.embedders.network import (
    CHANNELS,
    DIMENSIONS,
    HOP,
    INPUT_CUES,
    LAST_WIDTH,
    ORDERS,
    PADDING,
    PATCH,
    POSITIONS,
    TAPS,
    WIDTH,
)
from training.augment import Augmenter
from training.corpus import Corpus, is_held_out
from training.crops import BASIS, CropSampler
from training.losses import compute_margin_loss
from training.renderings import DRY_INDEX, ChannelSimulator, Renderings, render_voices

_log = logging.getLogger(__name__)
_CEPSTRUM_STD_DB, _DELTA_STD_DB = 8, 4
_VOICES_PER_BATCH = 96
_COHORT_SIZE, _COHORT_FRAMES = 1000, 120
_LEARNING_RATE, _WEIGHT_DECAY, _WARM_UP_STEPS, _DECAY_FRACTION = 3e-3, 0.1, 50, 0.7
# The scale and the margin of the loss, over all voices and within a batch.
_SCALE, _MARGIN, _BATCH_SCALE, _BATCH_MARGIN = 24.0, 0.15, 10.0, 0.1


class _Layer(nn.Module):
    """An affine layer with batch normalisation."""

    def __init__(self, inputs: int, outputs: int, *, scaled: bool = True) -> None:
        super().__init__()
        self.linear, self.norm = (
            nn.Linear(inputs, outputs, bias=False),
            nn.BatchNorm2d(outputs, momentum=0.02, affine=scaled),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.linear(x)[..., None, None]).flatten(1)

    def convolve(self, x: Tensor, stride: int, padding: int) -> Tensor:
        """Convolve `(rows, channels, 1, positions)` along its last axis, with the linear weights as the kernel."""
        kernels = self.linear.weight.unflatten(1, (1, -1, x.shape[1])).permute(0, 3, 1, 2)
        return self.norm(functional.conv2d(x, kernels, stride=(1, stride), padding=(0, padding)))

    def to_affine_matrix(self) -> Floats:
        """Return the layer, with its normalisation folded in, as `(inputs + 1, outputs)`. The last row is the bias."""
        norm = self.norm
        gain = (norm.weight if norm.affine else 1) / torch.sqrt(norm.running_var + norm.eps)
        bias = (norm.bias if norm.affine else 0) - norm.running_mean * gain
        return np.asarray(torch.vstack([self.linear.weight.T * gain, bias]).detach().numpy())


class Network(nn.Module):
    """`speakers.embedders.network` for training. Its inputs are centred on the mean of a `sample` of them."""

    def __init__(self, sample: Floats) -> None:
        super().__init__()
        self._bands = torch.from_numpy(_build_bands_layer(sample))
        shapes = {"first": (2 * PATCH, CHANNELS), "second": (TAPS * CHANNELS, CHANNELS)}
        shapes |= {"narrow": (POSITIONS // 2 * CHANNELS + len(INPUT_CUES), WIDTH), "widen": (WIDTH, LAST_WIDTH)}
        self.layers = nn.ModuleDict({name: _Layer(*shape) for name, shape in shapes.items()})
        self.layers["out"] = _Layer(LAST_WIDTH, DIMENSIONS, scaled=False)

    def forward(self, frames: Tensor) -> Tensor:
        """Unit embeddings of `(crops, frames, inputs)`."""
        with torch.autocast("cpu", enabled=False):
            x = torch.addmm(self._bands[-1], frames.flatten(0, 1), self._bands[:-1])
        x, cues = x[:, : -len(INPUT_CUES)], x[:, -len(INPUT_CUES) :]
        x = x.unflatten(1, (1, -1, 2)).permute(0, 3, 1, 2)  # channels last, which is the fastest layout
        x = self.layers["first"].convolve(x, HOP, 0).relu_()
        x = self.layers["second"].convolve(x, 2, 1).relu_().permute(0, 2, 3, 1).flatten(1)
        x = self.layers["widen"](self.layers["narrow"](torch.cat([x, cues.to(x.dtype)], 1)).relu_()).relu_()
        return functional.normalize(self.layers["out"](x.unflatten(0, frames.shape[:2]).mean(1)).float())

    def to_model_file(self) -> ModelFile:
        """Return the weights, with every normalisation folded into them."""
        layers = {"bands": self._bands.numpy()} | {
            name: layer.to_affine_matrix() for name, layer in self.layers.items()
        }
        return ModelFile(network.KIND, MFCC_CONFIG, {}, {name: w.astype(np.float16) for name, w in layers.items()})


def _build_bands_layer(sample: Floats) -> Floats:
    """Return the fixed `bands` layer: the inverse of the cepstrum's DCT, scaled to about unit variance."""
    cues, padded = len(INPUT_CUES), np.pad(BASIS, ((0, 0), (PADDING, PADDING)))
    weights = np.zeros((sample.shape[1], 2 * padded.shape[1] + cues), np.float32)
    weights[:cues, -cues:] = np.diag(1 / sample[:, :cues].std(axis=0))
    weights[cues : cues + ORDERS, 0:-cues:2] = padded / _CEPSTRUM_STD_DB
    weights[cues + ORDERS :, 1:-cues:2] = padded / _DELTA_STD_DB
    return np.vstack([weights, -sample.mean(axis=0) @ weights])


def train_network(corpus: Corpus, *, renderings: int, steps: int, seed: int) -> ModelFile:
    """Render every voice `renderings` times, and take `steps` of gradient descent on crops of them."""
    rng, speakers = np.random.default_rng([seed, 3]), [t for t in corpus.speakers if not is_held_out(t.name)]
    _log.info("embedder: rendering %d speakers", len(speakers))
    rendered = render_voices(speakers, ChannelSimulator(Augmenter(corpus, rng)), renderings, rng)
    return add_cohort(fit_network(rendered, steps=steps, seed=seed), rendered, np.random.default_rng([seed, 5]))


@torch.no_grad()
def add_cohort(model: Network, renderings: Renderings, rng: np.random.Generator) -> ModelFile:
    """Return the file of the trained `model`, with a cohort of training voices for score normalisation."""
    frames, starts, sizes = renderings
    voices = rng.choice(np.argsort(-sizes)[: 4 * _COHORT_SIZE], min(_COHORT_SIZE, len(sizes)), replace=False)
    times = starts[voices, None] + np.arange(0, 2 * _COHORT_FRAMES, 2) % sizes[voices, None]
    crops = torch.from_numpy(frames[rng.integers(DRY_INDEX, len(frames), (len(voices), 1)), times])
    cohort = torch.cat([model(batch.float()) for batch in crops.split(32)]).numpy()
    file = model.to_model_file()
    return replace(file, arrays={**file.arrays, "cohort": cohort.astype(np.float16)})


def fit_network(renderings: Renderings, *, steps: int, seed: int) -> Network:
    """Train with two margin losses: classifying each crop's voice, and matching its pair within the batch."""
    torch.manual_seed(seed)
    crops = CropSampler(renderings, np.random.default_rng([seed, 4]))
    model, classes = Network(crops.sample), nn.Parameter(0.02 * torch.randn(len(renderings.sizes), DIMENSIONS))
    matrices, gains = ([p for p in model.parameters() if p.ndim == ndim] for ndim in (2, 1))
    optimizers = [
        torch.optim.Muon(matrices, weight_decay=_WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([*gains, classes], weight_decay=0.0, fused=True),
    ]
    losses = []
    for step in range(1, steps + 1):
        frames, voices = crops.sample_batch(_VOICES_PER_BATCH)
        with torch.autocast("cpu", torch.bfloat16):
            embeddings = model(frames)
            cosines = embeddings @ functional.normalize(classes).T
        one, other = embeddings.chunk(2)
        loss = compute_margin_loss(cosines.float(), voices, _SCALE, _MARGIN * min(1, 3 * step / steps))
        loss += compute_margin_loss(one @ other.T, torch.arange(len(one)), _BATCH_SCALE, _BATCH_MARGIN)
        loss.backward()
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min(
                1, step / _WARM_UP_STEPS, (1.01 - step / steps) / _DECAY_FRACTION
            )
            optimizer.step()
            optimizer.zero_grad()
        losses.append(loss.item())
        if step % 1500 == 0:
            _log.info("embedder: step %d of %d, loss %.2f", step, steps, np.mean(losses[-500:]))
    return model.eval()
