"""The Python API of `streamclust voices`: querying and correcting the voices of a state directory.

`voice` is a name or an id, and `state_dir` defaults to the settings. A running daemon applies every change immediately.
An invalid request raises `StreamclustError` and changes nothing.
"""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from streamclust.api.duplicate_voices import VoiceMatch, compute_matches, find_claims_to_withdraw, find_duplicate_voices
from streamclust.core.errors import StreamclustError
from streamclust.core.voice import EXPIRY_DAYS, UNKNOWN, Voice
from streamclust.reports.time_ranges import parse_time_range
from streamclust.storage.names import normalize_name, validate_name
from streamclust.storage.store import StateLocation, Store
from streamclust.storage.undo import MAX_STEPS, ChangeKind
from streamclust.storage.voices import VoiceSummary

# The models are imported lazily, and never run while the store's write lock is held.

_CHANGE_DESCRIPTIONS: dict[ChangeKind, str] = {
    "enrol": "the enrolment of {}",
    "name": "the naming of {}",
    "rename": "the renaming of {}",
    "join": "the joining of {joined} to {}",
    "ignore": "the ignoring of {}",
    "import": "the import of {}",
    "assign": "the last `history assign`",
}


class Profile(NamedTuple):
    """A voice's details. The times, `visits` and `talk_seconds` come from the history.

    `named_as` is the name that the model gave to most of an unnamed voice's speech, `nearest` the most similar other
    enrolled voice, and `models` the ids of its voiceprints' models.
    """

    id: str
    name: str | None
    ignored: bool
    first_heard: datetime | None
    last_heard: datetime | None
    visits: int
    talk_seconds: float
    named_as: str | None
    nearest: VoiceMatch | None
    models: list[str]


class Forgotten(NamedTuple):
    """The voices that were `erased` besides those asked for, and the `doubtful` ones that were kept."""

    erased: list[VoiceMatch]
    doubtful: list[VoiceMatch]


def summaries(*, state_dir: StateLocation = None) -> list[VoiceSummary]:
    """Return a summary of each voice: enrolled voices first, then discovered ones."""
    with Store(state_dir) as store:
        return sorted(store.voices.list_summaries(), key=lambda summary: (summary.name is None, not summary.ignored))


def show(voice: str, *, state_dir: StateLocation = None) -> Profile:
    """Return the history statistics of `voice`, and the most similar enrolled voice."""
    with Store(state_dir) as store:
        id = store.resolve_id(voice)
        stored = store.voices.get(id) or Voice(id, None, 0.0, {})
        others = [other for other in store.voices.list_enrolled() if other.id != id] if stored.voiceprints else []
        nearest = max(compute_matches(stored, others), key=lambda other: other.probability or 0, default=None)
        presence = store.history.get_presence(id)
        return Profile(
            id, stored.name, stored.ignored, *presence, get_claimed_name(store, id), nearest, [*stored.voiceprints]
        )


def name(voice: str, name: str, *, join: bool = False, state_dir: StateLocation = None) -> Voice:
    """Enroll a discovered or ignored voice under a name, or rename an enrolled one. It keeps its id.

    If another voice has the name, the two become that one. For two enrolled voices this needs `join`.
    """
    from streamclust.speakers.recognition.enrollment import join_voices

    name = validate_name(name)

    def prepare_change(store: Store) -> tuple[ChangeKind, Voice, str | None]:
        id, existing = store.resolve_id(voice), store.voices.find(name)
        if existing is None or existing.id == id:
            stored = _load_usable_voice(store, id)
            if stored.name and not stored.ignored:
                return "rename", replace(stored, name=name), None
            return "name", replace(stored, name=name, ignored=False), None
        if (other := store.voices.get(id)) and other.name and not join:
            raise StreamclustError(f"{existing.name} is another enrolled voice; if they are one person, add --join")
        return "join", join_voices(existing, other) if other else existing, id

    return _commit_change(prepare_change, state_dir)


def ignore(voice: str, *, state_dir: StateLocation = None) -> Voice:
    """Attribute the past and future speech of `voice` to no speaker. It never expires; `name` reverts this."""

    def prepare_change(store: Store) -> tuple[ChangeKind, Voice, str | None]:
        stored = _load_usable_voice(store, store.resolve_id(voice))
        if stored.ignored:
            raise StreamclustError(f"{voice} is already ignored; `streamclust voices name` ends that")
        return "ignore", replace(stored, ignored=True), None

    return _commit_change(prepare_change, state_dir)


