"""The loss that both voice models are trained with."""

import torch
from torch import Tensor
from torch.nn import functional


def compute_margin_loss(cosines: Tensor, targets: Tensor, scale: float, margin: float) -> Tensor:
    """Return the additive-margin softmax loss (Wang et al., 2018) of `cosines` for the classes `targets`."""
    logits = scale * cosines
    logits[torch.arange(len(targets)), targets] -= scale * margin
    return functional.cross_entropy(logits, targets)
