import csv

import pytest

from tests.support.needs import require_corpus
from training.corpus import load_corpus


@pytest.fixture(scope="session")
def small_corpus(tmp_path_factory):
    """A part of the corpus. Its `dev` rows name files that don't exist, so reading one would fail."""
    root, directory = require_corpus(), tmp_path_factory.mktemp("corpus")
    for name in ("speech.tsv", "sounds.tsv"):
        with (
            (root / name).open(encoding="utf-8", newline="") as source,
            (directory / name).open("w", encoding="utf-8") as target,
        ):
            reader = csv.DictReader(source, delimiter="\t")
            writer = csv.DictWriter(target, reader.fieldnames, delimiter="\t")
            writer.writeheader()
            for number, row in enumerate(reader):
                is_selected = row.get("corpus") == "librispeech" or row.get("label") in ("singing", "room_tone")
                if is_selected or ("kind" in row and number % 12 == 0):
                    writer.writerow(row | {"path": root / row["path"] if row["split"] == "train" else "absent"})
    return load_corpus(directory)
