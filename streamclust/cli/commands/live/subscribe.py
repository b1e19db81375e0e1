"""`streamclust subscribe`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from streamclust.cli import options
from streamclust.cli.terminal import print_note
from streamclust.core.settings import load_settings
from streamclust.events import encode
from streamclust.messaging import DAEMON_WAIT_SECONDS

app = options.create_app()

Streams = Annotated[
    list[str] | None, typer.Option("--stream", metavar="NAME", help="Only this stream. May be repeated.")
]
Wait = Annotated[
    float | None,
    typer.Option(
        "--wait",
        metavar="SECONDS",
        min=0,
        show_default=False,
        help=f"Timeout for an absent daemon; inf for none.  [default: {DAEMON_WAIT_SECONDS:g}]",
    ),
]
Follow = Annotated[bool, typer.Option("--follow", help="Keep running: wait for the next daemon when one ends.")]


@app.command()
def subscribe(
    types: Annotated[
        list[str] | None,
        typer.Argument(metavar="TYPE", help="condition, speaker, label, segment, revision, clusters, status or end."),
    ] = None,
    streams: Streams = None,
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Begin with every event in the daemon's buffer.")
    ] = False,
    wait: Wait = None,
    follow: Follow = False,
    endpoint: options.Endpoint = None,
    keys: options.Keys = None,
    config: options.Config = None,
) -> None:
    """Print a daemon's events as JSON lines.

    It begins with the current state, and continues until the daemon ends. Lost events and a dead or restarted daemon
    are reported on standard error.

    Example: streamclust subscribe speaker condition
    """
    from streamclust.messaging.client.subscriber import Notice, Subscription

    items = Subscription(
        load_settings(config, endpoint=endpoint, keys=keys),
        types=types or (),
        streams=streams or (),
        from_start=from_start,
        wait=wait,
        follow=follow,
        notices=True,
    )
    with items, ignore_interrupt_and_broken_pipe():
        for item in items:
            if isinstance(item, Notice):
                print_note(item.text)
            else:
                sys.stdout.buffer.write(encode(item) + b"\n")
                sys.stdout.buffer.flush()


@contextmanager
def ignore_interrupt_and_broken_pipe() -> Iterator[None]:
    """Treat Ctrl-C and a closed pipe as the normal end of unbounded output."""
    try:
        yield
    except KeyboardInterrupt:
        pass
    except BrokenPipeError:
        # Otherwise the flush at interpreter exit prints another BrokenPipeError.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
