"""Rendering of the live view. It is ASCII except for names, and readable without color."""

import math
import threading
from collections.abc import Iterator

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions
from rich.text import Text

from streamclust.cli.terminal import escape_text
from streamclust.core.voice import UNKNOWN
from streamclust.daemon.health import format_pause
from streamclust.events import AnyEvent
from streamclust.messaging.client.recovery import Notice
from streamclust.reports.recent import RecentActivity, SpeakerActivity
from streamclust.reports.time_ranges import format_duration

_CONDITION_STYLES = {
    "silence": (".", "dim"),
    "speech": ("=", "black on color(110)"),
    "telephone": ("-", "black on color(152)"),
    "speech+music": ("+", "black on color(108)"),
    "music": ("~", "black on color(221)"),
    "noise": ("#", "black on color(138)"),
}
_VOICE_COLORS = (209, 114, 177, 80, 186, 211, 75, 180, 157, 147)
_FLOOR_DB = -70
_GUTTER_WIDTH = 9
_BLOCK_ROWS = 6  # and one more for label sets
_TICK_SECONDS = 15


class Screen:
    """A rich renderable of all streams, sized to the terminal. `add` and rendering are thread-safe."""

    def __init__(self) -> None:
        self._streams: dict[str, RecentActivity] = {}
        self._runs: dict[str, str] = {}
        self._connection_warning: str | None = None
        self._loss_warning: str | None = None
        self._lock = threading.Lock()

    def add(self, item: AnyEvent | Notice) -> None:
        """Update the state with the next event or notice."""
        with self._lock:
            if not isinstance(item, Notice):
                self._connection_warning = None
                if self._runs.get(item.stream) != item.run or self._streams[item.stream].state.end:
                    self._streams[item.stream], self._runs[item.stream] = RecentActivity(), item.run
                self._streams[item.stream].add(item)
            elif item.type == "lost":
                # Events that precede a stream's first displayed event do not count as lost.
                self._loss_warning = item.text if item.stream in self._streams else self._loss_warning
            elif item.type == "restarted":
                self._streams, self._runs, self._connection_warning, self._loss_warning = {}, {}, None, None
            else:
                self._connection_warning = None if item.type == "back" else item.text

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        with self._lock:
            lines = self._render_lines(options.max_width, console.height - 1)
        for line in lines:
            line.truncate(options.max_width, overflow="crop" if options.ascii_only else "ellipsis")
            yield line

    def _render_lines(self, width: int, height: int) -> list[Text]:
        messages = self._connection_warning, self._loss_warning
        warnings = [Text(escape_text(message), "bold red") for message in messages if message]
        if not self._streams:
            return warnings or [Text("waiting for events", "dim")]
        height -= len(warnings)
        streams = {
            escape_text(name): _StreamView(activity, self._connection_warning is None)
            for name, activity in self._streams.items()
        }
        row_count = (height - 1) // len(streams) - 1
        if row_count >= _BLOCK_ROWS + any(activity.state.labels for activity in self._streams.values()):
            blocks = [stream.render_block(name, width, row_count) for name, stream in streams.items()]
            lines = [line for block in blocks for line in (*block, Text())]
            legend = [Text.assemble((mark, style), f" {label}") for label, (mark, style) in _CONDITION_STYLES.items()]
            return [*lines, Text("  ").join([*legend, Text(f"? {UNKNOWN}")]), *warnings]
        # Streams with errors come first, since some streams may not fit.
        names = sorted(streams, key=lambda name: not streams[name].error_text)
        visible_names = names if len(names) <= height else names[: max(0, height - 1)]
        name_width = min(16, max(map(cell_len, names)))
        lines = [streams[name].render_row(name, name_width, width) for name in visible_names]
        if hidden_count := len(names) - len(visible_names):
            lines.append(Text(f"and {hidden_count} more; choose some with `watch --stream NAME`", "dim"))
        return lines + warnings


