"""The facade over a state directory's database."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from streamclust.core.errors import StreamclustError
from streamclust.core.settings import Settings, load_settings
from streamclust.core.voice import Voice
from streamclust.events import AnyEvent, Revision
from streamclust.storage.database import Database
from streamclust.storage.history import History
from streamclust.storage.names import normalize_name
from streamclust.storage.retention import Retention
from streamclust.storage.undo import ChangeKind, UndoStack
from streamclust.storage.voices import VoiceTable

# A state directory, settings that name one, or None for the one in the default settings.
StateLocation = str | os.PathLike[str] | Settings | None
_CHECKPOINT_TIMEOUT_SECONDS = 2.0


class DiscoveredVoice(NamedTuple):
    """An unnamed voice as `run` knew it at the Unix time `time`."""

    voice: Voice
    stream: str
    run: str | None
    time: float


class Store:
    """The `voices`, `history` and `undo` stack of a state directory, which many processes may open at once.

    `location` defaults to the settings. A store is not thread-safe. Unless `writable`, no file is created or changed.
    `timeout` is the busy timeout in seconds. Each method is atomic; `with store.transaction():` groups several.

    A `writable` store deletes expired rows on opening and checkpoints the write-ahead log on closing. With `daemon` it
    skips both, and the caller uses `delete_expired_batch` and `checkpoint_wal`.
    """

    def __init__(
        self, location: StateLocation = None, *, writable: bool = False, timeout: float = 30.0, daemon: bool = False
    ) -> None:
        @cache
        def get_settings() -> Settings:
            return location if isinstance(location, Settings) else load_settings(state_dir=location and Path(location))

        path = get_settings().state_dir if location is None or isinstance(location, Settings) else Path(location)
        self._database = Database(path, writable=writable, timeout=timeout)
        self.path = self._database.path
        self.transaction = self._database.transaction
        self.checkpoint_wal = self._database.checkpoint_wal
        self.copy_to = self._database.copy_to
        self.is_file_replaced = self._database.is_file_replaced
        self.retention = Retention(self._database, get_settings)
        self.voices = VoiceTable(self._database, self.retention)
        self.history = History(self._database, self.voices, self.retention)
        self.undo = UndoStack(self._database, self.voices)
        self._checkpoint_on_close = writable and not daemon
        if writable and not daemon:
            self.delete_expired()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._checkpoint_on_close:
            # Then a plain copy of the database file has the changes. If this fails, they are still committed.
            with suppress(StreamclustError):
                self.checkpoint_wal(_CHECKPOINT_TIMEOUT_SECONDS)
        self._database.close()

    def resolve_id(self, name_or_id: str) -> str:
        """Return the id of a voice that is stored or appears in the history. Raises `StreamclustError` otherwise."""
        if voice := self.voices.find(name_or_id):
            return voice.id
        status = self.voices.get_status(id := normalize_name(name_or_id))
        if status == "forgotten":
            raise StreamclustError(f"there is no voice {name_or_id!r} any more: it was forgotten")
        if status == "joined":
            successor = self.voices.format_label(str(self.voices.get_retired_ids()[id]))
            hint = (
                f"if they are different people, run `streamclust voices undo {id}` first"
                if self.undo.get_last_change(id)
                else "that can no longer be undone, but `streamclust history assign` can reassign its speech"
            )
            raise StreamclustError(f"{id} was joined to {successor}; {hint}")
        if self.history.has_voice(id):
            return id
        raise StreamclustError(f"there is no voice {name_or_id!r}; `streamclust voices list` shows them all")

    def record(self, events: Collection[AnyEvent], discovered_voices: Iterable[DiscoveredVoice] = ()) -> None:
        """Store pipeline output. It never overrides a user's edit, and a merge affects only its own run."""
        with self.transaction():
            policy = self.retention.get_policy()
            self.history.record(events if policy.history_days else ())
            for voice, stream, run, time in discovered_voices if policy.remember_voices else ():
                self.voices.save_discovered(stream, [voice], heard=time, run=run)
            for event in events:
                if isinstance(event, Revision):
                    self.voices.delete_discovered((merge.from_ for merge in event.merged), event.run)

    def enroll(self, kind: ChangeKind, voice: Voice, joined: str | None = None) -> None:
        """Store the named or ignored `voice` as an undoable step, and merge the id `joined` into it."""
        with self.undo.record_step(kind, [voice.id], joined) as step:
            step.clear_matches(joined or voice.id)
            if joined:
                self.voices.retire(joined, voice.id)
            self.voices.save_enrolled(voice)

    def forget(self, *names_or_ids: str) -> None:
        """Permanently erase the voices' voiceprints, names and undo entries, and their ids from the history."""
        try:
            with self.transaction():
                ids = {alias for id in map(self.resolve_id, names_or_ids) for alias in self.voices.get_aliases(id)}
                for id in ids:
                    self.voices.retire(id, None)
                self.history.erase(ids)
                self.undo.erase(ids)
        finally:
            # Checkpoint after an error too, so that a retry completes an erasure that a reader blocked.
            is_checkpointed = self.checkpoint_wal()
        if not is_checkpointed:
            raise StreamclustError(
                f"the voice is out of use, but its bytes stay in {self.path} while another program is reading that "
                "file; close the program and run the command again"
            )

    def delete_expired_batch(self, *, recording: bool = False) -> bool:
        """Store the retention policy, and delete a batch of expired rows. Return True if none remain.

        Only if `recording` may the settings shorten the stored policy.
        """
        with self.transaction():
            self.retention.save_policy(recording=recording)
            self.voices.delete_expired()
            self.undo.delete_expired()
            return self.history.prune()

    def delete_expired(self) -> None:
        """Delete all expired rows, in batches so that a daemon can write in between."""
        while not self.delete_expired_batch():
            pass
