"""Simultaneous speakers in every output, from constructed events."""

import csv
import io
import sys
from itertools import count

import pytest

from streamclust.events import Merge, Overlap, RevisedSegment, Revision, Speaker, decode, encode
from streamclust.formats.rows import build_rows, format_audacity, iter_csv_rows
from streamclust.formats.transcripts.attribution import attribute_speakers
from streamclust.formats.transcripts.lines import Line, Word
from streamclust.integrations.mqtt.turns import TurnTracker
from streamclust.reports import recent
from streamclust.reports.evaluation import score_diarization
from streamclust.reports.timeline import Span, Timeline, sum_durations
from tests.support.commands import run_cli
from tests.support.events import EventFactory

TURNS = [(0, 5, "Host"), (1, 1.5, "voice-2"), (3, 8, "voice-2"), (7, 7.5, "unknown")]


def make_conversation():
    """Return events in which voice-2 interjects, and then starts a turn before Host's ends."""
    script = EventFactory()
    return [
        script.create_segment(0, 2, "voice-1", "Host", overlap=[Overlap(1, 1.5, "voice-2", None)]),
        script.create_segment(2, 4, "voice-1", "Host", overlap=[Overlap(3, 4, "voice-2", None)]),
        script.create_segment(4, 8, "voice-2", overlap=[Overlap(4, 5, "voice-1", "Host"), Overlap(7, 7.5, None, None)]),
    ]


def test_turns_continue_through_overlap():
    timeline = Timeline(make_conversation())
    assert timeline.speakers() == TURNS
    assert sum_durations(timeline.speakers()) == {"voice-2": 5.5, "Host": 5, "unknown": 0.5}
    assert timeline.conditions() == [(0, 8, "speech")]


def test_events_without_overlap_field_decode():
    assert decode(encode(EventFactory().create_segment()).replace(b',"overlap":[]', b"")).overlap == []


def test_revision_replaces_overlap_list():
    segments = [
        RevisedSegment(0, "voice-1", "Host"),
        RevisedSegment(2, "voice-2", None, overlap=[Overlap(6, 7, "voice-4", None)]),
    ]
    timeline = Timeline(make_conversation())
    timeline.add(Revision(stream="main", run="test", merged=[], segments=segments))
    assert timeline.speakers() == [(0, 4, "Host"), (3, 8, "voice-2"), (6, 7, "voice-4")]
    timeline.add(Revision(stream="main", run="test", merged=[Merge("voice-4", "voice-5", "Guest")], segments=[]))
    assert timeline.segments[2].overlap == [Overlap(6, 7, "voice-5", "Guest")]
    assert segments[1].overlap == [Overlap(6, 7, "voice-4", None)]


def test_merge_into_main_speaker_removes_overlap_entry():
    revision = Revision(stream="main", run="test", merged=[Merge("voice-2", "voice-1", "Host")], segments=[])
    timeline = Timeline([*make_conversation(), revision])
    assert [segment.overlap for segment in timeline.segments] == [[], [], [Overlap(7, 7.5, None, None)]]
    assert timeline.speakers() == [(0, 8, "Host"), (7, 7.5, "unknown")]


def test_renumber_includes_speakers_heard_only_in_overlap():
    script = EventFactory()
    overlap = [Overlap(1, 2, "voice-9", None), Overlap(2, 3, "voice-1", "Host")]
    timeline = Timeline(
        [script.create_segment(0, 4, "voice-7", overlap=overlap), script.create_segment(4, 5, "voice-2")]
    )
    timeline.renumber()
    assert [span.label for span in timeline.speakers()] == ["voice-2", "voice-3", "Host", "voice-4"]
    assert overlap[0].speaker == "voice-9"


def test_overlap_removes_missed_speech():
    reference = [Span(0, 5, "A"), Span(1, 1.5, "B"), Span(3, 8, "B"), Span(7, 7.5, "C")]
    errors = score_diarization(reference, Timeline(make_conversation()).speakers(), 8, collar=0, skip_overlap=False)
    assert errors == (11, 0, 0, 0)


