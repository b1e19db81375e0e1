"""Copying a state directory's database to one self-contained file."""

import shutil
import sqlite3
import tempfile
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from streamclust.core.errors import StreamclustError
from streamclust.core.settings import Settings
from streamclust.storage.database import FILE_NAME
from streamclust.storage.schema import NOTICE_NAME
from streamclust.storage.store import Store


def write_backup(settings: Settings, path: Path, *, overwrite: bool = False) -> None:
    """Write a snapshot of the database to `path`, atomically and readable by its owner alone.

    The snapshot is migrated and its expired rows are deleted. The state directory is only read.
    """
    with Store(settings) as store:
        target = path.resolve()
        if not store.path.exists():
            raise StreamclustError(f"there is no database in {settings.state_dir}, so there is nothing to back up")
        if target in {Path(f"{store.path.resolve()}{suffix}") for suffix in ("", "-wal", "-shm")}:
            raise StreamclustError(f"{path} is a file of the database itself; give another path")
        if path.exists() and not path.is_file():
            raise StreamclustError(f"{path} is not a regular file; give the path of the backup file")
        if Path(f"{target}-wal").exists():
            raise StreamclustError(f"{path} is a database that is in use, since it has a -wal file; give another path")
        if path.exists() and path.stat().st_size and not overwrite:
            raise StreamclustError(f"{path} exists; add --replace to write over it")
        try:
            with tempfile.TemporaryDirectory(prefix=".streamclust-", dir=target.parent) as name:
                directory = Path(name)
                store.copy_to(directory / FILE_NAME)
                with suppress(FileNotFoundError):  # A migration reads the retention from it.
                    shutil.copyfile(settings.state_dir / NOTICE_NAME, directory / NOTICE_NAME)
                with Store(replace(settings, state_dir=directory), writable=True) as snapshot:
                    snapshot.checkpoint_wal()  # Unlike the checkpoint of `close`, this one raises on a full disk.
                (directory / FILE_NAME).replace(target)
        except (OSError, sqlite3.Error) as error:
            raise StreamclustError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None
