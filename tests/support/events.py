"""Synthetic events, numbered as a pipeline numbers them, and plain ZeroMQ sockets that read them."""

import json
import os
from collections import Counter
from contextlib import contextmanager

import zmq

from streamclust.events import Condition, End, Segment, Speaker, Status

SPECIAL_CHARACTER_NAME = '=1+1 [red]<b>"é"/#'


class EventFactory:
    """Creates the consecutive events of one stream."""

    def __init__(self, stream="main", run="test"):
        self.stream, self.run, self.counts, self.at = stream, run, Counter(), 0.0

    def assign_sequence(self, event):
        self.at = max(self.at, getattr(event, "end", getattr(event, "start", event.at)))
        event.stream, event.run, event.at = self.stream, self.run, self.at
        event.index, event.seq = self.counts.total(), self.counts[event.type]
        self.counts[event.type] += 1
        return event

    def create_condition(self, label="speech", start=0.0):
        return self.assign_sequence(Condition(start=start, label=label, confidence=0.9))

    def create_speaker(self, speaker="voice-1", name=None, start=0.0, speaking=True):
        return self.assign_sequence(Speaker(start=start, speaking=speaking, speaker=speaker, name=name, confidence=0.8))

    def create_segment(self, start=0.0, end=1.0, speaker="voice-1", name=None, condition="speech", overlap=()):
        fields = {"start": start, "end": end, "condition": condition, "speaker": speaker, "name": name}
        return self.assign_sequence(Segment(id=self.counts["segment"], confidence=0.8, overlap=list(overlap), **fields))

    def create_segments(self, count):
        return [self.create_segment(self.at, self.at + 1) for _ in range(count)]

    def create_status(self, **fields):
        return self.assign_sequence(Status(**fields))

    def create_end(self, reason="finished", detail=None):
        return self.assign_sequence(End(reason=reason, detail=detail))


@contextmanager
def connect_socket(kind, address=None, *topics, **options):
    """Yield a connected pyzmq socket in its own context. `address` defaults to the test's endpoint."""
    with zmq.Context() as context, context.socket(kind) as socket:
        for name, value in {"linger": 0, "rcvtimeo": 60_000, **options}.items():
            setattr(socket, name, value)
        socket.connect(address or os.environ["STREAMCLUST_ENDPOINT"])
        for topic in topics or ([""] if kind == zmq.SUB else []):
            socket.subscribe(topic)
        yield socket


def read_to_end(socket):
    """Return the events on a SUB `socket` as dicts, up to and including the first `end`."""
    events = []
    while not events or events[-1]["type"] != "end":
        events.append(json.loads(socket.recv_multipart()[1]))
    return events
