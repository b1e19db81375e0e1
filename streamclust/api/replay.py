"""Replaying a recording through the pipeline, or a file of saved events, at full speed or paced."""

import heapq
import os
import re
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count
from operator import attrgetter
from pathlib import Path

import numpy as np

from streamclust.audio.channels import ChannelChoice, ChannelDecoder
from streamclust.audio.decode_options import TrackChoice
from streamclust.audio.files import STANDARD_INPUT, AnyPath, check_file
from streamclust.core.errors import StreamclustError
from streamclust.core.jobs import Worker
from streamclust.core.parallel import count_cores
from streamclust.core.settings import get_voice_model_setting
from streamclust.core.types import Floats
from streamclust.core.units import SAMPLE_RATE, SAMPLES_PER_TICK
from streamclust.core.voice import Voice, find_next_voice_number, format_voice_id
from streamclust.events import EPOCH, AnyEvent
from streamclust.formats.saved_events import SavedEvents, is_event_file
from streamclust.label_sets.model import LabelSet
from streamclust.models.loading import VoiceModel, load_models
from streamclust.pipeline import Pipeline
from streamclust.pipeline.pipeline import parse_speaker_count
from streamclust.speakers.recognition.voice_index import VoiceIndex
from streamclust.storage.store import Store

MIN_SPEED = 0.01
_MAX_THREADS = 6  # a block of 8 s has about that many jobs


class Replay(ABC):
    """An iterator over the events of one file, created by `replay`.

    `stream` is the recording's name, `duration` the length in seconds from the file's header, if any, and `notes` are
    warnings about skipped audio tracks. `on_audio` is an optional callback for each block of 16 kHz mono samples.
    """

    def __init__(self, stream: str, duration: float | None, notes: list[str], speed: float | None) -> None:
        self.stream = stream
        self.duration = duration
        self.notes = notes
        self.on_audio: Callable[[Floats], object] | None = None
        self._speed = speed
        self._stopped = False
        self._events = self._run()

    def __iter__(self) -> Iterator[AnyEvent]:
        return self

    def __next__(self) -> AnyEvent:
        return next(self._events)

    def stop(self) -> None:
        """Request an early end, with every label closed. Safe to call from a signal handler or another thread."""
        self._stopped = True

    def heard_voices(self) -> dict[str, list[Voice]]:
        """Return, for each stream, the unnamed voices that were updated since the last call."""
        return {}

    @abstractmethod
    def _run(self) -> Iterator[AnyEvent]: ...


class _RecordingReplay(Replay):
    """Each of the channels has its own stream and pipeline. The pretrained models run on `pool`."""

    def __init__(
        self,
        channels: ChannelDecoder,
        pipelines: dict[str, Pipeline],
        pool: ThreadPoolExecutor | None,
        stream: str,
        speed: float | None,
    ) -> None:
        super().__init__(stream, channels.duration, channels.notes, speed)
        self._channels = channels
        self._pipelines = pipelines
        self._pool = pool

    def heard_voices(self) -> dict[str, list[Voice]]:
        return {stream: pipeline.heard_voices() for stream, pipeline in self._pipelines.items()}

    def _run(self) -> Iterator[AnyEvent]:
        with self._pool or nullcontext():
            yield from self._label_channels()

    def _label_channels(self) -> Iterator[AnyEvent]:
        pipelines = list(self._pipelines.values())
        with self._channels as channels:
            try:
                for blocks in _iter_paced_ticks(channels, self._speed) if self._speed else channels:
                    if self._stopped:
                        yield from _merge_events([pipeline.flush("stopped") for pipeline in pipelines])
                        return
                    if self.on_audio:
                        self.on_audio(np.mean(blocks, axis=0))
                    yield from _merge_events(map(Pipeline.feed, pipelines, blocks))
            except StreamclustError as error:
                if pipelines[0].position:
                    yield from _merge_events([pipeline.flush("failed", str(error)) for pipeline in pipelines])
                raise
        damage = channels.damage
        yield from _merge_events(each.flush("truncated" if damage else "finished", damage) for each in pipelines)


class _SavedReplay(Replay):
    def __init__(self, saved: SavedEvents, stream: str, speed: float | None) -> None:
        super().__init__(saved.streams[0] if len(saved.streams) == 1 else stream, saved.seconds, [], speed)
        self._saved = saved

    def _run(self) -> Iterator[AnyEvent]:
        yield from self._saved.play(self._speed, lambda: self._stopped)


