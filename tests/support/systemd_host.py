"""A disposable host in private namespaces, with streamclust installed read-only and a real systemd.

The manager is root's user manager with its directories set to the system's. It applies a system unit's `User=` and
sandboxing as the system manager would, but cannot shut the system down.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.commands import TIMEOUT_SECONDS, wait_until
from tests.support.microphone import format_alsa_device
from tests.support.needs import ROOT, require

_NAMESPACES = ("--mount", "--pid", "--net", "--ipc", "--uts", "--cgroup")
_ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/home/owner",
    "HF_HUB_OFFLINE": "1",
    "XDG_RUNTIME_DIR": "/run",
    "XDG_CACHE_HOME": "/var/cache",
    # Before version 254, a user manager keeps state in its configuration directory.
    "XDG_CONFIG_HOME": "/var/lib",
    "XDG_STATE_HOME": "/var/lib",
    "SYSTEMD_UNIT_PATH": "/etc/systemd/system:/home/owner/.config/systemd/user",
    "SYSTEMD_GENERATOR_PATH": "/nonexistent",
    "SYSTEMD_ENVIRONMENT_GENERATOR_PATH": "/nonexistent",
}
# The manual's commands run unchanged: the user is already root, and there is only one service manager.
_PRELUDE = 'sudo() { "$@"; }; systemctl() { command systemctl --user "$@"; }; cd /opt/streamclust/checkout\n'


class SystemdHost:
    def __init__(self, init_pid):
        self._enter = ("nsenter", f"--target={init_pid}", *_NAMESPACES, "sh", "-ec")

    def get_command(self, script):
        """Return the arguments that run `script` on the host, in the checkout."""
        return ["env", "-i", *(f"{k}={v}" for k, v in _ENVIRONMENT.items()), *self._enter, _PRELUDE + script]

    def try_run(self, script):
        options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL, "timeout": TIMEOUT_SECONDS}
        return subprocess.run(self.get_command(script), **options)

    def run(self, script):
        """Run `script`, assert success, and return its output."""
        result = self.try_run(script)
        assert result.returncode == 0, f"{script}\n{result.stdout}{result.stderr}"
        return result.stdout.strip()

    def get_unit_property(self, property):
        return self.run(f"systemctl show streamclust --value --property {property}")


@contextmanager
def start_systemd_host(microphone=None):
    """Yield a `SystemdHost`. `microphone`, if given, is its default input device."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()] if sys.platform == "linux" else []
    groups = [
        mount_point for _, mount_point, kind, *_ in mounts if kind == "cgroup2" and os.access(mount_point, os.W_OK)
    ]
    tools = shutil.which("nsenter") and Path("/lib/systemd/systemd").exists()
    allowed = os.geteuid() == 0 and tools and subprocess.run(["unshare", *_NAMESPACES, "true"]).returncode == 0
    require(groups and allowed, "needs systemd, and root with the right to make namespaces and cgroups")
    group = Path(tempfile.mkdtemp(prefix="streamclust-test-", dir=groups[0]))
    group.chmod(0o755)
    python = Path(sys.executable).resolve()
    prefix = python.parents[1]
    with tempfile.TemporaryDirectory(prefix="machine-") as directory:
        if microphone:
            microphone.directory.chmod(0o755)
            Path(directory, "microphone").symlink_to(microphone.directory)
        script = [Path(__file__).with_suffix(".sh"), directory, prefix, python.relative_to(prefix)]
        unshare = ["unshare", *_NAMESPACES, "--fork", "--kill-child", "--mount-proc", "sh", *script]
        join = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', group]
        process = subprocess.Popen([*join, *unshare, sysconfig.get_path("purelib"), ROOT], env=_ENVIRONMENT, umask=0o22)
        try:
            init_pid = wait_until(lambda: _find_init_pid(process, group))
            host = SystemdHost(init_pid)
            wait_until(lambda: _find_init_pid(process, group) and Path(f"/proc/{init_pid}/root/home/owner").exists())
            wait_until(lambda: host.try_run("systemctl is-active default.target").returncode == 0)
            host.run("chmod 777 /run/systemd/notify")  # As the system manager's is, for units with `User=`.
            if microphone:
                host.run(f"echo '{format_alsa_device('default', 'unix:/run/microphone/socket')}' >/etc/asound.conf")
            yield host
        finally:
            process.kill()
            process.wait()
            wait_until(lambda: _remove_cgroup(group))


def _find_init_pid(process, group):
    """Return the outer PID of the process that has PID 1 in the namespace, or None."""
    assert process.poll() is None, "the host's init process exited"
    for pid in "".join(path.read_text() for path in group.rglob("cgroup.procs")).split():
        with suppress(OSError):
            if f"\nPPid:\t{process.pid}\n" in Path(f"/proc/{pid}/status").read_text():
                return pid
    return None


def _remove_cgroup(group):
    with suppress(OSError):
        for directory, _, _ in os.walk(group, topdown=False):
            Path(directory).rmdir()
    return not group.exists()
