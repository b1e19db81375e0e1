"""`streamclust models`, and the automatic download that other commands start with."""

from collections.abc import Callable, Sequence
from pathlib import Path

from streamclust.cli import options
from streamclust.cli.terminal import print_json, print_note, print_table, show_progress
from streamclust.core.errors import StreamclustError
from streamclust.core.settings import load_settings
from streamclust.models import files
from streamclust.models.download import download_files, find_missing_files
from streamclust.models.files import HubFile

app = options.create_app()


@app.callback(no_args_is_help=True)
def models() -> None:
    """Download, list and remove the pretrained models.

    The voice model recognizes a speaker across rooms and microphones better than the built-in one. The segmentation
    model detects overlapping speech. By default, the first command that needs them downloads them.

    Example: streamclust models get
    """


@app.command()
def get() -> None:
    """Download the pretrained models (34 MB) from the Hugging Face Hub now, and replace damaged ones.

    Example: streamclust models get
    """
    files.require_onnx_runtime()
    missing_files = []
    for file in files.MODEL_FILES:
        if (path := files.find_installed_path(file)) and files.is_published(path, [file]):
            print_note(f"{file.description} is already at {path}.")
        else:
            missing_files.append(file)
    error_message = _download_with_progress(missing_files, automatic=False)
    if any(path and files.is_published(path) for path in map(files.find_installed_path, missing_files)):
        print_note("A running daemon uses new models after a restart.")
    if error_message:
        raise StreamclustError(error_message)


@app.command("list")
def list_models(json: options.Json = False, config: options.Config = None) -> None:
    """Show the models, and which ones the settings choose.

    Example: streamclust models list
    """
    try:
        voice_model = load_settings(config).voice_model
        embedder_path, settings_error = files.find_embedder_path(voice_model), None
        segmentation_path = files.find_segmentation_path(voice_model)
    except StreamclustError as error:
        embedder_path, segmentation_path, settings_error = None, None, error
    rows = [
        _make_row("builtin", "bundled", None, embedder_path is None and not settings_error),
        _make_download_row("pretrained", files.EMBEDDER, embedder_path),
    ]
    if embedder_path and embedder_path != files.find_installed_path(files.EMBEDDER):
        rows.append(_make_row("file", "from the settings", embedder_path, True))
    rows.append(_make_download_row("segmentation", files.SEGMENTATION, segmentation_path))
    if json:
        print_json(rows)
    else:
        cells = ((row["model"], "yes" if row["in_use"] else "no", row["state"], row["path"] or "-") for row in rows)
        print_table(("model", "in use", "state", "file"), cells)
    if settings_error:
        raise settings_error


@app.command()
def remove() -> None:
    """Delete the pretrained models. No voice is lost.

    Example: streamclust models remove
    """
    removed_paths = list(filter(None, map(files.remove_file, files.MODEL_FILES)))
    for path in removed_paths:
        print_note(f"Removed {path}.")
    if removed_paths:
        print_note('Set voice_model = "builtin", or the next command that needs the models downloads them again.')
    else:
        print_note("No pretrained model is installed; nothing was changed.")


def download_missing_models(
    voice_model: str,
    *,
    on_progress: Callable[[], object] = lambda: None,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> None:
    """Download what `voice_model` = `auto` lacks. A failure is one line on standard error, and is never raised."""
    missing_files = find_missing_files(voice_model)
    if error_message := _download_with_progress(missing_files, True, on_progress, is_cancelled):
        print_note(
            f"streamclust: {error_message}; continuing with the installed models (`streamclust models get` retries)"
        )


def _download_with_progress(
    hub_files: Sequence[HubFile],
    automatic: bool,
    on_progress: Callable[[], object] = lambda: None,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> str:
    """Download `hub_files` with a bar on a terminal. Return one message for all failures, or an empty string."""
    total_bytes = sum(file.size for file in hub_files)
    with show_progress(
        f"Downloading models ({total_bytes / 1e6:.0f} MB)", total_bytes, enabled=bool(hub_files)
    ) as update_progress:

        def report_progress(byte_count: int) -> None:
            update_progress(byte_count)
            on_progress()

        errors = download_files(hub_files, automatic=automatic, on_progress=report_progress, is_cancelled=is_cancelled)
    names_by_error: dict[str, list[str]] = {}
    for file in hub_files:
        if file in errors:
            names_by_error.setdefault(errors[file], []).append(file.local_name)
        elif not is_cancelled() and (path := files.find_installed_path(file)):
            print_note(f"Downloaded {file.description} from the Hugging Face Hub to {path}.")
    return "; ".join(f"cannot download {' and '.join(names)}: {error}" for error, names in names_by_error.items())


def _make_download_row(model: str, file: HubFile, selected_path: Path | None) -> dict[str, object]:
    if (path := files.find_installed_path(file)) is None:
        return _make_row(model, "not downloaded", None, False)
    state = "downloaded" if files.is_published(path, [file]) else "differs from the published file"
    return _make_row(model, state, path, path == selected_path)


def _make_row(model: str, state: str, path: Path | None, in_use: bool) -> dict[str, object]:
    path_text = path and bytes(path).decode(errors="replace")
    return {"model": model, "in_use": in_use, "state": state, "path": path_text}
