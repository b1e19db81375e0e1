"""The bridge's shipped units under a real systemd, on a throw-away machine with a broker of its own."""

import shutil
import subprocess

import pytest

from tests.support.commands import start_process
from tests.support.needs import require
from tests.support.systemd_host import start_systemd_host

INSTALL = {
    "system": """
        cp systemd/streamclust-mqtt-system.service /etc/systemd/system/streamclust-mqtt.service
        install -D -m 600 /dev/null /etc/streamclust/mqtt.env
        echo STREAMCLUST_MQTT_PREFIX=unit >/etc/streamclust/mqtt.env
    """,
    "user": """
        mkdir -p ~/.local/bin ~/.config/systemd/user "$XDG_CONFIG_HOME/streamclust"
        ln -s /opt/streamclust/bin/streamclust ~/.local/bin/
        cp systemd/streamclust-mqtt.service ~/.config/systemd/user/
        echo 'mqtt.prefix = "unit"' >"$XDG_CONFIG_HOME/streamclust/config.toml"
    """,
}
# Replaces the daemon, with the system unit's directory and group, and prints what the broker receives.
DAEMON_AND_BROKER = """
import fcntl, socket, struct, subprocess, time
from paho.mqtt.subscribe import simple
from streamclust.messaging.server.publisher import Publisher
from streamclust.core.settings import load_settings
from tests.support.commands import wait_until
from tests.support.events import EventFactory

SIOCSIFFLAGS, UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP))
subprocess.Popen(["mosquitto"], stderr=subprocess.DEVNULL)
wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", 1883)) == 0)
with Publisher(load_settings(group_access=True)) as publisher:
    publisher.publish([EventFactory().create_condition("music")])
    print("ready", flush=True)
    print(simple("unit/main/condition", hostname="127.0.0.1").payload.decode(), flush=True)
    time.sleep(600)
"""


@pytest.mark.parametrize("kind", INSTALL)
def test_mqtt_unit_forwards_labels_and_stops(kind):
    require(shutil.which("mosquitto", path="/usr/sbin:/usr/bin"), "needs Mosquitto")
    with start_systemd_host() as host:
        host.run("groupadd --system streamclust; install -d -m 750 -g streamclust /run/streamclust" + INSTALL[kind])
        host.run("sed 's/-m streamclust//' /opt/streamclust/bin/streamclust >/run/python")
        python = host.get_command("exec setpriv --regid streamclust --clear-groups sh /run/python -")
        with start_process(command=python, stdin=subprocess.PIPE, stderr=None) as daemon:
            daemon.stdin.write(DAEMON_AND_BROKER)
            daemon.stdin.close()
            assert daemon.stdout.readline() == "ready\n"
            host.run("systemctl daemon-reload; systemctl start streamclust-mqtt")
            assert "music" in daemon.stdout.readline()
            host.run("systemctl stop streamclust-mqtt")
            assert host.run("systemctl show streamclust-mqtt --value --property Result") == "success"
