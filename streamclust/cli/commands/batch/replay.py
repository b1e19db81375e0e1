"""`streamclust replay`."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from streamclust.cli import options, recordings
from streamclust.cli.terminal import select_format
from streamclust.core.errors import StreamclustError
from streamclust.core.settings import load_settings
from streamclust.events import EPOCH
from streamclust.reports.time_ranges import parse_datetime

app = options.create_app()

_FORMATS = ("timeline", "json", "csv", "audacity", "rttm")
_TRANSCRIPT_FORMATS = ("text", "srt", "vtt", "json")


@app.command()
def replay(
    files: recordings.Files,
    json: Annotated[bool, typer.Option("--json", help="Print every event as a line of JSON.")] = False,
    format: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"What to print: {', '.join(_FORMATS)}. [default: timeline]")
    ] = None,
    transcript: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help=f"Add speakers to a Whisper JSON, SRT or VTT file, as: {', '.join(_TRANSCRIPT_FORMATS)}.",
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write four RTTM files for each input.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Plot the recording as a .png or .svg.")] = None,
    replace: options.Replace = False,
    publish: Annotated[bool, typer.Option("--publish", help="Publish the events as a daemon would.")] = False,
    speed: Annotated[
        float | None, typer.Option(metavar="TIMES", help="Playback speed: 1 is real time. [default: full speed]")
    ] = None,
    wait_subscribers: Annotated[
        int, typer.Option(metavar="N", min=0, help="With --publish, start once this many have subscribed.")
    ] = 1,
    wait_timeout: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="Subscriber timeout.")] = 30,
    no_voices: recordings.NoVoices = False,
    voices: recordings.VoicesFile = None,
    labels: options.Labels = None,
    channel: recordings.Channels = None,
    track: options.Track = None,
    speakers: recordings.Speakers = None,
    voice_model: options.VoiceModel = None,
    stream: Annotated[
        str | None, typer.Option(metavar="NAME", help="The stream's name in events. [default: the file's stem]")
    ] = None,
    start_time: Annotated[
        str | None, typer.Option(metavar="TIME", help="When the recording began. [default: 1970-01-01T00:00Z]")
    ] = None,
    store: Annotated[
        bool, typer.Option("--store", help="Put one recording into the history, at its --start-time.")
    ] = False,
    run: Annotated[str, typer.Option(metavar="ID", help="The `run` in events.")] = "replay",
    endpoint: options.Endpoint = None,
    keys: options.Keys = None,
    state_dir: options.StateDir = None,
    config: options.Config = None,
) -> None:
    """Label recordings: what is heard, and who is speaking.

    Each file is labelled independently, using the enrolled voices. No state is changed without --store. A file of
    saved events, as --json prints them, is replayed.

    Example: streamclust replay meeting.m4a --out results --plot meeting.png
    """
    from streamclust.cli.commands.batch.replay_publisher import ReplayPublisher
    from streamclust.messaging.server.publisher import Publisher

    if not transcript and format and format.lower() in set(_TRANSCRIPT_FORMATS) - set(_FORMATS):
        raise StreamclustError(f"--format {format} is for a transcript; give one with --transcript FILE")
    format = select_format(format, json, _TRANSCRIPT_FORMATS if transcript else _FORMATS)
    for option, value in (
        ("--plot", plot),
        ("--stream", stream),
        ("--transcript", transcript),
        ("--store", store or None),
    ):
        if len(files) > 1 and value is not None:
            raise StreamclustError(f"{option} is for one recording; replay each file separately")
    channels, tracks = recordings.parse_channels(channel), recordings.parse_track(track)
    if len(files) > 1 and format == "audacity" and not out:
        raise StreamclustError("Audacity labels are for one recording; add --out DIR to write a file for each")
    if store and not start_time:
        raise StreamclustError("--store needs --start-time, to say when the recording began")
    if store and voices:
        raise StreamclustError("--store can't use --voices, whose ids are another state directory's; import them first")
    start_datetime = parse_datetime(start_time) if start_time else EPOCH
    settings = load_settings(
        config, state_dir=state_dir, endpoint=endpoint, keys=keys, labels=labels, voice_model=voice_model
    )
    with ExitStack() as stack:
        publisher = None
        if publish:
            # Bind before the slow imports, so that a subscriber that started first does not time out.
            publisher = ReplayPublisher(
                stack.enter_context(Publisher(settings, lossless=True)), wait_subscribers, wait_timeout
            )
        from streamclust.api import replay as replay_api
        from streamclust.api.archive import Archive
        from streamclust.cli.commands.batch.replay_job import ReplayJob
        from streamclust.cli.commands.batch.replay_output import ReplayPrinter, TranscriptPrinter
        from streamclust.label_sets.model import LabelSet
        from streamclust.storage.store import Store

        known_voices, archive = recordings.load_enrolled_voices(settings.state_dir, no_voices, voices), None
        if store:
            archive = Archive(stack.enter_context(Store(settings, writable=True)), start_datetime)
            if channels != "each" and len(set(channel or ())) < 2:  # separate channels must not share an id
                known_voices += archive.load_unnamed_voices(stream or replay_api.get_stream_name(files[0]))
        open_replay = partial(
            replay_api.replay,
            voices=known_voices,
            rivals=recordings.load_unnamed_voices(settings.state_dir, no_voices, voices),
            labels=[LabelSet.load(path) for path in settings.labels],
            channel=channels,
            track=tracks,
            start_time=start_datetime,
            run=run,
            speed=speed,
            voice_model=settings.voice_model,
            speakers=recordings.parse_speaker_range(speakers),
            new_id=archive.reserve_id if archive else None,
        )
        printer = (
            TranscriptPrinter(format, transcript)
            if transcript
            else ReplayPrinter(format, multiple_files=len(set(files)) > 1, paced=speed is not None)
        )
        job = ReplayJob(
            open_replay,
            files,
            printer,
            stream=stream,
            out=out,
            plot=plot,
            replace=replace,
            publisher=publisher,
            archive=archive,
        )
        job.run(settings.voice_model)
