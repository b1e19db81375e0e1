"""`streamclust cluster`: group whole recordings."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from streamclust.cli import options
from streamclust.cli.terminal import escape_text, print_note, report_first_compile, show_progress
from streamclust.core.settings import load_settings
from streamclust.reports.plots.figures import check_plot

app = options.create_app()


class EmbeddingKind(StrEnum):
    VOICE = "voice"
    MFCC = "mfcc"
    WAVELET = "wavelet"


@app.command()
def cluster(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Recordings, each of one voice or sound.")],
    vector: Annotated[
        EmbeddingKind,
        typer.Option(help="Each recording's embedding: its voice or sound, or its mean MFCC or wavelet MFCC."),
    ] = EmbeddingKind.VOICE,
    pca: Annotated[bool, typer.Option("--pca/--no-pca", help="Reduce the embeddings with PCA first.")] = False,
    variable: Annotated[bool, typer.Option("--variable/--fixed", help="Variable or fixed bandwidth.")] = False,
    bandwidth: Annotated[
        float | None,
        typer.Option("--bandwidth", "--h0", metavar="H0", help="Smaller gives more clusters. [default: automatic]"),
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Plot the clusters: .png or .svg.")] = None,
    replace: options.Replace = False,
    voice_model: options.VoiceModel = None,
    config: options.Config = None,
) -> None:
    """Group recordings by voice or acoustic condition.

    The cluster count is estimated. Prints FILE<tab>CLUSTER for each file, in the order given.

    Example: streamclust cluster voicemail/*.wav --plot map.png
    """
    from streamclust.cli.commands.state.models import download_missing_models
    from streamclust.collection.files import cluster as cluster_files

    settings = load_settings(config, voice_model=voice_model)
    if plot:
        check_plot(plot, replace)
    if vector is EmbeddingKind.VOICE:
        download_missing_models(settings.voice_model)
    report_first_compile()
    with show_progress("Reading", len(files)) as update_progress:
        collection = cluster_files(
            files,
            vector=vector.value,
            pca=pca,
            variable=variable,
            bandwidth=bandwidth,
            progress=update_progress,
            voice_model=settings.voice_model,
        )
    for file, name in zip(files, collection.clusters, strict=True):
        print(f"{escape_text(file)}\t{name}")
    for warning in collection.damage:
        print_note(warning)
    print_note(f"files: {len(files)}, clusters: {len(set(collection.clusters))}, bandwidth: {collection.bandwidth:.3g}")
    if plot:
        from streamclust.reports.plots.clusters import plot_clusters

        check_plot(plot, replace)
        plot_clusters(plot, collection)
