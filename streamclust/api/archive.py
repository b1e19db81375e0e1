"""Storing a recording in the history at its capture time, at most once."""

import hashlib
import re
from datetime import UTC, datetime, timedelta
from time import time

from msgspec.structs import replace

from streamclust.api.replay import Replay
from streamclust.core.errors import StreamclustError
from streamclust.core.types import Floats
from streamclust.core.voice import MAX_DISCOVERED_PER_STREAM, Voice
from streamclust.events import AnyEvent, Segment
from streamclust.reports.timeline import Timeline
from streamclust.storage.store import DiscoveredVoice, Store

# Recorders timestamp files to the second and codecs add padding, so consecutive files may overlap slightly.
_OVERLAP_TOLERANCE = timedelta(seconds=2)
_NOTHING_STORED = "nothing was stored"


class Archive:
    """Stores one recording that starts at `start_time` in the history. `days` is its retention period.

    Give the replay `reserve_id`, pass its audio to `hash_audio` and its events to `check_event`, then call `save`. Only
    the id counter is written before `save`, so a failure stores no part of the recording.
    """

    def __init__(self, store: Store, start_time: datetime) -> None:
        self._store, self._start_time = store, start_time
        self._digest = hashlib.sha256()
        self.days, self._remember = store.retention.get_policy(recording=True)
        if not self.days:
            raise StreamclustError(
                "--store needs a history, and history_days = 0, set now or stored by an earlier run, turns that off"
            )
        if start_time > datetime.now(UTC):
            raise StreamclustError(f"the start time {_format_time(start_time)} is in the future")

    def load_unnamed_voices(self, stream: str) -> list[Voice]:
        """Return the stored unnamed voices of `stream`, so that they keep their ids as under a daemon."""
        return self._store.voices.list_discovered(stream) if self._remember else []

    def reserve_id(self) -> str:
        return self._store.voices.reserve_ids()[0]

    def hash_audio(self, samples: Floats) -> None:
        self._digest.update(samples.tobytes())

    def check_event(self, event: AnyEvent) -> None:
        """Raise if `event` is a segment that ends in the future."""
        if isinstance(event, Segment) and self._start_time.timestamp() + event.end > time():
            raise StreamclustError(
                f"with start time {_format_time(self._start_time)} the recording would end in the future; "
                f"{_NOTHING_STORED}"
            )

    def save(self, replay: Replay, timeline: Timeline) -> None:
        """Store a finished replay's segments and unnamed voices, all or none."""
        if timeline.end is None or timeline.end.reason not in ("finished", "truncated"):
            raise StreamclustError(f"the replay was stopped; {_NOTHING_STORED}")
        store, segments = self._store, timeline.segments
        if all(segment.condition == "silence" for segment in segments):
            # Two different recordings of silence can be bit-identical.
            self._digest.update(f"{replay.stream} {self._start_time.timestamp()}".encode())
        run = f"archive-{self._digest.hexdigest()[:32]}"
        with store.transaction():
            if store.history.has_run(run):
                raise StreamclustError(f"this audio is in the history already; {_NOTHING_STORED}")
            self._check_overlap(replay.stream, timeline)
            voice_updates = []
            for stream, voices in replay.heard_voices().items():
                voice_updates += self._select_voices_to_store(stream, voices, run)
            store.record([replace(segment, run=run) for segment in segments], voice_updates)
            store.history.mark_archive(run)
            store.retention.save_policy(recording=True)
        store.delete_expired()

    def _check_overlap(self, name: str, timeline: Timeline) -> None:
        """Raise if the stream has history in this time range, such as a transcoded copy or a daemon's segments."""
        duration = timedelta(seconds=timeline.seconds)
        tolerance = min(_OVERLAP_TOLERANCE, duration * 0.45)
        since, until = self._start_time + tolerance, self._start_time + duration - tolerance
        for entry in self._store.history.iter_entries(since=since, until=until):
            # A downmix overlaps the stream of each of its channels.
            is_own_channel = timeline.streams == [name] and re.fullmatch(rf"{re.escape(name)}-ch\d+", entry.stream)
            if is_own_channel or entry.stream in (name, *timeline.streams):
                raise StreamclustError(
                    f"the history has audio of the stream {entry.stream} at {_format_time(entry.start)} already, so "
                    f"{_NOTHING_STORED}; check --start-time, or give another source its own --stream"
                )

    def _select_voices_to_store(self, stream: str, voices: list[Voice], run: str) -> list[DiscoveredVoice]:
        """Return the already stored `voices`, and as many new ones as fit within `MAX_DISCOVERED_PER_STREAM`."""
        stored = {voice.id for voice in self.load_unnamed_voices(stream)}
        new = sorted((voice for voice in voices if voice.id not in stored), key=lambda voice: -voice.seconds)
        selected = [voice for voice in voices if voice.id in stored] + new[: MAX_DISCOVERED_PER_STREAM - len(stored)]
        return [DiscoveredVoice(voice, stream, run, time()) for voice in selected] if self._remember else []


def _format_time(timestamp: datetime) -> str:
    return f"{timestamp.astimezone():%Y-%m-%d %H:%M:%S}"
