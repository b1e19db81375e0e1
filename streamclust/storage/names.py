"""Validation and comparison of voice names."""

import unicodedata

from streamclust.core.errors import StreamclustError
from streamclust.core.voice import ID_PATTERN, UNKNOWN

MAX_NAME_LENGTH = 200


def validate_name(name: str) -> str:
    """Return `name` in NFC without surrounding whitespace. Raises `StreamclustError` if it is invalid."""
    name = unicodedata.normalize("NFC", name).strip()
    categories = {unicodedata.category(character) for character in name}
    if categories <= {"Cf", "Zs"}:
        raise StreamclustError("a name can't be empty")
    if len(name) > MAX_NAME_LENGTH:
        raise StreamclustError(f"a name can have at most {MAX_NAME_LENGTH} characters, not {len(name)}")
    if categories & {"Cc", "Cs", "Zl", "Zp"} or not {"\ufffe", "\uffff"}.isdisjoint(name):
        raise StreamclustError(f"{name!r} can't be a name: it has a control code, or bytes that are not UTF-8")
    if normalize_name(name) == UNKNOWN or ID_PATTERN.fullmatch(name):
        raise StreamclustError(f"{name!r} is how voices without a name are shown; choose another name")
    return name


def normalize_name(name: str) -> str:
    """Return a comparison key that ignores case, Unicode composition and repeated whitespace."""
    return " ".join(unicodedata.normalize("NFD", name).casefold().split())
