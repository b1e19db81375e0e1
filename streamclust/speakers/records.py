"""What a stream keeps about its speakers and their speech."""

from dataclasses import dataclass, field
from typing import NamedTuple

from streamclust.core.types import Floats
from streamclust.core.voice import Voice
from streamclust.events import Overlap
from streamclust.speakers.embedding import create_embeddings


class Identity(NamedTuple):
    """The fields of a segment that say who speaks. `unnamed` is the cluster's id while an enrolled voice covers it."""

    speaker: str | None = None
    name: str | None = None
    unnamed: str | None = None

    @property
    def is_ignored(self) -> bool:
        """Whether the user has chosen to give this voice to nobody."""
        return self.speaker is None and self.unnamed is not None


NOBODY = Identity()


class SpeakerMatch(NamedTuple):
    """A stored `voice`, and the `probability` that a cluster is that person."""

    voice: Voice
    probability: float


@dataclass(eq=False, slots=True)
class SpeakerCluster:
    """One speaker of one stream. It is provisional while `id` is None. A name never changes the `id`."""

    id: str | None = None
    match: SpeakerMatch | None = None  # an enrolled or ignored voice
    summary: Floats = field(default_factory=lambda: create_embeddings(1)[0])  # speech that is no longer reclustered
    stored_embedding: Floats | None = None  # of the stored unnamed voice whose id it has adopted
    merge_target: "SpeakerCluster | None" = None  # the speaker that it was merged into
    last_heard: float = 0.0  # stream time
    is_pinned: bool = False  # the user has said who it is
    is_saved: bool = False  # `heard_voices` has returned it
    is_modified: bool = False  # since it was last saved

    def get_voice(self) -> Voice | None:
        """Return the enrolled or ignored voice that it has been identified as."""
        return self.match.voice if self.match else None


@dataclass(eq=False, slots=True)
class SpeechRecord:
    """A published segment of speech, or a window that no segment covers yet, whose `segment_id` is None.

    `embedding` is None once the record can no longer move to another speaker.
    """

    start: float
    end: float
    embedding: Floats | None
    speaker: SpeakerCluster | None = None
    segment_id: int | None = None
    overlap_spans: tuple[tuple[float, float], ...] = ()
    first_speaker: SpeakerCluster | None = None  # whose it was when it was first published
    published: Identity = NOBODY
    published_overlap: tuple[Overlap, ...] = ()
