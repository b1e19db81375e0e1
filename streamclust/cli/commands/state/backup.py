"""`streamclust backup`."""

from pathlib import Path
from typing import Annotated

import typer

from streamclust.cli import options
from streamclust.cli.terminal import print_note
from streamclust.core.settings import load_settings

app = options.create_app()


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Output file.")],
    replace: Annotated[bool, typer.Option("--replace", help="Replace FILE if it exists.")] = False,
    state_dir: options.StateDir = None,
    config: options.Config = None,
) -> None:
    """Copy the voices and the history to one file, also while a daemon runs.

    To restore it, stop the daemon, move streamclust.db* out of the state directory, and copy FILE there as
    streamclust.db.

    Example: streamclust backup streamclust-backup.db
    """
    from streamclust.storage.backups import write_backup

    write_backup(load_settings(config, state_dir=state_dir), file, overwrite=replace)
    print_note(f"Wrote {file}. Voiceprints are biometric data: keep it private.")
