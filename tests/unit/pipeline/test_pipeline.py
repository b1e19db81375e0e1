import re
from concurrent.futures import Executor, Future
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, strategies
from scipy.signal import resample_poly

from streamclust import Pipeline, StreamclustError
from streamclust.demo import CONDITIONS_REFERENCE
from streamclust.events import encode
from streamclust.formats.rttm import read_rttm
from streamclust.reports.timeline import Timeline, sum_durations
from tests.support.blocks import block_sizes, split_blocks
from tests.support.recordings import find_majority_label, read_demo_audio, read_demo_speech, read_demo_turns

VOICES = ("first", "second", "third")


def run_pipeline(*blocks, **options):
    pipeline = Pipeline(**options)
    return [event for block in blocks for event in pipeline.feed(block)] + pipeline.flush()


@cache
def get_reference_events():
    return run_pipeline(read_demo_audio())


def select_events(kind, events):
    return [event for event in events if event.type == kind]


def measure_agreement(spans, reference, shift=0.0):
    """Return the fraction of the time in `reference` to which `spans` give the same label."""
    pairs = ((s, r) for s in spans for r in reference if s.label == r.label)
    shared = sum(max(0, min(s.end - shift, r.end) - max(s.start - shift, r.start)) for s, r in pairs)
    return shared / sum(r.end - r.start for r in reference)


def assert_demo_labels(events, conditions=0.95, live=0.8):
    timeline, reference = Timeline(events), read_rttm(CONDITIONS_REFERENCE)["demo"]
    assert measure_agreement(timeline.conditions(), reference) > conditions
    assert measure_agreement(timeline.live_conditions(), reference) > conditions - 0.03
    ids = {voice: find_majority_label(timeline.speakers(), voice) for voice in VOICES}
    turns = [turn._replace(label=id) for voice, id in ids.items() for turn in read_demo_turns(voice)]
    assert len(set(ids.values())) == 3
    assert measure_agreement(timeline.speakers(), turns) > 0.9
    assert measure_agreement(timeline.live_speakers(), turns) > live


def test_demo_has_three_voices_music_and_noise():
    assert_demo_labels(get_reference_events())
    assert sorted(c.kind for c in select_events("clusters", get_reference_events())[-1].clusters) == [
        "music",
        "noise",
        *["voice"] * 3,
    ]


@given(block_sizes)
def test_block_sizes_change_no_bytes(sizes):
    assert encode(run_pipeline(*split_blocks(read_demo_audio(), sizes))) == encode(get_reference_events())


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x / 10,
        lambda x: np.clip(2 * x, -1, 1),
        lambda x: x + 0.2,
        lambda x: x + 0.002 * np.sin(np.arange(len(x)) * (2 * np.pi * 50 / 16000)),
        lambda x: np.where(np.arange(len(x)) % 16001 == 0, np.nan, x),
    ],
    ids=["quiet", "loud", "offset", "hum", "nan"],
)
def test_labels_are_robust_to_microphone_distortion(change):
    assert_demo_labels(run_pipeline(change(read_demo_audio())), conditions=0.9)


def test_labels_are_robust_at_44_khz():
    assert_demo_labels(run_pipeline(resample_poly(read_demo_audio(), 441, 160), sample_rate=44100))


def test_revisions_separate_voices_at_11_khz():
    assert_demo_labels(
        run_pipeline(resample_poly(read_demo_audio(), 441, 640), sample_rate=11025), conditions=0.9, live=0.5
    )


def test_speech_at_8_khz_is_telephone():
    heard = sum_durations(Timeline(run_pipeline(resample_poly(read_demo_audio(), 1, 2), sample_rate=8000)).conditions())
    assert heard["telephone"] > 30 and heard["music"] > 7 and heard["noise"] > 4


def test_repeated_clip_keeps_conditions_and_ids():
    clip = read_demo_audio()[: 538 * 1600]
    timeline = Timeline(run_pipeline(*[clip] * 40))
    first = Timeline(run_pipeline(clip))
    assert measure_agreement(timeline.conditions(), first.conditions(), shift=39 * 53.8) > 0.98
    assert measure_agreement(timeline.speakers(), first.speakers(), shift=39 * 53.8) > 0.95


@given(strategies.lists(strategies.tuples(*[strategies.integers(0, n) for n in (800_000, 150_000, 3)]), max_size=5))
def test_event_invariants_hold_across_gaps(stretches):
    pipeline, events, skipped = Pipeline(), [], 0.0
    for start, length, gap in stretches:
        events += pipeline.feed(read_demo_audio()[start : start + length])
        if gap:
            events += pipeline.skip((gap - 1) * 0.77)
            skipped += (gap - 1) * 0.77
    events += pipeline.flush()
    segments, speakers = select_events("segment", events), select_events("speaker", events)
    assert [event.index for event in events] == list(range(len(events)))
    assert [event.at for event in events] == sorted(event.at for event in events)
    assert all(getattr(event, "start", 0) <= event.at for event in events)
    assert [(s.id, s.seq) for s in segments] == [(n, n) for n in range(len(segments))]
    assert all(s.start < s.end <= s.start + 10.7 for s in segments)
    assert all(a.end <= b.start for a, b in pairwise(segments))
    assert sum(s.end - s.start for s in segments) == pytest.approx(pipeline.position - skipped, abs=0.01)
    assert all(s.speaker is None for s in segments if s.condition in ("silence", "music", "noise"))
    assert not speakers or not speakers[-1].speaking
    retired = set()
    for event in events:
        retired |= {merge.from_ for merge in getattr(event, "merged", ())}
        assert getattr(event, "speaker", None) not in retired


