"""Reading of a URL across reconnections, without duplicate audio, and detection of whether it is a recording."""

from collections.abc import Callable, Generator

from streamclust.audio.clock import read_clock
from streamclust.audio.decode_options import DecodeOptions
from streamclust.audio.live.duplicate_filter import DuplicateAudioFilter
from streamclust.audio.live.stream_reader import UrlSource, open_url
from streamclust.core.errors import StreamclustError
from streamclust.core.types import Floats

# Audio that arrives this many times faster than real time is a recording, or a broadcast's initial backlog.
_MIN_RECORDING_SPEED = 1.5
_MAX_BACKLOG_SECONDS = 120.0


class ReconnectingReader:
    """Keeps a URL's state between connections. `finite` is whether it is known to be a recording."""

    def __init__(self, url: str, options: DecodeOptions) -> None:
        self._source = UrlSource(url)
        self._options = options
        self._duplicate_filter = DuplicateAudioFilter()
        self._maybe_recording = self.finite = False

    def read_samples(self, on_note: Callable[[str], None]) -> Generator[Floats, None, None]:
        """Connect, and yield the new samples. The end raises `StreamclustError`, unless it is that of a recording."""
        finished = yield from self._read_connection(on_note)
        if not finished and self._maybe_recording:
            finished = yield from self._read_connection(on_note)
        if not finished:
            raise StreamclustError("the server ended the stream")

    def _read_connection(self, on_note: Callable[[str], None]) -> Generator[Floats, None, bool]:
        start_time = read_clock()
        with open_url(self._source, self._options) as stream:
            self.finite = stream.finite
            for text in stream.decoder.notes:
                on_note(text)
            try:
                yield from self._duplicate_filter.filter(stream, skip=self._maybe_recording and not stream.broadcast)
            except StreamclustError:
                # Some protocols, such as RTMP, end a recording with an error. It is the same one each time.
                if stream.finite or stream.broadcast or not self._duplicate_filter.is_duplicate:
                    raise
            finally:
                seconds, elapsed = self._duplicate_filter.sample_count / self._options.rate, read_clock() - start_time
                self._maybe_recording = stream.finite or (
                    seconds > _MIN_RECORDING_SPEED * elapsed and not stream.broadcast
                )
            if not seconds and not stream.broadcast:
                raise StreamclustError("the stream holds no audio that can be decoded")
            if stream.is_complete():
                return True
            return not stream.broadcast and (
                self._duplicate_filter.is_duplicate or seconds - elapsed > _MAX_BACKLOG_SECONDS
            )
