"""A Mosquitto broker on loopback, and a client that records its messages."""

import getpass
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from tests.support.commands import start_process, wait_until
from tests.support.needs import require
from tests.support.ports import find_free_port


class Mosquitto:
    """`port` accepts anonymous clients. `restricted_port` listens only if `run` is given options for it."""

    def __init__(self, directory):
        self._program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        require(self._program, "needs Mosquitto")
        self._config = directory / "mosquitto.conf"
        self.port = find_free_port()
        self.restricted_port = self.port + 1

    @contextmanager
    def run(self, *restricted_options):
        lines = ["per_listener_settings true", f"user {getpass.getuser()}"]
        lines += [f"listener {self.restricted_port} 127.0.0.1", *restricted_options] if restricted_options else []
        self._config.write_text("\n".join([*lines, f"listener {self.port} 127.0.0.1", "allow_anonymous true", ""]))
        with start_process("-c", self._config, command=[self._program], stderr=subprocess.DEVNULL):
            wait_until(self._is_listening)
            yield

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    @contextmanager
    def connect_listener(self):
        """Yield a `Listener` that has already received every retained message."""
        listener = Listener()
        listener.client.connect("127.0.0.1", self.port)
        listener.client.subscribe("#")
        listener.client.loop_start()
        try:
            listener.client.publish(marker := f"marker/{os.urandom(4).hex()}", b"here")
            listener.wait_for(marker, b"here")
            yield listener
        finally:
            listener.client.disconnect()
            listener.client.loop_stop()


class Listener:
    def __init__(self):
        self.messages = []
        self.client = Client(CallbackAPIVersion.VERSION2)
        self.client.on_message = lambda _client, _data, message: self.messages.append(message)

    def get_payloads(self, topic):
        return [message.payload for message in self.messages if message.topic == topic]

    def get_retained(self):
        return {message.topic: message.payload for message in self.messages if message.retain}

    def wait_for(self, topic, part):
        """Wait until the latest payload of `topic` contains `part`, and return that payload."""
        return wait_until(lambda: next((last for last in self.get_payloads(topic)[-1:] if part in last), None))
