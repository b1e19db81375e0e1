from pathlib import Path

import pytest

from streamclust.core.errors import StreamclustError
from streamclust.formats.output_directory import OutputDirectory
from streamclust.reports import overwrite
from streamclust.reports.timeline import Timeline
from tests.support.events import EventFactory


@pytest.mark.parametrize("names", [("x/a.wav", "y/a.wav"), ("a.wav", "A.mp3"), ("a.wav", "a.live.wav")])
def test_colliding_output_paths_are_rejected(tmp_path, names):
    with pytest.raises(StreamclustError, match="would both be written"):
        OutputDirectory(tmp_path / "out", map(Path, names), "timeline")
    assert not (tmp_path / "out").exists()


def test_overwrites_only_own_output(tmp_path):
    (tmp_path / "a.rttm").write_text("mine")
    with pytest.raises(StreamclustError, match="has no checksum"):
        OutputDirectory(tmp_path, [Path("a.wav")], "timeline")
    for format, name in (("csv", "Host"), ("audacity", "Guest")):
        directory = OutputDirectory(tmp_path, [Path("b.1.wav")], format)
        directory.write(Path("b.1.wav"), "b.1", Timeline([EventFactory().create_segment(name=name)]))
    assert (tmp_path / "b.1.rttm").read_text() == "SPEAKER b.1 1 0.000 1.000 <NA> <NA> Guest <NA> <NA>\n"
    assert (tmp_path / "b.1.labels.txt").read_text() == "0.000000\t1.000000\tGuest\n"
    assert (tmp_path / "b.1.segments.csv").read_text().splitlines()[1] == "main,0.0,1.0,speech,voice-1,Host,0.8,,"


def write_report(directory, name, format="timeline", **options):
    recording = Path("a\nb.wav")
    OutputDirectory(directory, [recording], format, **options).write(
        recording, "a", Timeline([EventFactory().create_segment(name=name)])
    )


@pytest.mark.parametrize(
    ("format", "suffix"), [("timeline", ".live.conditions.rttm"), ("csv", ".segments.csv"), ("audacity", ".labels.txt")]
)
def test_modified_output_needs_replace(tmp_path, format, suffix):
    for each_format in (format, "timeline", format):
        write_report(tmp_path, each_format, each_format)
    [path] = tmp_path.glob(f"*{suffix}")
    path.write_text("corrected")
    with pytest.raises(StreamclustError, match="--replace"):
        write_report(tmp_path, "Guest", format)
    write_report(tmp_path, "Guest", format, replace=True)
    assert path.read_text() != "corrected"


def test_file_written_during_replay_is_kept(tmp_path):
    directory = OutputDirectory(tmp_path, [Path("a.wav")], "timeline")
    (tmp_path / "a.conditions.rttm").write_text("mine")
    with pytest.raises(StreamclustError, match="--replace"):
        directory.write(Path("a.wav"), "a", Timeline([EventFactory().create_segment()]))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_interrupted_write_needs_no_replace(tmp_path, monkeypatch):
    write_report(tmp_path, "Host", "csv")
    atomic_write = overwrite.atomic_write

    def interrupt_at_last_file(path):
        if path.suffix == ".csv":
            raise KeyboardInterrupt
        return atomic_write(path)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(overwrite, "atomic_write", interrupt_at_last_file)
        write_report(tmp_path, "Guest", "csv")
    write_report(tmp_path, "Caller", "csv")
    assert "Caller" in (tmp_path / "a\nb.rttm").read_text()