class _StreamView:
    """Renders one stream. Unless `connected`, its last state is stale."""

    def __init__(self, activity: RecentActivity, connected: bool) -> None:
        self._activity = activity
        self._state = activity.state
        self._connected = connected

    @property
    def error_text(self) -> str:
        status, end = self._state.status, self._state.end
        if end:
            return f"{end.reason}: {end.detail}" if end.detail else ""
        if not self._connected:
            return "no daemon"
        if status and status.paused:
            return format_pause(status)
        if status and status.source != "ok":
            return ": ".join(filter(None, (f"source {status.source}", status.detail)))
        return ""

    def render_block(self, name: str, width: int, row_count: int) -> list[Text]:
        column_count = max(10, width - _GUTTER_WIDTH)
        condition_lane, speaker_lane = self._render_lanes(column_count)
        meter = Text.assemble(self._render_meter(20), f"  {_format_whole_seconds(self._activity.now):>7}")
        lines = [
            Text.assemble(_fit_text(name, width - len(meter) - 1, "bold"), " ", meter),
            _add_gutter("now", self._render_current_state(column_count)),
            _add_gutter("heard", condition_lane),
            _add_gutter("voice", speaker_lane),
            _add_gutter("", self._render_time_axis(column_count)),
        ]
        if self._state.labels:
            lines.insert(2, _add_gutter("labels", self._render_labels()))
        if warning := self._format_warnings():
            lines.insert(2, _add_gutter("warning", Text(escape_text(warning), "yellow")))
        talk = self._render_talk_times(column_count, row_count - len(lines))
        return lines + [_add_gutter("" if index else "talk", line) for index, line in enumerate(talk)]

    def render_row(self, name: str, name_width: int, width: int) -> Text:
        line = Text.assemble(_fit_text(name, name_width, "bold"), " ", self._render_meter(8), "  ")
        if self.error_text:
            return line + self._render_current_state(width)
        now = self._render_current_state(34)
        if label_text := " ".join(escape_text(label) for label in self._state.labels.values() if label):
            now = Text.assemble((label_text, "bold"), "  ", self._render_current_state(34 - cell_len(label_text) - 2))
        now.truncate(34, overflow="crop", pad=True)
        return Text.assemble(line, now, " ", self._render_lanes(max(0, width - line.cell_len - 35))[1])

    def _render_meter(self, width: int) -> Text:
        status = self._state.status
        if not (status and self._connected and self._state.listening):
            return Text(f"[{' ' * width}]{' ' * 8}", "dim")
        bars = round(width * min(1, max(0, 1 - status.level / _FLOOR_DB)))
        level = ("    CLIP", "bold red") if status.clipping else (f" {status.level:4.0f} dB", "")
        return Text.assemble("[", ("|" * bars, "red" if status.clipping else "green"), " " * (width - bars), "]", level)

    def _render_current_state(self, width: int) -> Text:
        condition, speaker = self._state.condition, self._state.speaker
        if self.error_text:
            return Text(escape_text(self.error_text), "bold red")
        if self._state.end:
            return Text(self._state.end.reason, "dim")
        line = Text(f"{condition.label} {condition.confidence:.0%}   " if condition else "")
        if speaker and (speaker_activity := self._activity.speakers.get(speaker.speaker or "")):
            line += _render_speaker(speaker_activity, width - len(line) - 7)
            line.append(f" {speaker.confidence:.0%}")
        elif speaker:
            line.append(f"? {UNKNOWN}")
        return line

    def _render_labels(self) -> Text:
        return Text("   ").join(
            Text.assemble(
                f"{escape_text(name)}: ", (escape_text(label), "bold") if label and not self.error_text else "-"
            )
            for name, label in self._state.labels.items()
        )

    def _format_warnings(self) -> str:
        status = self._state.status
        if not status:
            return ""
        warnings = (
            f"{status.lag:.1f} s behind" if status.lag >= 1 else "",
            f"{status.dropped:.1f} s of audio dropped" if status.dropped else "",
            "too slow for the pretrained voice model" if status.overloaded else "",
            f"not storing: {status.storage}" if status.storage else "",
        )
        return "; ".join(filter(None, warnings))

    def _get_first_second(self, column_count: int) -> int:
        """Return the stream time of the first column. Each column is 1 s; a full timeline scrolls."""
        return max(0, math.floor(self._activity.now + 0.5) - column_count)

    def _render_lanes(self, column_count: int) -> tuple[Text, Text]:
        first = self._get_first_second(column_count)
        condition_lane, speaker_lane = Text(), Text()
        times = [first + column + 0.5 for column in range(column_count)]
        for condition, speaker in self._activity.get_labels_at(times):
            condition_lane.append(*_CONDITION_STYLES.get(condition or "", (" ", "")))
            if speaker_activity := self._activity.speakers.get(speaker or ""):
                speaker_lane.append(*_get_badge(speaker_activity))
            else:
                speaker_lane.append(" " if speaker is None else "?")
        return condition_lane, speaker_lane

    def _render_time_axis(self, column_count: int) -> Text:
        first, axis = self._get_first_second(column_count), ""
        for second in range(math.ceil(first / _TICK_SECONDS) * _TICK_SECONDS, first + column_count, _TICK_SECONDS):
            if second - first + len(mark := f"|{_format_whole_seconds(second)}") <= column_count:
                axis = axis.ljust(second - first) + mark
        return Text(axis, "dim")

    def _render_talk_times(self, column_count: int, row_count: int) -> list[Text]:
        """Return a line with a bar for each speaker or, past `row_count` speakers, several speakers a line."""
        times = self._activity.get_talk_times()
        if not times or row_count < 1:
            return []
        if len(times) <= row_count:
            name_width = min(24, max(cell_len(escape_text(speaker.label)) for speaker, _ in times))
            max_seconds = times[0][1]
            time_width = len(_format_whole_seconds(max_seconds))
            bar_width = min(30, column_count - name_width - time_width - 5)
            return [
                Text.assemble(
                    _render_speaker(speaker, name_width, pad=True),
                    f" {_format_whole_seconds(seconds):>{time_width}}  ",
                    ("|" * round(bar_width * seconds / max_seconds), _get_color(speaker)),
                )
                for speaker, seconds in times
            ]
        lines = [Text()]
        for index, (speaker, seconds) in enumerate(times):
            cell = Text.assemble(_render_speaker(speaker, 24), f" {_format_whole_seconds(seconds)}")
            if len(lines) < row_count and lines[-1].cell_len + cell.cell_len > column_count:
                lines.append(Text())
            overflow_text = f"+{len(times) - index}"
            if len(lines) == row_count and lines[-1].cell_len + cell.cell_len + len(overflow_text) + 3 > column_count:
                lines[-1].append(overflow_text, "dim")
                break
            lines[-1] += cell + "   "
        for line in lines:
            line.rstrip()
        return lines


def _get_color(speaker: SpeakerActivity) -> str:
    return f"color({_VOICE_COLORS[(ord(speaker.letter) - ord('A')) % len(_VOICE_COLORS)]})"


def _get_badge(speaker: SpeakerActivity) -> tuple[str, str]:
    return speaker.letter, f"black on {_get_color(speaker)}"


def _render_speaker(speaker: SpeakerActivity, width: int, *, pad: bool = False) -> Text:
    return Text.assemble(_get_badge(speaker), " ", _fit_text(escape_text(speaker.label), width, pad=pad))


def _add_gutter(label: str, line: Text) -> Text:
    return Text.assemble((f" {label}".ljust(_GUTTER_WIDTH), "dim"), line)


def _fit_text(text: str, width: int, style: str = "", *, pad: bool = True) -> Text:
    fitted = Text(text, style)
    fitted.truncate(max(1, width), overflow="ellipsis", pad=pad)
    return fitted


def _format_whole_seconds(seconds: float) -> str:
    return format_duration(round(seconds)).removesuffix(".0")
