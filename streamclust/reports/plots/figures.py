"""Shared code of every `--plot`: path validation, colors, caption escaping and figure creation."""

import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from streamclust.core.atomic_files import atomic_write
from streamclust.core.errors import StreamclustError
from streamclust.events import CONDITIONS
from streamclust.reports.overwrite import add_plot_checksum, check_plot_unmodified

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CONDITION_COLORS = dict(
    zip(CONDITIONS, ("#b8bec6", "#0072b2", "#56b4e9", "#009e73", "#e69f00", "#8c6d5a"), strict=True)
)
VOICE_COLORS = ("#d55e00", "#6a51a3", "#1b9e77", "#cc79a7", "#386cb0", "#a6761d", "#66a61e", "#e7298a")
GREY, LANE_COLOR, NOTE_COLOR = "#8a8f98", "#f1f2f4", "#5b616b"


def check_plot(path: Path, replace: bool, option: str = "--replace") -> None:
    """Raise unless `path` is a .png or .svg in an existing directory and matplotlib is installed.

    Unless `replace`, which the flag `option` sets, also raise if the user wrote or modified `path`.
    """
    if path.suffix.lower() not in (".png", ".svg"):
        raise StreamclustError(f"cannot draw {path}: a plot's name must end in .png or .svg")
    if not path.parent.is_dir():
        raise StreamclustError(f"cannot write {path}: there is no directory {path.parent}")
    if find_spec("matplotlib") is None:
        raise StreamclustError("--plot needs matplotlib; install streamclust[plot]")
    if not replace:
        check_plot_unmodified(path, option)


def format_caption(text: object, width: int = 40) -> str:
    """Return `text` with control codes escaped, shortened in the middle to `width` characters."""
    escaped = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))
    return escaped if len(escaped) <= width else f"{escaped[: width // 2]}…{escaped[-((width - 1) // 2) :]}"


def label_lanes(axes: "Axes", title: str, totals: Mapping[str, str]) -> None:
    """Lay out a lane at 0, 1 and so on for each label, with the label on its left and its total on its right."""
    axes.set_yticks(range(len(totals)), map(format_caption, totals))
    axes.set_ylim(max(1, len(totals)) - 0.5, -0.5)
    axes.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    axes.grid(axis="x", color="#d5d8dd", linewidth=0.6)
    axes.set_axisbelow(True)
    right = axes.secondary_yaxis("right")
    right.set_yticks(range(len(totals)), totals.values(), color=NOTE_COLOR)
    for side_axes in (axes, right):
        side_axes.tick_params(length=0)
        side_axes.spines[:].set_visible(False)


@contextmanager
def create_figure(path: Path, width: float, height: float) -> Iterator["Figure"]:
    """Yield a figure of `width` by `height` inches, and save it to `path` on exit."""
    check_plot(path, replace=True)
    import matplotlib
    from matplotlib.figure import Figure

    # Disable mathtext for `$` in names. An SVG keeps text elements, so the viewer's fonts cover any script.
    style = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "font.size": 9}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = Figure(figsize=(width, height), dpi=120, layout="constrained")
        yield figure
        figure.savefig(image := io.BytesIO(), format=path.suffix[1:].lower())
    with atomic_write(path) as file:
        file.write(add_plot_checksum(image.getvalue()))
