"""Option parsing and file iteration shared by `replay`, `evaluate` and `identify`."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from streamclust.cli.terminal import print_note, report_first_compile, show_progress
from streamclust.core.errors import StreamclustError
from streamclust.events import AnyEvent

if TYPE_CHECKING:
    from streamclust.api.replay import Replay
    from streamclust.audio.channels import ChannelChoice
    from streamclust.audio.decode_options import TrackChoice
    from streamclust.core.voice import Voice
    from streamclust.reports.timeline import Timeline

File = TypeVar("File", str, Path)
Result = TypeVar("Result")

Files = Annotated[
    list[Path], typer.Argument(metavar="FILE", help="Recordings or videos, or - for standard input.", readable=False)
]
Channels = Annotated[
    list[str] | None,
    typer.Option(
        "--channel", metavar="N", help="Only this channel, counted from 1. Repeated, or `each`, labels each separately."
    ),
]
Speakers = Annotated[
    str | None,
    typer.Option("--speakers", metavar="N", help="Speaker count, if known: 3, or a range such as 2-4."),
]
NoVoices = Annotated[bool, typer.Option("--no-voices", help="Ignore the enrolled voices.")]
VoicesFile = Annotated[
    Path | None, typer.Option("--voices", metavar="FILE", help="Use these exported voices, not the enrolled ones.")
]


def load_enrolled_voices(state_dir: Path, no_voices: bool, voices_file: Path | None) -> list["Voice"]:
    from streamclust.api.enroll import load_voices
    from streamclust.storage.store import Store

    if no_voices and voices_file:
        raise StreamclustError("--no-voices and --voices contradict each other; give one")
    if no_voices or voices_file:
        return load_voices(voices_file) if voices_file else []
    with Store(state_dir) as store:
        return store.voices.list_enrolled()


def load_unnamed_voices(state_dir: Path, no_voices: bool, voices_file: Path | None) -> list["Voice"]:
    """Return the stored unnamed voices, or none with `--no-voices` or `--voices`."""
    from streamclust.storage.store import Store

    if no_voices or voices_file:
        return []
    with Store(state_dir) as store:
        return store.voices.list_discovered()


def parse_channels(values: list[str] | None) -> "ChannelChoice":
    if values and "each" in map(str.lower, values):
        if len(values) > 1:
            raise StreamclustError("--channel each takes every channel; give it alone, or give numbers")
        return "each"
    return [_parse_number("--channel", value, "each") for value in values] if values else None


def parse_track(value: str | None) -> "TrackChoice":
    if value is None:
        return None
    return "all" if value.lower() == "all" else _parse_number("--track", value, "all")


def parse_speaker_range(value: str | None) -> tuple[int, int] | None:
    from streamclust.pipeline.pipeline import MAX_SPEAKERS

    if value is None:
        return None
    match = re.fullmatch(r"(\d{1,6})(?: *(?:[-\u2013]|\.\.|to) *(\d{1,6}))?", value.strip())
    if match and 1 <= (min_count := int(match[1])) <= (max_count := int(match[2] or min_count)) <= MAX_SPEAKERS:
        return min_count, max_count
    raise StreamclustError(f"--speakers takes a number from 1 to {MAX_SPEAKERS}, or a range such as 2-4, not {value!r}")


def _parse_number(option: str, value: str, keyword: str) -> int:
    if not re.fullmatch(r"0*[1-9]\d{0,5}", value):
        raise StreamclustError(f"{option} takes a number, counted from 1, or `{keyword}`, not {value!r}")
    return int(value)


def read_timeline(
    replay: "Replay", on_event: Callable[[AnyEvent], object] | None, *, progress_enabled: bool
) -> "Timeline":
    """Print the warnings of `replay`, run it to its end, and return its timeline."""
    from streamclust.reports.timeline import Timeline

    for warning in replay.notes:
        print_note(f"streamclust: {warning}")
    timeline = Timeline()
    with show_progress(replay.stream, replay.duration, enabled=progress_enabled) as update_progress:
        for event in replay:
            timeline.add(event)
            update_progress(event.at)
            if on_event:
                on_event(event)
    return timeline


def process_files(
    process: Callable[[File], Result], files: Sequence[File], voice_model: str, *, parallel: bool
) -> Iterator[tuple[File, Result]]:
    """Yield `(file, process(file))` in order, on every core if `parallel` and no file is standard input.

    With several files, each failure is printed and processing continues; an error is raised at the end.
    """
    from streamclust.audio.files import STANDARD_INPUT
    from streamclust.core.parallel import parallel_map
    from streamclust.pipeline import warm_up

    def try_process(path: File) -> Result | StreamclustError:
        try:
            return process(path)
        except StreamclustError as error:
            return error

    report_first_compile()
    if len(files) == 1:
        yield files[0], process(files[0])
        return
    # Loaded here, the models are shared by the workers. The ONNX session has no threads, so it survives the fork.
    warm_up(voice_model=voice_model)
    failure_count, parallel = 0, parallel and STANDARD_INPUT not in map(str, files)
    with show_progress(f"{len(files)} files", len(files), enabled=parallel) as update_progress:
        results = parallel_map(try_process, files) if parallel else map(try_process, files)
        for done_count, (path, result) in enumerate(zip(files, results, strict=True), 1):
            update_progress(done_count)
            if isinstance(result, StreamclustError):
                failure_count += 1
                print_note(f"streamclust: {result}")
            else:
                yield path, result
    if failure_count:
        raise StreamclustError(f"{failure_count} of {len(files)} files failed")


def report_damage(timeline: "Timeline") -> None:
    if timeline.end and timeline.end.detail:
        print_note(f"streamclust: {timeline.end.detail}")
