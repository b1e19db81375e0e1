"""The pipeline of one stream: samples in, events out."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from datetime import datetime
from itertools import count
from operator import index
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from streamclust.audio.dsp.convert import AudioConverter
from streamclust.core.errors import StreamclustError
from streamclust.core.jobs import Worker
from streamclust.core.scheduler import Scheduler
from streamclust.core.types import Floats
from streamclust.core.units import SAMPLE_RATE, SAMPLES_PER_TICK
from streamclust.core.voice import Voice, find_next_voice_number, format_voice_id
from streamclust.events import EPOCH, AnyEvent, End, Label, Segment, Status
from streamclust.features.frontend import FrontEnd, TickAligner
from streamclust.features.meter import LevelMeter
from streamclust.label_sets.live import LiveLabels
from streamclust.label_sets.model import LabelSet
from streamclust.models.loading import Models, VoiceModel, load_models
from streamclust.pipeline.event_sequencer import EventSequencer
from streamclust.pipeline.stages import Stages, create_jobs
from streamclust.speakers.clustering.centroids import ANY_COUNT
from streamclust.speakers.diarizer import Diarizer
from streamclust.speakers.recognition.voice_index import VoiceIndex

_MAX_BLOCK_SAMPLES = 80 * SAMPLES_PER_TICK  # small enough to stay in the CPU cache
# How many segments of speech can be revised: about 14 hours of talk in 30 MB, and for a live stream about 40 minutes.
_RECORDING_SEGMENTS, _LIVE_SEGMENTS = 30_000, 1500
MAX_SPEAKERS = 100


class Pipeline:
    """Labels one stream. It has no thread, socket, file or wall clock: time is a count of samples.

    How the audio is cut into blocks changes no event. `voices` are the enrolled and remembered voices to know, and
    `labels` the label sets to run. `channel` picks one, from 1. `new_id` gives each new voice its id. `voice_model` is
    a value of that setting, or loaded models. `speakers` is their number, or `(minimum, maximum)`, if that is known.
    Reclustering and the pretrained models run on `worker` if there is one; a result that is not ready in time is
    applied when it is. Pipelines of one thread that are given one `VoiceIndex` as `voices` share its unnamed voices.

    >>> pipeline = Pipeline(sample_rate=48000)
    >>> events = pipeline.feed(np.zeros(24000)) + pipeline.flush()
    >>> [event.type for event in events], events[0].label
    (['condition', 'segment', 'end'], 'silence')
    """

    def __init__(
        self,
        sample_rate: int = SAMPLE_RATE,
        *,
        stream: str = "main",
        voices: Iterable[Voice] | VoiceIndex = (),
        labels: Iterable[LabelSet] = (),
        start_time: datetime = EPOCH,
        run: str = "replay",
        channel: int | None = None,
        new_id: Callable[[], str] | None = None,
        worker: Executor | Worker | None = None,
        voice_model: VoiceModel | Models = "builtin",
        speakers: int | tuple[int, int] | None = None,
    ) -> None:
        voice_list, self._label_sets = [] if isinstance(voices, VoiceIndex) else list(voices), list(labels)
        if len({label_set.name for label_set in self._label_sets}) < len(self._label_sets):
            raise StreamclustError("two label sets have the same name: rename one of the files")
        self._converter = AudioConverter(sample_rate, channel=channel)
        self._sequencer = EventSequencer(stream, run, start_time)
        self._models = voice_model if isinstance(voice_model, Models) else load_models(voice_model)
        self._worker = worker if isinstance(worker, Worker) else Worker(worker, is_blocking=worker is None)
        self._scheduler = Scheduler()
        self._jobs = create_jobs(self._scheduler, self._worker)
        self._diarizer = Diarizer(
            self._models.voices,
            voices if isinstance(voices, VoiceIndex) else VoiceIndex(voice_list, self._models.voices),
            self._scheduler,
            self._jobs.reclusterings,
            new_id or map(format_voice_id, count(find_next_voice_number(voice_list))).__next__,
            parse_speaker_count(speakers) or ANY_COUNT,
            _RECORDING_SEGMENTS if self._worker.is_blocking else _LIVE_SEGMENTS,
        )
        self._meter = LevelMeter()
        self._is_flushed = False
        self._start_stages(0.0)

    @property
    def position(self) -> float:
        """The stream time that has been fed or skipped, in seconds."""
        return self._origin + (self._labelled_samples + len(self._ticks.pending)) / SAMPLE_RATE

    def feed(self, samples: ArrayLike) -> list[AnyEvent]:
        """Return the events for `(samples,)` or `(samples, channels)` of integers, or of floats from -1 to 1."""
        self._check_open()
        events = self._label_samples(self._converter.feed(samples))
        return self._sequencer.sequence_events(events) if events else events

    def flush(
        self, reason: Literal["finished", "truncated", "stopped", "failed"] = "finished", detail: str | None = None
    ) -> list[AnyEvent]:
        """Close every label, run the offline pass, and end the stream."""
        events = self._close_stages(wait=True)
        unmet_count = self._diarizer.finish()
        self._is_flushed = True
        detail = "; ".join(filter(None, (detail, unmet_count))) or None
        end = End(at=_round_to_milliseconds(self.position), reason=reason, detail=detail)
        return self._sequencer.sequence_events([*events, *self._scheduler.take_events(), end])

    def skip(self, seconds: float) -> list[AnyEvent]:
        """Close every label, and pass over `seconds` of audio that are missing. The voices stay known."""
        if not 0 <= seconds < np.inf:
            raise StreamclustError(f"cannot skip seconds={seconds}: it must be finite and at least 0")
        events = self._close_stages(wait=self._worker.is_blocking)
        self._start_stages(_round_to_milliseconds(self.position + seconds))
        return self._sequencer.sequence_events(events)

    def set_clock(self, when: datetime) -> None:
        """Set the capture time of the next sample, which corrects the events' `time` for clock drift."""
        self._sequencer.set_clock(self.position, when)

    def status(self) -> Status:
        """Return an extra status event, in addition to the one of each second."""
        status = self._build_status(self.position, self._meter.level, self._meter.clipping)
        self._sequencer.sequence_events([status])
        return status

    def update_voices(
        self, enrolled: Iterable[Voice], retired: Mapping[str, str | None] | None = None, restored: Iterable[Voice] = ()
    ) -> list[AnyEvent]:
        """Replace the enrolled voices.

        `retired` maps an id to the one that it joined, or to None to forget it. `restored` are unnamed voices to know
        again.
        """
        self._diarizer.update_voices(enrolled, retired or {}, restored)
        return self._sequencer.sequence_events(self._scheduler.take_events())

    def heard_voices(self) -> list[Voice]:
        """Return the unnamed voices updated since the last call. Passed to a later pipeline, they keep their ids."""
        return self._diarizer.take_modified_voices()

    def _start_stages(self, origin: float) -> None:
        """Create the stages for contiguous audio that starts at the stream time `origin`."""
        self._origin, self._labelled_samples, self._ticks, self._front_end = origin, 0, TickAligner(), FrontEnd()
        self._scheduler.restart(origin)
        self._stages = Stages(self._models, self._scheduler, self._jobs, self._diarizer)
        self._labels = LiveLabels(self._label_sets, origin) if self._label_sets else None

    def _close_stages(self, *, wait: bool) -> list[AnyEvent]:
        """Flush the stages at the end of contiguous audio, and return their last events."""
        self._check_open()
        events = self._label_samples(self._converter.flush())
        end, last = self.position, self._ticks.flush()
        self._scheduler.set_end(end)
        labels = self._labels.close(last, end) if self._labels else []
        self._stages.feed(last, self._front_end.feed(last))
        self._stages.close(wait=wait)
        return events + self._take_events(labels)

    def _label_samples(self, samples: Floats) -> list[AnyEvent]:
        samples = self._ticks.feed(samples)
        events: list[AnyEvent] = []
        for start in range(0, len(samples), _MAX_BLOCK_SAMPLES):
            block = samples[start : start + _MAX_BLOCK_SAMPLES]
            labels = self._labels.feed(block) if self._labels else []
            self._stages.feed(block, self._front_end.feed(block), labels)
            events += self._take_events(labels)
            for ticks, level, clipping in self._meter.feed(block):
                at = self._origin + (self._labelled_samples + ticks * SAMPLES_PER_TICK) / SAMPLE_RATE
                events.append(self._build_status(at, level, clipping))
            self._labelled_samples += len(block)
        return events

    def _take_events(self, labels: list[Label]) -> list[AnyEvent]:
        events = self._scheduler.take_events()
        if not self._labels:
            return events
        for event in events:
            if isinstance(event, Segment):
                event.labels = self._labels.get_labels(event.start, event.end)
        return [*labels, *events]

    def _build_status(self, at: float, level: float, clipping: bool) -> Status:
        status = Status(
            at=_round_to_milliseconds(at), level=level, clipping=clipping, late=self._jobs.reclusterings.late_count
        )
        if self._models.voices.embedder:
            status.overloaded = self._jobs.windows.is_overloaded(at)
            status.voice_model = "builtin" if status.overloaded else "pretrained"
        return status

    def _check_open(self) -> None:
        if self._is_flushed:
            raise StreamclustError("this pipeline has been flushed: create a new one for more audio")


def _round_to_milliseconds(seconds: float) -> float:
    return round(1000 * seconds) / 1000


def parse_speaker_count(speakers: int | Sequence[int] | None) -> tuple[int, int] | None:
    """Return the minimum and maximum that `speakers` allows, or None for any number."""
    if speakers is None:
        return None
    with suppress(TypeError, ValueError):
        min_count, max_count = map(index, speakers if isinstance(speakers, Sequence) else (speakers, speakers))
        if 1 <= min_count <= max_count <= MAX_SPEAKERS:
            return min_count, max_count
    raise StreamclustError(f"speakers must be from 1 to {MAX_SPEAKERS}, or a pair (min, max), not {speakers!r}")