def test_known_voice_is_identified_at_once_and_new_voice_when_confirmed():
    new_delays, known_delays = [], []
    for voice in VOICES:
        id = find_majority_label(Timeline(get_reference_events()).speakers(), voice)
        told = [event.at for event in select_events("speaker", get_reference_events()) if event.speaker == id]
        first, *later = [min(at - turn.start for at in told if at > turn.start) for turn in read_demo_turns(voice)]
        new_delays.append(first)
        known_delays += later
    assert np.median(known_delays) <= 1 and max(known_delays) < 1.5
    assert max(new_delays) < 3


def test_speaker_change_without_pause():
    first, second = (read_demo_speech(voice)[8000:88000] for voice in ("first", "third"))
    spans = Timeline(run_pipeline(first, second)).speakers()
    assert len({span.label for span in spans}) == 2
    assert spans[-1].start == pytest.approx(5.0, abs=0.3)


def test_status_reports_level_and_clipping():
    wave = np.sin(np.arange(16000) * 0.3)
    statuses = select_events("status", run_pipeline(0.1 * wave + 0.5, np.clip(3 * wave, -1, 1), np.zeros(16000)))
    assert [(s.at, round(s.level), s.clipping) for s in statuses] == [(1, -23, False), (2, -1, True), (3, -120, False)]


def test_set_clock_shifts_event_times():
    noon, pipeline = datetime(2030, 1, 1, 12, tzinfo=UTC), Pipeline()
    pipeline.skip(100)
    pipeline.set_clock(noon)
    [segment] = select_events("segment", pipeline.feed(np.zeros(8000)) + pipeline.flush())
    assert (segment.start, segment.time) == (100, noon)
    assert pipeline.status().time == noon + timedelta(seconds=0.5)


class DeferredExecutor(Executor):
    """Finishes each job only when told to."""

    def __init__(self):
        self.jobs = []

    def submit(self, job, *arguments):
        self.jobs.append((future := Future(), partial(job, *arguments)))
        return future

    def finish(self):
        while self.jobs:
            future, job = self.jobs.pop()
            future.set_result(job())


@pytest.mark.parametrize("ticks", [1, 20])
def test_worker_changes_nothing_and_counts_late_results(ticks):
    worker, events = DeferredExecutor(), []
    pipeline = Pipeline(worker=worker)
    for tick, block in enumerate(split_blocks(read_demo_audio(), [1600])):
        events += pipeline.feed(block)
        if tick % ticks == 0:
            worker.finish()
    worker.finish()
    events += pipeline.flush()
    assert (encode(events) == encode(get_reference_events())) == (ticks == 1)
    assert (select_events("status", events)[-1].late > 0) == (ticks > 1)
    assert_demo_labels(events)


def test_saved_voices_keep_ids_in_next_pipeline():
    pipeline = Pipeline()
    before = Timeline(pipeline.feed(read_demo_audio()) + pipeline.flush()).speakers()
    voices = pipeline.heard_voices()
    assert pipeline.heard_voices() == []
    assert list(sum_durations(Timeline(run_pipeline(read_demo_speech("third"), voices=voices)).speakers())) == [
        find_majority_label(before, "third")
    ]


def test_voice_expires_after_one_week():
    pipeline, speech = Pipeline(), read_demo_speech("first")
    events = pipeline.feed(speech) + pipeline.skip(8 * 86400) + pipeline.feed(np.zeros(200_000)) + pipeline.feed(speech)
    spans = Timeline(events + pipeline.flush()).speakers()
    assert spans[0].label != spans[-1].label


def test_name_and_forget_mid_turn_revise_events():
    pipeline = Pipeline()
    events = pipeline.feed(read_demo_speech("first")) + pipeline.feed(read_demo_speech("first")[:48000])
    [voice] = pipeline.heard_voices()
    events += (news := pipeline.update_voices([replace(voice, name="Host")]))
    assert (news[-1].type, news[-1].speaker, news[-1].name) == ("speaker", voice.id, "Host")
    assert list(sum_durations(Timeline(events).speakers())) == ["Host"]
    events += pipeline.update_voices([], {voice.id: None})
    assert list(sum_durations(Timeline(events).speakers())) == ["unknown"]
    later = encode(pipeline.feed(read_demo_speech("first")) + pipeline.flush()).decode()
    assert "Host" not in later and f'"{voice.id}"' not in later


def test_feed_after_flush_raises():
    pipeline = Pipeline()
    assert [event.type for event in pipeline.flush()] == ["end"]
    with pytest.raises(StreamclustError, match="flushed"):
        pipeline.feed(np.zeros(10))


def test_partial_tick_counts_once():
    pipeline = Pipeline()
    pipeline.feed(np.zeros(2400))
    pipeline.skip(1)
    assert pipeline.position == pytest.approx(1.15)
    pipeline.feed(np.zeros(800))
    assert pipeline.flush()[-1].at == 1.2


def test_demo_publishes_three_ids():
    assert len(set(re.findall(rb"voice-\d+", encode(get_reference_events())))) == 3


def test_unmet_speaker_count_is_reported_beside_a_truncation():
    end = Pipeline(speakers=[2, 3]).flush("truncated", "the file ends early")[-1]
    assert end.detail.startswith("the file ends early; speakers=2 was requested")
