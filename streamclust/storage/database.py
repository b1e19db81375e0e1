"""The state directory's SQLite database: format version, file permissions and transactions."""

import fcntl
import os
import shutil
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from streamclust.core.errors import StreamclustError
from streamclust.storage import schema
from streamclust.storage.legacy.migrations import create_compatibility_views, migrate_database

FILE_NAME = "streamclust.db"
# For `IN`, with a value from `encode_json_list`. SQLite limits how many values a statement may have.
JSON_LIST = "(SELECT value FROM json_each(?))"
_MIN_FREE_BYTES = 1 << 16
_SHM_ERROR_CODES = (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL)

_ERROR_HINTS = {
    sqlite3.SQLITE_BUSY: "another program is holding it",
    sqlite3.SQLITE_FULL: "free some space",
    sqlite3.SQLITE_NOTADB: "restore it from a backup, or move it away to start afresh",
    sqlite3.SQLITE_CORRUPT: "restore it from a backup, or move it away to start afresh",
}


class Database:
    """One connection, for one thread at a time. All errors are raised as `StreamclustError`.

    Unless `writable`, no file is created or changed, and a missing database reads as empty. `timeout` is the busy
    timeout in seconds.
    """

    def __init__(self, directory: Path, *, writable: bool, timeout: float) -> None:
        self.path = Path(directory).absolute() / FILE_NAME
        self._timeout = timeout
        with self._translate_errors():
            self._connection = self._open_to_write() if writable else self._open_to_read()
        self._file_id = self._get_file_id()

    def is_file_replaced(self) -> bool:
        """Return whether the open file was deleted or replaced. SQLite would keep writing to the unlinked file."""
        return self._get_file_id() != self._file_id

    def close(self) -> None:
        self._connection.close()

    def execute(self, sql: str, *values: Any) -> list[Any]:
        """Execute `sql` and return all rows."""
        with self._translate_errors():
            return self._connection.execute(sql, values).fetchall()

    def execute_and_count(self, sql: str, *values: Any) -> int:
        """Execute `sql` and return the number of changed rows."""
        with self._translate_errors():
            return self._connection.execute(sql, values).rowcount

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        with self._translate_errors():
            self._connection.executemany(sql, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Run the block in an immediate transaction. A nested call joins the outer transaction."""
        if self._connection.in_transaction:
            yield
            return
        self.execute("BEGIN IMMEDIATE")
        try:
            yield
            self.execute("COMMIT")
        finally:
            with self._translate_errors():
                self._connection.rollback()

    def checkpoint_wal(self, timeout: float | None = None) -> bool:
        """Checkpoint and truncate the write-ahead log, which contains old copies of pages.

        Return False if another connection blocked it for `timeout` seconds (default: the connection's timeout).
        """
        timeout = self._timeout if timeout is None else timeout
        deadline = time.monotonic() + timeout
        self.execute(f"PRAGMA busy_timeout = {round(timeout * 1000)}")
        try:
            # SQLite does not apply the busy timeout to another connection's checkpoint.
            while self.execute("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
                if time.monotonic() >= deadline:
                    return False
                time.sleep(0.01)
        finally:
            self.execute(f"PRAGMA busy_timeout = {round(self._timeout * 1000)}")
        return True

    def copy_to(self, path: Path) -> None:
        """Write a consistent snapshot to a new database at `path`, while other connections go on writing."""
        with closing(sqlite3.connect(path)) as target:
            self._connection.backup(target)

    def _get_file_id(self) -> tuple[int, int] | None:
        with self._translate_errors(), suppress(FileNotFoundError, NotADirectoryError):
            status = self.path.stat()
            return status.st_dev, status.st_ino
        return None

    def _open_to_write(self) -> sqlite3.Connection:
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(self.path.parent, os.O_RDONLY)
        try:
            # SQLite does not apply the busy timeout when it switches a new file to WAL.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            self._restrict_permissions()
            connection = self._connect("mode=rw")
            connection.execute("PRAGMA secure_delete = ON")
            connection.execute("PRAGMA temp_store = MEMORY")
            version = self._read_format_version(connection)
            if not version:
                connection.execute("PRAGMA page_size = 4096")
                connection.execute("PRAGMA journal_mode = WAL")
                schema.create(connection)
            elif version < schema.VERSION:
                migrate_database(connection, version, self.path.parent)
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            os.close(descriptor)
        return connection

    def _restrict_permissions(self) -> None:
        """Create the database with mode 0600, which SQLite copies to -wal and -shm, and restrict existing files."""
        # Never open a database that exists: closing any descriptor of it drops this process's SQLite locks.
        with suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        for suffix in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                if (file := Path(f"{self.path}{suffix}")).stat().st_mode & 0o077:
                    file.chmod(0o600)

    def _open_to_read(self) -> sqlite3.Connection:
        connection = None
        with suppress(FileNotFoundError):
            if self.path.stat().st_size:
                connection = self._connect_to_read()
        version = self._read_format_version(connection) if connection else 0
        if connection and not version:
            connection.close()
            connection = None
        if connection is None:
            connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
            schema.create(connection)
        if 0 < version < schema.VERSION:
            create_compatibility_views(connection, version, self.path.parent)
        connection.execute("PRAGMA query_only = ON")
        return connection

    def _connect_to_read(self) -> sqlite3.Connection:
        """Connect for reading. If the -shm file cannot be created, as on a full disk, use a private WAL index."""
        connection = self._connect(self._choose_read_mode())
        try:
            connection.execute("PRAGMA user_version")
        except sqlite3.OperationalError as error:
            connection.close()
            if error.sqlite_errorcode & 0xFF not in _SHM_ERROR_CODES:
                raise
            wal_path = Path(f"{self.path}-wal")
            connection = self._connect("mode=rw" if wal_path.exists() and wal_path.stat().st_size else "immutable=1")
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        return connection

    def _choose_read_mode(self) -> str:
        """Return the URI parameter for reading. `mode=ro` would create -wal and -shm files and not remove them."""
        if Path(f"{self.path}-wal").exists():
            return "mode=ro"
        return "mode=rw" if os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK) else "immutable=1"

    def _connect(self, mode: str) -> sqlite3.Connection:
        uri = f"{self.path.as_uri()}?{mode}"
        return sqlite3.connect(uri, timeout=self._timeout, uri=True, isolation_level=None, check_same_thread=False)

    def _read_format_version(self, connection: sqlite3.Connection) -> int:
        [version] = connection.execute("PRAGMA user_version").fetchone()
        if version > schema.VERSION:
            connection.close()
            raise StreamclustError(f"{self.path} was written by a newer streamclust (format {version}); upgrade")
        return int(version)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            hint = _ERROR_HINTS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "check the state directory")
            with suppress(OSError):
                if hint == "check the state directory" and shutil.disk_usage(self.path.parent).free < _MIN_FREE_BYTES:
                    hint = "the disk is full, so free some space"
            raise StreamclustError(f"cannot use {self.path}: {error}; {hint}") from None
        except UnicodeEncodeError as error:
            raise StreamclustError(f"{error.object!r} is not UTF-8 text") from None
        except OSError as error:
            raise StreamclustError(
                f"cannot use the state directory {self.path.parent}: {error.strerror}; "
                "choose another with STREAMCLUST_STATE_DIR"
            ) from None


def encode_json_list(values: Iterable[str]) -> str:
    """Return the parameter for `JSON_LIST`."""
    return msgspec.json.encode(list(values)).decode()
