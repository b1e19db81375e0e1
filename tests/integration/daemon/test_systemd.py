"""The shipped units under a real systemd, set up by the manual's own commands."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np

from tests.support.commands import start_process, wait_until
from tests.support.microphone import create_virtual_microphones
from tests.support.needs import ROOT, require_voice_model
from tests.support.recordings import read_demo_speech
from tests.support.systemd_host import start_systemd_host

STREAMCLUST = "/opt/streamclust/bin/streamclust"


def read_doc_commands(heading):
    """Return the commands of each example in the section `heading` of docs/service.md."""
    section = (ROOT / "docs" / "service.md").read_text().split(f"# {heading}\n")[1].split("\n## ")[0]
    return [re.findall(r"^\$ (.*)", block, re.MULTILINE) for block in section.split("```console")[1:]]


def wrap_as_user(name, command):
    return f"setpriv --reuid {name} --regid {name} --init-groups env -i PATH=$PATH {command}"


def test_user_unit_watchdog_and_microphone_wait():
    [[*setup, status]] = read_doc_commands("Running as a service")
    with start_systemd_host() as host:
        # The tests' own installation has its kernels compiled, but the machine hides some directories.
        local_command = Path(sys.executable).with_name("streamclust")
        installed = local_command if host.try_run(f"{local_command} --help").returncode == 0 else STREAMCLUST
        host.run(f"mkdir -p ~/.local/bin && ln -s {installed} ~/.local/bin/")
        host.run(
            "mkdir -p ~/.config/systemd/user/streamclust.service.d && cd ~/.config/systemd/user/*.d && "
            "printf '[Service]\\nWatchdogSec=3\\nRestartSec=0\\n' >sooner.conf"
        )
        host.run("\n".join(setup))
        assert host.run("systemd-analyze --user verify --recursive-errors=no streamclust.service 2>&1") == ""
        first = host.get_unit_property("MainPID")
        wait_until(lambda: "no microphone" in host.try_run(f"~/.local/bin/{status}").stdout)
        ping_times = {host.get_unit_property("WatchdogTimestampMonotonic")}
        wait_until(lambda: ping_times.add(host.get_unit_property("WatchdogTimestampMonotonic")) or len(ping_times) > 2)
        host.run(f"kill -STOP {first}")
        wait_until(
            lambda: (
                host.get_unit_property("MainPID") not in (first, "0")
                and host.get_unit_property("ActiveState") == "active"
            )
        )
        assert host.get_unit_property("NRestarts") == "1"
        host.run("systemctl stop streamclust")
        assert host.get_unit_property("Result") == "success"


def test_system_unit_documented_commands():
    [_, *setup], [status, enroll, voices, history], [join, subscribe] = read_doc_commands("The system unit")
    with create_virtual_microphones("default") as (_, microphone), start_systemd_host(microphone) as host:
        host.run("\n".join(setup))
        assert host.run("systemd-analyze --user verify --recursive-errors=no streamclust.service 2>&1") == ""
        assert host.run("find /var/cache/streamclust -name '*.nbi'")
        microphone.play(np.tile(read_demo_speech("first"), 20))
        wait_until(lambda: host.try_run(status).returncode == 0)
        with start_process(command=host.get_command(enroll)) as enrolling:
            host.run("useradd member; useradd outsider; " + join.replace("USER", "member"))
            assert json.loads(host.run(wrap_as_user("member", subscribe) + " | head -1"))["stream"] == "main"
            assert "no permission" in host.try_run(wrap_as_user("outsider", subscribe)).stderr
            for private in ("/var/lib/streamclust", "/etc/streamclust/config.toml"):
                assert host.try_run(wrap_as_user("member", f"test -r {private}")).returncode == 1
            output, log = enrolling.communicate()
        assert "Enrolled Host" in output, log
        assert "stream main of the running daemon" in log
        assert "Host" in host.run(voices)
        assert "speech" in host.run(history)
        refused = host.try_run(wrap_as_user("member", f"{STREAMCLUST} pause --state-dir /var/lib/streamclust"))
        assert refused.returncode > 0
        assert host.try_run("test -e /var/lib/streamclust/pauses.json").returncode == 1
        assert host.run("streamclust-admin pause") == "main: paused"
        assert host.run(status).startswith("paused")
        host.run("systemctl stop streamclust")
        assert host.get_unit_property("Result") == "success"
        # The administrator's own data directory must not matter.
        model = "/var/lib/streamclust/campplus.onnx"
        host.run(f"touch {model}")
        for command in ("streamclust-admin", f"env {host.get_unit_property('Environment')} {STREAMCLUST}"):
            assert model in host.run(f"XDG_DATA_HOME=/home/owner {command} models list --json")
        # Here and not in a test of its own, which would compile the kernels again.
        if os.environ.get("TEST_VOICE_MODEL"):
            check_units_use_pretrained_model(host, microphone)


def check_units_use_pretrained_model(host, microphone):
    [[*user_setup, _]] = read_doc_commands("Running as a service")
    shutil.copy(require_voice_model(), microphone.directory / "campplus.onnx")
    copy = "install -D -m 644 /run/microphone/campplus.onnx"
    host.run(f"{copy} /var/lib/streamclust/campplus.onnx; systemctl start streamclust")
    wait_until(lambda: host.try_run("streamclust-admin status").stdout.startswith("paused"))
    host.run("streamclust-admin resume")
    microphone.play(np.tile(read_demo_speech("first"), 20))
    assert json.loads(host.run("streamclust-admin subscribe segment | grep -m1 voice-"))["speaker"]
    wait_until(lambda: "pretrained" in host.try_run("streamclust-admin status").stdout)

    host.run("systemctl disable --now streamclust; rm -r /etc/systemd/system/streamclust.service /var/lib/streamclust")
    host.run(
        f"{copy} ~/.local/share/streamclust/campplus.onnx; mkdir ~/.local/bin; ln -s {STREAMCLUST} ~/.local/bin/; "
        "systemctl set-environment NUMBA_CACHE_DIR=/var/cache/streamclust\n" + "\n".join(user_setup)
    )
    wait_until(lambda: "pretrained" in host.try_run(f"{STREAMCLUST} status").stdout)


def test_start_without_writable_home():
    with start_systemd_host() as host:
        host.run("mount -t tmpfs -o mode=1777 empty /tmp")
        command = f"setpriv --reuid 54321 --regid 54321 --clear-groups env -i HF_HUB_OFFLINE=1 {STREAMCLUST} run -"
        result = host.try_run(f"{command} <streamclust/demo/demo.opus")
    assert "speech" in result.stdout, result.stderr
    first, last = result.stderr.splitlines()
    assert "nothing is being stored" in first
    assert "STREAMCLUST_STATE_DIR" in first
    assert "was not stored" in last
    assert result.returncode == 1
