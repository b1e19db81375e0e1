"""Detects changes to the stored voices that a daemon's pipelines must apply."""

from collections.abc import Sequence
from dataclasses import dataclass

from streamclust.core.voice import Voice
from streamclust.storage.store import Store
from streamclust.storage.voices import get_expiry_cutoff


@dataclass(frozen=True)
class VoiceChange:
    """The arguments of `Pipeline.update_voices`, with the `restored` voices by stream."""

    enrolled: list[Voice]
    retired: dict[str, str | None]
    restored: dict[str, list[Voice]]


class VoiceWatcher:
    """Compares a store with the last poll. Unnamed voices are restored only for `streams`."""

    def __init__(self, streams: Sequence[str]) -> None:
        self._streams = streams
        self._version: int | None = None
        self._enrolled: list[Voice] = []
        self._retired: dict[str, str | None] = {}
        # A pipeline counts expiry from when it received a voice, so restored voices expire here until they are heard.
        self._last_heard_times: dict[str, float] = {}

    def poll(self, store: Store) -> VoiceChange | None:
        """Return the change since the last call, or None. The first call restores every unnamed voice."""
        version, cutoff = store.voices.get_version(), get_expiry_cutoff()
        expired = [id for id, heard_time in self._last_heard_times.copy().items() if heard_time <= cutoff]
        if version == self._version and not expired:
            return None
        enrolled, retired = store.voices.list_enrolled(), store.voices.get_retired_ids()
        claimed_ids = {*(voice.id for voice in enrolled), *retired}
        released_ids = {*(voice.id for voice in self._enrolled), *self._retired} - claimed_ids
        restored = {
            stream: [
                voice
                for voice in store.voices.list_discovered(stream)
                if self._version is None or voice.id in released_ids
            ]
            for stream in (self._streams if self._version is None or released_ids else ())
        }
        if ids := {voice.id for voices in restored.values() for voice in voices}:
            self._last_heard_times |= {
                summary.id: summary.changed.timestamp()
                for summary in store.voices.list_summaries()
                if summary.id in ids
            }
        expired_ids = dict.fromkeys(id for id in expired if id not in claimed_ids)
        change = VoiceChange(enrolled, expired_ids | dict(retired.items() - self._retired.items()), restored)
        for id in (*expired, *claimed_ids):
            self.mark_heard(id)
        self._version, self._enrolled, self._retired = version, enrolled, retired
        return change

    def mark_heard(self, id: str | None) -> None:
        """Leave the expiry of voice `id` to the pipeline. Thread-safe."""
        self._last_heard_times.pop(id or "", None)

    def reset(self, store: Store) -> list[str]:
        """Clear the state for a new database, and return the voice ids of the old `store`."""
        ids = [*(voice.id for voice in self._enrolled), *(summary.id for summary in store.voices.list_summaries())]
        self._version, self._enrolled, self._retired, self._last_heard_times = None, [], {}, {}
        return ids
