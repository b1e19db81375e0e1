import shutil
import sqlite3
from contextlib import closing

from streamclust.core.settings import load_settings
from tests.support.commands import wait_until
from tests.support.daemon import RAW_OPTIONS, slice_demo, start_daemon


def test_deleted_state_directory_is_recreated_and_failed_final_write_exits_1():
    state_directory = load_settings().state_dir
    with start_daemon("-", *RAW_OPTIONS) as daemon:
        daemon.send(slice_demo((0, 1)))
        wait_until(lambda: "never stores audio" in daemon.log)
        shutil.rmtree(state_directory)
        wait_until(lambda: "storing again" in daemon.log and [*state_directory.glob("*.sock")])
        assert "was deleted" in daemon.log
        with closing(sqlite3.connect(state_directory / "streamclust.db", timeout=60)) as other:
            other.execute("BEGIN IMMEDIATE")
            daemon.send(slice_demo((0, 9)))
            daemon.wait_for("speaker", speaking=True)
            assert daemon.stop() == 1
    assert "was not stored: cannot use" in daemon.log
