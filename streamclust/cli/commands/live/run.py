"""`streamclust run`."""

import os
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from streamclust.cli.options import Channel, Config, Endpoint, Keys, Labels, StateDir, Track, VoiceModel, create_app
from streamclust.cli.terminal import print_note, report_first_compile
from streamclust.core.settings import Settings, load_settings
from streamclust.events import AnyEvent

if TYPE_CHECKING:
    from streamclust.daemon.shutdown import ShutdownHandler

app = create_app()

_FLUSH_TIMEOUT_SECONDS = 0.3


@app.command()
def run(
    sources: Annotated[list[str] | None, typer.Argument(metavar="[NAME=]SOURCE", show_default=False)] = None,
    labels: Labels = None,
    voice_model: VoiceModel = None,
    channel: Channel = None,
    track: Track = None,
    raw_rate: Annotated[
        int | None, typer.Option(metavar="HZ", help="Standard input is headerless PCM at this rate.")
    ] = None,
    raw_channels: Annotated[int | None, typer.Option(metavar="N", help="PCM channel count.  [default: 1]")] = None,
    raw_format: Annotated[
        str | None, typer.Option(metavar="FORMAT", help="PCM format: s16le (default), s24le, s32le, f32le or u8.")
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no labels; only errors are printed.")] = False,
    endpoint: Endpoint = None,
    keys: Keys = None,
    state_dir: StateDir = None,
    config: Config = None,
) -> None:
    """Label live audio and publish the events.

    SOURCE is mic (the default), mic:DEVICE, an HTTP or RTSP URL, or - for standard input. Each is a separate
    stream, and is reopened if it fails. Labels are shown as they arrive. Ctrl-C ends it.

    \b
    Examples:
      streamclust run
      streamclust run desk=mic:USB door=rtsp://camera.local/audio
      arecord -f S16_LE -r 16000 | streamclust run -
    """
    from streamclust.daemon.shutdown import ShutdownHandler

    stopper = ShutdownHandler()
    settings = load_settings(
        config,
        sources=sources,
        labels=labels,
        voice_model=voice_model,
        channel=channel,
        track=track,
        raw_rate=raw_rate,
        raw_channels=raw_channels,
        raw_format=raw_format,
        endpoint=endpoint,
        keys=keys,
        state_dir=state_dir,
    )
    succeeded = _serve(settings, stopper, quiet)
    # An orderly exit would wait for a thread that is compiling, or is stuck on a closed pipe.
    os._exit(0 if succeeded else 1)


def _serve(settings: Settings, stopper: "ShutdownHandler", quiet: bool) -> bool:
    from streamclust.cli.commands.state.models import download_missing_models
    from streamclust.daemon import systemd
    from streamclust.daemon.launch import launch_daemon
    from streamclust.daemon.relay import EventRelay

    relays = [
        EventRelay(partial(_log_events, settings), lambda: None),
        *([] if quiet else [EventRelay(_display_events, stopper.request_shutdown)]),
    ]

    def forward_events(events: Sequence[AnyEvent]) -> None:
        for relay in relays:
            relay.put(events)

    readers, publisher = launch_daemon(settings, lambda stream, text: print_note(f"streamclust: {stream}: {text}"))
    try:
        with publisher:
            download_missing_models(settings.voice_model, on_progress=systemd.extend_startup, is_cancelled=stopper)
            from streamclust.daemon.service import serve

            return serve(
                settings, readers, publisher, stopping=stopper, observe=forward_events, announce=report_first_compile
            )
    finally:
        for relay in relays:
            relay.close(_FLUSH_TIMEOUT_SECONDS if stopper() else None)


def _log_events(settings: Settings, events: Iterator[AnyEvent]) -> None:
    from streamclust.daemon.log import generate_log_lines

    for line in generate_log_lines(settings, events):
        print_note(line)


def _display_events(events: Iterator[AnyEvent]) -> None:
    from streamclust.cli.view.display import show_events

    show_events(events)
    sys.stdout.flush()
