"""The stored voices that speech is compared with: enrolled, ignored and unnamed."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from streamclust.core.types import Floats
from streamclust.core.voice import Voice
from streamclust.speakers.embedding import (
    COLUMNS,
    NAME_OFFSET,
    NETWORK,
    ROW_SIZE,
    SpeakerModels,
    create_embeddings,
    normalize,
)
from streamclust.speakers.records import SpeakerCluster, SpeakerMatch
from streamclust.speakers.scoring import build_criteria, score_embeddings

# The probabilities from which a name is published, and down to which a published name stays.
NAME_THRESHOLD, NAME_KEEP_THRESHOLD = 0.8, 0.7
# The probabilities from which two voices are treated as one person, and are pointed out as maybe one.
MATCH_THRESHOLD, CANDIDATE_THRESHOLD = 0.9, 0.3
_HOUSEHOLD_SIZE = 3  # with fewer voices, each has the prior that it would have among this many
# The network's mean cosine between people on one microphone, which is assumed as if from this many pairs.
_SHARED_MICROPHONE_COSINE, _PRIOR_PAIR_COUNT = 0.3, 6
_MAX_THRESHOLD_RELIEF = 0.14  # with more, some of many enrolled voices would match any stranger
_MIN_PROBABILITY = 0.01  # an unnamed voice that is less likely is not compared with the enrolled ones


class SearchResult(NamedTuple):
    """The `probabilities` of the enrolled voices, and the best `unnamed` voice with its probability against none."""

    probabilities: Floats
    unnamed: SpeakerMatch | None


class VoiceIndex:
    """`enrolled` holds the named and the ignored voices. The pipelines of one thread may share an index.

    `adopted_ids` are the unnamed voices that a pipeline has recognised, whose ids may therefore not be retired.
    `rivals` are unnamed voices that compete with the enrolled ones, but whose ids no speaker adopts.
    """

    def __init__(self, voices: Iterable[Voice], models: SpeakerModels, rivals: Collection[Voice] = ()) -> None:
        self._rival_ids = {voice.id for voice in rivals}
        self.adopted_ids: set[str] = set()
        self._models, self._criteria = models, build_criteria(models.parameters)
        self._unnamed: dict[str, tuple[Voice, Floats]] = {}
        self._unnamed_rows: Floats | None = None
        self.enrolled: dict[str, Voice] = {}
        self._sessions: dict[str, Floats] = {}
        self.set_enrolled([])
        self.add_voices([*voices, *rivals])

    def __len__(self) -> int:
        return len(self.enrolled) + len(self._unnamed)

    def has_unnamed(self) -> bool:
        """Return whether there is an unnamed voice whose id a speaker may adopt."""
        return not self._rival_ids.issuperset(self._unnamed)

    def add_voices(self, voices: Iterable[Voice]) -> None:
        """Add `voices`, in place of those with the same ids."""
        voices = list(voices)
        if enrolled := [voice for voice in voices if voice.name or voice.ignored]:
            self.set_enrolled([*self.enrolled.values(), *enrolled])
        for voice in voices:
            if voice.id not in self.enrolled and self._models.is_compatible(voice):
                self._unnamed[voice.id] = voice, self._models.to_embeddings(voice).sum(axis=0)
                self._unnamed_rows = None

    def set_enrolled(self, voices: Iterable[Voice]) -> None:
        """Replace the named and the ignored voices."""
        enrolled = {voice.id: voice for voice in voices}
        self._sessions = {
            id: self._sessions[id] if self.enrolled.get(id) is voice else self._build_sessions(voice)
            for id, voice in enrolled.items()
        }
        self.enrolled = enrolled
        self._normalize_thresholds()
        self._enrolled_rows = np.concatenate([create_embeddings(0), *self._sessions.values()])
        self._first_rows = np.cumsum([0, *map(len, self._sessions.values())])[:-1]
        self.remove_unnamed(enrolled)

    def remove_unnamed(self, ids: Iterable[str]) -> None:
        """Remove the unnamed voices with these `ids`."""
        for id in ids:
            self.adopted_ids.discard(id)
            if self._unnamed.pop(id, None):
                self._unnamed_rows = None

    def get_unnamed_embedding(self, id: str) -> Floats:
        """Return the embedding of the unnamed voice `id`."""
        return self._unnamed[id][1]

    def search(
        self, embedding: Floats, excluded_ids: Collection[str | None] = (), adopted_id: str | None = None
    ) -> SearchResult:
        """Compare one row with every voice but the unnamed `excluded_ids`. The rest of the probability is a stranger's.

        Unnamed voices compete with the enrolled ones. Each passes its probability on to the enrolled voices that its
        own voiceprint matches, so a stored guest blocks a wrong name and a stored duplicate blocks no right one.
        The unnamed voice `adopted_id` stays the best against a duplicate of itself.
        """
        odds = self._compute_enrolled_odds(embedding[None])[0]
        if not self._unnamed:
            return SearchResult(odds / (1 + odds.sum()), None)
        if self._unnamed_rows is None:
            self._unnamed_rows = np.array([row for _, row in self._unnamed.values()])
        scores = score_embeddings(embedding[None], self._unnamed_rows, self._criteria.name)[0]
        unnamed_odds = self._to_odds(scores, len(scores)) * [id not in excluded_ids for id in self._unnamed]
        total = 1 + odds.sum() + unnamed_odds.sum()
        if self.enrolled and len(likely := np.flatnonzero(unnamed_odds > _MIN_PROBABILITY * total)):
            links = self._compute_enrolled_odds(self._unnamed_rows[likely])
            odds += unnamed_odds[likely] @ (links / (1 + links.sum(axis=1, keepdims=True)))
        if self._rival_ids:
            unnamed_odds *= [id not in self._rival_ids for id in self._unnamed]
        best = int(unnamed_odds.argmax())
        if adopted_id in self._unnamed:
            adopted, rows = [*self._unnamed].index(adopted_id), self._unnamed_rows
            if score_embeddings(rows[[adopted]], rows[[best]], self._criteria.name).item() > 0:
                best = adopted
        voice = [*self._unnamed.values()][best][0]
        return SearchResult(odds / total, SpeakerMatch(voice, float(unnamed_odds[best] / (1 + unnamed_odds[best]))))

    def find_confident_voices(self, embeddings: Floats) -> list[Voice | None]:
        """Return, for each row, the enrolled voice that it is with at least `MATCH_THRESHOLD`, if any."""
        voices, found = [*self.enrolled.values()], list[Voice | None]([None] * len(embeddings))
        odds = self._compute_enrolled_odds(embeddings).max(axis=1)
        for row in np.flatnonzero(odds > MATCH_THRESHOLD / (1 - MATCH_THRESHOLD)).tolist():
            probabilities = self.search(embeddings[row]).probabilities
            found[row] = voices[probabilities.argmax()] if probabilities.max() >= MATCH_THRESHOLD else None
        return found

    def find_agreeing_ids(self, embeddings: Floats, speakers: Sequence[SpeakerCluster | None]) -> list[str | None]:
        """Return, for each row of its speaker, the nearest enrolled voice if that is near enough to lend its name.

        The speech of a pinned speaker counts as a session of its voice.
        """
        if not self.enrolled:
            return [None] * len(embeddings)
        scores, ids = self._score_enrolled(embeddings, self._criteria.agree), [*self.enrolled]
        nearest = [ids[best] if scores[row, best] > 0 else None for row, best in enumerate(scores.argmax(1).tolist())]
        for row, speaker in enumerate(speakers):
            if speaker and speaker.is_pinned and speaker.match and nearest[row] != speaker.match.voice.id:
                score = score_embeddings(embeddings[row : row + 1], speaker.summary[None], self._criteria.agree).item()
                nearest[row] = speaker.match.voice.id if score > max(0, scores[row].max()) else nearest[row]
        return nearest

    def _normalize_thresholds(self) -> None:
        """Set each enrolled voice's `NAME_OFFSET`, for the built-in network.

        It rises for a common kind of voice. It falls if the enrolled voices are further apart than people on one
        microphone are, since a visitor is then further too.
        """
        vectors = normalize(
            np.array([rows[-1] for rows in self._sessions.values()]).reshape(-1, ROW_SIZE)[:, COLUMNS[NETWORK]]
        )
        total, count = vectors.sum(axis=0), np.count_nonzero(vectors.any(axis=1))
        cosine_sum, pair_count = (total @ total - count) / 2, count * (count - 1) / 2
        excess = (cosine_sum - pair_count * _SHARED_MICROPHONE_COSINE) / (pair_count + _PRIOR_PAIR_COUNT)
        weight = self._models.parameters.builtin.normalization_weight
        for rows in self._sessions.values():
            commonness = self._models.network.compute_cohort_offsets(normalize(rows[:, COLUMNS[NETWORK]]))
            rows[:, NAME_OFFSET] = weight * commonness + min(max(weight * excess, -_MAX_THRESHOLD_RELIEF), 0)

    def _build_sessions(self, voice: Voice) -> Floats:
        """Return a row for each session, and one for their sum."""
        rows = self._models.to_embeddings(voice)
        return rows if len(rows) == 1 else np.vstack([rows, rows.sum(axis=0)])

    def _score_enrolled(self, embeddings: Floats, criterion: Floats) -> Floats:
        """Return `(rows, voices)` scores. A voice counts by its best session."""
        scores = score_embeddings(embeddings, self._enrolled_rows, criterion)
        has_sessions = len(self._enrolled_rows) > len(self.enrolled)
        return np.maximum.reduceat(scores, self._first_rows, axis=1) if has_sessions else scores

    def _compute_enrolled_odds(self, embeddings: Floats) -> Floats:
        """Return `(rows, voices)` odds against a stranger."""
        return self._to_odds(self._score_enrolled(embeddings, self._criteria.name), len(self.enrolled))

    def _to_odds(self, scores: Floats, voice_count: int) -> Floats:
        """The voices share one prior, so that more of them match no more strangers."""
        return np.exp(self._models.parameters.score_scale * scores - math.log(max(voice_count / _HOUSEHOLD_SIZE, 1)))
