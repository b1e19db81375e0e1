"""Background threads for reclustering and the pretrained models."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, TypeVar

from streamclust.audio.clock import read_clock
from streamclust.speakers.embedding import Embedder

Result = TypeVar("Result")

# A stream submits about two embeddings per embedding timeout.
_EMBEDDINGS_PER_STREAM = 4
_MAX_FLUSH_WAIT_SECONDS = 0.5


class JobQueue:
    """A thread that runs jobs in order. Beyond `limit` pending jobs, the oldest is cancelled."""

    def __init__(self, name: str, limit: int | None = None) -> None:
        self._limit = limit
        self._pending: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._condition = threading.Condition()
        self._job_start_time: float | None = None
        self._last_job_seconds = 0.0
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def __len__(self) -> int:
        return len(self._pending)

    def put(self, job: Callable[[], Result]) -> Future[Result]:
        """Queue `job`, and remove cancelled jobs to free their audio."""
        future: Future[Result] = Future()
        with self._condition:
            self._pending = deque(entry for entry in self._pending if not entry[0].cancelled())
            if len(self._pending) == self._limit:
                self._pending.popleft()[0].cancel()
            self._pending.append((future, job))
            self._condition.notify()
        if self._thread.ident is None:
            self._thread.start()
        return future

    def estimate_wait_seconds(self) -> float:
        """Return the expected time until a new job would finish, from the latest job's duration."""
        start_time = self._job_start_time
        job_seconds = max(self._last_job_seconds, 0.0 if start_time is None else read_clock() - start_time)
        return job_seconds * (len(self._pending) + (start_time is not None) + 1)

    def _run(self) -> None:
        while True:
            self._run_next()

    def _run_next(self) -> None:
        with self._condition:
            self._condition.wait_for(lambda: self._pending)
            future, job = self._pending.popleft()
        if future.set_running_or_notify_cancel():
            self._job_start_time = start_time = read_clock()
            try:
                resolve_future = partial(future.set_result, job())
            except Exception as error:
                resolve_future = partial(future.set_exception, error)
            self._last_job_seconds, self._job_start_time = read_clock() - start_time, None
            resolve_future()


class WorkerPool:
    """The job queues that all streams share. `embedder` has its own, so that it never delays reclustering.

    The segmentation model uses the reclustering queue, which needs no limit: a stream has one reclustering at a time,
    and cancels a chunk that times out.
    """

    def __init__(self, stream_count: int = 1, embedder: Embedder | None = None) -> None:
        self.stream_count, self.embedder = stream_count, embedder
        self.reclusterings = JobQueue("recluster")
        self.embeddings = JobQueue("embed", _EMBEDDINGS_PER_STREAM * stream_count)


class StreamExecutor(Executor):
    """One stream's executor on `pool`, for the labelling thread. `on_done` is called from the pool's threads."""

    def __init__(self, pool: WorkerPool) -> None:
        self.on_done: Callable[[], None] = lambda: None
        self._pool = pool
        self._futures: list[Future[Any]] = []

    @property
    def is_busy(self) -> bool:
        """Whether a job of this stream is pending or running."""
        self._futures = [future for future in self._futures if not future.done()]
        return bool(self._futures)

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        pool = self._pool
        queue = pool.embeddings if pool.embedder and fn == pool.embedder.embed else pool.reclusterings
        future = queue.put(partial(fn, *args, **kwargs))
        future.add_done_callback(lambda _: self.on_done())
        self._futures = [*self._futures, future] if self.is_busy else [future]
        return future

    def can_wait(self, *, stopping: bool) -> bool:
        """Return whether an ending stream can await its last embedding without delaying other streams or exit."""
        stream_count = self._pool.stream_count
        if stream_count == 1 and not stopping:
            return True
        wait_seconds = self._pool.embeddings.estimate_wait_seconds()
        return wait_seconds * (stream_count if stopping else 1) < _MAX_FLUSH_WAIT_SECONDS
