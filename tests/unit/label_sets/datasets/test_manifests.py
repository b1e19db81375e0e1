import math
import unicodedata
from pathlib import Path

import pytest

from streamclust import StreamclustError
from streamclust.label_sets.datasets.sources import find_examples
from streamclust.label_sets.datasets.tables import read_lines

CLEAN = "path,label,start,end\na.wav,dog,0.5,62.25\nsub/é b.wav,Tür,,\nc.wav,dog,3,\n"
EXPECTED = [("a.wav", "dog", 0.5, 62.25), ("c.wav", "dog", 3, math.inf), ("é b.wav", "Tür", 0, math.inf)]


@pytest.fixture
def read(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("a.wav", "sub/é b.wav", "c.wav"):
        (tmp_path / name).touch()

    def read(text, encoding="utf-8"):
        (tmp_path / "m.csv").write_bytes(text.encode(encoding))
        return [(e.path.name, e.label, e.start, e.end) for e in find_examples([tmp_path / "m.csv"], print)]

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "sep=;\n" + CLEAN.replace(",", ";").replace("0.5", "0,5").replace("62.25", "62,250"),
        "Sounds, by path,,\n\n" + CLEAN.replace("\n", ",\n,,,,\n") + "# the end, at last\n",
        CLEAN.replace("path,label,start,end", "File Name,CLASS,Start (s),end_time"),
        CLEAN.removeprefix("path,label,start,end\n"),
        CLEAN + CLEAN,
        CLEAN.replace("0.5,62.25", '"00:00:00,500",1:02.25').replace(",3,", ",3 s,"),
        CLEAN.replace("sub/", "sub\\"),
        CLEAN.replace("Tür", " Tür\0") + "c.wav,DOG,3\n",
        unicodedata.normalize("NFD", CLEAN),
        'n,note,label,end_ms,start_ms,path\n1,,Tür,,,sub/é b.wav\n2,"x\ny",dog,,3000,c.wav\n3,,dog,62250,500,a.wav',
        "path,label,start,duration\na.wav,dog,0.5,61.75\nsub/é b.wav,Tür\nc.wav,dog,3\n",
    ],
)
def test_format_variants_give_same_examples(read, text):
    assert read(text) == EXPECTED


def test_duration_without_start_is_ignored(read):
    assert read("path,label,duration\na.wav,dog,3") == [("a.wav", "dog", 0, math.inf)]


def test_absolute_and_working_directory_paths(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path / "sub")
    assert [row[0] for row in read(f"path,label\n{tmp_path}/a.wav,dog\né b.wav,cat")] == ["a.wav", "é b.wav"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\npath,label\nx.wav,dog\na.wav,dog\ny.wav,dog", r"row 4: no such file: .*x.wav; .*row 6: .*y.wav"),
        ("path,label\n" + "x.wav,dog\n" * 9, "row 6: no such file: [^;]*; and 4 more"),
        ("path,label\n#N/A,dog", "row 2: no such file"),
        ("path,label\n" + "x" * 5000 + ",dog", "row 2: no such file"),
        ("path,label\na.wav,", "row 2: the label is empty"),
        ("path,label\na.wav,dog, barking", "row 2: more cells than columns"),
        ('path,label\na.wav,"dog\nc.wav,cat', "row 2: check the quotation marks"),
        ("path,label\na.wav,dog\na.wav,cat", "row 3: .* is both 'cat' and 'dog'"),
        ("path,label,start,end\na.wav,dog,5,2", r"row 2: the end \(2\) is before"),
        ("path,label,start,end\na.wav,dog,2,2", "row 2: the interval has no length"),
        ("path,label,start,end\na.wav,dog,-1,2", "row 2: '-1' is not a time"),
        ("path,label,start,end\na.wav,dog,nan,2", "row 2: 'nan' is not a time"),
        ('path,label,start,end\na.wav,dog,1,"1,250"', "could be 1.250 or 1250 seconds"),
        ("path;label;start;end\na.wav;dog;1,5;1.250", "could be 1.250 or 1250 seconds"),
        ("path,label,start_sample,end_sample\na.wav,dog,1,2", "unit of 'start_sample' is unknown"),
        ("path,label,offset\na.wav,dog,1", "none headed 'start'"),
        ("path,label,Label\na.wav,dog,cat", "two columns headed"),
        ("Datei,Dauer,Klasse\na.wav,3,dog", "columns headed 'path' and 'label'"),
        ("path,label\n", "no labelled audio"),
        ("", "neither a manifest"),
    ],
)
def test_errors_name_their_rows(read, text, message):
    with pytest.raises(StreamclustError, match=message):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_non_utf8_encoding_raises(read, encoding):
    with pytest.raises(StreamclustError, match="save it as 'CSV UTF-8'"):
        read(CLEAN, encoding)


def test_file_size_is_limited(tmp_path):
    with Path(tmp_path / "m.csv").open("wb") as file:
        file.truncate(70_000_000)
    with pytest.raises(StreamclustError, match="over 64 MiB"):
        find_examples([tmp_path / "m.csv"], print)


def test_line_count_is_limited(tmp_path):
    (path := tmp_path / "blank.csv").write_text("path,label\n" + "\n" * 1_000_001)
    with pytest.raises(StreamclustError, match="more than 1,000,000 lines"):
        read_lines(path)
