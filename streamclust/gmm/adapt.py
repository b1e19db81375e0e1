"""MAP adaptation of a background model's means (Reynolds, Quatieri and Dunn, 2000)."""

import numpy as np

from streamclust.core.types import Floats
from streamclust.kernels import kernel


@kernel
def adapt_means(counts: Floats, offsets: Floats, weights: Floats, relevance: float) -> None:
    """Turn each group's `offsets`, in place, into the MAP shift of the means, in a form that adds up over groups.

    `counts` `(groups, components)` are the frames that each component explains, and `offsets`
    `(groups, components * values)` their summed distances from its mean. MAP moves a mean by
    `offset / (count + relevance)`, which is less for a short group. So each shift is multiplied by the
    `count + relevance` that its component's weight predicts, and groups of any size compare.
    """
    values = np.uint64(offsets.shape[1] // len(weights))
    for group in range(len(counts)):
        frames = np.float32(0)
        for count in counts[group]:
            frames += count
        for k in range(len(weights)):
            factor = np.float32((relevance + frames * weights[k]) / (relevance + counts[group, k]))
            first = np.uint64(k) * values
            for j in range(values):
                offsets[group, first + j] *= factor
