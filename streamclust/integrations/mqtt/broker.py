"""An MQTT broker connection that raises if the first attempt fails, and reconnects afterwards."""

import os
import re
import ssl
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from streamclust.core.errors import StreamclustError
from streamclust.core.settings import MqttSettings
from streamclust.integrations.mqtt.home_assistant import Message

_CONNECT_TIMEOUT_SECONDS = 10.0
_KEEPALIVE_SECONDS = 20
_RECONNECT_DELAY_RANGE_SECONDS = (1, 30)


class Broker:
    """A paho client. `on_connect` and `on_message` run on its network thread. `log` receives status messages."""

    def __init__(
        self,
        settings: MqttSettings,
        *,
        will: Message,
        on_connect: Callable[[], None],
        on_message: Callable[[Message], None],
        log: Callable[[str], None],
    ) -> None:
        try:
            from paho.mqtt.client import Client
            from paho.mqtt.enums import CallbackAPIVersion
        except ImportError:
            raise StreamclustError("`mqtt` needs paho-mqtt; install streamclust[mqtt]") from None
        if "/" in settings.host or "@" in settings.host or re.fullmatch(r"(\[.*\]|[^:]*):[^:]*", settings.host):
            # The message omits the host, which may contain a password.
            raise StreamclustError(
                "the MQTT host must be a name or an address, not a URL or HOST:PORT; "
                "give the rest as --port, --tls, --username and STREAMCLUST_MQTT_PASSWORD"
            )
        if settings.password and not settings.username:
            raise StreamclustError("`mqtt.password` is set without `mqtt.username`; give --username")
        self._tls = settings.tls or settings.ca_file is not None
        self._address = (settings.host.strip("[]"), settings.port or (8883 if self._tls else 1883))
        self._name = "the MQTT broker at {}:{}".format(*self._address)
        self._will, self._on_connect, self._log = will, on_connect, log
        self._first_response = threading.Event()
        self._error_message: str | None = None
        self._client = Client(CallbackAPIVersion.VERSION2, client_id=f"streamclust{os.urandom(6).hex()}")
        self._client.will_set(will.topic, will.payload, retain=will.retain)
        self._client.reconnect_delay_set(*_RECONNECT_DELAY_RANGE_SECONDS)
        self._client.on_connect = self._handle_connect
        self._client.on_disconnect = self._handle_disconnect
        self._client.on_message = lambda _client, _data, message: on_message(
            Message(message.topic, bytes(message.payload), message.retain)
        )
        if settings.username:
            self._client.username_pw_set(settings.username, settings.password)
        if self._tls:
            self._client.tls_set_context(_create_tls_context(settings.ca_file))

    def connect(self) -> None:
        """Return once the broker has accepted the connection."""
        try:
            self._client.connect(*self._address, keepalive=_KEEPALIVE_SECONDS)
        except ssl.SSLCertVerificationError as error:
            raise StreamclustError(
                f"{self._name} is not trusted: {error.verify_message.rstrip('.')}; "
                "give --ca-file, and the --host that its certificate names"
            ) from None
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise StreamclustError(f"cannot reach {self._name}: {cause}; check --host, --port and --tls") from None
        self._client.loop_start()
        responded = self._first_response.wait(_CONNECT_TIMEOUT_SECONDS)
        error_message = self._error_message if responded else "does not answer; check --port and --tls"
        if error_message:
            self.close()
            raise StreamclustError(f"{self._name} {error_message}")
        self._log(f"connected to {self._name}")

    def subscribe(self, topic: str) -> None:
        """Subscribe to `topic` for the current connection."""
        self._client.subscribe(topic)

    def send(self, message: Message) -> None:
        """Publish at QoS 0, so that neither this process nor the broker queues the message."""
        self._client.publish(message.topic, message.payload, retain=message.retain)

    def close(self) -> None:
        """Publish the will and disconnect. The broker publishes it only after an unclean disconnect."""
        self._client.on_disconnect = self._client.on_message = None
        self.send(self._will)
        self._client.disconnect()
        self._client.loop_stop()

    def _handle_connect(self, _client: Any, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            self._report_state(f"refused the connection: {reason}; check --username and STREAMCLUST_MQTT_PASSWORD")
        else:
            self._on_connect()
            self._report_state(None)

    def _handle_disconnect(self, *_: Any) -> None:
        if self._error_message is None:
            self._report_state(
                "went away; reconnecting" if self._first_response.is_set() else "hung up; check --port and --tls"
            )

    def _report_state(self, error_message: str | None) -> None:
        if self._first_response.is_set() and error_message != self._error_message:
            self._log(f"{self._name} {error_message or 'is back'}")
        self._error_message = error_message
        self._first_response.set()


def _create_tls_context(ca_file: Path | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise StreamclustError(f"cannot read {ca_file}: {cause}") from None
    if ca_file:
        # Python 3.13's default requires extensions that a CA created as in mosquitto-tls(7) lacks. Signatures, dates
        # and the host name are still verified.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
