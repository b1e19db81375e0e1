import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pytest
import zmq

import streamclust
from streamclust.core.errors import StreamclustError
from streamclust.core.settings import load_settings
from streamclust.events import encode
from streamclust.messaging.client import connection, subscriber
from streamclust.messaging.client.subscriber import NoDaemonError, fetch_state
from streamclust.messaging.server.publisher import Publisher
from tests.support.commands import start_process
from tests.support.events import EventFactory
from tests.support.needs import ROOT

DAEMON = """
import time
from streamclust.messaging.server.publisher import Publisher
from streamclust.core.settings import load_settings
from tests.support.events import EventFactory

publisher, script = Publisher(load_settings()), EventFactory()
publisher.publish([script.create_condition()])
print(flush=True)
while True:
    publisher.publish([script.create_status()])
    time.sleep(0.05)
"""


@contextmanager
def run_publisher():
    with start_process("-c", DAEMON, command=[sys.executable], cwd=ROOT) as process:
        assert process.stdout.readline(), process.stderr.read()
        yield process


@pytest.fixture(autouse=True)
def shorten_idle_timeout(monkeypatch):
    monkeypatch.setattr(subscriber, "_IDLE_TIMEOUT_SECONDS", 0.2)


def take(subscription, count):
    return list(islice(subscription, count))


def take_until(subscription, kind):
    """Return the items before the first of type `kind`."""
    items = []
    for item in subscription:
        if item.type == kind:
            return items
        items.append(item)
    raise AssertionError(f"no {kind} came")


def test_state_precedes_new_events():
    script = EventFactory()
    past = [
        script.create_condition("music"),
        script.create_speaker(),
        script.create_segment(),
        script.create_condition(),
        script.create_status(),
    ]
    with Publisher(load_settings()) as publisher:
        publisher.publish(past)
        time.sleep(2)  # a subscriber that starts together with the daemon is given every event, not the state
        with streamclust.subscribe() as events:
            assert take(events, 3) == [past[1], past[3], past[4]]
            publisher.publish(following := [script.create_segment(), script.create_end()])
            assert take(events, 2) == following
            publisher.close()
            assert list(events) == []


def test_late_and_stalled_subscribers_recover_all_events():
    scripts = EventFactory("kitchen"), EventFactory("hall")
    first = scripts[0].create_condition()
    with Publisher(load_settings()) as publisher, streamclust.subscribe(notices=True) as stalled:
        publisher.publish([first])
        assert next(stalled) == first
        publisher.wait_for_subscribers()
        rest = [script.create_segment() for _ in range(10_000) for script in scripts] + [
            script.create_end() for script in scripts
        ]
        publisher.publish(rest)
        with streamclust.subscribe(from_start=True, notices=True) as late:
            received = [take(late, 1 + len(rest)), [first, *take(stalled, len(rest))]]
            publisher.close()
            assert list(late) == list(stalled) == []
    for events in received:
        assert sorted(events, key=lambda e: e.stream) == sorted([first, *rest], key=lambda e: e.stream)


def test_evicted_events_are_reported_and_state_restored():
    script = EventFactory()
    with Publisher(load_settings(), backlog_bytes=20_000) as publisher, streamclust.subscribe(notices=True) as events:
        publisher.publish([script.create_status()])
        next(events)
        publisher.wait_for_subscribers()
        sent = [
            *script.create_segments(5000),
            script.create_condition("music"),
            *script.create_segments(5000),
            script.create_end(),
        ]
        publisher.publish(sent)
        items = take_until(events, "end")
    received = [item for item in items if item.type != "lost"]
    assert sent[5000] in received
    assert [event.index for event in received] == sorted({event.index for event in received})
    assert len(received) + sum(item.count for item in items if item.type == "lost") == len(sent) - 1
    assert len(received) < len(sent) - 1


def test_losses_are_logged_by_default(caplog):
    script = EventFactory()
    with Publisher(load_settings(), backlog_bytes=1000) as publisher:
        publisher.publish(script.create_segments(50))
        with streamclust.subscribe(from_start=True) as events:
            first = next(events)
    assert caplog.messages == [f"{first.index} events of stream main are lost"]


def test_early_subscriber_receives_first_event():
    script = EventFactory()
    sent = [*script.create_segments(3), script.create_end()]
    with streamclust.subscribe(notices=True, wait=60) as events:
        assert next(events).type == "waiting"
        with Publisher(load_settings()) as publisher:
            publisher.publish(sent)
            assert take(events, 4) == sent


def test_lossless_events_are_filtered():
    kitchen, hall = EventFactory("kitchen"), EventFactory("hall")
    sent = [
        *kitchen.create_segments(3000),
        hall.create_segment(),
        kitchen.create_status(),
        hall.create_end(),
        kitchen.create_end(),
    ]
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(list, streamclust.subscribe("segment", streams=["kitchen"], wait=60))
        with Publisher(load_settings(), lossless=True) as publisher:
            publisher.wait_for_subscribers()
            publisher.publish(sent)
        assert reading.result() == sent[:3000]


