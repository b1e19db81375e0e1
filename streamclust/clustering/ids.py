"""Matching of cluster ids between consecutive clusterings."""

import numpy as np

from streamclust.core.types import Floats, Ints


def match_clusters(old: Ints, new: Ints, weights: Floats) -> dict[int, int]:
    """Return the old cluster that each new one continues, where there is one. Pairs that share most weight come first.

    SciPy's optimal `linear_sum_assignment` would add its import, about 0.3 s and 40 MB, to every daemon.

    >>> match_clusters(np.array([0, 0, 1, 2]), np.array([5, 5, 5, 7]), np.ones(4))
    {5: 0, 7: 2}
    """
    width = int(new.max()) + 1
    overlap = np.bincount(old * width + new, weights)
    cells = np.flatnonzero(overlap)
    matches: dict[int, int] = {}
    for cell in cells[np.argsort(-overlap[cells], kind="stable")].tolist():
        old_id, new_id = divmod(cell, width)
        if new_id not in matches and old_id not in matches.values():
            matches[new_id] = old_id
    return matches
