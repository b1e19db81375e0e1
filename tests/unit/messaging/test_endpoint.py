"""Address validation, which opens no socket."""

import pytest

from streamclust.core.errors import StreamclustError
from streamclust.core.settings import load_settings
from streamclust.messaging.endpoint import Endpoint


def parse_endpoint(address, **flags):
    return Endpoint.from_settings(load_settings(endpoint=address, **flags))


@pytest.mark.parametrize(
    ("address", "events", "requests"),
    [
        ("ipc:///run/x/events", "ipc:///run/x/events", "ipc:///run/x/events.req"),
        ("tcp://localhost:7000", "tcp://127.0.0.1:7000", "tcp://127.0.0.1:7001"),
        ("tcp://[::1]:7000", "tcp://[::1]:7000", "tcp://[::1]:7001"),
    ],
)
def test_request_address_is_derived(address, events, requests):
    assert parse_endpoint(address) == Endpoint(events, requests)


@pytest.mark.parametrize(
    "host", ["*", "0.0.0.0", "[::]", "192.0.2.1", "eth0", "127.0.0.1.example", "localhost.example"]
)
def test_non_loopback_requires_keys(host, tmp_path):
    with pytest.raises(StreamclustError, match="streamclust keys"):
        parse_endpoint(f"tcp://{host}:7000")
    assert parse_endpoint(f"tcp://{host}:7000", keys=tmp_path).keys == tmp_path


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("/tmp/events", "write ipc://PATH"),
        ("tcp://127.0.0.1", "tcp://HOST:PORT"),
        ("tcp://127.0.0.1:65535", "port from 1 to 65534"),
        ("tcp://127.0.0.1:0;192.0.2.1:7000", "not an endpoint"),
        ("ipc://@abstract", "names no file"),
        ("ipc:///" + "é" * 60, "too long"),
    ],
)
def test_invalid_address_is_rejected(address, cause):
    with pytest.raises(StreamclustError, match=cause):
        parse_endpoint(address)
