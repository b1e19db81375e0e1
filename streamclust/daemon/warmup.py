"""Loads or compiles the kernels before audio is processed.

Compilation permanently adds about 80 MB to a process, so a child process runs this module to fill the cache and the
daemon only loads from it. Without a writable cache, the daemon compiles in process.
"""

import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path

from streamclust.kernels import on_first_compile
from streamclust.label_sets.model import LabelSet
from streamclust.models.loading import Models, load_models
from streamclust.pipeline import warm_up

_POLL_SECONDS = 0.1


class _NotCachedError(Exception):
    """Aborts a warm-up that would compile."""


def load_and_warm_up(
    paths: Sequence[Path], voice_model: str, should_stop: Callable[[], bool], announce: Callable[[], None]
) -> tuple[list[LabelSet], Models] | None:
    """Load the label sets at `paths`, the models and all kernels. Return None if `should_stop` interrupts.

    `announce` may register an `on_first_compile` callback, which then runs before this function's.
    """
    labels = [LabelSet.load(path) for path in paths]
    models = load_models(voice_model)
    warm_in_process = partial(_warm_in_process, partial(warm_up, labels, voice_model), should_stop)
    loading_only = True

    def raise_if_loading_only() -> None:
        if loading_only:
            raise _NotCachedError

    on_first_compile(raise_if_loading_only)
    announce()
    try:
        ready = warm_in_process()
    except _NotCachedError:
        ready = _warm_in_child([voice_model, *map(str, paths)], should_stop) and warm_in_process()
    loading_only = False
    return (labels, models) if ready else None


def _warm_in_process(warm_kernels: Callable[[], None], should_stop: Callable[[], bool]) -> bool:
    """Run `warm_kernels` on a thread, since compilation is uninterruptible. Return False if stopped."""
    compiler = ThreadPoolExecutor(1, "compile")
    future = compiler.submit(warm_kernels)
    compiler.shutdown(wait=False)
    while wait([future], _POLL_SECONDS).not_done:
        if should_stop():
            return False
    future.result()
    return True


def _warm_in_child(arguments: list[str], should_stop: Callable[[], bool]) -> bool:
    """Compile in a child process. Return False if stopped. The caller reproduces and reports any error."""
    command = [sys.executable, "-P", "-m", __name__, *arguments]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0) as child:
        while child.returncode is None and not should_stop():
            with suppress(subprocess.TimeoutExpired):
                child.wait(_POLL_SECONDS)
        child.kill()
    return not should_stop()


if __name__ == "__main__":
    warm_up([LabelSet.load(Path(path)) for path in sys.argv[2:]], sys.argv[1])
