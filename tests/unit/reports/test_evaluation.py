from pathlib import Path

import pytest

from streamclust.core.errors import StreamclustError
from streamclust.formats.rttm import format_rttm
from streamclust.reports.evaluation import ErrorDurations, find_references, score_diarization, sum_errors
from streamclust.reports.timeline import Span

REFERENCE = [Span(0, 10, "Host"), Span(10, 20, "Guest")]


def test_error_components():
    hypothesis = [Span(1, 12, "voice-2"), Span(12, 23, "voice-1")]
    errors = score_diarization(REFERENCE, hypothesis, 30, collar=0, skip_overlap=False)
    assert errors.to_percentages() == {"error": 30, "missed": 5, "false_alarm": 15, "confusion": 10}
    assert score_diarization(REFERENCE, hypothesis, 30, collar=0.25, skip_overlap=False) == (19, 0.75, 2.75, 1.75)


def test_skip_overlap():
    reference, hypothesis = [*REFERENCE, Span(8, 10, "Guest")], REFERENCE
    assert [
        score_diarization(reference, hypothesis, 20, collar=0, skip_overlap=skip).missed for skip in (False, True)
    ] == [
        2,
        0,
    ]


def test_sum_is_weighted_by_speech():
    assert sum_errors([ErrorDurations(90, 0, 0, 0), ErrorDurations(10, 10, 0, 0)]).to_percentages()["error"] == 10
    assert ErrorDurations(0, 0, 1, 0).to_percentages()["error"] is None


def test_reference_in_milliseconds_is_rejected():
    with pytest.raises(StreamclustError, match="times are in seconds"):
        score_diarization([Span(1500, 3000, "Host")], [], 30, collar=0, skip_overlap=False)


def test_find_references(tmp_path):
    a, b, elsewhere = tmp_path / "a.wav", tmp_path / "b.wav", Path("a.wav")
    (tmp_path / "a.rttm").write_text(format_rttm("any name", REFERENCE))
    (tmp_path / "all.rttm").write_text(format_rttm("A", REFERENCE[:1]) + format_rttm("audio/b.wav", REFERENCE[1:]))
    assert find_references([a], None) == {a: REFERENCE}
    assert find_references([elsewhere], tmp_path) == {elsewhere: REFERENCE}
    assert find_references([b], tmp_path / "a.rttm") == {b: REFERENCE}
    assert find_references([a, b], tmp_path / "all.rttm") == {a: REFERENCE[:1], b: REFERENCE[1:]}
    with pytest.raises(StreamclustError, match="has no reference"):
        find_references([a, b], None)
    with pytest.raises(StreamclustError, match="no lines for a; it names any name"):
        find_references([a, b], tmp_path / "a.rttm")
    (tmp_path / "a.rttm").write_text(";; nothing yet\n")
    with pytest.raises(StreamclustError, match="no SPEAKER lines"):
        find_references([a], None)
