"""Runs a temporary daemon on the bundled clip and subscribes to its events."""

import itertools
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from streamclust.audio.decode import read_audio
from streamclust.core.errors import StreamclustError
from streamclust.core.settings import Settings
from streamclust.core.types import Floats
from streamclust.core.units import SAMPLE_RATE, SAMPLES_PER_TICK
from streamclust.daemon.privacy_notice import update_storage_notice
from streamclust.demo import CLIP
from streamclust.events import AnyEvent
from streamclust.messaging.client.connection import NoDaemonError
from streamclust.messaging.client.recovery import Notice
from streamclust.messaging.client.subscriber import Subscription
from streamclust.models.files import find_embedder_path


@contextmanager
def run_demo(speed: float, voice_model: str = "builtin") -> Iterator[Iterator[AnyEvent]]:
    """Yield the clip's events at `speed` times real time. The daemon and its state are removed on exit."""
    find_embedder_path(voice_model)  # Raises if the model is missing.
    with ExitStack() as stack:
        # The default SIGTERM action would skip the removal of the temporary directory.
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, lambda *_: sys.exit(143)))
        # TMPDIR may exceed the length limit of a unix socket path.
        parent_directory = "/tmp" if os.access("/tmp", os.W_OK) else None
        state_directory = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="streamclust-", dir=parent_directory))
        )
        settings = Settings(state_dir=state_directory, endpoint=f"ipc://{state_directory}/events")
        # Writing the privacy notice first suppresses it in the daemon, whose state is temporary.
        update_storage_notice(settings)
        daemon = subprocess.Popen(
            [
                *(sys.executable, "-P", "-m", "streamclust", "run", "demo=-", "--quiet"),
                f"--voice-model={voice_model}",
                *("--raw-rate", str(SAMPLE_RATE), "--raw-format", "f32le"),
                *("--config", os.devnull, "--state-dir", str(state_directory), "--endpoint", settings.endpoint),
            ],
            stdin=subprocess.PIPE,
            env={name: value for name, value in os.environ.items() if not name.startswith("STREAMCLUST_")}
            | {"HF_HUB_OFFLINE": "1"},
        )
        stack.callback(daemon.wait)
        stack.callback(daemon.terminate)
        assert daemon.stdin
        player = threading.Thread(target=_write_samples, args=(read_audio(CLIP), daemon.stdin, speed), daemon=True)
        while not (state_directory / "events").exists() and daemon.poll() is None:
            time.sleep(0.02)
        items = stack.enter_context(Subscription(settings, from_start=True, wait=1, notices=True))
        events = (item for item in items if not isinstance(item, Notice))
        # The first event shows that the kernels are compiled and the subscription is active.
        with suppress(NoDaemonError):
            first = list(itertools.islice(events, 1))
            player.start()
            yield itertools.chain(first, events)
            if daemon.wait() == 0:
                return
        raise StreamclustError("the demo's daemon ended early")


def _write_samples(samples: Floats, pipe: IO[bytes], speed: float) -> None:
    start_time = time.monotonic()
    with suppress(BrokenPipeError), pipe:
        for start in range(0, len(samples), SAMPLES_PER_TICK):
            time.sleep(max(0.0, start_time + start / SAMPLE_RATE / speed - time.monotonic()))
            pipe.write(samples[start : start + SAMPLES_PER_TICK].tobytes())
            pipe.flush()
