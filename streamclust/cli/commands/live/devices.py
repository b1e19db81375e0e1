"""`streamclust devices`."""

from streamclust.cli.options import Json, create_app
from streamclust.cli.terminal import print_json, print_table

app = create_app()


@app.command()
def devices(as_json: Json = False) -> None:
    """List the microphones.

    Give part of a name to `run`, as mic:DEVICE. A device that another program uses exclusively is not listed,
    and the others keep their numbers.

    Example: streamclust devices
    """
    from streamclust.audio.live.microphone import list_devices

    input_devices = list_devices()
    if as_json:
        print_json(input_devices)
    else:
        rows = ((d.number, d.name, d.system, d.rate, d.channels, "yes" if d.default else "") for d in input_devices)
        header = ("number", "name", "system", "rate", "channels", "default")
        print_table(header, rows, right=("number", "rate", "channels"))
