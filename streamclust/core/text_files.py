"""Size-limited reading of users' text files."""

from pathlib import Path

from streamclust.core.errors import StreamclustError

MAX_BYTES = 64 << 20
MAX_LINES = 1_000_000


def read_text(path: Path, description: str, *, save_as: str = "UTF-8", errors: str = "strict") -> str:
    """Return UTF-8 text with normalised line ends. `description` names the file in errors, as in `a transcript`."""
    try:
        with path.open(encoding="utf-8-sig", errors=errors) as file:
            # A pipe has no size to check first.
            if path.stat().st_size <= MAX_BYTES and len(text := file.read(MAX_BYTES + 1)) <= MAX_BYTES:
                return text
    except OSError as error:
        raise StreamclustError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise StreamclustError(f"{path} is not UTF-8 text; save it as {save_as}") from None
    raise StreamclustError(f"{path} is too large for {description} (over {MAX_BYTES >> 20} MiB)")


def split_lines(text: str, path: Path) -> list[str]:
    """Return the lines of `text`, which `read_text` read from `path`. More than `MAX_LINES` are refused."""
    if text.count("\n") > MAX_LINES:
        raise StreamclustError(f"{path} has more than {MAX_LINES:,} lines; split it")
    return text.split("\n")
