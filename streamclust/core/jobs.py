"""Slow work whose results take effect a fixed number of ticks after it is submitted."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

from streamclust.core.scheduler import Scheduler

MIN_DELAY_TICKS = 2
# After a timeout, no job is submitted for the first duration, and the queue reports overload for the second.
_BACKOFF_SECONDS, _OVERLOAD_SECONDS = 5.0, 15.0


class Worker(NamedTuple):
    """Where jobs run: on `executor`, or inline if that is None. If `is_blocking`, a late result is waited for."""

    executor: Executor | None = None
    is_blocking: bool = True


class DeferredJobs:
    """Delivers results to callbacks in submission order, `delay_ticks` after submission.

    A late result is delivered when it is ready, and counted in `late_count`. After `timeout_ticks` more its job is
    cancelled, and its callback gets None.
    """

    def __init__(
        self, scheduler: Scheduler, worker: Worker, priority: int, delay_ticks: int, timeout_ticks: int
    ) -> None:
        self.late_count = 0
        self._scheduler, self._worker, self._priority = scheduler, worker, priority
        self._delay_ticks, self._timeout_ticks = delay_ticks, timeout_ticks
        self._pending: deque[tuple[int, Any, Callable[[Any], None]]] = deque()
        self._late_future: Future[Any] | None = None
        self._timed_out_at = -_OVERLOAD_SECONDS

    def __len__(self) -> int:
        return len(self._pending)

    def is_overloaded(self, seconds: float) -> bool:
        """Return whether a job timed out shortly before the stream time `seconds`."""
        return seconds < self._timed_out_at + _OVERLOAD_SECONDS

    def submit(
        self, tick: int, callback: Callable[[Any], None], function: Callable[[Any], Any] | None, argument: Any = None
    ) -> None:
        """Run `function(argument)` as of `tick`. Without a `function`, `callback` gets None in its turn."""
        if function is None or self._scheduler.to_seconds(tick) < self._timed_out_at + _BACKOFF_SECONDS:
            result = None
        else:
            executor = self._worker.executor
            result = executor.submit(function, argument) if executor else function(argument)
            tick += self._delay_ticks
        self._pending.append((tick, result, callback))
        self._scheduler.call_at(tick, self._priority, self._deliver_due)

    def drain(self, *, wait: bool) -> None:
        """Deliver everything now. Unless `wait`, unfinished jobs are cancelled."""
        while self._pending:
            self._deliver_first(wait=wait)

    def _deliver_due(self) -> None:
        now = self._scheduler.now
        while self._pending and self._pending[0][0] <= now:
            due_tick, result, _ = self._pending[0]
            if isinstance(result, Future) and not (self._worker.is_blocking or result.done()):
                if now < due_tick + self._timeout_ticks:
                    self.late_count += result is not self._late_future
                    self._late_future = result
                    self._scheduler.call_at(now + 1, self._priority, self._deliver_due)
                    return
                self._timed_out_at = self._scheduler.to_seconds(now)
            self._deliver_first(wait=self._worker.is_blocking)

    def _deliver_first(self, *, wait: bool) -> None:
        _, result, callback = self._pending.popleft()
        if isinstance(future := result, Future):
            result = future.result() if (wait or future.done()) and not future.cancelled() else None
            future.cancel()
        self._late_future = None
        callback(result)
