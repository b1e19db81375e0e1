"""Delivers each stream's events in index order, without duplicates, and reports unrecoverable gaps."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Literal, TypeVar

import msgspec

from streamclust.events import AnyEvent, decode
from streamclust.messaging.client.connection import NoDaemonError, Wait, send_request
from streamclust.messaging.endpoint import Endpoint
from streamclust.messaging.protocol import DECODE_ERRORS, Page, SinceRequest, Snapshot, SnapshotRequest


@dataclass(frozen=True)
class Notice:
    """A change in the subscription's state, described in `text`.

    `waiting`: there is no daemon yet. `gone`: it exited, hung or stopped, and its labels are invalid. `back`: the same
    daemon responds again. `restarted`: a new daemon responds. `lost`: `count` events of `stream` are unrecoverable.
    """

    type: Literal["waiting", "gone", "back", "restarted", "lost"]
    text: str
    stream: str | None = None
    count: int = 0


Steps = Generator[AnyEvent | Notice | Wait, None, None]
_Reply = TypeVar("_Reply", Page, Snapshot)


class _Header(msgspec.Struct):
    """The fields that are decoded even for an unknown event type, since it has an index too."""

    type: str
    stream: str = ""
    index: int = 0


_decode_header = msgspec.json.Decoder(_Header).decode


@dataclass
class _Cursor:
    """Events before `recovered_index` were fetched by request; duplicates on the event socket are dropped."""

    next_index: int = 0
    recovered_index: int = 0
    ended: bool = False


class Recovery:
    """A subscriber's position in one publisher's streams. `session` is None without a request socket."""

    def __init__(self, endpoint: Endpoint, session: str | None) -> None:
        self.session = session
        self._endpoint = endpoint
        self._cursors: dict[str, _Cursor] = {}

    @property
    def ended(self) -> bool:
        """Whether every stream has ended."""
        return bool(self._cursors) and all(cursor.ended for cursor in self._cursors.values())

    def skip_to(self, snapshot: Snapshot) -> Steps:
        """Yield the state events of `snapshot`, and skip all other earlier events."""
        for name, stream in snapshot.streams.items():
            for payload in stream.state:
                yield from self._accept_event(_decode_header(payload), payload)
            cursor = self._cursors.setdefault(name, _Cursor())
            cursor.next_index = cursor.recovered_index = stream.next_index

    def recover_until(self, snapshot: Snapshot) -> Steps:
        """Yield all events that were published before `snapshot` and not yet delivered."""
        for name, stream in snapshot.streams.items():
            yield from self._fill_gap(name, stream.next_index)

    def receive(self, payload: bytes) -> Steps:
        """Yield any missed events, then the event in `payload`."""
        try:
            header = _decode_header(payload)
        except DECODE_ERRORS:
            return
        cursor = self._cursors.get(header.stream)
        if cursor and header.index < cursor.recovered_index:
            return
        if cursor or self.session:
            yield from self._fill_gap(header.stream, header.index)
            self._cursors[header.stream].recovered_index = 0
        yield from self._accept_event(header, payload)

    def _accept_event(self, header: _Header, payload: bytes | msgspec.Raw) -> Steps:
        cursor = self._cursors.setdefault(header.stream, _Cursor())
        cursor.next_index, cursor.ended = header.index + 1, header.type == "end"
        try:
            event = decode(payload)
        except DECODE_ERRORS:
            return
        yield event

    def _fill_gap(self, name: str, end_index: int) -> Steps:
        """Fetch and yield the events of stream `name` before `end_index`."""
        cursor = self._cursors.setdefault(name, _Cursor())
        while cursor.next_index < end_index:
            page = yield from self._request(SinceRequest(name, cursor.next_index), Page)
            events = _select_index_range(cursor.next_index, end_index, page.events if page else [])
            resume_index = events[0][0].index if events else end_index
            if resume_index > cursor.next_index:
                # The state events in the lost range are still available from a snapshot.
                snapshot = yield from self._request(SnapshotRequest(), Snapshot)
                stream = snapshot.streams.get(name) if snapshot else None
                state = _select_index_range(cursor.next_index, resume_index, stream.state if stream else [])
                if count := resume_index - cursor.next_index - len(state):
                    yield Notice("lost", f"{count} events of stream {name} are lost", name, count)
                events = state + events
            for header, payload in events:
                yield from self._accept_event(header, payload)
            cursor.next_index = cursor.recovered_index = max(cursor.next_index, resume_index)

    def _request(
        self, request: SinceRequest | SnapshotRequest, reply_type: type[_Reply]
    ) -> Generator[Wait, None, _Reply | None]:
        """Return the reply to `request`, or None if there is none from this session."""
        if self.session is None:
            return None
        try:
            reply = yield from send_request(self._endpoint, request, reply_type)
        except NoDaemonError:
            return None
        return reply if reply.session == self.session else None


def _select_index_range(
    start_index: int, end_index: int, payloads: list[msgspec.Raw]
) -> list[tuple[_Header, msgspec.Raw]]:
    return [(header, raw) for raw in payloads if start_index <= (header := _decode_header(raw)).index < end_index]
