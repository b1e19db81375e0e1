"""A private daemon for benchmarks, and its CPU and memory use on Linux."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import zmq

from streamclust.events import decode

COMMAND = (sys.executable, "-m", "streamclust")
RAW_INPUT = ("-", "--raw-rate", "16000")


def compile_kernels(voice_model="builtin"):
    """Fill the cache, so that no figure includes a first start."""
    code = "import sys; from streamclust.pipeline import warm_up; warm_up(voice_model=sys.argv[1])"
    subprocess.run([sys.executable, "-c", code, voice_model], check=True)


class Daemon:
    """A running daemon. `env` is the environment with which other commands connect to it."""

    def __init__(self, process, socket, env):
        self.process, self.env, self._socket = process, env, socket

    def send(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def receive(self, timeout=60.0):
        """Return the next event, or None if none arrives within `timeout` seconds."""
        ready = self._socket.poll(max(0, round(timeout * 1000)))
        return decode(self._socket.recv_multipart()[1]) if ready else None

    def wait_for(self, predicate):
        while not predicate(
            event := self.receive() or sys.exit("no event received from the daemon within timeout=60 s")
        ):
            pass
        return event


@contextmanager
def start_daemon(*sources, env=None, voice_model="builtin"):
    """Start `streamclust run` with default settings and a temporary state directory."""
    with tempfile.TemporaryDirectory() as directory, zmq.Context() as context, context.socket(zmq.SUB) as socket:
        env = {name: value for name, value in os.environ.items() if not name.startswith("STREAMCLUST_")} | (env or {})
        env |= {"STREAMCLUST_CONFIG": os.devnull, "STREAMCLUST_STATE_DIR": directory}
        env |= {"STREAMCLUST_ENDPOINT": f"ipc://{directory}/events"}
        socket.rcvhwm, socket.linger, socket.reconnect_ivl = 0, 0, 10
        socket.subscribe("")
        socket.connect(env["STREAMCLUST_ENDPOINT"])
        arguments = [*COMMAND, "run", "--quiet", "--voice-model", voice_model, *sources]
        with subprocess.Popen(arguments, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, env=env) as process:
            try:
                yield Daemon(process, socket, env)
            finally:
                process.terminate()


def list_process_tree(pid):
    """Return `pid` and the PIDs of its running descendants."""
    children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True).stdout.split()
    return [pid, *(descendant for child in children for descendant in list_process_tree(int(child)))]


def read_cpu_seconds(pid):
    """Return the CPU time of `pid` and its descendants. The clock id is that of clock_getcpuclockid."""
    return sum(time.clock_gettime(~member << 3 | 2) for member in list_process_tree(pid))


def read_memory_mb(pid, field="VmRSS"):
    """Return the resident memory of `pid` in MB: current, or peak if `field` is `VmHWM`."""
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) * 1024 / 1e6
