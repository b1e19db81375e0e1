"""The name of the device that the capture process records from. Only that process imports this.

PortAudio knows only the ALSA name, such as `default`. Behind it, PulseAudio and PipeWire move a stream to another
device without notice when the one in use is unplugged.
"""

import os
import threading
from contextlib import suppress
from typing import Any


class DeviceMonitor:
    """`name` is the audio server's device for this process's open stream, else `portaudio_name`.

    It is empty until the server has answered. A separate thread queries it, since a frozen server blocks.
    """

    def __init__(self, portaudio_name: str) -> None:
        self._portaudio_name = portaudio_name
        self.name = portaudio_name if "(hw:" in portaudio_name else ""
        if not self.name:
            threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        # A machine with plain ALSA has no libpulse, or no server.
        with suppress(ImportError, OSError):
            import pulsectl

            with suppress(pulsectl.PulseError, pulsectl.PulseDisconnected):
                self._watch_server(pulsectl)
        self.name = self.name or self._portaudio_name

    def _watch_server(self, pulsectl: Any) -> None:
        changed = threading.Event()

        def on_event(_: object) -> None:
            changed.set()
            raise pulsectl.PulseLoopStop

        server = pulsectl.Pulse("streamclust", connect=False)
        server.connect(autospawn=False)
        server.event_callback_set(on_event)
        server.event_mask_set("source_output")
        while True:
            changed.clear()
            self.name = _query_device_name(server) or self.name or self._portaudio_name
            if not changed.is_set():
                server.event_listen()


def _query_device_name(server: Any) -> str | None:
    indexes = {
        output.source
        for output in server.source_output_list()
        if output.proplist.get("application.process.id") == str(os.getpid())
    }
    # Two microphones of one model have the same description.
    return next(
        (f"{source.description} ({source.name})" for source in server.source_list() if source.index in indexes), None
    )
