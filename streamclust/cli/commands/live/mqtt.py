"""`streamclust mqtt`."""

import signal
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from streamclust.cli import options
from streamclust.cli.commands.live.subscribe import Streams, Wait
from streamclust.cli.terminal import print_note
from streamclust.core.errors import StreamclustError
from streamclust.core.settings import load_settings
from streamclust.messaging import DAEMON_WAIT_SECONDS

app = options.create_app()


@app.command()
def mqtt(
    host: Annotated[str | None, typer.Option(metavar="NAME", help="The broker.  [default: localhost]")] = None,
    port: Annotated[
        int | None, typer.Option(metavar="N", help="Broker port.  [default: 1883, or 8883 with TLS]")
    ] = None,
    username: Annotated[
        str | None, typer.Option(metavar="NAME", help="The password is read from STREAMCLUST_MQTT_PASSWORD.")
    ] = None,
    tls: Annotated[bool, typer.Option("--tls", help="Encrypt, and check the broker's certificate.")] = False,
    ca_file: Annotated[Path | None, typer.Option(metavar="FILE", help="Trusted CA certificate. Implies --tls.")] = None,
    prefix: Annotated[
        str | None, typer.Option(metavar="TOPIC", help="Topic prefix; one per daemon.  [default: streamclust]")
    ] = None,
    discovery_prefix: Annotated[
        str | None, typer.Option(metavar="TOPIC", help="For Home Assistant; '' disables.  [default: homeassistant]")
    ] = None,
    streams: Streams = None,
    wait: Wait = DAEMON_WAIT_SECONDS,
    endpoint: options.Endpoint = None,
    keys: options.Keys = None,
    config: options.Config = None,
) -> None:
    """Republish a daemon's labels to an MQTT broker.

    Home Assistant discovers each stream's speaker, last speaker, condition, speech and label sets. Once started, it
    survives restarts of the broker and of the daemon. No name is ever sent in a retained message.

    Example: streamclust mqtt --host homeassistant.local --username streamclust
    """
    from streamclust.integrations.mqtt.bridge import Bridge
    from streamclust.messaging.client.subscriber import Subscription, fetch_state

    flags = {"host": host, "port": port, "username": username, "tls": tls or None, "ca_file": ca_file}
    flags |= {"prefix": prefix, "discovery_prefix": discovery_prefix}
    settings = load_settings(config, endpoint=endpoint, keys=keys, mqtt=flags)
    items = Subscription(settings, streams=streams or (), wait=wait, follow=True, notices=True)
    bridge = Bridge(settings.mqtt, log=print_note)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), items, ExitStack() as stack:
        try:
            stack.enter_context(bridge)
        except StreamclustError as broker_error:
            try:
                fetch_state(settings)
            except StreamclustError as daemon_error:
                raise StreamclustError(f"{broker_error}. Also, {daemon_error}") from None
            raise
        for item in items:
            bridge.add(item)
