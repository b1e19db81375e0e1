"""Synthetic embeddings and a diarizer that is fed with them, for tests of the speaker core that need no audio."""

from itertools import count

import numpy as np

from streamclust.core.jobs import Worker
from streamclust.core.scheduler import Scheduler
from streamclust.core.voice import Voice, format_voice_id
from streamclust.events import Segment
from streamclust.models.loading import load_models
from streamclust.pipeline.stages import create_jobs
from streamclust.reports.timeline import Timeline
from streamclust.speakers.clustering.centroids import ANY_COUNT
from streamclust.speakers.diarizer import Diarizer, SpeechSegment
from streamclust.speakers.embedding import COLUMNS, GMM, NETWORK, SECONDS, create_embeddings, normalize
from streamclust.speakers.recognition.voice_index import VoiceIndex
from streamclust.speakers.windows import Window

NOISE_SECONDS = 1.5


class SyntheticSpeakers:
    """People whose true built-in embeddings have about the cosine `similarity` between them."""

    def __init__(self, similarity=0.0, seed=0):
        self.models, self._rng, self._vectors = load_models().voices, np.random.default_rng(seed), {}
        for model in (GMM, NETWORK):
            shared, *own = normalize(self._rng.normal(size=(121, COLUMNS[model].stop - COLUMNS[model].start)))
            self._vectors[model] = normalize(similarity**0.5 * shared + (1 - similarity) ** 0.5 * np.array(own))

    def embed(self, person, seconds=2.5):
        """Return one row, which is half noise at `NOISE_SECONDS`."""
        [row], scale = create_embeddings(1), (NOISE_SECONDS / seconds) ** 0.5
        for model, vectors in self._vectors.items():
            noise = normalize(self._rng.normal(size=vectors.shape[1]))
            row[COLUMNS[model]], row[SECONDS + model] = seconds * normalize(vectors[person] + scale * noise), seconds
        return row

    def create_voice(self, person, id, name=None, **options):
        return Voice(id, name, 20.0, self.models.to_voiceprints(self.embed(person, 20.0)), **options)


class DiarizerHarness:
    """A diarizer, its `events`, and the `timeline` that a subscriber builds from them."""

    def __init__(self, speakers, voices=(), *, count_range=ANY_COUNT, max_record_count=30_000, first_id=201):
        self.speakers, self.scheduler = speakers, Scheduler()
        self.index = voices if isinstance(voices, VoiceIndex) else VoiceIndex(voices, speakers.models)
        self.jobs = create_jobs(self.scheduler, Worker()).reclusterings
        new_id = map(format_voice_id, count(first_id)).__next__
        self.diarizer = Diarizer(
            speakers.models, self.index, self.scheduler, self.jobs, new_id, count_range, max_record_count
        )
        self.events, self.timeline, self.people, self._unpublished = [], Timeline(), [], []

    @property
    def merges(self):
        return [merge for event in self.events if event.type == "revision" for merge in event.merged]

    def speak(self, *people, publish=True, overlap=False):
        """Give each of `people` a turn of 2.5 s, after a pause of 0.5 s. Unless `publish`, its segment is withheld."""
        for person in people:
            start = self.scheduler.now + 5
            self.scheduler.run_until(start + 3)
            self.diarizer.start_speech(start, self.speakers.embed(person, 0.3))
            windows = self.speakers.embed(person, 1.0), self.speakers.embed(person, 1.5)
            for first, last, embedding in zip((0, 10), (10, 25), windows, strict=True):
                self.scheduler.run_until(start + last)
                self.diarizer.add_window(Window(start + first, start + last, last - first, embedding))
            self.diarizer.end_speech(start + 25)
            times = {"start": start / 10, "end": (start + 25) / 10}
            segment = Segment(id=0, condition="speech", speaker=None, name=None, confidence=1.0, **times)
            spans = ((segment.end - 0.5, segment.end),) if overlap else ()
            self._unpublished.append((person, SpeechSegment(segment, spans)))
            if publish:
                self.publish_segments()
        self.collect_events()

    def publish_segments(self):
        (people, speech), self._unpublished = zip(*self._unpublished, strict=True), []
        embeddings = np.array([self.speakers.embed(person) for person in people])
        self.diarizer.add_segments([each.segment for each in speech], speech, embeddings)
        self.people += people
        self.collect_events()

    def update_voices(self, enrolled, retired=None, restored=()):
        self.diarizer.update_voices(enrolled, retired or {}, restored)
        self.collect_events()

    def finish(self):
        self.jobs.drain(wait=True)
        detail = self.diarizer.finish()
        self.collect_events()
        return detail

    def collect_events(self):
        for event in self.scheduler.take_events():
            self.events.append(event)
            self.timeline.add(event)

    def get_labels(self, person):
        """Return the names or ids that the segments of `person` have now."""
        pairs = zip(self.timeline.segments, self.people, strict=True)
        return {segment.name or segment.speaker for segment, speaker in pairs if speaker == person}

    def get_saved_ids(self):
        return {voice.id for voice in self.diarizer.take_modified_voices()}
