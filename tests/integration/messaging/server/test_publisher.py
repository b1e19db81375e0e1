import json
import os
import socket
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import zmq

from streamclust.core.errors import StreamclustError
from streamclust.core.settings import load_settings
from streamclust.events import encode
from streamclust.messaging.client.subscriber import fetch_state
from streamclust.messaging.server.publisher import Publisher
from tests.support.commands import start_process
from tests.support.events import EventFactory, connect_socket, read_to_end


def get_socket_file():
    return Path(os.environ["STREAMCLUST_ENDPOINT"].removeprefix("ipc://"))


def publish_and_close(publisher, events, subscribers=1):
    with publisher:
        publisher.wait_for_subscribers(subscribers, 60)
        publisher.publish(events)


def test_message_is_topic_and_json():
    event = EventFactory("kitchen").create_condition("music")
    with connect_socket(zmq.SUB) as subscriber:
        publish_and_close(Publisher(load_settings()), [event])
        assert subscriber.recv_multipart() == [b"condition/kitchen/", encode(event)]


@pytest.mark.parametrize("count", [1500, 8000])
def test_lossless_delivers_all_to_slow_subscriber(count):
    # 1500 events fit in the queues, so the publisher could hang up while the subscriber's is still full.
    script = EventFactory()
    events = [*script.create_segments(count), script.create_end()]
    with ThreadPoolExecutor() as pool, connect_socket(zmq.SUB) as subscriber:
        future = pool.submit(publish_and_close, Publisher(load_settings(), lossless=True), events)
        subscriber.poll(60_000)
        time.sleep(1.3)  # The stall, longer than a live publisher would linger.
        assert [event["index"] for event in read_to_end(subscriber)] == list(range(count + 1))
        future.result()


def test_lossless_continues_after_disconnect():
    with ThreadPoolExecutor() as pool:
        with connect_socket(zmq.SUB) as subscriber:
            future = pool.submit(
                publish_and_close, Publisher(load_settings(), lossless=True), EventFactory().create_segments(8000)
            )
            assert subscriber.poll(60_000)
        assert future.result(60) is None


def test_abort_unblocks_publisher():
    publisher = Publisher(load_settings(), lossless=True)
    with ThreadPoolExecutor() as pool, connect_socket(zmq.SUB) as subscriber:
        future = pool.submit(publish_and_close, publisher, EventFactory().create_segments(8000))
        assert subscriber.poll(60_000)
        assert not future.done()
        publisher.abort()
        future.result(60)


def test_live_publisher_never_blocks():
    with connect_socket(zmq.SUB) as stalled:
        publish_and_close(Publisher(load_settings()), EventFactory().create_segments(10_000))
        received = 0
        while stalled.poll(200):
            received += bool(stalled.recv_multipart())
    assert 0 < received < 10_000


def test_subscribers_are_counted_by_connection():
    with Publisher(load_settings()) as publisher, connect_socket(zmq.SUB, None, "speaker/", "end/"):
        publisher.wait_for_subscribers(1, 60)
        with pytest.raises(StreamclustError, match="1 of 2 subscribers"):
            publisher.wait_for_subscribers(2, 0.2)
        with connect_socket(zmq.SUB, None, "speaker/"):
            publisher.wait_for_subscribers(2, 60)


def test_concurrent_publish():
    scripts = [EventFactory(f"stream-{number}") for number in range(4)]
    with Publisher(load_settings(), lossless=True) as publisher, connect_socket(zmq.SUB) as subscriber:
        publisher.wait_for_subscribers()
        with ThreadPoolExecutor() as pool:
            pool.map(publisher.publish, [script.create_segments(500) for script in scripts])
            events = [json.loads(subscriber.recv_multipart()[1]) for _ in range(2000)]
    for script in scripts:
        assert [event["index"] for event in events if event["stream"] == script.stream] == list(range(500))


def test_second_publisher_is_rejected():
    event = EventFactory().create_condition()
    with Publisher(load_settings()) as first:
        with pytest.raises(StreamclustError, match="is in use"):
            Publisher(load_settings())
        first.publish([event])
        assert fetch_state(load_settings()) == [event]
    Publisher(load_settings()).close()


def test_foreign_socket_is_not_replaced():
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(get_socket_file()))
        other.listen()
        with pytest.raises(StreamclustError, match="is in use"):
            Publisher(load_settings())
        assert get_socket_file().exists()


@pytest.mark.parametrize("suffix", ["", ".req"])
def test_regular_file_is_not_replaced(suffix):
    existing_file = Path(f"{get_socket_file()}{suffix}")
    existing_file.write_text("notes")
    with pytest.raises(StreamclustError, match="is not a socket"):
        Publisher(load_settings())
    assert existing_file.read_text() == "notes"


def test_stale_socket_is_replaced():
    code = (
        "import streamclust.messaging.server.publisher as p, streamclust.core.settings as s, time;"
        "held = p.Publisher(s.load_settings()); print(flush=True); time.sleep(600)"
    )
    with start_process("-c", code, command=[sys.executable]) as process:
        assert process.stdout.readline()
    assert get_socket_file().exists()
    with Publisher(load_settings()):
        assert fetch_state(load_settings()) == []
    assert not get_socket_file().exists()


@pytest.mark.parametrize(("group_access", "mode"), [(False, 0o600), (True, 0o660)])
def test_modes_ignore_umask(group_access, mode):
    directory = get_socket_file().with_name("new")
    umask = os.umask(0)
    try:
        with Publisher(load_settings(endpoint=f"ipc://{directory}/events", group_access=group_access)):
            modes = [
                stat.S_IMODE(path.stat().st_mode)
                for path in (directory, directory / "events", directory / "events.req")
            ]
    finally:
        os.umask(umask)
    assert modes == [0o700, mode, mode]


def test_close_leaks_no_descriptors():
    def count_descriptors():
        with connect_socket(zmq.SUB):
            publish_and_close(Publisher(load_settings(), lossless=True), [EventFactory().create_end()])
        return len(list(Path("/dev/fd").iterdir()))

    assert count_descriptors() >= max(count_descriptors(), count_descriptors())


BAD_REQUESTS = [
    b"",
    b"\xff\xfe",
    b"[" * 4000,
    b'{"x":' + b"[" * 4000,
    b'{"op":"forget","name":"Host"}',
    b'{"op":"since"}',
    b'{"op":"since","stream":"\xff","index":0}',
    b'{"op":"since","stream":"main","index":-1}',
]


def test_invalid_requests_get_error_replies():
    event = EventFactory().create_condition()
    with Publisher(load_settings()) as publisher:
        publisher.publish([event])
        with connect_socket(zmq.REQ, publisher.endpoint.requests) as client:
            for request in BAD_REQUESTS:
                client.send(request)
                assert "error" in client.recv_json(), request
            client.send_json({"op": "since", "stream": "main", "index": 10**18})
            assert client.recv_json()["events"] == []
        with connect_socket(zmq.DEALER, publisher.endpoint.requests) as client:
            client.send(b" " * 1_000_000 + b'{"op":"snapshot"}')
            assert not client.poll(300)
        with connect_socket(zmq.DEALER, publisher.endpoint.requests, rcvhwm=1) as stalled_client:
            for _ in range(500):
                stalled_client.send_multipart([b"extra", b'{"op":"snapshot"}'])
            assert fetch_state(load_settings()) == [event]