def assign(
    voice: str,
    *,
    since: datetime | str,
    until: datetime | str,
    stream: str | None = None,
    state_dir: StateLocation = None,
) -> float:
    """Attribute the history's speech from `since` to `until` to `voice`, or to `unknown`. Return its seconds.

    Later revisions do not change it, and no voiceprint is updated. A time is a `datetime`, or text in the format of the
    `history` command.
    """
    first, last = (moment if isinstance(moment, str) else moment.astimezone().isoformat() for moment in (since, until))
    start, end = parse_time_range(first, last, datetime.now(UTC))
    assert start and end
    with Store(state_dir, writable=True) as store, store.transaction():
        id = None if normalize_name(voice) == UNKNOWN else store.resolve_id(voice)
        with store.undo.record_step("assign", speaker=id) as step:
            seconds = store.history.assign(step, id, start, end, stream)
        if not seconds:
            where = "" if stream is None else f" on {stream}"
            times = (f"{moment.astimezone():%Y-%m-%d %H:%M:%S}" for moment in (start, end))
            raise StreamclustError(f"the history has no speech{where} from {' to '.join(times)}")
    return round(seconds, 3)


def undo(voice: str | None = None, *, state_dir: StateLocation = None) -> str:
    """Revert the last change, or the last change of `voice`, and return its description. `forget` is irreversible.

    `voice` may be an id that was joined to another. Speech that the model named because of the change returns to its
    unnamed voices.
    """
    with Store(state_dir, writable=True) as store:
        id = None
        if voice is not None:
            id = (
                normalize_name(voice)
                if store.voices.get_status(normalize_name(voice)) == "joined"
                else store.resolve_id(voice)
            )
        while True:
            version = store.voices.get_version()
            if (change := store.undo.get_last_change(id)) is None:
                raise StreamclustError(
                    f"there is nothing to undo{f' for {voice}' if id else ''}: the last {MAX_STEPS} changes can be "
                    f"taken back for {EXPIRY_DAYS} days, except a `forget` and the changes of a forgotten voice"
                )
            claims = find_claims_to_withdraw(store, change)
            with store.transaction():
                if store.voices.get_version() != version or store.undo.get_last_change(id) != change:
                    continue
                titles = [store.voices.format_label(each) for each in change.ids]
                for speaker, kept_ids in claims.items():
                    store.history.revert_matches(change, speaker, kept_ids)
                store.undo.restore(change)
            description = _CHANGE_DESCRIPTIONS[change.kind].format(", ".join(titles), joined=change.joined)
            return f"{description} to {voice}" if id and change.kind == "assign" else description


def forget(*voices: str, state_dir: StateLocation = None) -> Forgotten:
    """Irreversibly delete `voices`, and every stream's unnamed voices that match them above `MATCH_THRESHOLD`."""
    with Store(state_dir, writable=True) as store:
        store.checkpoint_wal()  # A reader may have blocked the checkpoint of an earlier `forget`.
        ids = [store.resolve_id(voice) for voice in voices]
        erased: dict[str, VoiceMatch] = {}
        doubtful: dict[str, VoiceMatch] = {}
        for id in ids:
            for other, is_certain in find_duplicate_voices(store, id, ids):
                (erased if is_certain else doubtful)[other.id] = other
        if ids:
            store.forget(*ids, *erased)
    return Forgotten([*erased.values()], [other for id, other in doubtful.items() if id not in erased])


def get_claimed_name(store: Store, id: str) -> str | None:
    """Return the name that the model gave to more than half of the speech of the unnamed voice `id`."""
    claims = (store.voices.get(claim) for claim, share in store.history.get_match_shares(id).items() if share > 0.5)
    return next((claim.name for claim in claims if claim), None)


def _commit_change(
    prepare_change: Callable[[Store], tuple[ChangeKind, Voice, str | None]], state_dir: StateLocation
) -> Voice:
    """Store the result of `prepare_change`, which runs without the write lock and is retried on a version conflict."""
    with Store(state_dir, writable=True) as store:
        while True:
            version = store.voices.get_version()
            kind, voice, joined = prepare_change(store)
            with store.transaction():
                if store.voices.get_version() == version:
                    store.enroll(kind, voice, joined)
                    return voice


def _load_usable_voice(store: Store, id: str) -> Voice:
    from streamclust.models.loading import load_models

    if voice := store.voices.get(id):
        if not (voice.name or voice.ignored or load_models().voices.is_compatible(voice)):
            raise StreamclustError(f"{id} has no voiceprint of this version's models: enroll the person instead")
        return voice
    raise StreamclustError(
        f"{id} is in the history but has no voiceprint: it said too little, it has expired, or remember_voices is "
        "off; it can still be forgotten, or be given the name of a voice that is enrolled"
    )
