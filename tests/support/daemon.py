"""A `streamclust run` process, with a subscriber that collects its events."""

import os
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from streamclust.core.errors import StreamclustError
from streamclust.messaging.client.subscriber import subscribe
from tests.support.commands import start_process, wait_until
from tests.support.recordings import read_demo_audio

RAW_OPTIONS = ("--raw-rate", "16000")


def slice_demo(*spans):
    """Return the `(start, end)` `spans` of the demo clip, in seconds, concatenated."""
    return np.concatenate([read_demo_audio()[round(start * 16000) : round(end * 16000)] for start, end in spans])


def encode_pcm(samples):
    return (np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes()


class Daemon:
    def __init__(self, process, log):
        self.process = process
        self.events = []
        self._log = log
        self._subscriber = threading.Thread(target=self._collect, daemon=True)
        self._subscriber.start()

    @property
    def log(self):
        """The daemon's standard error so far."""
        return self._log.read_text()

    def get_events(self, kind, after=None, **fields):
        """Return the events of type `kind` that match `fields` and follow the event `after`."""
        events = self.events[self.events.index(after) + 1 :] if after else self.events[:]
        return [e for e in events if e.type == kind and all(getattr(e, k) == v for k, v in fields.items())]

    def wait_for(self, kind, after=None, where=lambda event: True, **fields):
        def find_event():
            has_ended = not self._subscriber.is_alive()
            found = next(filter(where, self.get_events(kind, after, **fields)), None)
            assert found or not has_ended, f"the daemon exited without a {kind} event matching {fields}: {self.log}"
            return found

        return wait_until(find_event, timeout=120)

    def send(self, samples):
        """Write `samples` to the standard input of a daemon started with `RAW_OPTIONS`."""
        self.process.stdin.write(encode_pcm(samples))
        self.process.stdin.flush()

    def finish(self):
        """Close standard input, wait for the daemon to exit, and return its exit status."""
        self.process.stdin.close()
        status = self.process.wait(60)
        self._subscriber.join(60)
        return status

    def stop(self, number=signal.SIGTERM):
        """Send signal `number` and return the exit status, which is 0 only if shutdown did not time out."""
        self.process.send_signal(number)
        status = self.process.wait(60)
        self._subscriber.join(60)
        return status

    @contextmanager
    def suspend(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def _collect(self):
        endpoint = os.environ["STREAMCLUST_ENDPOINT"]
        while self.process.poll() is None and not Path(endpoint.removeprefix("ipc://")).exists():
            time.sleep(0.01)
        with suppress(StreamclustError), subscribe(endpoint=endpoint, from_start=True, wait=3) as events:
            self.events.extend(events)


@contextmanager
def start_daemon(*arguments, **options):
    """Start the daemon, and yield it after its first `status` event."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": False, **options}
    log = Path(os.environ["STREAMCLUST_STATE_DIR"]).with_name("log")
    with log.open("wb") as file, start_process("run", *arguments, stderr=file, **options) as process:
        daemon = Daemon(process, log)
        daemon.wait_for("status")
        yield daemon


def assert_well_formed(events, stream="main"):
    """No event is missing, segments never overlap, and no speaker is left open in an outage or at the end."""
    events = [event for event in events if event.stream == stream]
    assert [event.index for event in events] == list(range(len(events)))
    assert [event.type for event in events].index("end") == len(events) - 1
    speaking, labelled_from, closed_to = False, None, 0.0
    for event in events:
        if event.type == "speaker":
            speaking = event.speaking
        elif event.type == "condition":
            labelled_from = event.start
        elif event.type == "segment":
            assert closed_to - 1e-6 <= event.start < event.end
            closed_to = event.end
        elif event.type == "end" or (event.type == "status" and event.source != "ok"):
            assert not speaking
            assert labelled_from is None or labelled_from < closed_to
