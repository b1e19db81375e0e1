"""Test support for subscribers: a private endpoint that publishes real events."""

import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from streamclust.api.replay import replay
from streamclust.audio.files import AnyPath
from streamclust.core.settings import Settings
from streamclust.core.voice import Voice
from streamclust.messaging.server.publisher import Publisher
from streamclust.models.loading import VoiceModel


@contextmanager
def replay_endpoint(
    path: AnyPath,
    *,
    subscribers: int = 1,
    timeout: float = 30.0,
    voices: Iterable[Voice] = (),
    voice_model: VoiceModel = "builtin",
    **options: Any,
) -> Iterator[str]:
    """Yield the address of a private endpoint that losslessly replays a recording or saved events.

    The replay starts once `subscribers` have subscribed, and waits for the slowest. If they don't come within
    `timeout` seconds, or the file turns out to be unreadable, that is raised at the end of the block. Leaving the
    block stops the replay. The user's settings and enrolled voices play no part. `options` are those of
    `streamclust.replay`, such as `stream` and `speed`.

        with replay_endpoint(streamclust.demo.CLIP) as endpoint:
            events = list(streamclust.subscribe(endpoint=endpoint))
    """
    events = replay(path, voices=voices, voice_model=voice_model, **options)
    # TMPDIR can be too long for a socket's path.
    with tempfile.TemporaryDirectory(prefix="streamclust-", dir="/tmp") as directory, ThreadPoolExecutor(1) as executor:
        publisher = Publisher(Settings(endpoint=f"ipc://{directory}/events", state_dir=Path(directory)), lossless=True)

        def publish_events() -> None:
            with publisher:
                publisher.wait_for_subscribers(subscribers, timeout)
                publisher.publish(events)

        future = executor.submit(publish_events)
        try:
            yield publisher.endpoint.events
        finally:
            events.stop()
            publisher.abort()
            future.result()
