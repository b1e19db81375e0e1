"""A buffer of the most recent rows of an unbounded array."""

import numpy as np

from streamclust.core.types import Floats


class RollingBuffer:
    """Float32 rows with absolute indexes. At least `history_size` rows before each block stay readable."""

    def __init__(self, history_size: int, *shape: int) -> None:
        self.end = 0
        self._history_size, self._first = history_size, 0
        self._rows = np.empty((history_size + history_size // 2, *shape), np.float32)

    def add(self, block: Floats) -> None:
        """Append rows."""
        self.extend(len(block))[...] = block

    def extend(self, count: int) -> Floats:
        """Append `count` uninitialised rows, and return them as a writable view."""
        used = self.end - self._first
        if used + count > len(self._rows):
            old = self._rows[max(0, used - self._history_size) : used]
            if len(old) + count > len(self._rows):
                self._rows = np.empty((self._history_size + count, *old.shape[1:]), np.float32)
            self._rows[: len(old)] = old
            used, self._first = len(old), self.end - len(old)
        self.end += count
        return self._rows[used : used + count]

    def restart(self, index: int) -> None:
        """Discard all rows. The next one gets `index`."""
        self._first = self.end = index

    def get_rows(self, start: int, end: int) -> Floats:
        """Return a view of the rows from `start` to `end`, which is valid until the next append."""
        assert self._first <= start <= end <= self.end
        return self._rows[start - self._first : end - self._first]
