"""Options that several commands share. Pass them to `load_settings`, which treats None as unset."""

from pathlib import Path
from typing import Annotated

import typer


def create_app() -> typer.Typer:
    """Return the Typer that a command's module exports as `app`."""
    return typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


Config = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="TOML file of settings.")]
StateDir = Annotated[
    Path | None, typer.Option("--state-dir", metavar="DIR", help="State directory: voices and history.")
]
Endpoint = Annotated[
    str | None,
    typer.Option("--endpoint", metavar="ADDRESS", help="Event socket: ipc://PATH or tcp://HOST:PORT."),
]
Keys = Annotated[
    Path | None,
    typer.Option("--keys", metavar="DIR", help="Directory of CURVE keys for TCP, made by `streamclust keys`."),
]
Labels = Annotated[
    list[Path] | None,
    typer.Option("--labels", metavar="MODEL", help="A label set made by `streamclust train`. May be repeated."),
]
Channel = Annotated[
    int | None,
    typer.Option("--channel", metavar="N", min=1, help="Use only this channel, counted from 1."),
]
Track = Annotated[
    str | None,
    typer.Option("--track", metavar="N", help="The audio track to use, counted from 1, or `all` to mix them."),
]
VoiceModel = Annotated[
    str | None,
    typer.Option("--voice-model", metavar="MODEL", help="auto, builtin, pretrained, or an ONNX file. [default: auto]"),
]
Replace = Annotated[bool, typer.Option("--replace", help="Also overwrite output files that you wrote or modified.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
