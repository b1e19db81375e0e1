"""The `streamclust` entry point: load a subcommand, run it, and print an error as one line."""

import io
import os
import re
import sys
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from streamclust.cli.terminal import escape_text
from streamclust.core.errors import StreamclustError

# Each subcommand and its package under `commands`, where the module of the same name defines a Typer called `app`.
COMMANDS = {
    "demo": "live",
    "run": "live",
    "replay": "batch",
    "subscribe": "live",
    "watch": "live",
    "enroll": "state",
    "identify": "batch",
    "voices": "state",
    "models": "state",
    "history": "state",
    "backup": "state",
    "status": "live",
    "pause": "live",
    "resume": "live",
    "devices": "live",
    "keys": "live",
    "mqtt": "live",
    "cluster": "batch",
    "train": "batch",
    "evaluate": "batch",
}
# The parser keeps only the last value of a repeated option. For these options, that would silently drop input.
_INPUT_OPTIONS = {
    "--channel",
    "--track",
    "--transcript",
    "--voices",
    "--reference",
    "--speaker",
    "--stream",
    "--device",
}


class _LazyCommands(TyperGroup):
    """Imports a subcommand's module on first use, which keeps start-up short."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        command = typer.main.get_command(import_module(f"streamclust.cli.commands.{COMMANDS[cmd_name]}.{cmd_name}").app)
        command.name = cmd_name
        return command

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, arguments = super().resolve_command(ctx, args)
        given_options = [argument.partition("=")[0] for argument in takewhile("--".__ne__, arguments)]
        for parameter in command.params if command else ():
            for option in _INPUT_OPTIONS.intersection(parameter.opts):
                if given_options.count(option) > 1 and not parameter.multiple:
                    raise StreamclustError(f"{option} is given more than once, and `{name}` takes only one")
        return name, command, arguments


app = typer.Typer(cls=_LazyCommands, add_completion=False, no_args_is_help=True, rich_markup_mode=None)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"streamclust {version('streamclust')}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Tell other programs what a microphone hears and who is speaking.

    Example: streamclust demo
    """


def main() -> None:
    """Run the command line."""
    # BLAS threads spin between small products and cost far more than they save.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.stdout is None:  # closed, as by `>&-`
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe or a file gets UTF-8, as JSON must be. A terminal gets escapes for what its encoding lacks.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    try:
        typer.main.get_command(app)(prog_name="streamclust")
    except (StreamclustError, OSError) as error:
        sys.exit("streamclust: " + re.sub(r"^\[Errno \d+\] ", "", escape_text(error)))
