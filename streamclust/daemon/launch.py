"""Daemon startup before numba is imported, so that configuration errors are reported quickly."""

from collections.abc import Callable
from functools import partial

from streamclust.core.settings import Settings
from streamclust.daemon import systemd
from streamclust.daemon.streams.pause_watcher import PauseWatcher
from streamclust.daemon.streams.reader import SourceReader
from streamclust.daemon.streams.sources import Microphone, parse_sources
from streamclust.messaging.server.publisher import Publisher
from streamclust.models.files import find_embedder_path

# The publisher's backlog size: a base, plus an amount per stream.
_BACKLOG_BYTES = 4_000_000
_BACKLOG_BYTES_PER_STREAM = 40_000


def launch_daemon(settings: Settings, note: Callable[[str, str], None]) -> tuple[dict[str, SourceReader], Publisher]:
    """Bind the endpoint and open the unpaused microphones, which initialize while the models load.

    `serve` opens the other sources later, because their audio must not be dropped. `note` receives a stream name and a
    message for the user.
    """
    find_embedder_path(settings.voice_model)  # Raises if the model is missing.
    # Only an interactive `streamclust run` without sources fails when there is no microphone.
    wait = bool(settings.sources) or systemd.is_service()
    readers = {
        name: SourceReader(name, source, partial(note, name), wait=wait)
        for name, source in parse_sources(settings).items()
    }
    publisher = Publisher(settings, live=True, backlog_bytes=_BACKLOG_BYTES + _BACKLOG_BYTES_PER_STREAM * len(readers))
    PauseWatcher(settings.state_dir, {name: reader.ring for name, reader in readers.items()}).start()
    for reader in readers.values():
        if isinstance(reader.source, Microphone):
            reader.start()
    return readers, publisher
