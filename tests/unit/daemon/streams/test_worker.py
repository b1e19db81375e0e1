"""Real streams, pipelines and worker threads, with a stub embedder that can block."""

import threading
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest

from streamclust.audio.clock import read_clock
from streamclust.audio.live.ring_buffer import AudioBlock, Interruption, RingBuffer
from streamclust.core.settings import load_settings
from streamclust.daemon.health import OVERLOADED, evaluate_health
from streamclust.daemon.store_writer import StoreWriter
from streamclust.daemon.streams import pacing
from streamclust.daemon.streams.labeller import Labeller
from streamclust.daemon.streams.stream import Stream
from streamclust.daemon.streams.worker import JobQueue, StreamExecutor, WorkerPool
from streamclust.messaging.server.publisher import Publisher
from streamclust.models.loading import load_models
from streamclust.pipeline import Pipeline, warm_up
from streamclust.speakers.embedding import normalize
from tests.support.commands import wait_until
from tests.support.daemon import assert_well_formed, slice_demo
from tests.support.stub_models import create_models


class BlockingEmbedder:
    """Returns a coarse log spectrum as the embedding, after `unblocked` is set."""

    def __init__(self):
        self.unblocked, self.calls = threading.Event(), 0

    def embed(self, samples):
        self.calls += 1
        self.unblocked.wait()
        bands = np.log(np.abs(np.fft.rfft(samples, 2 * 192 * 100)[1:]).reshape(192, -1).mean(axis=1) + 1e-6)
        return normalize((bands - bands.mean()).astype(np.float32))


@pytest.fixture
def models():
    warm_up()
    yield create_models(embedder := BlockingEmbedder())
    embedder.unblocked.set()


@contextmanager
def run_labeller(models, *names):
    """Run a labeller thread, and yield the ring buffers, the event list and the worker pool."""
    worker, rings, events, streams = WorkerPool(len(names), models.voices.embedder), {}, [], {}
    for name in names:
        rings[name], executor = RingBuffer(), StreamExecutor(worker)
        pipeline = Pipeline(stream=name, worker=executor, voice_model=models)
        streams[name] = Stream(name, pipeline, rings[name], lambda samples: None, executor)
    settings, stop = load_settings(), threading.Event()
    with Publisher(settings) as publisher:
        labeller = Labeller(streams, publisher, StoreWriter(settings, names), events.extend)
        for name, stream in streams.items():
            stream.open(partial(labeller.schedule, name))
        thread = threading.Thread(target=labeller.run, args=(stop.is_set,), daemon=True)
        thread.start()
        try:
            yield rings, events, worker
        finally:
            stop.set()
            labeller.schedule()
            thread.join(60)
    for name in names:
        assert_well_formed(events, name)


def filter_events(events, kind, stream):
    return [event for event in events[:] if (event.type, event.stream) == (kind, stream)]


def get_labels(events):
    selected = [event for event in events if event.type in ("speaker", "segment")]
    return [(event.at, event.start, event.speaker, event.confidence) for event in selected]


def test_concurrent_fast_streams_match_replay(models, monkeypatch):
    monkeypatch.setattr(pacing, "_MAX_SLACK_SECONDS", 60)  # For a busy machine.
    models.voices.embedder.unblocked.set()
    audio = {"a": slice_demo((0, 20)), "b": slice_demo((8, 20), (0, 8))}
    with run_labeller(models, *audio) as (rings, events, _):
        for name, samples in audio.items():
            rings[name].put(AudioBlock(samples, read_clock()))
        wait_until(lambda: all(any(e.at >= 20 for e in filter_events(events, "status", name)) for name in audio))
    assert models.voices.embedder.calls > 10
    for name, samples in audio.items():
        replayed = get_labels(Pipeline(voice_model=models).feed(samples))
        assert get_labels(e for e in events if e.stream == name)[: len(replayed)] == replayed
    assert not any(event.overloaded or event.late or event.dropped for event in events if event.type == "status")


def test_blocked_embedder_reports_overload_without_blocking(models):
    with run_labeller(models, "talk", "other") as (rings, events, worker):
        for block in np.split(slice_demo((1.5, 7.5)), 60):
            for ring in rings.values():
                ring.put(AudioBlock(block, read_clock()))
            threading.Event().wait(0.1)  # The pace of a microphone.
        wait_until(lambda: any(event.overloaded for event in filter_events(events, "status", "talk")))
        slow = next(event for event in filter_events(events, "status", "talk") if event.overloaded)
        assert slow.voice_model == "builtin"
        assert evaluate_health("", [slow], live=False).streams["talk"].problems == [OVERLOADED]
        assert any(event.speaker for event in filter_events(events, "speaker", "talk"))

        rings["talk"].put(Interruption("lost", "unplugged"))
        rings["other"].put(Interruption("finished"))
        wait_until(
            lambda: (
                filter_events(events, "end", "other")
                and filter_events(events, "status", "talk")[-1].detail == "unplugged"
            )
        )
        rings["talk"].put(AudioBlock(slice_demo((8.2, 9.2)), read_clock(), resumed=True))
        wait_until(lambda: filter_events(events, "status", "talk")[-1].source == "ok")
    assert models.voices.embedder.calls == 1
    assert len(worker.embeddings) <= 8
    assert filter_events(events, "segment", "other")[-1].end == pytest.approx(
        filter_events(events, "end", "other")[0].at
    )


def test_lost_source_does_not_wait_for_reclustering(monkeypatch):
    monkeypatch.setattr(pacing, "_MAX_SLACK_SECONDS", -60)  # So that no audio is held back.
    warm_up()
    unblocked = threading.Event()
    with run_labeller(load_models(), "main") as (rings, events, worker):
        worker.reclusterings.put(unblocked.wait)
        rings["main"].put(AudioBlock(slice_demo((1.5, 7.5), (8.2, 9.2)), read_clock()))
        rings["main"].put(Interruption("lost", "unplugged"))
        wait_until(lambda: any(event.detail == "unplugged" for event in filter_events(events, "status", "main")))
        assert (len(worker.reclusterings), filter_events(events, "clusters", "main")) == (1, [])
        unblocked.set()
    assert filter_events(events, "clusters", "main")


def test_job_queue_cancels_oldest_and_propagates_errors():
    queue, unblocked = JobQueue("test", limit=3), threading.Event()
    first = queue.put(unblocked.wait)
    wait_until(first.running)
    futures = [queue.put(partial(divmod, 6, number)) for number in range(100, -1, -1)]
    assert len(queue) == 3
    unblocked.set()
    assert [future.result() for future in futures[-3:-1]] == [(3, 0), (6, 0)]
    assert isinstance(futures[-1].exception(), ZeroDivisionError)
    assert all(future.cancelled() for future in futures[:-3])
