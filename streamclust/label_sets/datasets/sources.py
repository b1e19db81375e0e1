"""Finding examples in directories, manifests, and recordings with label tracks."""

from collections.abc import Callable, Sequence
from pathlib import Path

from streamclust.core.errors import StreamclustError
from streamclust.label_sets.datasets.examples import AUDIO_SUFFIXES, Example, is_audio, normalize_examples
from streamclust.label_sets.datasets.label_tracks import find_separator, read_label_track
from streamclust.label_sets.datasets.manifests import find_layout, read_manifest
from streamclust.label_sets.datasets.tables import read_lines

Notify = Callable[[str], None]


def find_examples(sources: Sequence[Path], notify: Notify) -> list[Example]:
    """Return the examples of all `sources`, sorted. `notify` receives a warning about each kind of skipped input."""
    for source in sources:
        if not source.exists():
            raise StreamclustError(f"no such file or directory: {source}")
    examples: list[Example] = []
    for index, source in enumerate(sources):
        if source.is_dir():
            examples += _read_directory(source, notify)
        elif not is_audio(source):
            before = sources[index - 1] if index and is_audio(sources[index - 1]) else None
            examples += _read_text_source(source, _find_recording(source) or before, notify)
        elif not _is_followed_by_its_track(sources, index):
            examples += _read_recording_labels(source, notify)
    if not examples:
        raise StreamclustError(f"found no labelled audio in {', '.join(map(str, sources))}")
    return normalize_examples(examples)


def _is_followed_by_its_track(sources: Sequence[Path], index: int) -> bool:
    after = sources[index + 1] if index + 1 < len(sources) else None
    return after is not None and after.suffix.lower() == ".txt" and _find_recording(after) is None


def _read_text_source(path: Path, audio: Path | None, notify: Notify) -> list[Example]:
    lines = read_lines(path)
    if layout := find_layout(lines):
        return read_manifest(path, lines, layout)
    if not (separator := find_separator(lines)):
        raise StreamclustError(
            f"{path} is neither a manifest (with columns headed 'path' and 'label') nor an Audacity label file"
        )
    if audio is None:
        raise StreamclustError(f"{path} has no recording of the same name beside it; name the recording before it")
    return read_label_track(path, lines, separator, audio, notify)


def _read_recording_labels(audio: Path, notify: Notify) -> list[Example]:
    track = _find_label_track(audio)
    if track is None:
        raise StreamclustError(f"{audio} has no labels; export them from Audacity as {audio.with_suffix('.txt')}")
    return _read_text_source(track, audio, notify)


def _read_directory(directory: Path, notify: Notify) -> list[Example]:
    """Return examples from label tracks; else from a subdirectory for each label; else with `directory` as label."""
    files = sorted(path for path in _list_visible_files(directory, set()))
    recordings = [path for path in files if is_audio(path)]
    labelled = [path for path in recordings if (track := _find_label_track(path)) and _is_label_track(track)]
    if labelled:
        examples = [example for path in labelled for example in _read_recording_labels(path, notify)]
    else:
        nested = [
            Example(path, path.relative_to(directory).parts[0]) for path in recordings if path.parent != directory
        ]
        examples = nested or [Example(path, directory.resolve().name) for path in recordings]
    used = {example.path for example in examples}
    if unused := [path for path in files if path not in used and path.suffix.lower() != ".txt"]:
        notify(f"{directory}: left out {len(unused)} of the files, as unlabelled or not audio, such as {unused[0]}")
    return examples


def _list_visible_files(directory: Path, seen: set[Path]) -> list[Path]:
    """Return the files below `directory`, following symbolic links and skipping hidden files."""
    if directory.resolve() in seen:
        return []
    seen.add(directory.resolve())
    entries = sorted(path for path in directory.iterdir() if not path.name.startswith((".", "__MACOSX", "@eaDir")))
    return [file for path in entries for file in (_list_visible_files(path, seen) if path.is_dir() else [path])]


def _is_label_track(path: Path) -> bool:
    """Return whether `path` is a label track, rather than a transcript or note with the recording's name."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return find_separator([line.replace("\0", "") for line in file.readlines(10_000)]) is not None


def _find_label_track(audio: Path) -> Path | None:
    names = (stem + suffix for stem in (audio.stem, audio.name) for suffix in (".txt", ".TXT"))
    return next((path for name in names if (path := audio.with_name(name)).is_file()), None)


def _find_recording(track: Path) -> Path | None:
    suffixes = ["", *sorted(AUDIO_SUFFIXES, reverse=True)]
    names = (track.stem + cased for suffix in suffixes for cased in (suffix, suffix.upper()))
    return next((path for name in names if is_audio(path := track.with_name(name)) and path.is_file()), None)
