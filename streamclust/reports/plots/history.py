"""History plot: a lane for each condition and speaker, with a bar for its duration in each time bin."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streamclust.core.errors import StreamclustError
from streamclust.core.types import Bools, Floats
from streamclust.core.voice import UNKNOWN
from streamclust.reports.history import HistorySelection, get_day_bounds
from streamclust.reports.plots.figures import (
    CONDITION_COLORS,
    GREY,
    LANE_COLOR,
    NOTE_COLOR,
    VOICE_COLORS,
    create_figure,
    format_caption,
    label_lanes,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_BINS, _MAX_TICKS, _MAX_VOICE_LANES = 400, 12, 16
_STEPS_SECONDS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)
_LANE_INCHES = 0.36
_LANE_HEIGHT = 0.86
_MIN_BAR_HEIGHT = 0.05  # so that a few seconds in an hour still show


class _TimeBins(NamedTuple):
    """Equal time bins that cover a range, aligned to a local midnight."""

    edges: list[datetime]
    step: timedelta

    @classmethod
    def from_range(cls, first: datetime, last: datetime) -> "_TimeBins":
        min_step = (last - first).total_seconds() / _MAX_BINS
        step = timedelta(
            seconds=next((s for s in _STEPS_SECONDS if s >= min_step), 86400 * math.ceil(min_step / 86400))
        )
        start = first - (first - get_day_bounds(first)[0]) % step
        return cls([start + index * step for index in range(math.ceil((last - start) / step) + 1)], step)

    def get_bounds(self, timestamp: datetime) -> tuple[datetime, datetime]:
        start = timestamp - (timestamp - self.edges[0]) % self.step
        return start, start + self.step


class _Panel(NamedTuple):
    """`seconds` has each lane's value for each bin. A bar of `full_scale` seconds fills its lane."""

    title: str
    seconds: Mapping[str, Floats]
    colors: Mapping[str, str]
    full_scale: Floats | float


def plot_history(path: Path, selection: HistorySelection) -> None:
    """Plot `selection` to the .png or .svg file `path`. The height depends on the lane count."""
    empty_error = StreamclustError("nothing in the history matches, so there is nothing to draw")
    if not (extent := selection.history.get_time_range(selection.since, selection.until, selection.stream)):
        raise empty_error
    # A daemon may be adding to the history meanwhile.
    selection = replace(selection, since=extent[0], until=extent[1])
    bins = _TimeBins.from_range(*extent)
    conditions, speakers = _sum_seconds_by_bin(selection, bins)
    if not conditions:
        raise empty_error
    unfiltered = replace(selection, speaker=None, conditions=(), longer_than=None, labels=())
    recorded = np.sum(
        [*(conditions if unfiltered == selection else _sum_seconds_by_bin(unfiltered, bins)[0]).values()], axis=0
    )
    panels = _build_panels(conditions, _limit_lanes(speakers), recorded, bins.step.total_seconds())
    heights = [_LANE_INCHES * len(panel.seconds) for panel in panels]
    with create_figure(path, 12, sum(heights) + 0.8 + 0.35 * len(panels)) as figure:
        rows = figure.subplots(len(panels), 1, sharex=True, height_ratios=heights, squeeze=False)[:, 0]
        for axes, panel in zip(rows, panels, strict=True):
            _draw_lanes(axes, panel, bins.edges, recorded > 0)
        _draw_time_axis(rows[-1])
        rows[-1].set_xlabel("Lanes are white where nothing was stored.", color=NOTE_COLOR)
        streams = "All streams" if selection.stream is None else format_caption(selection.stream)
        figure.suptitle(f"{streams}, {_format_range(*extent)}", x=0.01, ha="left", fontweight="bold")


