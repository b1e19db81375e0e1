"""A virtual microphone that real sounddevice can open: a private PulseAudio server behind an ALSA device."""

import ctypes.util
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tests.support.commands import wait_until
from tests.support.needs import require


class VirtualMicrophone:
    """Captures the samples passed to `play`. Its server can be killed, suspended and restarted."""

    def __init__(self, directory, rate, channels):
        self.directory = Path(directory)
        self.address = f"unix:{directory}/socket"
        self._format = f"rate={rate} channels={channels}"
        self._env = {
            "PATH": os.environ["PATH"],
            "HOME": str(directory),
            "XDG_RUNTIME_DIR": str(directory),
            "DBUS_SESSION_BUS_ADDRESS": "disabled:",
        }
        self._server = None
        self._players = []

    def start(self):
        (self.directory / "socket").unlink(missing_ok=True)
        modules = (
            # With rewinds, a recording starts late and has holes.
            f"module-null-sink sink_name=room {self._format} norewinds=1",
            f"module-native-protocol-unix socket={self.directory}/socket auth-anonymous=1",
        )
        options = ["-n", "--daemonize=no", "--exit-idle-time=-1", "--use-pid-file=no", "--disable-shm"]
        self._server = subprocess.Popen(
            ["pulseaudio", *options, *(f"--load={module}" for module in modules)],
            env=self._env,
            stderr=subprocess.DEVNULL,
        )
        info_command = ["pactl", f"--server={self.address}", "info"]
        wait_until(lambda: subprocess.run(info_command, env=self._env, capture_output=True).returncode == 0)

    def kill(self):
        for process in [*self._players, self._server]:
            if process:
                process.kill()
                process.wait()

    def run_pactl(self, *arguments):
        """Run `pactl` on this server."""
        subprocess.run(
            ["pactl", f"--server={self.address}", *arguments], env=self._env, check=True, capture_output=True
        )

    def suspend(self):
        self._server.send_signal(signal.SIGSTOP)

    def resume(self):
        self._server.send_signal(signal.SIGCONT)

    def play(self, samples):
        """Start playing 16 kHz mono floats, and return the player's process."""
        options = ["--raw", "--format=float32le", "--rate=16000", "--channels=1", "--latency-msec=100"]
        with tempfile.TemporaryFile() as audio:
            audio.write(np.asarray(samples, "<f4").tobytes())
            audio.seek(0)
            player = subprocess.Popen(
                ["paplay", f"--server={self.address}", "--device=room", *options],
                env=self._env,
                stdin=audio,
                stderr=subprocess.DEVNULL,
            )
        self._players.append(player)
        return player


def format_alsa_device(name, address):
    return f'pcm.!{name} {{ type pulse server "{address}" device "room.monitor" }}\n'


@contextmanager
def create_virtual_microphones(*names, rate=16000, channels=1, start=True):
    """Yield an environment whose only input devices are `names`, followed by each microphone.

    One must be named `default`, or Debian's PortAudio aborts.
    """
    installed = shutil.which("pulseaudio") and shutil.which("paplay") and ctypes.util.find_library("portaudio")
    plug_in = any(any(Path("/usr").glob(f"{lib}/alsa-lib/*pcm_pulse.so")) for lib in ("lib*", "lib/*"))
    require(installed and plug_in, "needs pulseaudio, pulseaudio-utils, libportaudio2 and libasound2-plugins")
    with tempfile.TemporaryDirectory(prefix="mic-") as directory:
        microphones = [VirtualMicrophone(tempfile.mkdtemp(dir=directory), rate, channels) for _ in names]
        devices = [
            format_alsa_device(name, microphone.address) for name, microphone in zip(names, microphones, strict=True)
        ]
        Path(directory, "alsa.conf").write_text("".join(devices))
        try:
            for microphone in microphones if start else ():
                microphone.start()
            env = {"ALSA_CONFIG_PATH": f"{directory}/alsa.conf", "PULSE_COOKIE": f"{directory}/cookie"}
            yield env | {"PULSE_SERVER": microphones[names.index("default")].address}, *microphones
        finally:
            for microphone in microphones:
                microphone.kill()
