import os

import pytest

from streamclust.core.atomic_files import atomic_write
from streamclust.core.errors import StreamclustError


def test_failed_write_keeps_old_file(tmp_path):
    path = tmp_path / "a"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_private_file_is_created_with_mode_600(tmp_path):
    (tmp_path / "a").touch(0o644)
    with atomic_write(tmp_path / "a", private=True) as file:
        assert os.fstat(file.fileno()).st_mode & 0o777 == 0o600
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600


def test_symlinks_and_pipes_are_preserved(tmp_path):
    (tmp_path / "link").symlink_to("target")
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    for name in ("link", "pipe"):
        with atomic_write(tmp_path / name) as file:
            file.write(b"new")
    assert (tmp_path / "target").read_bytes() == os.read(reader, 9) == b"new"
    os.close(reader)


def test_missing_directory_is_reported(tmp_path):
    with pytest.raises(StreamclustError, match=r"cannot write .*no/a: No such file"), atomic_write(tmp_path / "no/a"):
        pass
