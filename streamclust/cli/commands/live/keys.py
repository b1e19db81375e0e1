"""`streamclust keys`."""

from pathlib import Path
from typing import Annotated

import typer

from streamclust.cli.options import create_app
from streamclust.cli.terminal import print_note

app = create_app()


@app.command()
def keys(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Output directory for the two key files.")],
) -> None:
    """Generate the CURVE keys that subscribers on other machines need.

    Example: streamclust keys ~/.config/streamclust/keys
    """
    from streamclust.messaging.keys import generate_keys, get_key_path

    generate_keys(directory)
    print_note(f"Made {get_key_path(directory, 'daemon')}, which stays here. Start the daemon with --keys {directory}")
    print_note(
        f"Copy {get_key_path(directory, 'subscriber')} to each subscriber's machine, and pass its directory to --keys."
    )
