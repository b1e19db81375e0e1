"""Microphone capture, through sounddevice in a child process (`capture.py`)."""

import io
import socket
import subprocess
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import BinaryIO, Literal

import msgspec
import numpy as np

from streamclust.audio.dsp.convert import AudioConverter
from streamclust.audio.dsp.decimate import Decimator
from streamclust.audio.live.capture import HEADER
from streamclust.audio.live.ring_buffer import AudioBlock
from streamclust.core.errors import StreamclustError
from streamclust.core.units import SAMPLE_RATE, SAMPLES_PER_TICK

_OPEN_TIMEOUT_SECONDS = 10.0
_READ_TIMEOUT_SECONDS = 3.0
_BUFFER_BYTES = 1 << 16
_SOCKET_BYTES = 1 << 18  # Linux doubles it. A batch of silent blocks then fits in one send.
# The name of the device that each number first selected. Unplugging a device renumbers the rest.
_device_names: dict[str | None, str] = {}


class NoPortAudioError(StreamclustError):
    """The PortAudio library is not installed, so a retry cannot succeed."""

    def __init__(self) -> None:
        super().__init__(
            "microphones need the PortAudio library; install it (Debian and Ubuntu: sudo apt install libportaudio2, "
            "Fedora: sudo dnf install portaudio)"
        )


class NoMicrophoneError(StreamclustError):
    """The machine has no input device at all."""

    def __init__(self) -> None:
        super().__init__("no microphone was found; plug one in or start the audio server, or try `streamclust demo`")


class Device(msgspec.Struct):
    """An input device, with the rate and channels at which it is captured."""

    number: int
    name: str
    system: str
    rate: int
    channels: int
    default: bool


class _Response(msgspec.Struct):
    devices: list[Device] = []
    problem: Literal["library", "none", "open"] | None = None
    detail: str = ""


def list_devices() -> list[Device]:
    """Return the current input devices."""
    with _start_capture_process(capture=False) as (devices, _):
        if not devices:
            raise NoMicrophoneError
        return devices


def record_microphone(device: str | None = None, channel: int | None = None) -> Generator[AudioBlock, None, None]:
    """Yield a microphone's blocks until it fails, which raises `StreamclustError`. Close the generator to release it.

    `device` is part of a device's name, or its number; without it the system's default is used.
    """
    with _start_capture_process(capture=True, device=device, known_name=_device_names.get(device), channel=channel) as (
        (found,),
        records,
    ):
        if device and device.isdecimal():
            _device_names[device] = found.name
        factor, remainder = divmod(found.rate, SAMPLE_RATE)
        decimator = Decimator(factor) if factor > 1 and not remainder else None
        converter = AudioConverter(found.rate, channel=channel, target_rate=found.rate if decimator else SAMPLE_RATE)
        is_first_block = True
        while len(header := records.read(HEADER.size)) == HEADER.size:
            arrival_time, overflowed, name_size, size = HEADER.unpack(header)
            device_name = records.read(name_size).decode(errors="replace") or None
            if len(data := records.read(size)) < size:
                break
            frames = np.frombuffer(data, np.float32).reshape(-1, found.channels)
            # An audio server gives a mono microphone as two equal channels, which need no mixing.
            is_dual_mono = found.channels == 2 and channel is None and frames[:, 0].tobytes() == frames[:, 1].tobytes()
            if decimator:
                samples = decimator.feed(frames[:, 0] if is_dual_mono else converter.feed(frames))
            else:
                samples = converter.feed(frames[:, 0] if is_dual_mono else frames)
            if is_first_block:
                # Resampling buffers 1 ms, which without padding would make every tick wait for the next block.
                samples, is_first_block = np.pad(samples, (-len(samples) % SAMPLES_PER_TICK, 0), "symmetric"), False
            yield AudioBlock(samples, arrival_time, resumed=overflowed, overflowed=overflowed, device=device_name)
    raise StreamclustError("the microphone stopped: it was unplugged, or the audio server ended")


@contextmanager
def _start_capture_process(**request: object) -> Iterator[tuple[list[Device], BinaryIO]]:
    """Start a capture process, and yield its devices and its record stream. It is killed on exit."""
    parent_socket, child_socket = socket.socketpair()
    with child_socket:
        child_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        # Its own process group keeps Ctrl-C for the parent. ALSA fills standard error with harmless complaints.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "streamclust.audio.live.capture"],
            stdin=child_socket.fileno(),
            stdout=child_socket.fileno(),
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
    try:
        with parent_socket, io.BufferedReader(parent_socket.makefile("rb", 0), _BUFFER_BYTES) as records:
            parent_socket.settimeout(_OPEN_TIMEOUT_SECONDS)
            parent_socket.sendall(msgspec.json.encode(request) + b"\n")
            devices = _parse_devices(records.readline())
            parent_socket.settimeout(_READ_TIMEOUT_SECONDS)
            yield devices, records
    except TimeoutError:
        raise StreamclustError("the microphone or the audio server does not answer; restart it") from None
    except ConnectionError:
        raise StreamclustError("PortAudio crashed; check the ALSA configuration with `arecord -L`") from None
    finally:
        process.kill()
        process.wait()


def _parse_devices(line: bytes) -> list[Device]:
    if not line:
        raise ConnectionError
    response = msgspec.json.decode(line, type=_Response)
    if response.problem == "library":
        raise NoPortAudioError
    if response.problem == "none":
        raise NoMicrophoneError
    if response.problem:
        raise StreamclustError(f"cannot open the microphone: {response.detail}; `streamclust devices` lists them")
    return response.devices
