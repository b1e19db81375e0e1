"""`streamclust mqtt` between a real publisher and a real Mosquitto."""

import json
import shutil
import ssl
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
from msgspec.structs import replace

from streamclust.core.errors import StreamclustError
from streamclust.core.settings import MqttSettings, load_settings
from streamclust.events import Label, Merge, Revision
from streamclust.integrations.mqtt.bridge import Bridge
from streamclust.messaging.server.publisher import Publisher
from tests.support.commands import run_cli_error, start_process, wait_until
from tests.support.events import SPECIAL_CHARACTER_NAME, EventFactory
from tests.support.mosquitto import Mosquitto
from tests.support.needs import require

STATUS, SPEAKER, AVAILABLE = "streamclust/status", "streamclust/main/speaker", "streamclust/main/available"
DISCOVERY = "homeassistant/sensor/streamclust/main_speaker/config"


@pytest.fixture
def broker(tmp_path):
    return Mosquitto(tmp_path)


@contextmanager
def start_publisher():
    """Yield a publisher that has published an active speaker, and its event builder."""
    script = EventFactory()
    with Publisher(load_settings()) as publisher:
        publisher.publish(
            [
                script.create_condition(),
                replace(script.create_speaker("voice-1", SPECIAL_CHARACTER_NAME), confidence=0.95),
            ]
        )
        yield publisher, script


def build_arguments(port):
    return "mqtt", "--host", "127.0.0.1", "--port", port


def test_republishes_labels_without_retaining_names(broker):
    with (
        broker.run(),
        broker.connect_listener() as listener,
        start_publisher() as (publisher, script),
        start_process(*build_arguments(broker.port)) as bridge,
    ):
        speaker = json.loads(listener.wait_for(SPEAKER, b"voice-1"))
        assert speaker == {"label": SPECIAL_CHARACTER_NAME, "voice": "voice-1", "enrolled": True, "confidence": 0.95}
        listener.wait_for("streamclust/main/speech", b"ON")
        with broker.connect_listener() as late_listener:
            retained = late_listener.get_retained()
        assert (retained[STATUS], retained[AVAILABLE]) == (b"online", b"online")
        assert json.loads(retained["streamclust/main/condition"]) == {"label": "speech", "confidence": 0.9}
        assert DISCOVERY in retained
        assert not any(trace in str(retained) for trace in ("[red]", "voice-1"))

        publisher.publish([script.assign_sequence(Revision(segments=[], merged=[Merge("voice-1", "voice-2")]))])
        assert json.loads(listener.wait_for(SPEAKER, b"voice-2"))["label"] == "voice-2"
        publisher.publish([script.create_speaker(None)])
        listener.wait_for(SPEAKER, b"unidentified")
        publisher.publish([script.create_speaker(None, speaking=False), script.create_condition("music")])
        listener.wait_for("streamclust/main/condition", b"music")
        assert listener.get_payloads("streamclust/main/speech")[-2:] == [b"ON", b"OFF"]

        publisher.publish([script.create_status(source="lost", detail="paused", paused=True)])
        listener.wait_for("streamclust/main/paused", b"ON")

        bridge.terminate()
        assert bridge.wait() == 0
        listener.wait_for(STATUS, b"offline")
        assert listener.get_payloads("streamclust/main/paused") == [b"OFF", b"ON", b"None"]
        assert listener.get_payloads(AVAILABLE) == [b"online", b"offline"]


def test_last_speaker_and_label_sensors_are_not_retained(broker):
    last, pets = "streamclust/main/last_speaker", "streamclust/main/label_pets"
    with broker.run(), broker.connect_listener() as listener, start_publisher() as (publisher, script):
        publisher.publish([script.assign_sequence(Label(start=1, set="pets", label="dog", labels={"pets": "dog"}))])
        with start_process(*build_arguments(broker.port)):
            listener.wait_for(pets, b"dog")
            assert any(json.loads(m.payload)["state_topic"] == pets for m in listener.messages if "config" in m.topic)
            publisher.publish([script.create_speaker(None, start=2, speaking=False), script.create_status(at=5)])
            listener.wait_for(SPEAKER, b"nobody")
            assert json.loads(listener.get_payloads(last)[-1])["label"] == SPECIAL_CHARACTER_NAME
            with broker.connect_listener() as late_listener:
                assert not {last, pets} & set(late_listener.get_retained())
            publisher.publish([script.assign_sequence(Label(start=6, set="pets", label=None, labels={}))])
            listener.wait_for(pets, b"nothing")


def test_availability_follows_source_daemon_and_bridge(broker):
    with (
        broker.run(),
        broker.connect_listener() as listener,
        start_process(*build_arguments(broker.port), "--wait", "inf") as bridge,
    ):
        with start_publisher() as (publisher, script):
            listener.wait_for(AVAILABLE, b"online")
            publisher.publish([script.create_status(source="lost")])
            listener.wait_for(AVAILABLE, b"offline")
            listener.wait_for(SPEAKER, b"nobody")
            publisher.publish([script.create_status()])
            listener.wait_for(AVAILABLE, b"online")
        listener.wait_for(AVAILABLE, b"offline")
        with start_publisher():
            listener.wait_for(SPEAKER, b"voice-1")
            bridge.kill()
            listener.wait_for(STATUS, b"offline")
        # The killed bridge left its stream online, and the next one knows of no such stream.
        assert listener.get_payloads(AVAILABLE)[-1] == b"online"
        with start_process(*build_arguments(broker.port), "--wait", "inf"):
            listener.wait_for(AVAILABLE, b"offline")
            listener.wait_for(STATUS, b"online")
            listener.client.publish(STATUS, b"offline", retain=True)  # As an earlier connection's late will.
            wait_until(lambda: listener.get_payloads(STATUS)[-3:] == [b"online", b"offline", b"online"])


