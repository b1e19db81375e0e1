"""Assembles the daemon's components, runs them and shuts them down."""

import gc
import secrets
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial

from streamclust.audio.clock import read_clock, to_utc
from streamclust.core.errors import StreamclustError
from streamclust.core.settings import Settings
from streamclust.daemon import systemd
from streamclust.daemon.enrollment.server import EnrollmentServer
from streamclust.daemon.shutdown import ShutdownHandler
from streamclust.daemon.store_writer import StoreWriter
from streamclust.daemon.streams.labeller import Labeller, Observer
from streamclust.daemon.streams.reader import SourceReader
from streamclust.daemon.streams.stream import Stream
from streamclust.daemon.streams.worker import StreamExecutor, WorkerPool
from streamclust.daemon.warmup import load_and_warm_up
from streamclust.events import End
from streamclust.messaging.server.publisher import Publisher
from streamclust.pipeline import Pipeline
from streamclust.speakers.recognition.voice_index import VoiceIndex

_FIRST_ATTEMPT_TIMEOUT_SECONDS = 1.0
# Timeouts of the final write. After a signal, it must end within `SHUTDOWN_TIMEOUT_SECONDS`.
_FINAL_WRITE_SECONDS, _SHUTDOWN_WRITE_SECONDS = 10.0, 1.2
_JOIN_MARGIN_SECONDS = 1.0
# How long reclustering may hold the GIL while the labelling thread waits. Python's default is 5 ms.
_GIL_SWITCH_INTERVAL_SECONDS = 0.0002


def serve(
    settings: Settings,
    readers: Mapping[str, SourceReader],
    publisher: Publisher,
    *,
    stopping: ShutdownHandler,
    observe: Observer,
    announce: Callable[[], None],
) -> bool:
    """Label the streams of `readers` until they end or `stopping` returns True.

    Return False if the streams ended and one had failed, or if the final write failed. `observe` receives every event
    and must not block. `announce` registers the callback that reports a first compilation.
    """
    run = secrets.token_hex(6)
    _raise_if_only_source_failed(readers)
    if (loaded := load_and_warm_up(settings.labels, settings.voice_model, stopping, announce)) is None:
        publisher.publish(End(reason="stopped", stream=name, run=run, time=to_utc(read_clock())) for name in readers)
        return True
    labels, models = loaded
    writer = StoreWriter(settings, readers.keys(), run)
    writer.start()
    server = EnrollmentServer(
        {name: reader.source for name, reader in readers.items()}, lambda name: readers[name].ring.paused
    )
    pool = WorkerPool(len(readers), models.voices.embedder)
    discovered = (voice for name in readers for voice in writer.discovered.pop(name))
    index = VoiceIndex([*writer.enrolled, *discovered], models.voices)
    streams = {}
    for name, reader in readers.items():
        executor = StreamExecutor(pool)
        pipeline = Pipeline(
            stream=name,
            voices=index,
            labels=labels,
            start_time=to_utc(read_clock()),
            run=run,
            new_id=writer.allocate_id,
            worker=executor,
            voice_model=models,
        )
        streams[name] = Stream(name, pipeline, reader.ring, partial(server.broadcast, name), executor)
    labeller = Labeller(streams, publisher, writer, observe, index.add_voices)
    stopping.on_shutdown = writer.on_change = labeller.schedule

    # A full garbage collection would traverse numba's objects and delay an event by tens of milliseconds.
    gc.freeze()
    sys.setswitchinterval(_GIL_SWITCH_INTERVAL_SECONDS)
    with ExitStack() as server_context:
        open_count = writer.open_count
        server_context.enter_context(server.serve(settings.state_dir, run))

        def poll_shutdown() -> bool:
            """Return whether to stop. Also rebind the enrollment socket if the state directory was recreated."""
            nonlocal open_count
            if open_count != writer.open_count:
                open_count = writer.open_count
                server_context.close()
                server_context.enter_context(server.serve(settings.state_dir, run))
            return stopping()

        for name, reader in readers.items():
            streams[name].open(partial(labeller.schedule, name))
            reader.start()
        systemd.notify("READY=1", f"STATUS=Publishing on {publisher.endpoint.events}")
        labeller.run(poll_shutdown)
    systemd.notify("STOPPING=1")
    write_timeout = _SHUTDOWN_WRITE_SECONDS if stopping() else _FINAL_WRITE_SECONDS
    writer.finish(write_timeout)
    publisher.close()
    if not writer.join(write_timeout + _JOIN_MARGIN_SECONDS):
        with suppress(OSError):
            reason = writer.error_message or "the disk is too slow"
            print(f"streamclust: the last of what was heard was not stored: {reason}", file=sys.stderr, flush=True)
        return False
    return stopping() or all(stream.ended and stream.ended.reason != "failed" for stream in streams.values())


def _raise_if_only_source_failed(readers: Mapping[str, SourceReader]) -> None:
    """Raise before kernel compilation if the only source has failed permanently."""
    first, *others = readers.values()
    if not others and first.started and first.first_attempt_done.wait(_FIRST_ATTEMPT_TIMEOUT_SECONDS) and first.failure:
        raise StreamclustError(first.failure)
