"""`streamclust demo`."""

from typing import Annotated

import typer

from streamclust.cli.options import create_app
from streamclust.cli.terminal import print_note

app = create_app()


@app.command()
def demo(
    speed: Annotated[
        float, typer.Option(min=0.1, max=1000, metavar="TIMES", help="Playback speed: 1 is real time.")
    ] = 1.0,
    voice_model: Annotated[
        str, typer.Option(metavar="MODEL", help="builtin, pretrained, auto, or an ONNX file.")
    ] = "builtin",
) -> None:
    """Label a bundled clip, with no microphone.

    The clip goes through a temporary daemon to a subscriber, which shows the labels as they arrive. No sound is played,
    and your settings, voices and running daemon are not affected.

    Example: streamclust demo --speed 4
    """
    from streamclust.cli.view.display import show_events
    from streamclust.daemon.demo import run_demo

    print_note("A synthetic clip: three text-to-speech voices, with generated music and noise. No sound is played.")
    with run_demo(speed, voice_model) as events:
        show_events(events)
    print_note("Next: `streamclust run` labels your microphone, and `streamclust replay FILE` a recording.")
