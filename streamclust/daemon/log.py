"""The daemon's log: storage, voice model, microphones, pauses and errors. It contains no speaker names."""

from collections.abc import Iterable, Iterator

from streamclust.core.settings import Settings
from streamclust.daemon.health import format_pause, list_problems
from streamclust.daemon.privacy_notice import update_storage_notice
from streamclust.events import AnyEvent, End, Status


def generate_log_lines(settings: Settings, events: Iterable[AnyEvent]) -> Iterator[str]:
    """Yield a log line for each state change in `events`."""
    active_problems: dict[str, list[str]] = {}
    storage = None
    pauses: dict[str, str | None] = {}
    devices: dict[str, str] = {}
    notice_logged = pretrained = False
    for event in events:
        if isinstance(event, Status):
            if event.storage != storage:
                storage = event.storage
                yield f"streamclust: nothing is being stored: {storage}" if storage else "streamclust: storing again"
            # Defer the privacy notice until a source has connected, so that a failed start logs only its cause.
            if event.source != "connecting" and not (notice_logged or storage):
                notice_logged = True
                yield from update_storage_notice(settings)
            if event.voice_model == "pretrained" and not pretrained:
                pretrained = True
                yield "streamclust: using the pretrained voice model"
            pause = format_pause(event) if event.paused else None
            if pause != pauses.get(event.stream):
                pauses[event.stream] = pause
                yield f"streamclust: {event.stream}: {pause or 'resumed'}"
            if event.device and event.device != (previous_device := devices.get(event.stream)):
                devices[event.stream] = event.device
                change = f"changed from {previous_device} to" if previous_device else "is"
                yield f"streamclust: {event.stream}: the microphone {change} {event.device}"
        if isinstance(event, Status | End):
            previous = active_problems.get(event.stream, [])
            current = active_problems[event.stream] = [text for text in list_problems(event) if text != storage]
            yield from (f"streamclust: {event.stream}: {text}" for text in current if text not in previous)
            if previous and not current and isinstance(event, Status) and not event.paused:
                yield f"streamclust: {event.stream}: working again"
