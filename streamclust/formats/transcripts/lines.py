"""Format-independent transcript types. Times are seconds from the recording's start."""

import codecs
import re
from collections.abc import Sequence
from typing import NamedTuple

from streamclust.core.voice import UNKNOWN

# JSON escapes can spell these. The remaining surrogates stand for undecoded bytes.
_LONE_SURROGATE = re.compile("[\ud800-\udc7f\udd00-\udfff]")


class Word(NamedTuple):
    """A word that begins at the character `offset` of its line's text."""

    offset: int
    start: float
    end: float


class Line(NamedTuple):
    """A subtitle cue or a Whisper segment. `words` are in text order, and empty without word times."""

    start: float
    end: float
    text: str
    words: tuple[Word, ...] = ()
    speaker: str = UNKNOWN


def is_sentence_end(text: str) -> bool:
    """Return whether `text` ends with sentence-final punctuation."""
    return text.rstrip(" \n\"')\u201d\u2019").endswith((".", "?", "!", "\u2026", "\u3002", "\uff01", "\uff1f"))


def join_split_characters(texts: Sequence[str], errors: str) -> list[str]:
    """Return `texts`, which were decoded with `surrogateescape`, as one UTF-8 stream.

    whisper.cpp cuts its output at token boundaries, which can lie inside a character. Such a character moves to the
    text that holds its last byte. `errors` is the codec error handler for bytes that are still invalid.
    """
    decoder = codecs.getincrementaldecoder("utf-8")(errors)
    return [
        decoder.decode(_LONE_SURROGATE.sub("\ufffd", text).encode(errors="surrogateescape"), final=number == len(texts))
        for number, text in enumerate(texts, 1)
    ]
