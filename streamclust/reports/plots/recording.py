"""Recording plot: a spectrogram above lanes for conditions and speakers."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from streamclust.core.units import SAMPLE_RATE
from streamclust.core.voice import UNKNOWN
from streamclust.reports.plots.figures import (
    CONDITION_COLORS,
    GREY,
    LANE_COLOR,
    VOICE_COLORS,
    create_figure,
    format_caption,
    label_lanes,
)
from streamclust.reports.plots.spectrogram import Spectrogram
from streamclust.reports.time_ranges import format_duration
from streamclust.reports.timeline import Span, Timeline, sum_durations

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_VOICE_LANES = 24
_RANGE_DB = 75
_LANE_INCHES = 0.26
_SPECTROGRAM_INCHES = 2.4
_STEPS_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600)


def plot_recording(path: Path, title: str, timeline: Timeline, spectrogram: Spectrogram) -> None:
    """Plot `timeline` to the .png or .svg file `path`. The height depends on the lane count."""
    conditions, speakers = timeline.conditions(), _limit_lanes(timeline.speakers())
    present_conditions = {span.label for span in conditions}
    condition_colors = {str(label): color for label, color in CONDITION_COLORS.items() if label in present_conditions}
    voices = dict.fromkeys(span.label for span in speakers if span.label != UNKNOWN)
    voice_colors = dict(zip(voices, cycle(VOICE_COLORS)))
    if any(span.label == UNKNOWN for span in speakers):
        voice_colors[UNKNOWN] = GREY

    heights = [
        _SPECTROGRAM_INCHES,
        *(_LANE_INCHES * max(1, len(lanes)) for lanes in (condition_colors, voice_colors)),
    ]
    with create_figure(path, 12, sum(heights) + 1.5) as figure:
        top, middle, bottom = figure.subplots(3, 1, sharex=True, height_ratios=heights)
        seconds = max(timeline.seconds, 0.1)
        _draw_spectrogram(top, title, spectrogram, seconds)
        _draw_lanes(middle, "What is heard", conditions, condition_colors)
        _draw_lanes(bottom, "Who is speaking" if speakers else "Nobody speaks", speakers, voice_colors)
        step = next((step for step in _STEPS_SECONDS if seconds / step <= 12), 86400)
        ticks = np.arange(0, seconds + 1e-6, step)
        bottom.set_xticks(ticks, [format_duration(tick).removesuffix(".0" if step >= 1 else "") for tick in ticks])
        bottom.set_xlim(0, seconds)


def _draw_spectrogram(axes: "Axes", title: str, spectrogram: Spectrogram, seconds: float) -> None:
    decibels = spectrogram.to_decibels()
    max_db = max(float(np.percentile(decibels, 99.9)), -60.0)
    extent = (0, seconds, 0, SAMPLE_RATE / 2000)
    axes.imshow(
        decibels, origin="lower", aspect="auto", extent=extent, cmap="magma", vmin=max_db - _RANGE_DB, vmax=max_db
    )
    axes.set_ylabel("kHz")
    axes.set_title(format_caption(title), loc="left", fontweight="bold")


def _draw_lanes(axes: "Axes", title: str, spans: list[Span], colors: Mapping[str, str]) -> None:
    bars = defaultdict(list)
    for span in spans:
        bars[span.label].append((span.start, span.end - span.start))
    for lane, (label, color) in enumerate(colors.items()):
        axes.axhspan(lane - 0.4, lane + 0.4, color=LANE_COLOR, linewidth=0, zorder=0)
        axes.broken_barh(bars[label], (lane - 0.4, 0.8), color=color, linewidth=0, zorder=2)
    seconds = sum_durations(spans)
    label_lanes(axes, title, {label: format_duration(seconds[label]) for label in colors})


def _limit_lanes(speakers: list[Span]) -> list[Span]:
    """Return `speakers`, with the shortest speakers relabelled as one past `_MAX_VOICE_LANES` labels."""
    labels = list(sum_durations(speakers))
    if len(labels) <= _MAX_VOICE_LANES:
        return speakers
    kept = set(labels[: _MAX_VOICE_LANES - 1])
    others = f"{len(labels) - len(kept)} others"
    return [span if span.label in kept else span._replace(label=others) for span in speakers]
