"""Selection of a source's sound tracks."""

import av
from av.container import InputContainer
from av.stream import Disposition

from streamclust.audio.decode_options import TrackChoice
from streamclust.core.errors import StreamclustError

MAX_MIXED_TRACKS = 32
TRACK_OPTION_HINT = "; --track N picks one, and --track all mixes them"
_MAX_LISTED_TRACKS = 8
_MAX_TITLE_LENGTH = 40
_COMMENTARY = Disposition.comment | Disposition.visual_impaired | Disposition.descriptions


def choose_tracks(container: InputContainer, track: TrackChoice) -> list[av.AudioStream]:
    """Return the streams that `track` selects: one by its number from 1, `all`, or with None a player's choice.

    A player selects the default track, or else the first that is no commentary. Without audio the list is empty.
    """
    streams = container.streams.audio
    usable = [stream for stream in streams if stream.codec_context]
    if track is None:
        return sorted(usable, key=lambda s: (not s.disposition & Disposition.default, s.disposition & _COMMENTARY))[:1]
    if track == "all":
        if len(usable) > MAX_MIXED_TRACKS:
            raise StreamclustError(f"at most {MAX_MIXED_TRACKS} tracks can be mixed, not {len(usable)}; pick one")
        return usable
    if not isinstance(track, int) or track < 1:
        raise StreamclustError(f"there is no track {track!r}: give a number, counted from 1, or `all`")
    if track > len(streams):
        raise StreamclustError(f"there is no sound track {track}: it has {len(streams)}")
    if not streams[track - 1].codec_context:
        raise StreamclustError(f"sound track {track} is in a codec that cannot be decoded")
    return [streams[track - 1]]


def describe_unused_tracks(container: InputContainer, chosen: list[av.AudioStream], track: TrackChoice) -> str | None:
    """Return a note that lists the unused tracks, or None if there are none or `track` is a number."""
    indexes = {stream.index for stream in chosen}
    used: list[str] = []
    unused: list[str] = []
    for number, stream in enumerate(container.streams.audio, 1):
        (used if stream.index in indexes else unused).append(_describe_track(number, stream))
    if not unused or isinstance(track, int):
        return None
    listed = ", ".join(unused[:_MAX_LISTED_TRACKS]) + (" and more" if len(unused) > _MAX_LISTED_TRACKS else "")
    missing = f"left out {'tracks' if len(unused) > 1 else 'track'} {listed}"
    return missing if track == "all" else f"heard sound track {used[0]} and {missing}"


def _describe_track(number: int, stream: av.AudioStream) -> str:
    tags = [stream.metadata.get("title"), stream.language, None if stream.codec_context else "cannot be decoded"]
    printable_tags = ["".join(filter(str.isprintable, tag[:_MAX_TITLE_LENGTH])) for tag in tags if tag and tag != "und"]
    return f"{number} ({', '.join(printable_tags)})" if printable_tags else str(number)
