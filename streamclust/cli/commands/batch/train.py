"""`streamclust train`: make a label set from labelled recordings."""

import os
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamclust.cli.options import create_app
from streamclust.cli.terminal import print_note, print_table, report_first_compile, show_progress
from streamclust.core.atomic_files import atomic_write
from streamclust.core.errors import StreamclustError
from streamclust.reports.plots.figures import check_plot

if TYPE_CHECKING:
    from streamclust.label_sets.datasets.clips import Clip
    from streamclust.label_sets.training import ConfusionMatrix, TrainingResult

app = create_app()


class Features(StrEnum):
    MFCC = "mfcc"
    WAVELET = "wavelet"


@app.command()
def train(
    sources: Annotated[
        list[Path], typer.Argument(metavar="SOURCE...", help="Directories, manifests or labelled recordings.")
    ],
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="MODEL", help="Output file. Its stem names the label set.")
    ],
    features: Annotated[Features, typer.Option(help="MFCC of the audio, or of its wavelet low band.")] = Features.MFCC,
    gaussians: Annotated[int, typer.Option(min=1, max=256, metavar="N", help="Gaussians for each label.")] = 8,
    iterations: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="Maximum EM iterations.")] = 100,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Seeds k-means and the held-out folds.")] = 0,
    test: Annotated[
        list[Path] | None, typer.Option(metavar="SOURCE", help="Test data, which is excluded from training.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Plot the fit, as .png or .svg.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace MODEL, and a modified plot, if they exist.")] = False,
) -> None:
    """Train a label set from labelled recordings.

    A SOURCE is a directory with a subdirectory of recordings for each label, a CSV or TSV manifest (path, label, and
    optional start and end), or a recording with an Audacity label file of the same name. Use the result with `--labels
    MODEL` on `run` or `replay`.

    Example: streamclust train sounds/ --out household.npz
    """
    from streamclust.label_sets import training as label_training
    from streamclust.label_sets.clip_features import WAVELET, create_mfcc_config
    from streamclust.label_sets.datasets.clips import read_clips
    from streamclust.label_sets.datasets.sources import find_examples
    from streamclust.label_sets.fitting import TrainingConfig

    _check_output_path(out, force, [*sources, *(test or []), *([plot] if plot else [])])
    if plot:
        check_plot(plot, force, "--force")
    examples = find_examples(sources, print_note)
    label_training.require_two_labels(examples)
    test_examples = find_examples(test, print_note) if test else []
    if shared_paths := {example.path for example in examples} & {example.path for example in test_examples}:
        raise StreamclustError(f"{min(shared_paths)} is both trained on and in --test; keep it in one of them")

    report_first_compile()
    config = create_mfcc_config(WAVELET if features is Features.WAVELET else None)
    with show_progress("Reading", 1) as update_progress:
        clips = read_clips(examples, config, print_note, update_progress)
        test_clips = read_clips(test_examples, config, print_note, update_progress)
    with show_progress("Training", 1) as update_progress:
        recipe = TrainingConfig(features=config, gaussians=gaussians, iterations=iterations, seed=seed)
        training = label_training.train(clips, recipe, update_progress)
    _check_output_path(out, force, [])
    with atomic_write(out) as file:
        file.write(training.label_set.to_bytes())

    labels = training.label_set.labels
    _print_fits(training, clips)
    _print_confusion("Held out, whole files in turn", training.held_out, labels)
    if unmeasured := sorted(set(labels) - {true_label for true_label, _ in training.held_out.counts}):
        print_note(f"Not measured, with no second file or group to hold out: {', '.join(unmeasured)}")
    _print_confusion("Test", label_training.evaluate(training.label_set, test_clips), labels)
    if plot:
        check_plot(plot, force, "--force")
        _plot_fits(plot, training, clips)
    print_note(f"Wrote {out}")


def _check_output_path(out: Path, force: bool, other_paths: list[Path]) -> None:
    if out.is_dir():
        raise StreamclustError(f"{out} is a directory; give --out a file name, such as {out / 'labels.npz'}")
    if out.resolve() in map(Path.resolve, other_paths):
        raise StreamclustError(f"{out} is named twice; give --out a different path")
    if out.exists() and not force:
        raise StreamclustError(f"{out} exists; add --force to replace it")
    if not (out.parent.is_dir() and os.access(out.parent, os.W_OK)):
        raise StreamclustError(f"cannot write {out}: {out.parent} is not a writable directory")


def _print_fits(training: "TrainingResult", clips: list["Clip"]) -> None:
    rows = []
    for label, fit in training.fits.items():
        label_clips = [clip for clip in clips if clip.example.label == label]
        seconds = sum(chunk.seconds for clip in label_clips for chunk in clip.chunks)
        outcome = f"{'converged after' if fit.converged else 'not converged at'} iteration {len(fit.log_likelihoods)}"
        rows.append(
            (label, len({clip.example.path for clip in label_clips}), f"{seconds:.1f}", len(fit.gmm.weights), outcome)
        )
    print_table(("label", "files", "seconds", "Gaussians", "EM"), rows, right=("files", "seconds", "Gaussians"))
    if not all(fit.converged for fit in training.fits.values()):
        print_note("EM had not converged for every label; a higher --iterations lets it finish")


def _print_confusion(title: str, confusion: "ConfusionMatrix", labels: list[str]) -> None:
    """Print the confusion matrix: true labels as rows, and predicted labels as columns headed by row number."""
    counts = confusion.counts
    if not counts:
        return
    print(f"\n{title}: accuracy {confusion.percent:.1f} % ({confusion.correct_count} of {counts.total()} examples)")
    totals = Counter(true_label for true_label, _ in counts.elements())
    numbers = {label: str(number) for number, label in enumerate(labels, 1)}
    rows = [
        (
            numbers.get(true_label, ""),
            true_label,
            *(counts[true_label, predicted] or "." for predicted in (*labels, None)),
            f"{100 * counts[true_label, true_label] / totals[true_label]:.0f} %" if totals[true_label] else "-",
        )
        for true_label in (*labels, *sorted(set(totals) - set(labels)))
    ]
    columns = (*numbers.values(), "none", "right")
    print_table(("", "true \\ given", *columns), rows, right=("", *columns))


def _plot_fits(path: Path, training: "TrainingResult", clips: list["Clip"]) -> None:
    import numpy as np

    from streamclust.label_sets.fitting import group_by_label
    from streamclust.reports.plots.training import plot_training

    values = {
        label: np.concatenate([training.label_set.project(chunk.rows)[:, 0] for chunk in chunks])
        for label, chunks in group_by_label(clips).items()
    }
    plot_training(path, training.fits, values)
