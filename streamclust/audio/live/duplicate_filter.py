"""Removal of the audio that a reconnection to a recording delivers again.

A server that closes the connection may have sent a whole recording, part of one, or part of a broadcast, and often does
not say which. The next connection shows it: a recording starts with the same audio, and a whole one also ends at the
same sample.
"""

import zlib
from array import array
from collections.abc import Iterable, Iterator

import numpy as np

from streamclust.core.types import Floats
from streamclust.core.units import SAMPLE_RATE

_CHUNK_SAMPLES = SAMPLE_RATE // 4
# A week of audio, in under 10 MB.
_MAX_CHECKSUMS = 7 * 86400 * 4


class DuplicateAudioFilter:
    """Stores a checksum for each 0.25 s of a source's last connection.

    After a connection, `sample_count` is its length, and `is_duplicate` whether it equalled the one before.
    """

    def __init__(self) -> None:
        self._checksums = array("I")
        self._partial_checksum = self.sample_count = 0
        self.is_duplicate = False

    def filter(self, blocks: Iterable[Floats], *, skip: bool) -> Iterator[Floats]:
        """Yield a connection's `blocks`. With `skip`, omit the prefix that equals the last connection's."""
        previous = self._checksums, self._partial_checksum, self.sample_count
        self._checksums, self._partial_checksum, self.sample_count, self.is_duplicate = array("I"), 0, 0, False
        previous_checksums, _, previous_count = previous
        pending: list[Floats] = []
        skip, has_signal = skip and previous_count > 0, False
        try:
            for block in blocks:
                has_signal = has_signal or bool(block.any())
                if not skip:
                    list(self._split_and_hash(block))
                    yield block
                    continue
                for part in self._split_and_hash(block):
                    if not skip:
                        yield part
                        continue
                    pending.append(part)
                    if self.sample_count % _CHUNK_SAMPLES == 0:
                        # The last complete chunk may differ, since a truncated stream decodes differently at its end.
                        count = len(self._checksums)
                        if count < len(previous_checksums) and self._checksums[-1] != previous_checksums[count - 1]:
                            skip = False
                            yield from pending
                        pending = []
                    if skip and self.sample_count > previous_count:
                        skip = False
                        yield part[max(0, len(part) - (self.sample_count - previous_count)) :]
        finally:
            self.is_duplicate = has_signal and previous == (self._checksums, self._partial_checksum, self.sample_count)
            # If the connection ended inside the duplicate prefix, keep the longer history.
            if skip and self.sample_count < previous_count:
                self._checksums, self._partial_checksum, self.sample_count = previous

    def _split_and_hash(self, block: Floats) -> Iterator[Floats]:
        """Yield `block` in parts that end at chunk boundaries, and update the checksums."""
        while len(block):
            part, block = np.split(block, [_CHUNK_SAMPLES - self.sample_count % _CHUNK_SAMPLES])
            self._partial_checksum = zlib.crc32(part.tobytes(), self._partial_checksum)
            self.sample_count += len(part)
            if self.sample_count % _CHUNK_SAMPLES == 0:
                if len(self._checksums) < _MAX_CHECKSUMS:
                    self._checksums.append(self._partial_checksum)
                self._partial_checksum = 0
            yield part
