"""The speaker core's top level: windows and segments in, speaker events, segments and revisions out.

Windows are assigned online, which gives the live labels. Segments are resegmented against the same centroids.
Periodic reclustering recomputes the centroids from the recent speech, and the offline pass from all of it.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from streamclust.clustering.sounds import SoundClusterer, SoundSegment
from streamclust.core.jobs import DeferredJobs
from streamclust.core.scheduler import Scheduler, round_probability
from streamclust.core.types import Floats
from streamclust.core.voice import Voice
from streamclust.events import Cluster, Clusters, Segment
from streamclust.speakers.active_speaker import LiveSpeaker
from streamclust.speakers.clustering.centroids import ANY_COUNT
from streamclust.speakers.clustering.reclustering import Reclustering, recluster
from streamclust.speakers.clustering.snapshots import (
    MIN_SAVED_SECONDS,
    RECENT_SEGMENTS,
    SnapshotSource,
    apply_reclustering,
    limit_summary,
    merge_similar_speakers,
    remove_absent_speakers,
    summarize_old_records,
    take_snapshot,
)
from streamclust.speakers.corrections import apply_voice_changes, expire_speakers, extend_corrections
from streamclust.speakers.embedding import SpeakerModels, get_seconds
from streamclust.speakers.online import SpeakerTable
from streamclust.speakers.recognition.voice_index import MATCH_THRESHOLD, VoiceIndex
from streamclust.speakers.records import SpeechRecord
from streamclust.speakers.resegmentation import resegment
from streamclust.speakers.windows import Window

_RECENT_SOUNDS = 60
# The time between reclusterings grows with the records that they take, so that they stay a small share of the cost.
_MIN_INTERVAL_SECONDS, _INTERVAL_SECONDS_PER_RECORD = 3.5, {"pretrained": 0.04, "builtin": 0.25}
_Result = tuple[Reclustering | None, list[Cluster] | None]


class SpeechSegment(NamedTuple):
    """A `segment` that lacks its speaker, and the stream times within it at which two people speak."""

    segment: Segment
    overlap_spans: tuple[tuple[float, float], ...]


class Diarizer:
    """The speakers of one stream, across gaps in its audio. Reclustering runs on `jobs`.

    `count_range` is the minimum and maximum number of speakers. The last `max_record_count` segments of speech can
    be revised, and take part in the offline pass.
    """

    def __init__(
        self,
        models: SpeakerModels,
        index: VoiceIndex,
        scheduler: Scheduler,
        jobs: DeferredJobs,
        new_id: Callable[[], str],
        count_range: tuple[int, int],
        max_record_count: int,
    ) -> None:
        self._models, self._scheduler, self._jobs = models, scheduler, jobs
        self._count_range, self._max_record_count = count_range, max_record_count
        self._table, self._live = SpeakerTable(models, index, new_id, count_range[1]), LiveSpeaker(scheduler, index)
        self._segment_ids = count()
        self._speech_start = 0.0
        self._source: SnapshotSource | None = None
        self._recurring_sounds, self._sounds = SoundClusterer(), deque[SoundSegment](maxlen=_RECENT_SOUNDS)
        self._sound_clusters: list[Cluster] = []
        self._has_new_speech = self._has_new_sounds = self._is_log_truncated = self._is_count_forced = False
        self._reclustered_at = 0.0

    def start_speech(self, start: int, embedding: Floats) -> None:
        """Speech began at tick `start`. Its built-in `embedding` so far gives the first guess."""
        self._speech_start = seconds = self._scheduler.to_seconds(start)
        if expire_speakers(self._table, seconds):
            self._source = None
        speaker, probability = self._table.predict_speaker(embedding)
        self._live.update(SpeechRecord(seconds, seconds, None, speaker), None, probability, seconds)

    def end_speech(self, end: int) -> None:
        """Speech ended at tick `end`."""
        self._live.stop(self._scheduler.to_seconds(end))

    def add_window(self, window: Window) -> None:
        """Assign `window` to a speaker, and publish that if the speech goes on."""
        to_seconds, current = self._scheduler.to_seconds, self._live.current
        share = np.float32(window.new_ticks / (window.end - window.start))
        record = SpeechRecord(
            to_seconds(window.end - window.new_ticks), to_seconds(window.end), window.embedding * share
        )
        is_continuation = current is not None and current.embedding is not None
        probability = self._table.assign(
            record, window.embedding, current.speaker if current and is_continuation else None
        )
        if current and record.end > self._speech_start:
            start = to_seconds(window.end - self._models.parameters.short_window_ticks)
            if record.speaker and record.speaker.id is None:
                record = replace(record, speaker=self._table.find_similar_speaker(window.embedding) or record.speaker)
            self._live.update(record, window.embedding, probability, max(start * is_continuation, self._speech_start))
        self._has_new_speech = True
        if self._table.is_stale or self._table.is_recent_stale:
            self._publish_revisions()
        self._start_reclustering_if_due()

    def add_segments(self, segments: Sequence[Segment], speech: Sequence[SpeechSegment], embeddings: Floats) -> None:
        """Publish consecutive `segments`. `speech` lists those that are speech, whose `embeddings` are given."""
        table, start = self._table, len(self._table.log.records)
        for segment in segments:
            segment.id = next(self._segment_ids)
        records = [
            SpeechRecord(segment.start, segment.end, embedding, None, segment.id, spans)
            for (segment, spans), embedding in zip(speech, embeddings, strict=True)
        ]
        if records and table.speakers:
            continues = np.array([a.end == b.start for a, b in zip([records[0], *records], records, strict=False)])
            labels, probabilities = resegment(
                embeddings, continues, table.centroids, table.criteria.assign, self._models.parameters
            )
            for record, (segment, _), label, p in zip(
                records, speech, labels.tolist(), probabilities.tolist(), strict=True
            ):
                record.speaker = record.first_speaker = speaker = table.speakers[label]
                segment.confidence = round_probability(p) if speaker.id else segment.confidence
        extend_corrections(table, records)
        table.log.records += records
        table.log.update_published(start)
        for record, (segment, _) in zip(records, speech, strict=True):
            segment.speaker, segment.name, segment.unnamed = record.published
            segment.overlap = [*record.published_overlap]
            if segment.name and record.speaker:
                match = record.speaker.match
                is_cluster_name = match is not None and match.voice.id == segment.speaker
                segment.confidence = round_probability(
                    match.probability if match and is_cluster_name else MATCH_THRESHOLD
                )
        for segment in segments:
            self._scheduler.emit(segment)
        table.windows = [window for window in table.windows if window.start + window.end > 2 * segments[-1].end]
        self._has_new_speech |= bool(records)
        self._start_reclustering_if_due()

    def add_sound(self, sound: SoundSegment) -> None:
        """Take a segment of music or noise, for the `clusters` event."""
        self._sounds.append(sound)
        self._has_new_sounds = True

    def finish(self) -> str | None:
        """Run the offline pass over every revisable segment. Return why `count_range` is not met, if it is not."""
        table = self._table
        records = [record for record in table.log.records if record.embedding is not None]
        if records:
            frozen = {record.speaker for record in table.log.records if record.embedding is None}
            summaries = [each.summary * (self._is_log_truncated or each in frozen) for each in table.speakers]
            table.windows.clear()
            table.update_centroids()
            source = take_snapshot(table, records, summaries, self._count_range, self._models)
            result = recluster(source.snapshot, self._models, table.criteria)
            # The centroids now sum every record, so a summary of those would count them twice.
            for speaker in {record.speaker for record in records} - frozen:
                if speaker:
                    speaker.summary = np.zeros_like(speaker.summary)
            table.recent_start, self._is_count_forced = 0, result.is_forced
            apply_reclustering(table, source, result)
            self._identify_speakers(0.0)
        if self._has_new_sounds:
            self._sound_clusters = self._recurring_sounds.recluster(self._sounds)
        if records or self._has_new_sounds:
            self._publish_clusters()
        found_count = len({record.speaker for record in table.log.records} - {None})
        if self._count_range != ANY_COUNT and found_count < self._count_range[0]:
            seconds = sum(record.end - record.start for record in table.log.records)
            return (
                f"speakers={self._count_range[0]} was requested, but {seconds:.1f} s of speech in "
                f"{len(table.log.records)} segments could be divided among only {found_count}"
            )
        return None

    def update_voices(
        self, enrolled: Iterable[Voice], retired: Mapping[str, str | None], restored: Iterable[Voice]
    ) -> None:
        """See `Pipeline.update_voices`."""
        self._has_new_speech |= self._source is not None
        self._source = None
        apply_voice_changes(self._table, enrolled, retired, restored)
        self._publish_revisions()

    def take_modified_voices(self) -> list[Voice]:
        """Return the unnamed voices that were heard since the last call, and have enough speech to be recognised."""
        voices = []
        for speaker, centroid in zip(self._table.speakers, self._table.centroids, strict=True):
            stored = speaker.stored_embedding
            # A forced count may have put two people into one cluster, which must not change a stored voiceprint.
            if speaker.id is None or speaker.match or (self._is_count_forced and stored is not None):
                continue
            if speaker.is_modified and get_seconds(centroid) >= MIN_SAVED_SECONDS:
                embedding = centroid if stored is None else centroid + limit_summary(stored)
                voices.append(Voice(speaker.id, None, get_seconds(embedding), self._models.to_voiceprints(embedding)))
                speaker.is_modified, speaker.is_saved = False, True
        return voices

    def _start_reclustering_if_due(self) -> None:
        table, tick = self._table, self._scheduler.now
        now = self._scheduler.to_seconds(tick)
        record_count = len(table.log.records) - table.recent_start + len(table.windows)
        interval = max(_MIN_INTERVAL_SECONDS, record_count * _INTERVAL_SECONDS_PER_RECORD[self._models.name])
        if now - self._reclustered_at < interval or self._jobs or not (self._has_new_speech or self._has_new_sounds):
            return
        self._is_log_truncated |= summarize_old_records(table, self._max_record_count)
        if self._has_new_speech and (records := table.get_recent_records()):
            summaries = [speaker.summary for speaker in table.speakers]
            self._source = take_snapshot(table, records, summaries, (1, self._count_range[1]), self._models)
        sounds = [*self._sounds] if self._has_new_sounds else None
        self._reclustered_at, self._has_new_speech, self._has_new_sounds = now, False, False
        self._jobs.submit(tick, self._apply_result, partial(self._run_reclustering, sounds), self._source)

    def _run_reclustering(self, sounds: list[SoundSegment] | None, source: SnapshotSource | None) -> _Result:
        """This may run on another thread."""
        result = recluster(source.snapshot, self._models, self._table.criteria) if source else None
        return result, self._recurring_sounds.recluster(sounds) if sounds else None

    def _apply_result(self, result: _Result | None) -> None:
        source, self._source = self._source, None
        if result is None:  # cancelled at a gap in the audio, or by its timeout
            self._has_new_speech |= source is not None
            self._has_new_sounds = bool(self._sounds)
            return
        speakers, sounds = result
        if source and speakers:
            self._is_count_forced = speakers.is_forced
            apply_reclustering(self._table, source, speakers)
            merge_similar_speakers(self._table)
            remove_absent_speakers(self._table)
            self._identify_speakers(self._models.parameters.min_speaker_seconds)
        if sounds is not None:
            self._sound_clusters = sounds
        self._publish_clusters()

    def _identify_speakers(self, min_seconds: float) -> None:
        for speaker, centroid in zip(self._table.speakers, self._table.centroids, strict=True):
            self._table.identify(speaker)
            if get_seconds(centroid) > min_seconds:
                self._table.ensure_id(speaker)

    def _publish_revisions(self) -> None:
        table = self._table
        for revision in table.log.build_revisions(0 if table.is_stale else table.recent_start):
            self._scheduler.emit(revision)
        table.is_stale = table.is_recent_stale = False
        self._live.refresh()

    def _publish_clusters(self) -> None:
        self._publish_revisions()
        seconds: Counter[tuple[str, str | None]] = Counter()
        for record in self._table.log.records[-RECENT_SEGMENTS:]:
            if id := record.published.speaker:
                seconds[id, record.published.name] += record.end - record.start  # type: ignore[assignment]
        voices = [Cluster(id, name, "voice", round(total, 1)) for (id, name), total in seconds.most_common()]
        self._scheduler.emit(Clusters(clusters=voices + self._sound_clusters))
