"""The child process that runs PortAudio. `microphone.py` starts it with a socket as standard input and output.

PortAudio can't be recovered in place: with a frozen audio server it hangs even on exit, and it finds a new device only
when it is restarted, which stops every other one. A process for each microphone can simply be killed.

It reads one line of JSON, a request. It answers with one line of JSON, and then, when capturing, with records of
`HEADER`, the device's name and float32 samples. It exits when the parent closes the socket.
"""

import json
import os
import select
import socket
import struct
import sys
import threading
from contextlib import suppress
from typing import Any

from streamclust.audio.clock import read_clock
from streamclust.audio.live import alsa
from streamclust.audio.live.device_monitor import DeviceMonitor
from streamclust.audio.live.silence_detector import SilenceDetector

# The last sample's arrival time, whether audio was lost before the record, and the sizes of the name and the samples.
HEADER = struct.Struct("<d?II")
_BLOCKS_PER_SECOND = 10
# Waking up is most of the daemon's CPU time per block, so blocks are batched during silence.
_SILENT_BLOCKS_PER_RECORD = 6
_MAX_QUEUED_SECONDS = 5
_SEND_TIMEOUT_SECONDS = 0.005
# ALSA's plug-ins, such as PulseAudio's and PipeWire's, claim at least this many channels whatever is behind them.
_PLUG_IN_CHANNELS = 32
# PortAudio proposes the first wherever it can be had. The second is what audio servers run at, and divides into 16 kHz.
# A server is not asked for 16 kHz itself: PulseAudio's resampler would take 8 dB off at 7 kHz.
_PORTAUDIO_RATE, _PREFERRED_RATE = 44100, 48000


def _send_response(**fields: Any) -> None:
    print(json.dumps(fields), flush=True)


def _list_inputs(sounddevice: Any) -> list[dict[str, Any]]:
    devices = sounddevice.query_devices()
    numbers = alsa.get_stable_numbers([device["name"] for device in devices])
    return [d | {"number": number} for d, number in zip(devices, numbers, strict=True) if d["max_input_channels"]]


def _describe_device(sounddevice: Any, device: dict[str, Any]) -> dict[str, Any]:
    system = sounddevice.query_hostapis(device["hostapi"])["name"]
    channels, rate = device["max_input_channels"], round(device["default_samplerate"])
    if system == "ALSA" and "(hw:" not in device["name"] and channels >= _PLUG_IN_CHANNELS:
        channels = 2
    if rate == _PORTAUDIO_RATE:
        with suppress(sounddevice.PortAudioError):
            sounddevice.check_input_settings(device["index"], channels, "float32", samplerate=_PREFERRED_RATE)
            rate = _PREFERRED_RATE
    return {
        "number": device["number"],
        "name": device["name"],
        "system": system,
        "rate": rate,
        "channels": channels,
        "default": device["index"] == sounddevice.default.device[0],
    }


def _find_device(
    sounddevice: Any, inputs: list[dict[str, Any]], requested: str | None, known_name: str | None
) -> dict[str, Any]:
    """Return the `requested` device, and never a substitute. `known_name` is the name that its number first had."""
    if known_name:
        found = [device for device in inputs if device["name"] == known_name]
    elif requested and requested.isdecimal():
        found = [device for device in inputs if device["number"] == int(requested)]
    else:
        chosen = sounddevice.query_devices(requested, "input")
        # In place of `default`, PortAudio would take the first device, and sounddevice the one named `sysdefault`.
        if (name := requested or "default") == "default" and chosen["name"] != name and alsa.is_busy(name):
            raise ValueError("the default device is in use, or its audio server is not running")
        found = [device for device in inputs if device["index"] == chosen["index"]]
    if not found:
        raise ValueError(f"device {requested} is in use or does not exist")
    return found[0]


def _capture(sounddevice: Any, found: dict[str, Any], channel: int | None) -> None:
    device = _describe_device(sounddevice, found)
    device["channels"] = min(max(device["channels"], channel or 1), found["max_input_channels"])
    frames = device["rate"] // _BLOCKS_PER_SECOND
    stream = sounddevice.RawInputStream(device["rate"], frames, found["index"], device["channels"], "float32")
    stream.start()
    _send_response(devices=[device])
    monitor = DeviceMonitor(device["name"])
    # Sends are non-blocking, so a busy daemon does not stall the device. One thread does all, to minimise wakeups.
    parent = socket.socket(fileno=1)
    pending: list[bytes] = []
    unsent, lost = bytearray(), False
    detector, is_silent = SilenceDetector(device["rate"], frames, device["channels"]), False
    block_size = frames * device["channels"] * stream.samplesize
    with suppress(sounddevice.PortAudioError):
        while True:
            # Reading pairs does not delay a sound's first label, which needs the block after its first anyway.
            samples, overflowed = stream.read(frames * (2 if is_silent or detector.is_in_hangover else 1))
            if overflowed:
                # A record has no gap inside it, so the pending blocks count as lost too.
                pending.clear()
            pending.append(samples)
            lost = lost or overflowed
            silence_flags = [
                detector.update(memoryview(samples)[offset : offset + block_size])
                for offset in range(0, len(samples), block_size)
            ]
            is_silent, pending_size = all(silence_flags), sum(map(len, pending))
            if is_silent and pending_size < _SILENT_BLOCKS_PER_RECORD * block_size:
                continue
            name = monitor.name.encode(errors="replace")
            record = [HEADER.pack(read_clock(), lost, len(name), pending_size), name, *pending]
            lost = len(unsent) >= _MAX_QUEUED_SECONDS * _BLOCKS_PER_SECOND * block_size
            _send(parent, [] if lost else record, unsent)
            pending.clear()


def _send(parent: socket.socket, parts: list[bytes], unsent: bytearray) -> None:
    """Send `parts`, and queue in `unsent` what the socket does not accept within `_SEND_TIMEOUT_SECONDS`."""
    sent = 0
    if not unsent:
        with suppress(BlockingIOError):
            sent = parent.sendmsg(parts, (), socket.MSG_DONTWAIT)
    if sent < sum(map(len, parts)):
        unsent += b"".join(parts)[sent:]
    while unsent and select.select([], [parent], [], _SEND_TIMEOUT_SECONDS)[1]:
        with suppress(BlockingIOError):
            del unsent[: parent.send(unsent, socket.MSG_DONTWAIT)]


def _serve(request: dict[str, Any]) -> None:
    try:
        import sounddevice
    except OSError:
        _send_response(problem="library")
        return
    except Exception as error:  # PortAudio failed to start, and the failed import hides its exception class.
        _send_response(problem="open", detail=str(error))
        return
    inputs = _list_inputs(sounddevice)
    if not request["capture"]:
        _send_response(devices=[_describe_device(sounddevice, device) for device in inputs])
    elif not inputs:
        _send_response(problem="none")
    else:
        try:
            found = _find_device(sounddevice, inputs, request["device"], request["known_name"])
            _capture(sounddevice, found, request["channel"])
        except (sounddevice.PortAudioError, ValueError) as error:
            _send_response(problem="open", detail=" ".join(str(error).split()))


def _exit_with_parent() -> None:
    """Exit when the parent closes the socket. Unlike a blocking read, `select` does not wake for each record."""
    select.select([0], [], [])
    os._exit(0)


if __name__ == "__main__":
    try:
        request = json.loads(sys.stdin.readline())
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        _serve(request)
    finally:
        # An orderly exit would wait for the audio server.
        os._exit(0)
