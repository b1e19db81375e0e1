import pytest

from streamclust import StreamclustError
from streamclust.label_sets.datasets.sources import find_examples

TRACK = "1\t2\tdog\n"


@pytest.fixture
def find(tmp_path):
    def find(files, sources, notify=print):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        examples = find_examples([tmp_path / source for source in sources], notify)
        return [(e.path.relative_to(tmp_path.resolve()).as_posix(), e.label) for e in examples]

    return find


def test_subdirectory_per_label(find):
    files = dict.fromkeys(["cat/a.WAV", "dog/old/b.mp3", "dog/._b.mp3", ".git/c.wav", "dog/x.jpg", "loose.wav"], "")
    notes = []
    found = find(files | {"cat/a.txt": "a transcript"}, ["."], notes.append)
    assert found == [("cat/a.WAV", "cat"), ("dog/old/b.mp3", "dog")]
    assert "left out 2 of the files" in notes[0]


def test_label_directories_as_sources(find):
    assert find({"cat/a.wav": "", "dog/b.wav": ""}, ["dog", "cat"]) == [("cat/a.wav", "cat"), ("dog/b.wav", "dog")]


def test_symlinks_are_followed_once(find, tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/dog").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/loop").symlink_to(tmp_path / "set")
    assert find({"elsewhere/a.wav": ""}, ["set"]) == [("elsewhere/a.wav", "dog")]


@pytest.mark.parametrize("sources", [["day"], ["day/a.flac"], ["day/a.txt"], ["day/a.flac", "day/a.txt"], ["."]])
def test_track_is_found_beside_recording(find, sources):
    assert find({"day/a.flac": "", "day/a.txt": TRACK}, sources) == [("day/a.flac", "dog")]


def test_track_argument_follows_recording(find):
    assert find({"a.flac": "", "Labels 1.txt": TRACK}, ["a.flac", "Labels 1.txt"]) == [("a.flac", "dog")]


@pytest.mark.parametrize(
    ("files", "source", "message"),
    [
        ({}, "gone", "no such file or directory"),
        ({"a.wav": ""}, "a.wav", "export them from Audacity as .*a.txt"),
        ({"a.txt": TRACK}, "a.txt", "name the recording before it"),
        ({"set/notes.md": ""}, "set", "no labelled audio"),
        ({f"{n}/a.wav": "" for n in range(201)}, ".", "at most 200"),
    ],
)
def test_invalid_sources_raise(find, files, source, message):
    with pytest.raises(StreamclustError, match=message):
        find(files, [source])
