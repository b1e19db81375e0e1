"""Running the command with a terminal as its standard error."""

import os
import pty
from contextlib import suppress

from tests.support.commands import start_process


def run_on_terminal(*arguments, typed=None, **options):
    """Run a subcommand that must succeed, with input `typed`. Return its standard output and terminal output."""
    controller, terminal = pty.openpty()
    terminal_output = b""
    if typed is not None:
        os.write(controller, typed.encode())
        options["stdin"] = terminal
    with start_process(*arguments, stderr=terminal, env={"TERM": "xterm", "COLUMNS": "100"}, **options) as process:
        os.close(terminal)
        with suppress(OSError):
            while chunk := os.read(controller, 4096):
                terminal_output += chunk
        os.close(controller)
        assert process.wait() == 0, terminal_output
        return process.stdout.read(), terminal_output.decode()