@pytest.mark.parametrize("has_word_times", [False, True])
def test_interjection_goes_to_overlapping_speaker(has_word_times):
    intervals = [(0, 2.9), (0.95, 1.55), (3.1, 7.9), (7, 7.5)]
    lines = [Line(start, end, "Yes.", (Word(0, start, end),) * has_word_times) for start, end in intervals]
    attributed = attribute_speakers(lines, Timeline(make_conversation()).speakers())
    assert [line.speaker for line in attributed] == ["Host", "voice-2", "voice-2", "unknown"]


def test_audacity_labels_mark_overlap():
    assert [line.split("\t")[2] for line in format_audacity(Timeline(make_conversation())).splitlines()] == [
        "Host",
        "voice-2 (overlap)",
        "voice-2 (overlap)",
        "voice-2",
        "Host (overlap)",
        "unknown (overlap)",
    ]


def test_replay_writes_overlap_and_provisional_speech(tmp_path):
    provisional = Speaker(
        stream="main", run="test", start=0, at=0.3, speaking=True, speaker=None, name=None, confidence=0
    )
    (tmp_path / "talk.jsonl").write_bytes(b"\n".join(map(encode, [provisional, *make_conversation()])))
    table = run_cli("replay", "talk.jsonl", "--out", "out", cwd=tmp_path).stdout.splitlines()
    assert [line.split()[3:] for line in table[1:4]] == [
        ["speaker", "overlap"],
        ["Host", "voice-2"],
        ["voice-2", "Host,", "unknown"],
    ]
    final, live = (
        [line.split() for line in (tmp_path / f"out/talk{suffix}").read_text().splitlines()]
        for suffix in (".rttm", ".live.rttm")
    )
    assert [(float(f[3]), float(f[3]) + float(f[4]), f[7]) for f in final] == TURNS
    assert [(f[3], f[4], f[7]) for f in live] == [("0.000", "8.000", "unknown")]
    records = csv.DictReader(io.StringIO(run_cli("replay", "talk.jsonl", "--format", "csv", cwd=tmp_path).stdout))
    assert [record["overlap"] for record in records][1:] == [
        "voice-2=3.000-4.000",
        "Host=4.000-5.000; unknown=7.000-7.500",
    ]


def count_executed_lines(segment_count):
    """Return how many Python lines the consumers run for one long turn whose every segment is revised at the end."""
    script, events, revised = EventFactory(), [], []
    for index in range(segment_count):
        start = 2.0 * index
        overlap = [Overlap(start + 0.5, start + 1, "voice-2", None)]
        events += [
            script.create_speaker(None, start=start),
            script.create_segment(start, start + 2, "voice-1", overlap=overlap),
        ]
        revised.append(RevisedSegment(index, "voice-3", None, overlap=overlap))
    events += [
        script.assign_sequence(Revision(merged=[], segments=revised[i : i + 50])) for i in range(0, segment_count, 50)
    ]
    lines = [Line(2.0 * index, 2.0 * index + 2, "Text.") for index in range(segment_count)]
    counter, previous_tracer = count(), sys.gettrace()

    def trace_line(*_):
        next(counter)
        return trace_line

    sys.settrace(trace_line)
    try:
        timeline, view, turns = Timeline(events), recent.RecentActivity(), TurnTracker()
        for event in events:
            view.add(event)
            turns.add(event)
        timeline.renumber()
        build_rows(timeline), list(iter_csv_rows(timeline)), format_audacity(timeline), timeline.live_speakers()
        attribute_speakers(lines, timeline.speakers())
    finally:
        sys.settrace(previous_tracer)
    return next(counter)


def test_consumers_scale_linearly(monkeypatch):
    monkeypatch.setattr(recent, "MAX_SEGMENTS", 100)
    assert count_executed_lines(2000) < 4.2 * count_executed_lines(500)
