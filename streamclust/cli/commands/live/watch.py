"""`streamclust watch`."""

from streamclust.cli import options
from streamclust.cli.commands.live.subscribe import Follow, Streams, Wait, ignore_interrupt_and_broken_pipe
from streamclust.core.settings import load_settings

app = options.create_app()


@app.command()
def watch(
    streams: Streams = None,
    wait: Wait = None,
    follow: Follow = False,
    endpoint: options.Endpoint = None,
    keys: options.Keys = None,
    config: options.Config = None,
) -> None:
    """Show a running daemon's labels live.

    Each stream has a level meter, its condition, speaker and labels, a timeline of one column a second, and talk
    time by voice. In a pipe, each change is a plain line. Ctrl-C ends it.

    Example: streamclust watch --stream kitchen
    """
    from streamclust.cli.view.display import is_interactive, show_events
    from streamclust.messaging.client.subscriber import Subscription

    settings = load_settings(config, endpoint=endpoint, keys=keys)
    items = Subscription(
        settings, streams=streams or (), from_start=is_interactive(), wait=wait, follow=follow, notices=True
    )
    with items, ignore_interrupt_and_broken_pipe():
        show_events(items)
