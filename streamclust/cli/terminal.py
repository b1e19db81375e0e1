"""Terminal output: escaped text, messages, JSON, tables and progress bars."""

import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

import msgspec

from streamclust.core.errors import StreamclustError

# Control codes, line breaks and bytes that are not text. Joiners stay, since some scripts are spelt with them.
_UNSAFE_CATEGORIES = {"Cc", "Cs", "Zl", "Zp"}
_DIRECTION_OVERRIDES = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def escape_text(text: object) -> str:
    """Return `text` on one line, with control codes and direction overrides replaced by backslash escapes."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in _UNSAFE_CATEGORIES or c in _DIRECTION_OVERRIDES else c
        for c in text
    )


def print_note(text: object) -> None:
    """Print the escaped `text` on standard error."""
    print(escape_text(text), file=sys.stderr, flush=True)


def report_first_compile() -> None:
    """On a terminal, print a message when numba first compiles a kernel."""
    from streamclust.kernels import on_first_compile

    if sys.stderr.isatty():
        on_first_compile(lambda: print_note("First start: compiling for this processor. Later starts are quick."))


def select_format(format: str | None, json: bool, formats: Sequence[str]) -> str:
    """Return the output format that `--format` and `--json` select. `formats[0]` is the default."""
    format = (format or ("json" if json else formats[0])).lower()
    if format not in formats:
        raise StreamclustError(f"unknown --format {format!r}; the formats are {', '.join(formats)}")
    if json and format != "json":
        raise StreamclustError(f"--json and --format {format} contradict each other; give one")
    return format


def print_json(value: object) -> None:
    """Print `value` as one line of JSON."""
    print(msgspec.json.encode(value).decode())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, right: Sequence[str] = ()) -> None:
    """Print columns on standard output, with those named in `right` aligned right. No cell is cut or wrapped."""
    from rich.cells import cell_len

    lines = [list(header), *([escape_text(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    text = []
    for line in lines:
        cells = []
        for title, cell, width in zip(header, line, widths, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(padding + cell if title in right else cell + padding)
        text.append("  ".join(cells).rstrip())
    # One write, since a progress bar is redrawn after each.
    print("\n".join(text))


@contextmanager
def show_progress(description: str, total: float | None, *, enabled: bool = True) -> Iterator[Callable[[float], None]]:
    """Yield a callback that takes the completed part of `total`, and draw a bar if standard error is a terminal.

    Only the callback redraws the bar, with no thread, so the process may fork. Other output appears above the bar.
    """
    if not (enabled and sys.stderr.isatty()):
        yield lambda completed: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    console = Console(stderr=True, soft_wrap=True, markup=False, emoji=False, highlight=False)
    bar = Progress(*columns, console=console, transient=True, auto_refresh=False, redirect_stdout=sys.stdout.isatty())
    task = bar.add_task(escape_text(description), total=total)
    last_refresh = 0.0

    def update_progress(completed: float) -> None:
        nonlocal last_refresh
        if monotonic() - last_refresh > 0.1:
            last_refresh = monotonic()
            bar.update(task, completed=completed, refresh=True)

    with bar:
        yield update_progress
