"""The condition model in PyTorch: the network of `conditions/network.py` and the GMMs that score its output."""

import torch
from torch import Tensor, nn

from streamclust.conditions.model import KIND
from streamclust.conditions.network import BLOCKS, DELAYS, MIN_GATE, POINT_SIZE, WIDTH
from streamclust.core.types import Floats
from streamclust.events import CONDITIONS
from streamclust.features.frontend import FEATURE_COUNT, MFCC_CONFIG
from streamclust.gmm.mixture import Gmm
from streamclust.gmm.model_file import ModelFile

_COMPONENTS = 5


class TrainableConditions(nn.Module):
    """Standardised frames in, each condition's log-posterior out."""

    def __init__(self) -> None:
        super().__init__()
        shapes = {"frame0": (FEATURE_COUNT, WIDTH), "frame1": (WIDTH, WIDTH), "out": (WIDTH, len(DELAYS) * POINT_SIZE)}
        shapes |= {f"mix{block}": (2 * WIDTH, WIDTH) for block in range(BLOCKS + 1)}
        shapes |= {f"gate{block}": (WIDTH, 2 * WIDTH) for block in range(BLOCKS)}
        self.layers = nn.ModuleDict({name: nn.Linear(*shape) for name, shape in shapes.items()})
        for name, layer in self.layers.items():
            nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
            nn.init.zeros_(layer.bias)
            if name.startswith("gate"):  # time scales from one tick to some seconds
                layer.bias.data[:WIDTH] = torch.linspace(-3.5, 1, WIDTH)
        gaussians = len(CONDITIONS) * _COMPONENTS
        self.logits = nn.Parameter(torch.zeros(gaussians))
        self.means = nn.Parameter(0.3 * torch.randn(gaussians, POINT_SIZE))
        self.log_precisions = nn.Parameter(torch.zeros(gaussians, POINT_SIZE))

    def forward(self, frames: Tensor) -> Tensor:
        """Map `(frames per tick, ticks, streams, values)` to `(ticks, streams, len(DELAYS), len(CONDITIONS))`."""
        hidden = self.layers["frame1"](self.layers["frame0"](frames).relu_()).relu_()
        both = torch.cat((hidden.mean(dim=0), hidden.amax(dim=0)), dim=-1)
        for block in range(BLOCKS):
            mixed = self.layers[f"mix{block}"](both).relu_()
            both = torch.cat((mixed, _run_min_gru(self.layers[f"gate{block}"](mixed).float()).to(mixed.dtype)), dim=-1)
        points = self.layers["out"](self.layers[f"mix{BLOCKS}"](both).relu_())
        with torch.autocast("cpu", enabled=False):
            return self._compute_log_posteriors(points.float().unflatten(-1, (len(DELAYS), POINT_SIZE)))

    def to_file(self, centre: Floats, scale: Floats) -> ModelFile:
        """Return the model for raw frames, folding in the standardisation `(frames - centre) * scale`."""
        layers = {
            name: torch.vstack((layer.weight.T, layer.bias)).detach().numpy() for name, layer in self.layers.items()
        }
        first = layers["frame0"]
        first[:-1] *= scale[:, None]
        first[-1] -= centre @ first[:-1]
        joint = self.logits.softmax(0), self.means, (-self.log_precisions).exp()
        weights, means, variances = (x.detach().unflatten(0, (len(CONDITIONS), -1)).numpy() for x in joint)
        priors = weights.sum(axis=1)
        mixtures: dict[str, Gmm] = {
            label: Gmm(weights[k] / priors[k], means[k], variances[k]) for k, label in enumerate(CONDITIONS)
        }
        return ModelFile(KIND, MFCC_CONFIG, mixtures, {"priors": priors, **layers})

    def _compute_log_posteriors(self, points: Tensor) -> Tensor:
        precisions = self.log_precisions.exp()
        constants = self.logits + (self.log_precisions - precisions * self.means**2).sum(dim=1) / 2
        scores = points @ (precisions * self.means).T - points**2 @ precisions.T / 2 + constants
        shares = scores.softmax(dim=-1) @ torch.eye(len(CONDITIONS)).repeat_interleave(_COMPONENTS, dim=0)
        return (shares + 1e-12).log()


def _run_min_gru(gates_and_candidates: Tensor) -> Tensor:
    """Return the minimal GRU's state at each tick, starting from zero. Ticks are the first dimension."""
    gates, candidates = gates_and_candidates.chunk(2, dim=-1)
    gates = MIN_GATE + (1 - MIN_GATE) * gates.sigmoid()
    states = [torch.zeros_like(gates[0])]
    for gate, candidate in zip(gates, candidates, strict=True):
        states.append(torch.lerp(states[-1], candidate, gate))
    return torch.stack(states[1:])
