"""A timeout for a source that still sends data, such as video, but no audio."""

from streamclust.audio.clock import read_clock
from streamclust.core.errors import StreamclustError

_INITIAL_TIMEOUT_SECONDS = 30.0
# After this process was suspended, buffered audio needs time to be read.
_GRACE_SECONDS = 1.0


class AudioTimeout:
    """Allows `seconds` between audio blocks, and longer before the first, which may start after the video."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline = read_clock() + max(seconds, _INITIAL_TIMEOUT_SECONDS)
        self._in_grace_period = False

    def reset(self) -> None:
        """Restart the timeout, after an audio block."""
        self._deadline, self._in_grace_period = read_clock() + self._seconds, False

    def check(self) -> None:
        """Raise `StreamclustError` if the timeout has expired. Call it whenever any data arrives."""
        if read_clock() > self._deadline:
            if self._in_grace_period:
                raise StreamclustError(f"no audio packet received within timeout={self._seconds:g} s")
            self._deadline, self._in_grace_period = read_clock() + _GRACE_SECONDS, True