def _sum_seconds_by_bin(selection: HistorySelection, bins: _TimeBins) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """Return the seconds in each bin, by condition and by speaker."""
    count = len(bins.edges) - 1
    conditions, speakers = (defaultdict[str, Floats](lambda: np.zeros(count, np.float32)) for _ in range(2))
    for total in selection.iter_period_totals(bins.get_bounds):
        if total.kind == "label":
            continue
        lanes = speakers if total.kind == "speaker" else conditions
        lanes[total.label][(total.start - bins.edges[0]) // bins.step] = total.seconds
    return conditions, speakers


def _limit_lanes(speakers: Mapping[str, Floats]) -> dict[str, Floats]:
    """Return `speakers` by descending duration, with the shortest summed into one lane past `_MAX_VOICE_LANES`."""
    labels = sorted(speakers, key=lambda label: -speakers[label].sum())
    if len(labels) <= _MAX_VOICE_LANES:
        return {label: speakers[label] for label in labels}
    kept, others = labels[: _MAX_VOICE_LANES - 1], labels[_MAX_VOICE_LANES - 1 :]
    shared = np.sum([speakers[label] for label in others], axis=0)
    return {label: speakers[label] for label in kept} | {f"{len(others)} others": shared}


def _build_panels(
    conditions: Mapping[str, Floats], speakers: Mapping[str, Floats], recorded: Floats, step: float
) -> list[_Panel]:
    palette = {str(label): color for label, color in CONDITION_COLORS.items() if label in conditions}
    lanes, full_scale = {label: conditions[label] for label in palette}, np.maximum(recorded, 1e-3)
    period = f"{step / 86400:g} days" if step > 86400 else _format_with_unit(step)
    panels = [_Panel(f"What is heard: its share of the audio in each {period}", lanes, palette, full_scale)]
    if speakers:
        max_seconds = float(max(lane.max() for lane in speakers.values()))
        palette = dict(zip(speakers, cycle(VOICE_COLORS))) | {UNKNOWN: GREY}
        title = f"Who is speaking: a full bar is {_format_with_unit(max_seconds)} of talk in {period}"
        title += ", summed over the streams" * (max_seconds > 1.01 * step)
        panels.append(_Panel(title, speakers, palette, max_seconds))
    return panels


def _draw_lanes(axes: "Axes", panel: _Panel, edges: list[datetime], stored: Bools) -> None:
    from matplotlib.dates import date2num

    days = date2num(edges)
    for index, (label, seconds) in enumerate(panel.seconds.items()):
        baseline, shares = (
            index + _LANE_HEIGHT / 2,
            np.maximum(seconds / panel.full_scale, _MIN_BAR_HEIGHT * (seconds > 0)),
        )
        for heights, color, layer in ((stored, LANE_COLOR, 0), (shares, panel.colors[label], 2)):
            tops = baseline - _LANE_HEIGHT * heights
            axes.stairs(tops, days, baseline=baseline, fill=True, color=color, linewidth=0, zorder=layer)
    axes.set_xlim(days[0], days[-1])
    label_lanes(
        axes, panel.title, {label: _format_with_unit(float(lane.sum())) for label, lane in panel.seconds.items()}
    )


def _draw_time_axis(axes: "Axes") -> None:
    """Put the ticks at round local times."""
    from dateutil.tz import tzlocal
    from matplotlib.dates import DAILY, AutoDateLocator, ConciseDateFormatter

    locator = AutoDateLocator(tzlocal(), maxticks=_MAX_TICKS)
    locator.intervald[DAILY] = [1, 4, 7, 14]  # every second or third day would put the 31st beside the 1st
    axes.xaxis.set_major_locator(locator)
    # For ticks that are years, months, days, hours, minutes and seconds apart; and for one that starts a larger unit.
    formats = ["%Y", "%b", "%a %d %b", "%H:%M", "%H:%M", "%H:%M:%S"]
    zero_formats = ["", "%Y", "%a %d %b", "%a %d %b", "%H:%M", "%H:%M:%S"]
    axes.xaxis.set_major_formatter(
        ConciseDateFormatter(locator, tzlocal(), formats, zero_formats=zero_formats, show_offset=False)
    )


def _format_range(first: datetime, last: datetime) -> str:
    first, last = first.astimezone(), last.astimezone()
    date_format, time_format = "%a %d %b %Y", "%H:%M:%S" if last - first < timedelta(minutes=10) else "%H:%M"
    if first.date() == last.date():
        return f"{first:{date_format}}, {first:{time_format}} to {last:{time_format}}"
    return f"{first:{date_format} {time_format}} to {last:{date_format} {time_format}}"


def _format_with_unit(seconds: float) -> str:
    unit, size = ("h", 3600) if seconds >= 3600 else ("min", 60) if seconds >= 60 else ("s", 1)
    return f"{round(seconds / size, 1):g} {unit}"
