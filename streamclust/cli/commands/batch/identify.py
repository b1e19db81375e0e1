"""`streamclust identify`."""

import os
from typing import Annotated

import typer

from streamclust.cli import options, recordings
from streamclust.cli.terminal import escape_text, print_json, print_note
from streamclust.core.settings import load_settings

app = options.create_app()


@app.command()
def identify(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Recordings of one person each, or - for standard input.")
    ],
    json: Annotated[
        bool, typer.Option("--json", help="Print a line of JSON for each file, with the ranked candidates.")
    ] = False,
    voices: recordings.VoicesFile = None,
    channel: options.Channel = None,
    track: options.Track = None,
    voice_model: options.VoiceModel = None,
    state_dir: options.StateDir = None,
    config: options.Config = None,
) -> None:
    """Identify the enrolled speaker of each recording.

    Prints FILE<tab>NAME<tab>CONFIDENCE, in the order given. NAME is `unknown` for an unenrolled speaker, a weak
    match, or too little speech. No state is changed.

    Example: streamclust identify command.wav
    """
    from streamclust.api.recording_input import feed_recording
    from streamclust.audio.files import check_file
    from streamclust.cli.commands.state.models import download_missing_models
    from streamclust.core.voice import UNKNOWN
    from streamclust.models.loading import load_models
    from streamclust.speakers.recognition.identification import Identification, identify_speaker
    from streamclust.speakers.recognition.utterances import UtteranceCollector
    from streamclust.speakers.recognition.voice_index import VoiceIndex

    settings = load_settings(config, state_dir=state_dir, voice_model=voice_model)
    tracks = recordings.parse_track(track)
    for file in files:
        check_file(file)
    download_missing_models(settings.voice_model)
    models = load_models(settings.voice_model)
    enrolled_voices = recordings.load_enrolled_voices(settings.state_dir, False, voices)
    if not any(voice.name for voice in enrolled_voices):
        print_note(
            f"streamclust: nobody is enrolled in {voices or settings.state_dir}; `streamclust enroll NAME` does that"
        )

    index = VoiceIndex(
        enrolled_voices, models.voices, recordings.load_unnamed_voices(settings.state_dir, False, voices)
    )

    def identify_file(file: str) -> tuple[Identification, list[str]]:
        collector = UtteranceCollector(*models)
        warnings = feed_recording(collector, file, channel=channel, track=tracks)
        return identify_speaker(collector, index), warnings

    for file, (result, warnings) in recordings.process_files(identify_file, files, settings.voice_model, parallel=True):
        if json:
            fields = {"file": os.fsencode(file).decode(errors="replace"), **result._asdict()}
            fields["candidates"] = [candidate._asdict() for candidate in result.candidates]
            print_json(fields)
        else:
            print(f"{escape_text(file)}\t{escape_text(result.name or UNKNOWN)}\t{result.confidence:.2f}")
        for warning in warnings:
            print_note(f"streamclust: {warning}")
