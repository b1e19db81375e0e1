"""The pretrained model's embedding of a whole recording, from a bounded sample of its speech."""

import numpy as np

from streamclust.core.types import Floats
from streamclust.core.units import SAMPLE_RATE
from streamclust.speakers.embedding import Embedder, normalize

_CHUNK_SAMPLES, _MIN_SAMPLES = 3 * SAMPLE_RATE, SAMPLE_RATE // 2
MAX_CHUNKS = 8


class SpeechSample:
    """Keeps at most `MAX_CHUNKS` chunks of 3 s, evenly spaced over all the speech that is added."""

    def __init__(self) -> None:
        self._chunks: list[Floats] = []
        self._pending = np.empty(0, np.float32)
        self._count, self._stride = 0, 1

    def add(self, speech: Floats) -> None:
        self._pending = np.concatenate([self._pending, speech])
        while len(self._pending) >= 1.5 * _CHUNK_SAMPLES:  # so that the last chunk is not short
            if self._count % self._stride == 0:
                self._chunks.append(self._pending[:_CHUNK_SAMPLES].copy())
            if len(self._chunks) == MAX_CHUNKS:
                self._chunks, self._stride = self._chunks[::2], 2 * self._stride
            self._pending, self._count = self._pending[_CHUNK_SAMPLES:], self._count + 1

    def embed(self, embedder: Embedder) -> tuple[Floats, float]:
        """Return the chunks' mean unit embedding and total seconds. A chunk under `_MIN_SAMPLES` is tiled."""
        chunks = [*self._chunks, self._pending]
        total = sum(len(chunk) * embedder.embed(np.resize(chunk, max(len(chunk), _MIN_SAMPLES))) for chunk in chunks)
        return normalize(np.asarray(total)), sum(map(len, chunks)) / SAMPLE_RATE
