"""Events as plain lines, for a pipe or a log."""

from collections import Counter
from collections.abc import Iterable, Iterator

from streamclust.cli.terminal import escape_text, print_note
from streamclust.core.voice import UNKNOWN
from streamclust.daemon.health import format_pause
from streamclust.events import EPOCH, AnyEvent, Condition, End, Label, Revision, Speaker, Status
from streamclust.messaging.client.recovery import Notice
from streamclust.reports.time_ranges import format_duration


def print_lines(items: Iterable[AnyEvent | Notice]) -> None:
    """Print each change as `TIME  STREAM  KIND  TEXT` as it comes. Notices go to standard error."""
    source_states: dict[str, str] = {}
    for item in items:
        if isinstance(item, Notice):
            print_note(item.text)
            continue
        if isinstance(item, Status):
            source = format_pause(item) if item.paused else item.source
            if source_states.get(item.stream, "ok") == source:
                continue
            source_states[item.stream] = source
        for text in _describe_event(item):
            kind = "source" if isinstance(item, Status) else item.type
            print(escape_text(f"{_format_event_time(item)}  {item.stream}  {kind:<9}  {text}"), flush=True)


def _format_event_time(event: AnyEvent) -> str:
    """Return the local time of `event`, or its offset in the recording if the replay has no start time."""
    if event.time.year == EPOCH.year:
        return f"{format_duration(getattr(event, 'start', event.at)):>7}"
    return event.time.astimezone().strftime("%Y-%m-%d %H:%M:%S.%f")[:-5]


def _describe_event(event: AnyEvent) -> Iterator[str]:
    match event:
        case Condition():
            yield f"{event.label} ({event.confidence:.0%})"
        case Speaker(speaking=False):
            yield "-"
        case Speaker(speaker=None):
            yield UNKNOWN
        case Speaker():
            yield f"{event.name or event.speaker} ({event.confidence:.0%})"
        case Label():
            yield f"{event.set}: {event.label or '-'}"
        case Revision():
            for merge in event.merged:
                yield f"{merge.from_} was {merge.name or merge.into}"
            labels = Counter(segment.name or segment.speaker or UNKNOWN for segment in event.segments)
            for label, count in labels.items():
                yield f"{count} earlier segment{'s' * (count > 1)} given to {label}"
        case Status(paused=True):
            yield format_pause(event)
        case Status():
            yield ": ".join(filter(None, (event.source, event.detail)))
        case End():
            yield ": ".join(filter(None, (event.reason, event.detail)))
