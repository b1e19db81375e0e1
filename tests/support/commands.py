"""Running the real `streamclust` command."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

COMMAND = (sys.executable, "-m", "streamclust")
TIMEOUT_SECONDS = 120


def run_cli(*arguments, check=True, env=None, **options):
    """Run a subcommand and return its `CompletedProcess`, with text output. `env` extends the environment."""
    options = {"capture_output": True, "text": True, "timeout": TIMEOUT_SECONDS, **options}
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    result = subprocess.run([*COMMAND, *map(str, arguments)], env={**os.environ, **(env or {})}, **options)
    assert not check or result.returncode == 0, result.stderr
    return result


def run_cli_error(*arguments, **options):
    """Run a subcommand that must fail with one line on standard error, and return that line."""
    result = run_cli(*arguments, check=False, **options)
    assert result.returncode > 0, result.stdout
    [line] = result.stderr.splitlines()
    return line


@contextmanager
def start_process(*arguments, env=None, command=COMMAND, **options):
    """Yield a process with text pipes for its output, and kill it when the block exits."""
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    options.setdefault("text", True)
    process = subprocess.Popen([*command, *map(str, arguments)], env={**os.environ, **(env or {})}, **options)
    try:
        yield process
    finally:
        process.send_signal(signal.SIGKILL)
        with suppress(BrokenPipeError), process:
            pass


def wait_until(condition, timeout=60):
    """Poll `condition` until it returns a true value, and return that value. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{condition!r} was still false after timeout={timeout} s"
        time.sleep(0.02)
    return result
