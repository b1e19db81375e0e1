"""`streamclust resume`."""

from streamclust.cli.commands.live.pause import Stream, apply_pause
from streamclust.cli.options import Config, Endpoint, Keys, StateDir, create_app
from streamclust.core.settings import load_settings

app = create_app()


@app.command()
def resume(
    stream: Stream = None,
    endpoint: Endpoint = None,
    keys: Keys = None,
    state_dir: StateDir = None,
    config: Config = None,
) -> None:
    """Listen again after `streamclust pause`.

    Example: streamclust resume kitchen
    """
    apply_pause(load_settings(config, endpoint=endpoint, keys=keys, state_dir=state_dir), stream, None)
