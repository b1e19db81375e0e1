"""Device numbers that stay the same while an ALSA device is busy. Only the capture process imports this.

PortAudio lists the sound cards' devices, then those of ALSA's configuration, but omits any that it cannot open at that
moment, and numbers the rest. Here such a device keeps its number.
"""

import ctypes
import errno
import os
import re
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_void_p
from functools import cache

_PLAYBACK, _CAPTURE = 0, 1
_NONBLOCK = 1
# What PortAudio never lists, and what it tries only as an output.
_UNLISTED_NAMES = {"hw", "plughw", "plug", "dsnoop", "tee", "file", "null", "shm", "cards", "rate_convert"}
_OUTPUT_ONLY_NAMES = re.compile(r"center_lfe|dmix|front|iec958|rear|side|surround(40|41|50|51|71)")
# These are configured on many machines that never run their servers.
_AUDIO_SERVERS = {"pulse", "pipewire", "jack"}


def get_stable_numbers(portaudio_names: list[str]) -> list[int]:
    """Return the stable number of each of `portaudio_names`, which are all devices in PortAudio's order."""
    indexes = {_to_alsa_name(name): index for index, name in enumerate(portaudio_names)}
    numbers, busy_count = list(range(len(portaudio_names))), 0
    next_index = 0
    for name in (*_list_card_devices(), *_list_configured_devices()):
        if name in indexes:
            next_index = indexes[name] + 1
        elif is_busy(name):
            busy_count += 1
            numbers[next_index:] = range(next_index + busy_count, len(portaudio_names) + busy_count)
    return numbers


def is_busy(name: str) -> bool:
    """Return whether a device that PortAudio omitted is or just was in use, or waits for its audio server."""
    if not (library := _load_library()):
        return False
    for direction in (_PLAYBACK,) if _OUTPUT_ONLY_NAMES.fullmatch(name) else (_CAPTURE, _PLAYBACK):
        device = c_void_p()
        result = -library.snd_pcm_open(byref(device), os.fsencode(name), direction, _NONBLOCK)
        if result == 0:
            library.snd_pcm_close(device)
        if result in (0, errno.EBUSY) or (result == errno.ECONNREFUSED and name not in _AUDIO_SERVERS):
            return True
    return False


def _to_alsa_name(portaudio_name: str) -> str:
    card = re.search(r"\((?:plug)?(hw:\d+,\d+)\)$", portaudio_name)
    return card[1] if card else portaudio_name


def _list_card_devices() -> list[str]:
    files = os.listdir("/dev/snd") if os.access("/dev/snd", os.R_OK) else []  # noqa: PTH208 (pathlib takes memory)
    numbers = {(int(match[1]), int(match[2])) for file in files if (match := re.match(r"pcmC(\d+)D(\d+)", file))}
    return [f"hw:{card},{device}" for card, device in sorted(numbers)]


def _list_configured_devices() -> Iterator[str]:
    library, devices, name = _load_library(), c_void_p(), c_char_p()
    if not library or library.snd_config_update() < 0:
        return
    if library.snd_config_search(c_void_p.in_dll(library, "snd_config"), b"pcm", byref(devices)) < 0:
        return
    # Opening a device may reload the configuration, so all the names are read first.
    names = []
    iterator, end = library.snd_config_iterator_first(devices), library.snd_config_iterator_end(devices)
    while iterator != end:
        library.snd_config_get_id(c_void_p(library.snd_config_iterator_entry(c_void_p(iterator))), byref(name))
        names.append(os.fsdecode(name.value or b""))
        iterator = library.snd_config_iterator_next(c_void_p(iterator))
    yield from (name for name in names if name not in _UNLISTED_NAMES)


@cache
def _load_library() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("libasound.so.2")
    except OSError:
        return None
    for step in ("first", "next", "end", "entry"):
        getattr(library, f"snd_config_iterator_{step}").restype = c_void_p
    return library
