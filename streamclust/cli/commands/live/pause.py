"""`streamclust pause`."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from streamclust.cli.options import Config, Endpoint, Keys, StateDir, create_app
from streamclust.cli.terminal import escape_text, print_note
from streamclust.core.errors import StreamclustError
from streamclust.core.settings import Settings, load_settings
from streamclust.events import Status
from streamclust.reports.time_ranges import parse_duration

if TYPE_CHECKING:
    from streamclust.storage.pauses import Pause

app = create_app()

Stream = Annotated[str | None, typer.Argument(metavar="[STREAM]", help="One stream's name.  [default: all]")]


@app.command()
def pause(
    stream: Stream = None,
    duration: Annotated[
        str | None,
        typer.Option("--for", metavar="LENGTH", help="Resume automatically after this duration: 90s, 20m, 1h30m."),
    ] = None,
    endpoint: Endpoint = None,
    keys: Keys = None,
    state_dir: StateDir = None,
    config: Config = None,
) -> None:
    """Stop listening, until `streamclust resume`.

    A paused microphone is closed, and nothing is labelled or stored. The pause survives a restart.

    Example: streamclust pause --for 1h kitchen
    """
    from streamclust.api.pause import create_pause

    settings = load_settings(config, endpoint=endpoint, keys=keys, state_dir=state_dir)
    apply_pause(settings, stream, create_pause(None if duration is None else _parse_pause_duration(duration)))


def apply_pause(settings: Settings, stream: str | None, pause: "Pause | None") -> None:
    """Apply `pause`, or resume if it is None, and print each stream's resulting state."""
    from streamclust.api.pause import set_pause
    from streamclust.daemon.health import format_pause

    health = set_pause(settings, stream, pause)
    for name, stream_health in health.streams.items():
        state_texts = {"paused": format_pause(stream_health.status), "ended": "ended"}
        print(escape_text(f"{name}: {state_texts.get(stream_health.source, 'not paused')}"))
    if not health.streams:
        until = datetime.fromtimestamp(pause.until, UTC) if pause and pause.until else None
        state = format_pause(Status(paused_until=until)) if pause else "not paused"
        print(escape_text(f"{stream or 'all streams'}: {state}"))
        unchecked = ", so the stream's name is not checked" if stream else ""
        daemon = "no daemon is running" if health.state == "down" else "the daemon is still starting"
        print_note(
            f"streamclust: {daemon} on {settings.endpoint}{unchecked}; "
            f"this applies to a daemon whose state directory is {settings.state_dir}"
        )


def _parse_pause_duration(duration: str) -> float:
    seconds = parse_duration(duration)
    # `30` or `1:30` would parse as seconds, and resume far sooner than a user who meant minutes expects.
    if not any(map(str.isalpha, duration)):
        raise StreamclustError(f"--for {duration} has no unit; write it like 90s, 20m or 1h30m")
    return seconds
