"""`streamclust voices`."""

import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamclust.cli import options
from streamclust.cli.terminal import escape_text, print_json, print_note, print_table
from streamclust.core.errors import StreamclustError
from streamclust.core.settings import load_settings
from streamclust.reports.time_ranges import format_duration

if TYPE_CHECKING:
    from streamclust.api.duplicate_voices import VoiceMatch
    from streamclust.storage.store import Store
    from streamclust.storage.voices import VoiceSummary

app = options.create_app()

Voice = Annotated[str, typer.Argument(metavar="VOICE", help="An id, or a name.")]


@app.callback(no_args_is_help=True)
def voices() -> None:
    """List, show, name, ignore, forget, export and import voices.

    A running daemon applies every change immediately.

    Example: streamclust voices name voice-3 "Guest One"
    """


@app.command("list")
def list_voices(
    json: options.Json = False,
    voice_model: options.VoiceModel = None,
    state_dir: options.StateDir = None,
    config: options.Config = None,
) -> None:
    """Show the enrolled voices, and those that a daemon discovered.

    It also says which voice model is in use, and who should be enrolled again for it.

    Example: streamclust voices list --json
    """
    from streamclust.voices import summaries

    settings = load_settings(config, state_dir=state_dir, voice_model=voice_model)
    voice_summaries = summaries(state_dir=settings)
    if json:
        print_json([summary._asdict() for summary in voice_summaries])
        return
    if not voice_summaries:
        print_note("There are no voices yet; `streamclust enroll NAME` adds one.")
    else:
        with _open_store(config, state_dir) as store:
            rows = [_make_row(store, voice) for voice in voice_summaries]
        print_table(("id", "name", "speech", "changed", "how"), rows, right=["speech"])
    has_enrolled = any(voice.name for voice in voice_summaries)
    _report_voice_model(settings.voice_model, settings.state_dir if has_enrolled else None)


@app.command()
def show(
    voice: Voice, json: options.Json = False, state_dir: options.StateDir = None, config: options.Config = None
) -> None:
    """Show when a voice was heard, and the nearest enrolled voice.

    Example: streamclust voices show voice-3
    """
    from streamclust.voices import show

    profile = show(voice, state_dir=load_settings(config, state_dir=state_dir))
    if json:
        nearest = profile.nearest and profile.nearest._asdict()
        print_json(profile._asdict() | {"nearest": nearest})
        return
    fields = {
        "name": profile.name or "-",
        "ignored": profile.ignored and "yes",
        "mostly named as": profile.named_as,
        "first heard": _format_minute(profile.first_heard) if profile.first_heard else "not in the history",
        "last heard": profile.last_heard and _format_minute(profile.last_heard),
        "visits": str(profile.visits),
        "talk time": format_duration(profile.talk_seconds),
        "nearest enrolled": profile.nearest and _describe_match(profile.nearest),
        "voiceprint": not profile.models and "none: it said too little, it has expired, or remember_voices is off",
    }
    print_table(("id", profile.id), ((title, value) for title, value in fields.items() if value))


@app.command()
def name(
    voice: Voice,
    new_name: Annotated[str, typer.Argument(metavar="NAME", help="The new name.")],
    join: Annotated[bool, typer.Option("--join", help="Merge two enrolled voices.")] = False,
    state_dir: options.StateDir = None,
    config: options.Config = None,
) -> None:
    """Enroll a discovered voice under a name, or rename an enrolled one.

    A discovered voice that is given an enrolled name is added to that voice.

    Example: streamclust voices name voice-3 "Guest One"
    """
    from streamclust.voices import name

    settings = load_settings(config, state_dir=state_dir)
    with _open_store(config, state_dir) as store:
        id = store.resolve_id(voice)
        provenance = _describe_provenance(store, id)
    result = name(id, new_name, join=join, state_dir=settings)
    print(escape_text(f"{voice} is now {result.name} ({result.id})."))
    print(escape_text(f"{provenance} To take this back, run: streamclust voices undo {id}"))


@app.command()
def ignore(voice: Voice, state_dir: options.StateDir = None, config: options.Config = None) -> None:
    """Label a voice, such as the television's, as unknown.

    Example: streamclust voices ignore voice-3
    """
    from streamclust.voices import ignore

    ignore(voice, state_dir=load_settings(config, state_dir=state_dir))
    print(escape_text(f"{voice} is now ignored."))


@app.command()
def undo(
    voice: Annotated[
        str | None, typer.Argument(metavar="[VOICE]", help="A name or an id, also one that was joined to another.")
    ] = None,
    state_dir: options.StateDir = None,
    config: options.Config = None,
) -> None:
    """Undo the last change, or only that of one voice.

    That is an enroll, name, ignore, import or `history assign`, never a `forget`. Run it again for the one before.

    Example: streamclust voices undo voice-3
    """
    from streamclust.voices import undo

    print(escape_text(f"Took back {undo(voice, state_dir=load_settings(config, state_dir=state_dir))}."))


