"""An ordered parallel map over all cores."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from multiprocessing.connection import Connection
from multiprocessing.pool import ThreadPool
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from streamclust.core.errors import StreamclustError

Item = TypeVar("Item")
Result = TypeVar("Result")

_PENDING_PER_WORKER = 4
# In a worker, the function that it runs.
_function: Callable[[Any], Any]
# In a worker, held except while the function runs: to exit halfway through sending a result would hang the pool.
_idle_lock = threading.Lock()


def count_cores() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> Generator[Result, None, None]:
    """Yield `function(item)` for each item, in order. An exception is raised in its item's turn.

    `function` may be any thread-safe callable, and a script needs no `__main__` guard. Items and results must pickle.
    Only a few results are ever held. On Linux the workers are forked processes, which share the kernels that are
    already loaded, and end as soon as the iterator is closed or the caller dies. Elsewhere they are threads, because
    a forked child can crash in system libraries that the parent has used, such as Accelerate on macOS.
    """
    workers = min(count_cores(), len(items))
    if workers < 2 or multiprocessing.current_process().daemon:
        yield from map(function, items)
    elif sys.platform == "linux":
        yield from _map_in_processes(function, items, workers)
    else:
        yield from _map_in_threads(function, items, workers)


def _map_in_threads(function: Callable[[Item], Result], items: Sequence[Item], workers: int) -> Iterator[Result]:
    # Unlike those of `ThreadPoolExecutor`, these are daemon threads, so Ctrl-C does not wait for a running item.
    with ThreadPool(workers) as pool:
        yield from _collect_in_order((pool.apply_async(function, (item,)).get for item in items), workers)


def _collect_in_order(submissions: Iterator[Callable[[], Result]], workers: int) -> Iterator[Result]:
    """Yield each result. Advancing `submissions` submits an item, and gives the function that waits for its result."""
    pending = deque(islice(submissions, workers * _PENDING_PER_WORKER - 1))
    while pending:
        pending.extend(islice(submissions, 1))
        yield pending.popleft()()


def _map_in_processes(function: Callable[[Item], Result], items: Sequence[Item], workers: int) -> Iterator[Result]:
    # Garbage may own threads, as FFmpeg's resampler does. A worker that freed it would deadlock on them.
    gc.collect()
    context = multiprocessing.get_context("fork")
    parent_pipe, write_end = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(workers, context, _start_worker, (function, parent_pipe, write_end))
    try:
        yield from _collect_in_order((pool.submit(_call, item).result for item in items), workers)
    except BrokenProcessPool:
        raise StreamclustError("a worker process died, perhaps for lack of memory; try fewer files at once") from None
    finally:
        write_end.close()
        parent_pipe.close()
        pool.shutdown()


def _start_worker(function: Callable[[Any], Any], parent_pipe: Connection, write_end: Connection) -> None:
    global _function
    _function = function
    gc.freeze()
    _idle_lock.acquire()
    write_end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threadpool_limits(1)
    threading.Thread(target=_exit_with_parent, args=(parent_pipe,), daemon=True).start()


def _exit_with_parent(parent_pipe: Connection) -> None:
    parent_pipe.poll(None)
    _idle_lock.acquire(timeout=2)
    os._exit(0)


def _call(item: Any) -> Any:
    _idle_lock.release()
    try:
        return _function(item)
    finally:
        _idle_lock.acquire()
