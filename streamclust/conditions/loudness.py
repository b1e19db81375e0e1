"""A rule that overrides the network: a loud tick is never silence.

The network alone can miss a pure tone above 4 kHz, which reaches none of the front end's cues.
"""

import numpy as np

from streamclust.core.types import Floats, Ints
from streamclust.core.units import FRAMES_PER_TICK, SAMPLE_RATE
from streamclust.events import CONDITIONS
from streamclust.features.frontend import CEPSTRA, MFCC_CONFIG
from streamclust.features.mfcc import compute_dct_basis, compute_mel_filters
from streamclust.kernels import kernel
from streamclust.kernels.arithmetic import PANEL_WIDTH, apply_affine, pack_weights
from streamclust.kernels.simd import LANES, load, maximum, reduce_max

# A mel band's level that no quiet room reaches, and a tone of about -40 dBFS does: below `_HIGH_HZ`, and above.
_LOUD_DB, _LOUD_HIGH_DB, _HIGH_HZ = 10.0, -4.0, 4000
_SILENCE, _NOISE = map(CONDITIONS.index, ("silence", "noise"))


def _build_excess_matrix() -> Floats:
    """Return the packed affine map from a frame to each mel band's dB above the threshold, without pre-emphasis."""
    filters = compute_mel_filters(MFCC_CONFIG)
    filters /= filters.sum(axis=1, keepdims=True)
    frequencies = np.linspace(0, SAMPLE_RATE / 2, filters.shape[1])
    emphasis = filters @ np.abs(1 - MFCC_CONFIG.preemphasis * np.exp(-2j * np.pi * frequencies / SAMPLE_RATE)) ** 2
    loud_db = 10 * np.log10(emphasis) + np.where(filters @ frequencies < _HIGH_HZ, _LOUD_DB, _LOUD_HIGH_DB)
    return pack_weights(
        np.vstack([np.zeros((CEPSTRA.start, len(filters))), compute_dct_basis(MFCC_CONFIG)]), -loud_db, padding=-1
    )


EXCESS = _build_excess_matrix()


@kernel
def reject_loud_silence(
    frames: Floats, excess: Floats, delays: Ints, probabilities: Floats, loud_ticks: Floats
) -> None:
    """Move the probability of `silence` to `noise`, in place, for each delayed tick since which all ticks were loud.

    `excess` is `EXCESS`, and `loud_ticks[0]` keeps the count of consecutive loud ticks between calls.
    """
    ticks = len(probabilities)
    bands = np.empty((ticks, len(excess) * PANEL_WIDTH), np.float32)
    # A tick's frames as one row, of which `affine` reads the first.
    apply_affine(frames.reshape(ticks, FRAMES_PER_TICK * frames.shape[1]), ticks, excess, bands)
    for t in range(ticks):
        highest = load(bands, (t, 0))
        for k in range(LANES, bands.shape[1], LANES):
            highest = maximum(highest, load(bands, (t, k)))
        loud_ticks[0] = min(loud_ticks[0], delays[-1]) + 1 if reduce_max(highest) > 0 else 0
        for track in range(len(delays)):
            if loud_ticks[0] > delays[track]:
                probabilities[t, track, _NOISE] += probabilities[t, track, _SILENCE]
                probabilities[t, track, _SILENCE] = 0