def replay(
    path: AnyPath,
    *,
    voices: Iterable[Voice] | None = None,
    rivals: Iterable[Voice] = (),
    labels: Iterable[LabelSet] = (),
    channel: ChannelChoice = None,
    track: TrackChoice = None,
    stream: str | None = None,
    start_time: datetime = EPOCH,
    run: str = "replay",
    speed: float | None = None,
    voice_model: VoiceModel | None = None,
    speakers: int | tuple[int, int] | None = None,
    new_id: Callable[[], str] | None = None,
) -> Replay:
    """Label a recording or a video, and iterate over the events that a daemon would publish for it.

    `path` may be `-` for standard input. `voices` defaults to the enrolled ones; pass `()` for none. `stream` defaults
    to the file's stem. With `channel="each"`, or several numbers, each channel is a stream, `STREAM-ch1` and so on,
    and no two share an unnamed voice's id. `track` is a sound track's number, or `all` to mix them. A `start_time`
    without a zone is local time. `speed` paces the events, with 1 for real time, and changes none of them. No state
    is changed, and memory does not grow with the file. A stream's last event is an `End`, whose reason is `truncated`
    if only part of the file could be read.

    `voice_model` defaults to the settings. `speakers` is how many people speak, or `(minimum, maximum)`; of channels
    that are labelled apart, each may have any number up to that. `new_id` gives each new voice its id. `rivals` are
    unnamed voices that only compete with `voices` for a name; by default they are the stored ones.

    A file of events, one JSON object to a line, is played as it is. Only `stream` and `speed` apply to it.
    """
    file = check_file(path)
    name = get_stream_name(file) if stream is None else stream
    if not name or "/" in name:
        raise StreamclustError(f"invalid stream name {name!r}: it must not be empty or contain a /")
    if re.search("[\ud800-\udfff]", name + run):
        raise StreamclustError(f"stream={name!r} and run={run!r} must be valid UTF-8")
    if speed is not None and not speed >= MIN_SPEED:
        raise StreamclustError(f"speed must be at least {MIN_SPEED}, not {speed:g}; 1 is real time")
    if is_event_file(file):
        if (channel, track, start_time, run, speakers) != (None, None, EPOCH, "replay", None):
            raise StreamclustError(
                f"{file} holds saved events, which take no channel, track, start time or run, and no count of speakers"
            )
        return _SavedReplay(SavedEvents(file, name, stream), name, speed)

    if voices is None:
        with Store() as store:
            voices, rivals = store.voices.list_enrolled(), [*rivals, *store.voices.list_discovered()]
    known_voices, label_sets = list(voices), list(labels)
    known_ids = {voice.id for voice in known_voices}
    rivals = [replace(voice, id=f"rival {voice.id}") for voice in rivals if voice.id not in known_ids]
    models, count_range = load_models(get_voice_model_setting(voice_model)), parse_speaker_count(speakers)
    channels = ChannelDecoder(file, channel, track)
    channel_count = len(channels.channel_numbers)
    streams = [f"{name}-ch{number}" for number in channels.channel_numbers] if channel_count > 1 else [name]
    has_pretrained_model = models.voices.embedder or models.voices.segmentation
    thread_count = min(count_cores(), _MAX_THREADS)
    pool = ThreadPoolExecutor(thread_count, "model") if has_pretrained_model and thread_count > 1 else None
    first_number = find_next_voice_number(known_voices)
    pipelines = {
        stream: Pipeline(
            stream=stream,
            voices=VoiceIndex(known_voices, models.voices, rivals),
            worker=Worker(pool),
            labels=label_sets,
            start_time=start_time.astimezone(UTC),
            run=run,
            # Channels take the ids in turn, so that none depends on how far another has come.
            new_id=new_id or map(format_voice_id, count(first_number + channel_index, channel_count)).__next__,
            voice_model=models,
            speakers=(1, count_range[1]) if count_range and channel_count > 1 else count_range,
        )
        for channel_index, stream in enumerate(streams)
    }
    return _RecordingReplay(channels, pipelines, pool, name, speed)


def get_stream_name(path: Path) -> str:
    """Return the stem of `path` as valid UTF-8, or `stdin` for standard input."""
    return "stdin" if str(path) == STANDARD_INPUT else os.fsencode(path.stem).decode(errors="replace") or "main"


def assign_stream_names(paths: Iterable[Path]) -> dict[Path, str]:
    """Return a unique stream name for each distinct path: its stem, with a numeric suffix on collision."""
    names: dict[Path, str] = {}
    use_counts: Counter[str] = Counter()
    for path in dict.fromkeys(paths):
        name = stem = get_stream_name(path)
        while use_counts[name]:
            use_counts[stem] += 1
            name = f"{stem}-{use_counts[stem]}"
        use_counts[name] += 1
        names[path] = name
    return names


def _merge_events(channels: Iterable[list[AnyEvent]]) -> Iterable[AnyEvent]:
    """Merge the events of `channels` by `at`, preserving each channel's order."""
    return heapq.merge(*channels, key=attrgetter("at"))


def _iter_paced_ticks(source: Iterable[list[Floats]], speed: float) -> Iterator[list[Floats]]:
    """Yield the channels' audio one tick at a time, sleeping until the tick's end at `speed` times real time."""
    deadline = time.monotonic()
    for blocks in source:
        for start in range(0, len(blocks[0]), SAMPLES_PER_TICK):
            ticks = [block[start : start + SAMPLES_PER_TICK] for block in blocks]
            deadline += len(ticks[0]) / SAMPLE_RATE / speed
            if (delay := deadline - time.monotonic()) > 0:
                time.sleep(delay)
            yield ticks
