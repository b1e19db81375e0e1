"""Publishes each stream's state to an MQTT broker."""

import threading
import time
from collections.abc import Callable
from typing import Self

from streamclust.core.settings import MqttSettings
from streamclust.events import AnyEvent
from streamclust.integrations.mqtt.broker import Broker
from streamclust.integrations.mqtt.home_assistant import OFFLINE, ONLINE, Message, Topics
from streamclust.integrations.mqtt.turns import TurnTracker
from streamclust.messaging.client.recovery import Notice
from streamclust.messaging.client.stream_state import StreamState

# Home Assistant subscribes shortly after discovery, and some states are not retained.
_REPUBLISH_DELAYS_SECONDS = (2.0, 10.0)


class Bridge:
    """Connected inside a `with` block. Publishes changes, and everything after a reconnect or a birth message."""

    def __init__(self, settings: MqttSettings, log: Callable[[str], None]) -> None:
        self._topics = Topics(settings.prefix, settings.discovery_prefix)
        self._log = log
        self._streams: dict[str, tuple[StreamState, TurnTracker]] = {}
        self._is_daemon_connected = True
        self._sent: dict[str, Message] = {}
        self._republish_times: list[float] = []
        self._lock = threading.Lock()
        will = Message(self._topics.bridge, OFFLINE)
        self._broker = Broker(
            settings, will=will, on_connect=self._handle_connect, on_message=self._handle_message, log=log
        )

    def __enter__(self) -> Self:
        self._broker.connect()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_daemon_connected = False
            self._publish_all_states()
        self._broker.close()

    def add(self, item: AnyEvent | Notice) -> None:
        """Handle a subscription's next event or notice."""
        with self._lock:
            if isinstance(item, Notice):
                self._handle_notice(item)
                return
            if item.stream not in self._streams:
                self._streams[item.stream] = StreamState(), TurnTracker()
                self._publish_discovery(item.stream)
            state, turns = self._streams[item.stream]
            label_set_count = len(state.labels)
            state.add(item)
            turns.add(item)
            if len(state.labels) > label_set_count:
                self._publish_discovery(item.stream)
            self._publish_state(item.stream)
            if self._republish_times and time.monotonic() > self._republish_times[0]:
                del self._republish_times[0]
                self._sent = {topic: message for topic, message in self._sent.items() if message.retain}
                self._publish_all_states()

    def _handle_notice(self, notice: Notice) -> None:
        self._log(notice.text)
        if notice.type == "restarted":
            self._streams.clear()
        if notice.type in ("gone", "back", "restarted"):
            self._is_daemon_connected = notice.type != "gone"
            self._publish_all_states()

    def _handle_connect(self) -> None:
        for topic in (self._topics.bridge, self._topics.any_availability, *self._topics.birth_topics):
            self._broker.subscribe(topic)
        with self._lock:
            self._republish_all()
            self._broker.send(Message(self._topics.bridge, ONLINE))

    def _handle_message(self, message: Message) -> None:
        with self._lock:
            if message.topic == self._topics.bridge:
                # The will of an earlier connection can arrive after this connection's `online`.
                if message.payload == OFFLINE and not message.retain:
                    self._broker.send(Message(message.topic, ONLINE))
            elif message.topic in self._topics.birth_topics:
                if message.payload == ONLINE:
                    self._republish_all()
            elif message.retain and message.payload == ONLINE and message.topic not in self._sent:
                # A stale retained message of a killed bridge, whose stream may no longer exist.
                self._broker.send(Message(message.topic, OFFLINE))

    def _republish_all(self) -> None:
        self._sent.clear()
        for stream in self._streams:
            self._publish_discovery(stream)
        self._publish_all_states()

    def _publish_discovery(self, stream: str) -> None:
        for message in self._topics.build_discovery_messages(stream, self._streams[stream][0].labels):
            self._broker.send(message)
            self._republish_times = [time.monotonic() + delay for delay in _REPUBLISH_DELAYS_SECONDS]

    def _publish_all_states(self) -> None:
        for stream in self._streams:
            self._publish_state(stream)

    def _publish_state(self, stream: str) -> None:
        for message in self._topics.build_state_messages(
            stream, *self._streams[stream], connected=self._is_daemon_connected
        ):
            if self._sent.get(message.topic) != message:
                self._sent[message.topic] = message
                self._broker.send(message)
