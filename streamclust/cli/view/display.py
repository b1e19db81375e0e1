"""Event display: a live view on a terminal, and plain lines in a pipe."""

import sys
import threading
from collections.abc import Iterable

from streamclust.events import AnyEvent
from streamclust.messaging.client.recovery import Notice

_FRAME_INTERVAL_SECONDS = 0.15


def show_events(items: Iterable[AnyEvent | Notice]) -> None:
    """Show the items until they end. What is printed on `sys.stderr` meanwhile appears above the live view."""
    if is_interactive():
        _show_live(items)
    else:
        from streamclust.cli.view.lines import print_lines

        print_lines(items)


def is_interactive() -> bool:
    """Return whether standard output is a terminal that can be redrawn."""
    if not sys.stdout.isatty():
        return False
    from rich.console import Console

    return Console().is_interactive


def _show_live(items: Iterable[AnyEvent | Notice]) -> None:
    from rich.console import Console
    from rich.live import Live

    from streamclust.cli.view.screen import Screen

    screen, changed, finished = Screen(), threading.Event(), threading.Event()
    console = Console(markup=False, emoji=False, highlight=False)
    live = Live(screen, console=console, auto_refresh=False, redirect_stderr=sys.stderr.isatty())

    # Rendering on a thread coalesces a burst of events into one frame.
    def draw_frames() -> None:
        while changed.wait() and not finished.is_set():
            changed.clear()
            live.refresh()
            finished.wait(_FRAME_INTERVAL_SECONDS)

    render_thread = threading.Thread(target=draw_frames, name="view", daemon=True)
    with live:
        render_thread.start()
        try:
            for item in items:
                screen.add(item)
                changed.set()
        finally:
            finished.set()
            changed.set()
            render_thread.join()
