"""The pipeline on audio, with stubs for the pretrained models."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamclust import Pipeline
from streamclust.core.jobs import Worker
from streamclust.events import encode
from streamclust.pipeline import pipeline as pipeline_module
from streamclust.reports.timeline import Timeline
from streamclust.speakers.clustering.snapshots import RECENT_SEGMENTS
from tests.support.blocks import block_sizes, split_blocks
from tests.support.recordings import read_demo_audio, read_demo_speech
from tests.support.stub_models import (
    ManualExecutor,
    PeriodicOverlapSegmentation,
    RandomEmbedder,
    RandomSegmentation,
    SpectrumEmbedder,
    create_models,
)


def label_blocks(blocks, embedder=None, segmentation=None, **options):
    pipeline = Pipeline(voice_model=create_models(embedder, segmentation), **options)
    return [event for block in blocks for event in pipeline.feed(block)] + pipeline.flush()


def select_events(events, type):
    return [event for event in events if event.type == type]


@settings(max_examples=10)
@given(block_sizes)
def test_block_size_changes_no_event(sizes):
    audio, stubs = read_demo_audio()[: 22 * 16000], (SpectrumEmbedder(), RandomSegmentation())
    assert encode(label_blocks(split_blocks(audio, sizes), *stubs)) == encode(label_blocks([audio], *stubs))


@pytest.mark.parametrize("seconds", [3, 8.5, 14.7, 21, 33])
@pytest.mark.parametrize("stubs", [(), (SpectrumEmbedder(), RandomSegmentation())], ids=["builtin", "stubs"])
def test_events_are_causal(seconds, stubs):
    audio = read_demo_audio()[: round((seconds + 8) * 16000)]
    changed = np.r_[audio[: round(seconds * 16000)], read_demo_speech("third")[: 8 * 16000]]
    first, second = ([e for e in label_blocks([each], *stubs) if e.at <= seconds] for each in (audio, changed))
    assert select_events(first, "speaker") and encode(first) == encode(second)


def test_thread_pool_changes_no_event():
    stubs = SpectrumEmbedder(), RandomSegmentation()
    with ThreadPoolExecutor(3) as pool:
        events = label_blocks([read_demo_audio()], *stubs, worker=Worker(pool))
    assert encode(events) == encode(label_blocks([read_demo_audio()], *stubs))


def test_embedder_skips_silence():
    label_blocks([np.random.default_rng(0).normal(0, 1e-3, 20 * 16000)], embedder := SpectrumEmbedder())
    assert embedder.seconds == 0
    label_blocks([read_demo_speech("first")], embedder)
    assert embedder.seconds > 0


def test_breath_publishes_no_silence():
    speech, room = read_demo_speech("first"), read_demo_audio()[:24000]

    def count_silences(pause_samples):
        events = label_blocks([speech[:48000], room[:pause_samples], speech[48000:96000]])
        return sum(event.label == "silence" and 1 < event.start < 5 for event in select_events(events, "condition"))

    assert (count_silences(4800), count_silences(24000)) == (0, 1)


def test_overlap_needs_second_speaker_and_speech():
    events = label_blocks([read_demo_audio()], segmentation=PeriodicOverlapSegmentation())
    segments = Timeline(events).segments
    assert any(segment.overlap for segment in segments)
    for segment in segments:
        assert all(segment.start <= each.start < each.end <= segment.end for each in segment.overlap)
        assert segment.speaker not in {each.speaker for each in segment.overlap}
    music = [segment for segment in segments if segment.end > 21 and segment.start < 26.5]
    assert {(segment.condition, segment.speaker, len(segment.overlap)) for segment in music} == {("music", None, 0)}


@pytest.mark.parametrize("sample_count", [1, 1600, 4000, 7000, 12000, 20000])
@pytest.mark.parametrize("stubs", [(), (SpectrumEmbedder(), PeriodicOverlapSegmentation())], ids=["builtin", "stubs"])
def test_little_speech_explains_unmet_count(sample_count, stubs):
    events = label_blocks([read_demo_speech("first")[8000 : 8000 + sample_count]], *stubs, speakers=3)
    assert sum(s.end - s.start for s in select_events(events, "segment")) == pytest.approx(
        sample_count / 16000, abs=0.01
    )
    assert (events[-1].reason, "speakers=3 was requested" in events[-1].detail) == ("finished", True)


def test_hanging_worker_falls_back_to_builtin():
    models = create_models(SpectrumEmbedder(), PeriodicOverlapSegmentation())
    pipeline = Pipeline(voice_model=models, worker=ManualExecutor())
    events = [event for block in split_blocks(read_demo_audio(), [16000]) for event in pipeline.feed(block)]
    assert any(segment.speaker for segment in select_events(events, "segment"))
    events += pipeline.skip(0) + pipeline.flush()
    assert select_events(events, "status")[-1].overloaded
    assert select_events(events, "segment")[-1].end == pytest.approx(pipeline.position)
    assert len({span.label for span in Timeline(events).speakers()} - {"unknown"}) > 1


def test_live_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(pipeline_module, "_LIVE_SEGMENTS", RECENT_SEGMENTS)
    executor = ManualExecutor()
    pipeline = Pipeline(worker=executor)

    def measure_bytes(repeat_count):
        for block in split_blocks(np.tile(read_demo_audio(), repeat_count), [5 * 16000]):
            pipeline.feed(block)
            executor.run_jobs()
        del block
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    measure_bytes(1)  # loads the kernels
    tracemalloc.start()
    try:
        full, later = measure_bytes(16), measure_bytes(16)
    finally:
        tracemalloc.stop()
    assert later - full < 0.25 * full


steps = st.tuples(st.integers(0, 800_000), st.integers(0, 200_000), st.sampled_from("--- gnjfiu"), st.integers(0, 9))


@given(
    st.lists(steps, max_size=12),
    st.sampled_from([None, SpectrumEmbedder(), RandomEmbedder()]),
    st.sampled_from([None, RandomSegmentation()]),
    st.sampled_from([None, 2]),
    st.sampled_from([None, 1, 3, 40]),
)
def test_invariants_hold_under_any_action(steps, embedder, segmentation, speakers, job_interval):
    """The worker's jobs finish after every `job_interval` blocks of 0.5 s. Without one they run inline."""
    executor = ManualExecutor() if job_interval else None
    pipeline = Pipeline(voice_model=create_models(embedder, segmentation), speakers=speakers, worker=executor)
    events, stored, enrolled, forgotten = [], {}, {}, {}
    for start, length, action, pick in steps:
        for index, block in enumerate(split_blocks(read_demo_audio()[start : start + length], [8000]), 1):
            events += pipeline.feed(block)
            if executor and index % job_interval == 0:
                executor.run_jobs()
        stored |= {voice.id: voice for voice in pipeline.heard_voices()}
        for merge in (merge for event in select_events(events, "revision") for merge in event.merged):
            stored.pop(merge.from_, None)
        voice, retired = [*stored.values()][pick % len(stored)] if stored else None, {}
        if action == "g":
            events += pipeline.skip(pick)
        elif voice and action in "ni":
            enrolled[voice.id] = replace(voice, name=f"Guest {pick}", ignored=action == "i")
        elif voice and action == "j" and (others := sorted(enrolled.keys() - {voice.id})):
            retired[voice.id] = others[0]
        elif voice and action == "f":
            retired[voice.id] = None
        elif action == "u" and enrolled:
            enrolled.popitem()
        for id in retired:
            stored.pop(id), enrolled.pop(id, None)
        if action != "-":
            events += pipeline.update_voices(enrolled.values(), retired)
        forgotten |= {id: len(events) for id, successor in retired.items() if successor is None}
    events += pipeline.flush()
    segments = select_events(events, "segment")
    assert [segment.id for segment in segments] == list(range(len(segments)))
    assert all(a.start < a.end <= b.start for a, b in pairwise(segments))
    assert [event.at for event in events] == sorted(event.at for event in events)
    assert not any(f'"{id}"' in encode(events[since:]).decode() for id, since in forgotten.items())
    merged = set()
    for event in events:
        merged |= {merge.from_ for merge in getattr(event, "merged", ())}
        assert getattr(event, "speaker", None) not in merged
    final = {id for segment in Timeline(events).segments for id in (segment.speaker, segment.unnamed)}
    assert not final & (merged | forgotten.keys())
