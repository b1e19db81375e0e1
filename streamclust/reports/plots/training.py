"""Training plot: EM convergence, and the fit of each label's Gaussians."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from streamclust.core.types import Floats
from streamclust.gmm.em import FitResult
from streamclust.gmm.mixture import Gmm
from streamclust.reports.plots.figures import create_figure, format_caption

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LABELS = 20


def plot_training(path: Path, fits: dict[str, FitResult], values: dict[str, Floats]) -> None:
    """Draw each label's likelihood by iteration, and its `values` of the first feature under its fitted Gaussians."""
    labels = list(fits)[:_MAX_LABELS]
    column_count = 1 if len(labels) < 4 else 2
    row_count = -(-len(labels) // column_count)
    with create_figure(path, 12, max(4.5, 1.35 * row_count + 0.7)) as figure:
        from matplotlib import colormaps
        from matplotlib.ticker import MaxNLocator

        colors = [colormaps["tab20"](2 * i % 20 + i // 10) for i in range(len(labels))]
        left, right = figure.subfigures(1, 2, width_ratios=(2, 3), squeeze=False)[0]
        likelihood_axes = left.subplots()
        lines = [
            likelihood_axes.plot(
                np.arange(len(history)) + 1, np.subtract(history, history[0]), ".-", color=color, markersize=4
            )[0]
            for history, color in zip((fits[label].log_likelihoods for label in labels), colors, strict=True)
        ]
        names = [format_caption(label, 24) + ("" if fits[label].converged else " (not converged)") for label in labels]
        likelihood_axes.set(xlabel="EM iteration", ylabel="mean log-likelihood, above its start")
        likelihood_axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        left.legend(lines, names, loc="outside lower center", ncols=min(3, len(labels)), frameon=False)
        limit_note = f" (the first {len(labels)} of {len(fits)} labels)" if len(labels) < len(fits) else ""
        left.suptitle(f"Likelihood by iteration{limit_note}")

        limits = np.percentile(np.concatenate([values[label] for label in labels]), [0.05, 99.95])
        edges = np.linspace(limits[0] - 1, limits[1] + 1, 70)
        panels = right.subplots(row_count, column_count, sharex=True, squeeze=False).ravel()
        for panel, label, color in zip(panels, labels, colors, strict=False):
            _draw_fit(panel, values[label], fits[label].gmm, edges, color)
            panel.set_title(format_caption(label), loc="left", fontsize=9, pad=2)
        for panel in panels[len(labels) :]:
            panel.set_visible(False)
        right.suptitle("Data (bars), each Gaussian (thin) and their sum (thick)")
        right.supxlabel("the feature that best tells the labels apart")


def _draw_fit(panel: "Axes", values: Floats, gmm: Gmm, edges: Floats, color: Any) -> None:
    x = np.linspace(edges[0], edges[-1], 400)[:, None]
    means, variances = gmm.means[:, 0], gmm.variances[:, 0]
    densities = gmm.weights * np.exp(-0.5 * (x - means) ** 2 / variances) / np.sqrt(2 * np.pi * variances)
    counts, _ = np.histogram(values, edges)
    panel.stairs(counts / len(values) / np.diff(edges), edges, fill=True, color=color, alpha=0.55)
    panel.plot(x, densities, color="0.3", linewidth=0.6)
    panel.plot(x, densities.sum(axis=1), color="black", linewidth=1.4)
    panel.set(yticks=[])
    panel.spines[["left", "top", "right"]].set_visible(False)