def test_republishes_after_broker_or_home_assistant_restart(broker):
    with start_publisher() as (publisher, script), ExitStack() as bridge:
        with broker.run(), broker.connect_listener() as listener:
            bridge.enter_context(start_process(*build_arguments(broker.port)))
            listener.wait_for(SPEAKER, b"voice-1")
        publisher.publish([script.create_condition("telephone")])
        with broker.run(), broker.connect_listener() as listener:
            listener.wait_for(STATUS, b"online")
            listener.wait_for("streamclust/main/condition", b"telephone")
            listener.wait_for(DISCOVERY, b"unique_id")
            listener.messages.clear()
            listener.client.publish("homeassistant/status", b"online")
            listener.wait_for(DISCOVERY, b"unique_id")
            # Once more a little later, when Home Assistant has subscribed to the entity's topic.
            wait_until(lambda: publisher.publish([script.create_status()]) or len(listener.get_payloads(SPEAKER)) > 1)


@pytest.mark.parametrize("birth_topic", ["homeassistant/status", "custom/status"])
def test_birth_message_with_custom_discovery_prefix(broker, birth_topic):
    discovery_topic = DISCOVERY.replace("homeassistant", "custom")
    with (
        broker.run(),
        broker.connect_listener() as listener,
        start_publisher(),
        start_process(*build_arguments(broker.port), "--discovery-prefix", "custom"),
    ):
        listener.wait_for(STATUS, b"online")
        listener.wait_for(SPEAKER, b"voice-1")
        listener.messages.clear()
        listener.client.publish(birth_topic, b"online")
        listener.wait_for(discovery_topic, b"default_entity_id")


def test_credentials_and_tls(broker, tmp_path):
    require(shutil.which("openssl") and shutil.which("mosquitto_passwd"), "needs openssl and mosquitto_passwd")
    certificate, key, passwords = tmp_path / "broker.pem", tmp_path / "broker.key", tmp_path / "passwords"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    subprocess.run(["mosquitto_passwd", "-b", "-c", passwords, "bridge", "right é"], check=True)
    tls_config = f"certfile {certificate}", f"keyfile {key}", f"password_file {passwords}", "allow_anonymous false"
    command = *build_arguments(broker.restricted_port), "--username", "bridge"
    right, wrong = {"STREAMCLUST_MQTT_PASSWORD": "right é"}, {"STREAMCLUST_MQTT_PASSWORD": "mistaken"}
    with broker.run(*tls_config), broker.connect_listener() as listener, start_publisher():
        assert "--tls" in run_cli_error(*command, env=right)
        assert "--ca-file" in run_cli_error(*command, "--tls", env=right)
        assert "holds no PEM certificate" in run_cli_error(*command, "--ca-file", passwords, env=right)
        line = run_cli_error(*command, "--ca-file", certificate, env=wrong)
        assert "Not authorized" in line
        assert "mistaken" not in line
        with start_process(*command, "--ca-file", certificate, env=right):
            listener.wait_for(SPEAKER, b"voice-1")


def test_mosquitto_style_ca_verifies_hostname(broker, tmp_path, monkeypatch):
    require(shutil.which("openssl"), "needs openssl")
    for command in (
        "req -new -x509 -days 2 -extensions v3_ca -nodes -subj /CN=authority -keyout ca.key -out ca.crt",
        "req -new -nodes -subj /CN=localhost -keyout server.key -out server.csr",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.crt -days 2",
    ):
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)

    def create_strict_context(create=ssl.create_default_context, **options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict_context)
    settings, messages = MqttSettings(port=broker.restricted_port, ca_file=tmp_path / "ca.crt"), []
    with broker.run(f"certfile {tmp_path}/server.crt", f"keyfile {tmp_path}/server.key", "allow_anonymous true"):
        with Bridge(settings, messages.append):
            assert messages == [f"connected to the MQTT broker at localhost:{broker.restricted_port}"]
        with pytest.raises(StreamclustError, match="not trusted"), Bridge(replace(settings, host="127.0.0.1"), print):
            pass


@pytest.mark.parametrize("host", ["mqtt://user:s3cret@127.0.0.1:1883", "user:s3cret@127.0.0.1", "127.0.0.1:s3cret"])
def test_password_in_host_is_not_printed(host):
    line = run_cli_error("mqtt", "--host", host)
    assert ("not a URL" in line, "s3cret" in line) == (True, False)


def test_missing_broker_or_daemon_error(broker):
    line = run_cli_error(*build_arguments(broker.port))
    assert "cannot reach the MQTT broker" in line
    assert "no daemon is running" in line
    with broker.run(), start_process(*build_arguments(broker.port), "--wait", 0) as bridge:
        assert "no daemon is running" in bridge.stderr.read()
        assert bridge.wait() == 1
