"""The thread that does the daemon's database I/O, so that a slow or failing disk never blocks labelling."""

import itertools
import queue
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Collection, Iterable

from streamclust.audio.clock import read_clock
from streamclust.core.errors import StreamclustError
from streamclust.core.settings import Settings
from streamclust.core.voice import Voice, format_voice_id
from streamclust.daemon.voice_changes import VoiceChange, VoiceWatcher
from streamclust.events import AnyEvent, Revision, Segment
from streamclust.storage.store import DiscoveredVoice, Store

MAX_QUEUED_EVENTS = 20_000
MAX_QUEUED_VOICES = 2_000
WRITE_INTERVAL_SECONDS = 2.0
CLEANUP_INTERVAL_SECONDS = 60.0
_POLL_SECONDS = 0.5
_FINAL_POLL_SECONDS = 0.1
_LOCK_TIMEOUT_SECONDS = 0.5


class StoreWriter:
    """Stores history and discovered voices, allocates voice ids, and queues users' voice edits in `changes`.

    `on_change` is called after each edit. `enrolled` and `discovered` are the voices stored at startup. While the store
    is unusable, `error_message` gives the cause and writes are queued; a full queue drops its oldest entry.
    `open_count` increases each time that the database is opened, which recreates a deleted state directory.
    """

    def __init__(self, settings: Settings, streams: Collection[str], run: str | None = None) -> None:
        self.enrolled: list[Voice] = []
        self.discovered: dict[str, list[Voice]] = {stream: [] for stream in streams}
        self.changes: queue.SimpleQueue[VoiceChange] = queue.SimpleQueue()
        self.on_change: Callable[[], None] = lambda: None
        self.error_message: str | None = None
        self.open_count = 0
        self._settings, self._run_id = settings, run
        self._store: Store | None = None
        self._watcher = VoiceWatcher(list(streams) if settings.remember_voices is not False else [])
        self._min_reserved_ids = 4 + 2 * len(streams)
        self._reserved_ids: deque[str] = deque()
        self._allocated_ids: deque[str] = deque(maxlen=MAX_QUEUED_VOICES)
        self._last_id = 0
        self._deleted_ids: set[str] = set()
        # Greater than any serial number, and than any fallback number of an earlier run.
        self._fallback_numbers = itertools.count(time.time_ns() // 1000)
        self._lock = threading.Lock()
        self._events: deque[Segment | Revision] = deque(maxlen=MAX_QUEUED_EVENTS)
        self._voices: dict[str, DiscoveredVoice] = {}
        self._open_at = self._write_at = self._cleanup_at = 0.0
        self._wakeup = threading.Event()
        self._deadline: float | None = None
        self._is_flushed = False
        self._thread = threading.Thread(target=self._run, name="store", daemon=True)

    def start(self) -> None:
        """Load the voices and start the thread. If loading fails, they arrive later through `changes`."""
        try:
            store = self._open_store()
            if change := self._watcher.poll(store):
                self.enrolled = change.enrolled
                self.discovered |= change.restored
            self._reserve_ids(store)
        except StreamclustError as error:
            self.error_message = str(error)
        self._thread.start()

    def allocate_id(self) -> str:
        """Return an id that is unique in the state directory. Never blocks, even while the store is failing."""
        if len(self._reserved_ids) <= self._min_reserved_ids:
            self._wakeup.set()
        try:
            id = self._reserved_ids.popleft()
        except IndexError:
            id = format_voice_id(next(self._fallback_numbers))
        self._allocated_ids.append(id)
        return id

    def queue_events(self, events: Iterable[AnyEvent]) -> None:
        """Queue the segments and revisions in `events` for storage."""
        for event in events:
            if isinstance(event, Segment):
                self._watcher.mark_heard(event.unnamed or event.speaker)
            if isinstance(event, Revision) or (isinstance(event, Segment) and self._settings.history_days != 0):
                with self._lock:
                    self._events.append(event)

    def queue_voices(self, stream: str, voices: Iterable[Voice]) -> None:
        """Queue the discovered `voices` of `stream` for storage."""
        if self._settings.remember_voices is not False:
            with self._lock:
                self._voices |= {
                    voice.id: DiscoveredVoice(voice, stream, self._run_id, time.time()) for voice in voices
                }
                while len(self._voices) > MAX_QUEUED_VOICES:
                    del self._voices[next(iter(self._voices))]

    def finish(self, timeout: float = 10.0) -> None:
        """Start the final write, which is retried for `timeout` seconds."""
        self._deadline = read_clock() + timeout
        self._wakeup.set()

    def join(self, timeout: float) -> bool:
        """Wait for the final write. Return False if queued data remains."""
        self._thread.join(timeout)
        return self._is_flushed

    def _run(self) -> None:
        while True:
            self._wakeup.clear()
            deadline, has_more_expired = self._deadline, False
            try:
                has_more_expired = self._run_due_tasks(is_final=deadline is not None)
            except StreamclustError as error:
                self.error_message = str(error)
            except Exception as error:  # The thread must survive, or storage would stop silently.
                message = f"storing failed with {type(error).__name__}: {error}"
                previous, self.error_message = self.error_message, message
                if message != previous:
                    traceback.print_exc()
            if deadline is not None:
                self._is_flushed = not (self._events or self._voices)
                if (self._is_flushed and not has_more_expired) or read_clock() > deadline:
                    break
            if not has_more_expired:
                self._wakeup.wait(_POLL_SECONDS if deadline is None else _FINAL_POLL_SECONDS)
        if self._store:
            self._store.close()

    def _run_due_tasks(self, *, is_final: bool) -> bool:
        """Poll, clean up and write, each if due. Return True if expired rows remain."""
        if self._store and self._store.is_file_replaced():
            self._discard_store(self._store)
        if read_clock() < self._open_at and not is_final:
            return False
        store = self._open_store()
        if change := self._watcher.poll(store):
            self._deleted_ids -= {voice.id for voices in change.restored.values() for voice in voices}
            self.changes.put(change)
            self.on_change()
        # Clean up first: on a full disk, that may free the space for the write.
        is_write_due = read_clock() >= self._write_at
        should_clean = read_clock() >= self._cleanup_at and (is_write_due or not self.error_message)
        needs_ids = len(self._reserved_ids) < self._min_reserved_ids and not self.error_message
        if not (should_clean or is_final or is_write_due or needs_ids):
            return False
        self._write_at = read_clock() + WRITE_INTERVAL_SECONDS
        pruned = not should_clean or store.delete_expired_batch(recording=True)
        self._write_queued(store)
        self.error_message = None
        if should_clean and pruned:
            # A reader can block the checkpoint; then retry sooner.
            interval = CLEANUP_INTERVAL_SECONDS if store.checkpoint_wal() else WRITE_INTERVAL_SECONDS
            self._cleanup_at = read_clock() + interval
        return not pruned

    def _open_store(self) -> Store:
        if self._store is None:
            self._store = Store(self._settings, writable=True, timeout=_LOCK_TIMEOUT_SECONDS, daemon=True)
            self.open_count += 1
        return self._store

    def _discard_store(self, store: Store) -> None:
        """Handle a deleted database: retire its voices, clear the queues and raise `StreamclustError`."""
        self._store, self._open_at = None, read_clock() + WRITE_INTERVAL_SECONDS
        self._reserved_ids.clear()
        with store, self._lock:
            # The new database must not store what the old one's policy excluded.
            self._settings = store.retention.resolve_settings()
            self._deleted_ids = {*self._watcher.reset(store), *self._voices, *self._allocated_ids.copy()}
            self._events.clear()
            self._voices.clear()
        self.changes.put(VoiceChange([], dict.fromkeys(self._deleted_ids), {}))
        self.on_change()
        raise StreamclustError(f"{store.path} was deleted or replaced, so its voices are no longer known")

    def _reserve_ids(self, store: Store) -> None:
        if len(self._reserved_ids) < self._min_reserved_ids:
            ids = store.voices.reserve_ids(2 * self._min_reserved_ids - len(self._reserved_ids), after=self._last_id)
            self._last_id = int(ids[-1].rpartition("-")[2])
            self._reserved_ids.extend(ids)

    def _write_queued(self, store: Store) -> None:
        self._reserve_ids(store)
        with self._lock:
            events, voices = self._events, self._voices
            self._events, self._voices = deque(maxlen=MAX_QUEUED_EVENTS), {}
        try:
            if events or voices:
                store.record(events, [voice for id, voice in voices.items() if id not in self._deleted_ids])
        except Exception:
            with self._lock:
                events.extend(self._events)
                self._events, self._voices = events, voices | self._voices
            raise
