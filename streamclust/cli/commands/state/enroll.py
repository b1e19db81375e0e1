"""`streamclust enroll`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamclust.cli import options, recordings
from streamclust.cli.terminal import escape_text, print_note, report_first_compile, show_progress
from streamclust.core.errors import StreamclustError
from streamclust.core.settings import Settings, load_settings
from streamclust.core.units import SAMPLE_RATE

if TYPE_CHECKING:
    from streamclust.audio.decode_options import TrackChoice
    from streamclust.speakers.recognition.enrollment import Enrollment

app = options.create_app()

_SPEECH_TIMEOUT_SECONDS = 20


@app.command()
def enroll(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The speaker. An enrolled name gains the speech.")],
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE", help="Recordings of that person alone.", readable=False),
    ] = None,
    device: Annotated[str | None, typer.Option(metavar="NAME", help="The microphone to listen to.")] = None,
    stream: Annotated[str | None, typer.Option(metavar="NAME", help="The daemon's stream to listen to.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Add to NAME even if it sounds like another person.")] = False,
    channel: options.Channel = None,
    track: options.Track = None,
    voice_model: options.VoiceModel = None,
    state_dir: options.StateDir = None,
    config: options.Config = None,
) -> None:
    """Enroll a voice from recordings, or from the microphone.

    With no FILE it listens until it has enough speech, through the daemon if that holds the microphone. A running
    daemon uses the voice immediately.

    Example: streamclust enroll "Guest One" interview.wav
    """
    from streamclust.api.enroll import create_enrollment, save_enrollment
    from streamclust.audio.files import check_file
    from streamclust.cli.commands.state.models import download_missing_models
    from streamclust.storage.names import validate_name
    from streamclust.storage.store import Store

    name = validate_name(name)
    if files and (device or stream):
        raise StreamclustError("--device and --stream select live input; omit them, or give no FILE")
    if (tracks := recordings.parse_track(track)) and not files:
        raise StreamclustError("--track requires a FILE")
    if not files and Path(name).suffix and Path(name).is_file():
        raise StreamclustError(f"{name} is a file, and the name comes first: streamclust enroll NAME FILE")
    settings = load_settings(config, state_dir=state_dir, channel=channel, voice_model=voice_model)
    files = [check_file(file) for file in files or ()]
    download_missing_models(settings.voice_model)
    report_first_compile()
    enrollment = create_enrollment(settings.voice_model)
    if files:
        _feed_files(enrollment, files, channel, tracks)
    else:
        # Fail on an unwritable state directory before the user speaks.
        Store(settings, writable=True).close()
        _feed_microphone(enrollment, settings, stream, device)
    voice = save_enrollment(enrollment, name, settings, force=force)
    total_text = f", {voice.seconds:.0f} s in all" if voice.seconds > enrollment.seconds + 0.5 else ""
    print(f"Enrolled {escape_text(voice.name)} as {voice.id} from {enrollment.seconds:.0f} s of speech{total_text}.")
    if (missing_seconds := enrollment.missing_seconds + enrollment.seconds - voice.seconds) >= 1:
        print_note(
            f"About {missing_seconds:.0f} s more would improve identification: enroll the same name again to add to it."
        )


def _feed_files(enrollment: "Enrollment", files: list[Path], channel: int | None, track: "TrackChoice") -> None:
    from streamclust.api.recording_input import feed_recording

    for file in files:
        with show_progress(file.name, 1) as update_progress:
            warnings = feed_recording(enrollment, file, channel=channel, track=track, on_progress=update_progress)
        for warning in warnings:
            print_note(f"streamclust: {warning}")


def _feed_microphone(enrollment: "Enrollment", settings: Settings, stream: str | None, device: str | None) -> None:
    """Feed `enrollment` until it has enough speech, or no speech arrives for `_SPEECH_TIMEOUT_SECONDS`."""
    from streamclust.daemon.enrollment.client import open_enrollment_audio
    from streamclust.pipeline import warm_up

    warm_up()
    required_seconds, silent_seconds = enrollment.missing_seconds, 0.0
    with open_enrollment_audio(settings, stream, device) as source:
        print_note(
            f"Listening to {source.origin}. Talk as you usually do, for about {required_seconds:.0f} s; Ctrl-C cancels."
        )
        with show_progress("Speech heard", required_seconds) as update_progress:
            for block in source:
                previous_seconds = enrollment.seconds
                enrollment.feed(block)
                update_progress(enrollment.seconds)
                silent_seconds = (
                    0.0 if enrollment.seconds > previous_seconds else silent_seconds + len(block) / SAMPLE_RATE
                )
                if enrollment.missing_seconds <= 0 or silent_seconds > _SPEECH_TIMEOUT_SECONDS:
                    break
    enrollment.end_recording()
    if not enrollment.seconds:
        raise StreamclustError(
            f"no speech received from {source.origin} within timeout={_SPEECH_TIMEOUT_SECONDS} s; "
            "check that it is not muted, or choose one of `streamclust devices` with --device"
        )