def test_async_timeout_loses_no_events():
    script = EventFactory()
    sent = [*script.create_segments(3000), script.create_end()]

    async def read(publisher):
        events = streamclust.subscribe()
        while True:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(events), 0.05)
            try:
                publisher.wait_for_subscribers(1, 0)
                break
            except StreamclustError:
                continue
        playing = asyncio.create_task(asyncio.to_thread(lambda: (publisher.publish(sent), publisher.close())))
        received = [event async for event in events]
        await playing
        return received

    with Publisher(load_settings(), lossless=True) as publisher:
        assert asyncio.run(read(publisher)) == sent


def test_no_daemon_error():
    with pytest.raises(NoDaemonError, match=r"no daemon is running on ipc://.*streamclust run"):
        next(streamclust.subscribe(wait=0.1))
    with pytest.raises(NoDaemonError, match="no daemon is running"):
        fetch_state(load_settings())


def test_unknown_type_is_rejected():
    with pytest.raises(StreamclustError, match="no event type 'speakers'; the types are condition, speaker"):
        streamclust.subscribe("speakers")


def test_killed_daemon_is_detected():
    with run_publisher() as process, streamclust.subscribe(notices=True, wait=0.3) as events:
        take_until(events, "status")
        process.kill()
        take_until(events, "gone")
        with pytest.raises(NoDaemonError):
            next(events)


def test_restarted_daemon_is_read_from_start():
    with streamclust.subscribe(notices=True, wait=60) as events:
        with run_publisher():
            take_until(events, "status")
        take_until(events, "gone")
        with run_publisher():
            assert next(events).type == "restarted"
            assert [event.index for event in take(events, 5)] == [0, 1, 2, 3, 4]


def test_hung_daemon_is_detected_and_resumed(monkeypatch):
    with run_publisher() as process, streamclust.subscribe(notices=True, from_start=True, wait=60) as events:
        seen = take(events, 2)
        process.send_signal(signal.SIGSTOP)
        with monkeypatch.context() as patch:
            patch.setattr(connection, "REPLY_TIMEOUT_SECONDS", 0.3)
            seen += take_until(events, "gone")
        process.send_signal(signal.SIGCONT)
        assert next(events).type == "back"
        seen += take(events, 5)
    assert [event.index for event in seen] == list(range(len(seen)))


def test_follow_continues_after_end():
    with streamclust.subscribe(notices=True, follow=True) as events:
        for following in ("end", "restarted"):
            with Publisher(load_settings()) as publisher:
                publisher.publish([EventFactory().create_end()])
                assert next(events).type == following
                assert following == "end" or next(events).type == "end"
            assert next(events).type == "gone"


def test_unknown_types_and_fields_are_ignored():
    script = EventFactory()
    first, newer, last, _, end = (
        script.create_condition(),
        script.create_status(),
        script.create_speaker(),
        script.create_status(),
        script.create_end(),
    )
    payloads = [
        json.dumps({**json.loads(encode(first)), "mood": "calm"}).encode(),
        json.dumps({**json.loads(encode(newer)), "type": "emotion"}).encode(),
        b"\xff not JSON",
        encode(last),
        encode(end),
    ]
    with ThreadPoolExecutor() as pool:
        with zmq.Context() as context, context.socket(zmq.XPUB) as proxy:
            proxy.bind(os.environ["STREAMCLUST_ENDPOINT"])
            reading = pool.submit(list, streamclust.subscribe(notices=True))
            assert proxy.poll(60_000)
            for payload in payloads:
                proxy.send_multipart([b"any/main/", payload])
        *events, lost, final = reading.result()
    assert (events, lost.type, lost.count, final) == ([first, last], "lost", 1, end)


def test_subscriber_avoids_heavy_imports():
    code = "import streamclust, sys; next(streamclust.subscribe()); print(*sys.modules)"
    with Publisher(load_settings()) as publisher:
        publisher.publish([EventFactory().create_status()])
        modules = subprocess.run(
            [sys.executable, "-c", code], capture_output=True, text=True, timeout=60
        ).stdout.split()
    assert "zmq" in modules
    assert not {"numpy", "numba", "sounddevice", "av", "asyncio", "rich"} & set(modules)


def test_permission_error_is_raised():
    code = """
import os
from streamclust.messaging.client.subscriber import subscribe
events = subscribe(follow=True)
if os.geteuid() == 0:
    os.setuid(65534)
next(events)
"""
    with Publisher(load_settings()) as publisher:
        Path(publisher.endpoint.events.removeprefix("ipc://")).chmod(0)
        result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert "no permission to use" in result.stderr
