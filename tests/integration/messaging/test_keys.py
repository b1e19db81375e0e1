import stat

import msgspec
import pytest
import zmq

import streamclust
from streamclust.core.errors import StreamclustError
from streamclust.core.settings import load_settings
from streamclust.messaging.client.subscriber import fetch_state
from streamclust.messaging.keys import generate_keys, load_keys
from streamclust.messaging.server.publisher import Publisher
from tests.support.commands import run_cli, run_cli_error
from tests.support.events import EventFactory, connect_socket
from tests.support.ports import find_free_port


@pytest.fixture
def address():
    return f"tcp://127.0.0.1:{find_free_port()}"


def test_keys_are_private_and_never_overwritten(tmp_path):
    run_cli("keys", tmp_path / "keys")
    files = {path: path.read_bytes() for path in (tmp_path / "keys").iterdir()}
    assert {path.name: stat.S_IMODE(path.stat().st_mode) for path in files} == {
        "daemon.key": 0o600,
        "subscriber.key": 0o600,
    }
    assert "exists" in run_cli_error("keys", tmp_path / "keys")
    assert files == {path: path.read_bytes() for path in files}


def test_loopback_without_keys_and_port_in_use(address):
    settings = load_settings(endpoint=address)
    with Publisher(settings) as publisher:
        with pytest.raises(StreamclustError, match="is in use"):
            Publisher(settings)
        publisher.publish([event := EventFactory().create_status()])
        assert fetch_state(settings) == [event]


def test_subscriber_key_grants_access(tmp_path, address):
    generate_keys(tmp_path / "here")
    (tmp_path / "here/subscriber.key").rename(tmp_path / "subscriber.key")
    script = EventFactory()
    with (
        Publisher(load_settings(endpoint=address, keys=tmp_path / "here"), lossless=True) as publisher,
        streamclust.subscribe(endpoint=address, keys=tmp_path) as events,
    ):
        publisher.publish([state := script.create_condition()])
        assert next(events) == state
        publisher.wait_for_subscribers(1, 60)
        publisher.publish([end := script.create_end()])
        publisher.close()
        assert list(events) == [end]


def test_wrong_or_missing_keys_are_rejected(tmp_path, address):
    generate_keys(tmp_path / "ours")
    generate_keys(tmp_path / "theirs")
    # An unauthorized client that has the daemon's public key.
    unauthorized_keys = msgspec.structs.replace(
        load_keys(tmp_path / "theirs", "subscriber"), peer=load_keys(tmp_path / "ours", "daemon").public
    )
    (tmp_path / "subscriber.key").write_bytes(msgspec.json.encode(unauthorized_keys))
    with Publisher(load_settings(endpoint=address, keys=tmp_path / "ours")) as publisher:
        publisher.publish([EventFactory().create_condition()])
        for keys in (None, tmp_path / "theirs", tmp_path):
            with pytest.raises(StreamclustError, match="--keys"):
                fetch_state(load_settings(endpoint=address, keys=keys))
            with pytest.raises(StreamclustError, match="--keys"):
                next(streamclust.subscribe(endpoint=address, keys=keys, wait=0))
        with connect_socket(zmq.SUB, address), pytest.raises(StreamclustError, match="0 of 1"):
            publisher.wait_for_subscribers(1, 0.3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "cannot read"),
        (b"\xff", "not a key file"),
        (b'{"version": 1, "public": "", "secret": "", "peer": ""}', "not a key file"),
        (b'{"version": 2}', "newer streamclust"),
    ],
)
def test_invalid_key_file_is_rejected(tmp_path, address, text, cause):
    if text:
        (tmp_path / "daemon.key").write_bytes(text)
    with pytest.raises(StreamclustError, match=cause):
        Publisher(load_settings(endpoint=address, keys=tmp_path))