@app.command()
def forget(
    voices: Annotated[list[str], typer.Argument(metavar="VOICE", help="Names or ids.")],
    state_dir: options.StateDir = None,
    config: options.Config = None,
) -> None:
    """Erase voices from the disk, the history and the daemon.

    Unnamed voices that closely match them are erased too. It can't be undone.

    Example: streamclust voices forget "Guest One"
    """
    from streamclust.voices import forget

    erased, doubtful = forget(*voices, state_dir=load_settings(config, state_dir=state_dir))
    print(escape_text(f"Forgot {', '.join(voices)}."))
    for voice in erased:
        print(escape_text(f"Also forgot {_describe_match(voice)}."))
    for voice in doubtful:
        print(escape_text(f"Kept {_describe_match(voice)}. If it is, run: streamclust voices forget {voice.id}"))


@app.command()
def export(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Output file.")],
    voices: Annotated[
        list[str] | None, typer.Argument(metavar="VOICE", help="Names or ids. [default: all enrolled voices]")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace FILE if it exists.")] = False,
    state_dir: options.StateDir = None,
    config: options.Config = None,
) -> None:
    """Write enrolled voices to a file that only you can read.

    `voices import` and `replay --voices` read it.

    Example: streamclust voices export team.voices
    """
    from streamclust.storage.exports import write_voices

    if file.is_file() and file.stat().st_size and not replace:
        raise StreamclustError(f"{file} exists; add --replace to overwrite it")
    with _open_store(config, state_dir) as store:
        ids = [summary.id for summary in store.voices.list_summaries() if summary.name]
        if voices:
            selected_ids = {store.resolve_id(voice) for voice in voices}
            if unnamed := selected_ids.difference(ids):
                raise StreamclustError(f"{min(unnamed)} has no name; give it one with `streamclust voices name`")
            ids = [id for id in ids if id in selected_ids]
        if not ids:
            raise StreamclustError("no voice is enrolled, so there is nothing to export")
        write_voices(file, (voice for id in ids if (voice := store.voices.get(id))))
    print_note(f"Wrote {_format_voice_count(len(ids))} to {file}. Voiceprints are biometric data: keep it private.")


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file from `voices export`.")],
    replace: Annotated[bool, typer.Option("--replace", help="Replace voices that have the same names.")] = False,
    state_dir: options.StateDir = None,
    config: options.Config = None,
) -> None:
    """Enroll the voices of an exported file. They get new ids.

    Example: streamclust voices import team.voices
    """
    from streamclust.api.enroll import import_voices, load_voices

    voices = load_voices(file)
    with _open_store(config, state_dir, writable=True) as store:
        imported = import_voices(store, voices, overwrite=replace)
    for voice in imported:
        print(f"Imported {escape_text(voice.name)} as {voice.id}.")
    if existing_count := len(voices) - len(imported):
        print_note(f"Already here: {_format_voice_count(existing_count)}.")


def _open_store(config: Path | None, state_dir: Path | None, *, writable: bool = False) -> "Store":
    from streamclust.storage.store import Store

    return Store(load_settings(config, state_dir=state_dir), writable=writable)


def _report_voice_model(voice_model: str, state_dir: Path | None) -> None:
    from streamclust.models.files import find_embedder_path, has_onnx_runtime

    sys.stdout.flush()
    path = find_embedder_path(voice_model)
    download_hint = "; `streamclust models get` downloads a better one" * (voice_model == "auto" and has_onnx_runtime())
    print_note(f"Voice model: pretrained ({path})." if path else f"Voice model: builtin{download_hint}.")
    if state_dir:
        from streamclust.api.enroll import load_voices
        from streamclust.models.loading import load_models
        from streamclust.speakers.embedding import NETWORK, PRETRAINED

        model = load_models().voices.ids[PRETRAINED if path else NETWORK]
        voices = (voice for voice in load_voices(state_dir) if not voice.ignored)
        if names := [str(voice.name) for voice in voices if model not in voice.voiceprints]:
            print_note(f"Enrolling again would help those who have no voiceprint of this model: {', '.join(names)}.")


def _make_row(store: "Store", voice: "VoiceSummary") -> tuple[str, ...]:
    from streamclust.voices import get_claimed_name

    if voice.ignored or voice.name:
        origin = "ignored" if voice.ignored else "enrolled"
    else:
        name = get_claimed_name(store, voice.id)
        origin = f"heard on {voice.stream}" + (f", named as {name}" if name else "")
    return voice.id, voice.name or "-", format_duration(voice.seconds), _format_minute(voice.changed), origin


def _describe_provenance(store: "Store", id: str) -> str:
    """Return where and when a stored voice was heard. `replay` prints ids of the same form for other people."""
    first, last, _, seconds = store.history.get_presence(id)
    if first and last:
        streams = ", ".join(store.history.get_streams(id))
        time_range = f"between {_format_minute(first)} and {_format_minute(last)}"
        return f"It was heard on {streams} for {format_duration(seconds)}, {time_range}."
    for summary in store.voices.list_summaries():
        if summary.id == id and summary.stream:
            return f"It was last heard on {summary.stream} at {_format_minute(summary.changed)}."
    return "It has no speech in the history."


def _describe_match(voice: "VoiceMatch") -> str:
    title = f"{voice.name} ({voice.id})" if voice.name else voice.id
    if voice.probability is None:
        return f"{title}, which was taken for the same person"
    return f"{title}, {voice.probability:.0%} likely to be the same person"


def _format_minute(timestamp: datetime) -> str:
    return f"{timestamp.astimezone():%Y-%m-%d %H:%M}"


def _format_voice_count(count: int) -> str:
    return f"{count} voice{'s' * (count != 1)}"
