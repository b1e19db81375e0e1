"""CSV output that is safe to open in a spreadsheet."""

import codecs
import csv
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from typing import BinaryIO

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def write_csv(file: BinaryIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 CSV. Text that a spreadsheet would run as a formula gets an apostrophe in front.

    Excel reads UTF-8 only after a byte order mark, which breaks many scripts. So one is written only if the text is
    not all ASCII, and the rows are buffered in a temporary file until that is known.
    """
    with tempfile.SpooledTemporaryFile(max_size=16 << 20) as body:
        writer = csv.writer(codecs.getwriter("utf-8")(body), lineterminator="\r\n")
        writer.writerow(header)
        writer.writerows([_escape_formula(cell) for cell in row] for row in rows)
        body.seek(0)
        if not all(chunk.isascii() for chunk in iter(lambda: body.read(1 << 20), b"")):
            file.write(codecs.BOM_UTF8)
        body.seek(0)
        shutil.copyfileobj(body, file)


def format_labels(labels: Mapping[str, str]) -> str:
    """Return `labels` as `SET=LABEL; SET=LABEL`."""
    return "; ".join(f"{name}={label}" for name, label in labels.items())


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_PREFIXES) else cell
