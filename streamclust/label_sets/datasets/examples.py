"""A labelled interval of a recording, independent of the kind of source that listed it."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from streamclust.core.errors import StreamclustError

_FORMATS = """3gp aac ac3 aif aifc aiff amr ape au avi caf flac m4a m4b m4v mka mkv mov mp2 mp3 mp4 mpg oga ogg opus
rf64 snd sph spx w64 wav wave webm wma wmv wv"""
AUDIO_SUFFIXES = frozenset(f".{name}" for name in _FORMATS.split())
MAX_LABELS = 200
MAX_LABEL_LENGTH = 100


@dataclass(frozen=True, order=True)
class Example:
    """The audio of `path` from `start` to `end` seconds has `label`.

    `origin` is the source row, if any, for error messages. Files with the same `group` are held out together.
    """

    path: Path
    label: str
    start: float = 0.0
    end: float = math.inf
    group: str = field(default="", compare=False)
    origin: str = field(default="", compare=False)

    def format_error(self, cause: object) -> str:
        """Return `cause`, prefixed with `origin` if there is one."""
        return f"{self.origin}: {cause}" if self.origin else str(cause)


def is_audio(path: Path) -> bool:
    """Return whether `path` has one of `AUDIO_SUFFIXES`."""
    return path.suffix.lower() in AUDIO_SUFFIXES


def raise_errors(errors: list[str]) -> None:
    """Raise one `StreamclustError` that lists the first five `errors`, if there are any."""
    if errors:
        more = f"; and {len(errors) - 5} more" if len(errors) > 5 else ""
        raise StreamclustError("; ".join(errors[:5]) + more)


def normalize_examples(examples: Iterable[Example]) -> list[Example]:
    """Return `examples` sorted and deduplicated, with each label in its most frequent spelling."""
    normalized = [replace(e, label=_normalize_label(e.label)) for e in examples]
    counts = Counter(example.label for example in normalized)
    spellings = {label.casefold(): label for label in sorted(counts, key=lambda label: (counts[label], label))}
    examples_by_span: dict[tuple[Path, float, float], Example] = {}
    for example in normalized:
        example = replace(example, path=example.path.resolve(), label=spellings[example.label.casefold()])
        if not 0 < len(example.label) <= MAX_LABEL_LENGTH:
            raise StreamclustError(example.format_error(f"a label must have 1 to {MAX_LABEL_LENGTH} characters"))
        first = examples_by_span.setdefault((example.path, example.start, example.end), example)
        if first.label != example.label:
            other = f"{first.label!r} ({first.origin})" if first.origin else repr(first.label)
            raise StreamclustError(
                example.format_error(f"{example.path} is both {example.label!r} and {other}; keep one")
            )
    if len(spellings) > MAX_LABELS:
        raise StreamclustError(f"found {len(spellings)} labels, and a label set holds at most {MAX_LABELS}")
    return sorted(examples_by_span.values())


def _normalize_label(label: str) -> str:
    """Return `label` in NFC, with whitespace collapsed and zero-width characters removed."""
    return unicodedata.normalize("NFC", " ".join(re.sub("[\0\u200b\ufeff]", "", label).split()))
