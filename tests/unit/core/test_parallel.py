import os
import signal
import sys
import threading
import time
from pathlib import Path

import pytest

import streamclust
from streamclust.core.errors import StreamclustError
from streamclust.core.parallel import count_cores, parallel_map
from streamclust.demo import CLIP
from tests.support.commands import start_process, wait_until

several_cores = pytest.mark.skipif(count_cores() < 2, reason="needs two cores")


def test_results_are_ordered():
    offset = 7
    assert list(parallel_map(lambda n: time.sleep(n % 3 / 200) or n + offset, range(40))) == list(range(7, 47))
    assert list(parallel_map(str, [])) == []


@several_cores
def test_items_run_concurrently(tmp_path):
    def wait_for_other_worker(name):
        (tmp_path / name).touch()
        wait_until(lambda: len(list(tmp_path.iterdir())) == 2)
        return os.getpid()

    assert len({os.getpid(), *parallel_map(wait_for_other_worker, "ab")}) == 3


def test_error_is_raised_in_order_without_waiting():
    def process_item(n):
        if n == 1:
            raise StreamclustError("bad file")
        return time.sleep(3600) if n else "first"

    results = parallel_map(process_item, range(9))
    assert next(results) == "first"
    with pytest.raises(StreamclustError, match="bad file"):
        next(results)


def test_close_with_large_results_in_flight():
    for _ in range(5):
        results = parallel_map(bytes, [5_000_000] * 20)
        assert len(next(results)) == 5_000_000
        results.close()


@several_cores
def test_killed_worker_is_reported():
    with pytest.raises(StreamclustError, match="worker process died"):
        list(parallel_map(lambda _: os.kill(os.getpid(), signal.SIGKILL), range(2)))


@several_cores
def test_workers_exit_with_parent(tmp_path):
    script = f"""
import pathlib, time
from streamclust.core.parallel import parallel_map
list(parallel_map(lambda name: pathlib.Path({str(tmp_path)!r}, name).touch() or time.sleep(3600), "ab"))
"""
    with start_process("-c", script, command=[sys.executable]) as caller:
        wait_until(lambda: len(list(Path(tmp_path).iterdir())) == 2)
        caller.kill()
        # The workers hold the same pipe, so it ends only when they do.
        assert caller.communicate(timeout=60)[0] == ""


@several_cores
def test_macos_uses_concurrent_threads_and_never_forks(monkeypatch):
    barrier = threading.Barrier(2)

    def label_clip(_):
        barrier.wait(60)
        return list(streamclust.replay(CLIP, voices=()))

    expected = list(streamclust.replay(CLIP, voices=()))
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.delattr(os, "fork")
    assert list(parallel_map(label_clip, range(2))) == [expected] * 2
    assert list(parallel_map(str, range(40))) == list(map(str, range(40)))
    with pytest.raises(ValueError, match="'x'"):
        list(parallel_map(int, "1x"))
