import pytest

from streamclust import StreamclustError
from streamclust.label_sets.datasets.sources import find_examples

CLEAN = "0.500000\t2.250000\tdog bark\n3.000000\t64.125000\tTür\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "talk.wav").touch()

    def read(text, notify=print):
        (tmp_path / "talk.txt").write_bytes(text.encode())
        return [(e.label, e.start, e.end) for e in find_examples([tmp_path / "talk.wav"], notify)]

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace(".", ","),
        CLEAN.replace("\t", "    "),
        CLEAN.replace("\t", " ").replace(".", ","),
        CLEAN.replace("\t", ","),
        CLEAN.replace("\t", ";").replace(".", ","),
        CLEAN.replace("dog bark", '"dog bark"\t'),
        CLEAN.replace("\n", "\n\\\t100.000000\t-1.000000\n"),
        "My labels\nStart\tEnd\tLabel\n" + CLEAN,
    ],
)
def test_format_variants_give_same_examples(read, text):
    assert read(text) == [("Tür", 3, 64.125), ("dog bark", 0.5, 2.25)]


def test_point_and_unlabelled_regions_are_reported(read):
    notes = []
    assert len(read(CLEAN + "7\t7\tclick\n8\t9\t\n", notes.append)) == 2
    assert "left out 2 without a length or without text, the first in row 3" in notes[0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("9\t8\tdog", "the end"),
        ("#DIV/0!\t8\tdog", "'#DIV/0!' is not a time"),
        ("stray words", "expected a start"),
        ("8\t9\tdog\tcat", "expected only"),
    ],
)
@pytest.mark.parametrize("row", [2, 3])
def test_errors_name_their_rows(read, line, message, row):
    lines = CLEAN.splitlines()
    lines.insert(row - 1, line)
    with pytest.raises(StreamclustError, match=f"row {row}: {message}"):
        read("\n".join(lines))
