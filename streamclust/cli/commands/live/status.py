"""`streamclust status`."""

from typing import TYPE_CHECKING

import typer

from streamclust.cli.options import Config, Endpoint, Json, Keys, create_app
from streamclust.cli.terminal import escape_text, print_note, print_table
from streamclust.core.settings import load_settings

if TYPE_CHECKING:
    from streamclust.daemon.health import Health

app = create_app()

EXIT_CODES = {"ok": 0, "paused": 0, "down": 3, "degraded": 4, "starting": 5}


@app.command()
def status(as_json: Json = False, endpoint: Endpoint = None, keys: Keys = None, config: Config = None) -> None:
    """Print the running daemon's health.

    The exit status is 0 if healthy or paused, 3 if no daemon answers, 4 if a stream or the store has an error,
    and 5 while the daemon starts.

    Example: streamclust status --json
    """
    from streamclust.daemon.health import check_health

    health = check_health(load_settings(config, endpoint=endpoint, keys=keys))
    if health.state == "down":
        print_note(f"streamclust: {health.detail}")
    if as_json:
        print(health.to_json())
    elif health.state != "down":
        _print_health(health)
    raise typer.Exit(EXIT_CODES[health.state])


def _print_health(health: "Health") -> None:
    from streamclust.daemon.health import format_pause

    print(escape_text(f"{health.state}: the daemon on {health.endpoint}"))
    rows = [
        (
            name,
            format_pause(stream.status) if stream.source == "paused" else stream.source,
            stream.condition or "",
            f"{stream.status.level:.0f} dBFS{' clipping' * stream.status.clipping}" if stream.source == "ok" else "",
            stream.status.voice_model,
            f"{stream.status.lag:.1f} s",
            f"{stream.status.dropped:.1f} s",
        )
        for name, stream in health.streams.items()
    ]
    if rows:
        print_table(
            ("stream", "source", "hearing", "level", "voice model", "lag", "dropped"), rows, right=("lag", "dropped")
        )
    for name, stream in health.streams.items():
        if stream.status.device:
            print(escape_text(f"{name}: the microphone is {stream.status.device}"))
        for problem in stream.problems:
            print(escape_text(f"{name}: {problem}"))
