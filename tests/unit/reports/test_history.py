import random
import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from streamclust.reports.history import HistorySelection, get_day_bounds, get_hour_bounds
from streamclust.storage.store import Store
from tests.support.events import EventFactory
from tests.support.voices import add_voice

pytestmark = pytest.mark.usefixtures("long_retention")

NOON = datetime(2026, 3, 28, 12, tzinfo=UTC)


@pytest.fixture
def store():
    with Store(writable=True) as store:
        yield store


@pytest.fixture
def central_european_time(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def record(store, stream, parts, start=0.0):
    """Store `(seconds, condition, speaker)` one after another. Without a condition, it is an outage."""
    script, segments = EventFactory(stream), []
    for seconds, condition, speaker in parts:
        if condition:
            segments.append(script.create_segment(start, start + seconds, speaker, condition=condition))
            segments[-1].time, segments[-1].labels = NOON + timedelta(seconds=start), {"n": str(len(segments) // 3)}
        start += seconds
    store.history.record(segments)


def test_span_continues_until_outage(store):
    silence = [(10, "silence", None)]
    record(store, "hall", [*silence * 4, (3, "speech", "voice-1"), *silence * 2, (5, None, None), *silence * 2])
    record(store, "yard", [(4, "speech", f"voice-{n % 2 + 1}") for n in range(9)], start=1)

    def get_long_spans(**options):
        return [
            (s.stream, s.seconds, s.speaker)
            for s in HistorySelection(store.history, longer_than=30, **options).iter_spans()
        ]

    assert get_long_spans() == get_long_spans(conditions=("silence",)) == [("hall", 40, None)]
    assert get_long_spans(conditions=("speech", "silence")) == [("hall", 40, None), ("yard", 36, None)]
    assert get_long_spans(conditions=("speech",), speaker="voice-1") == []
    totals = HistorySelection(store.history, conditions=("speech",), longer_than=30).compute_totals()
    expected = [("voice-1", 20), ("voice-2", 16), ("speech", 36), ("n=1", 12), ("n=2", 12), ("n=0", 8), ("n=3", 4)]
    assert [(total.label, total.seconds) for total in totals] == expected


def test_periods_follow_local_time_across_dst(store, central_european_time):
    record(store, "hall", [(2700, "silence", None), (600, "speech", "voice-1"), (300, "speech", None)] * 40)
    totals = HistorySelection(store.history, conditions=("silence",)).iter_period_totals(get_day_bounds)
    assert [(t.start.isoformat(), t.seconds / 2700, t.share) for t in totals if t.kind != "label"] == [
        ("2026-03-28T00:00:00+01:00", 11, 0.75),
        ("2026-03-29T00:00:00+01:00", 23, 0.75),
        ("2026-03-30T00:00:00+02:00", 6, 0.75),
    ]
    hours = [
        total
        for total in HistorySelection(store.history, speaker="voice-1").iter_period_totals(get_hour_bounds)
        if total.kind == "speaker"
    ]
    assert [(total.seconds, total.share) for total in hours] == [(600, 0.6667)] * 40


@pytest.mark.parametrize("seed", range(12))
def test_totals_equal_segment_sums(store, seed):
    rng = random.Random(seed)
    add_voice(store, "Host")
    kinds = [("silence", None), ("music", None), ("speech", None), ("speech", "voice-1"), ("telephone", "voice-2")]
    for stream in ("hall", "yard"):
        record(store, stream, [(rng.randint(1, 400), *rng.choice([*kinds, (None, None)])) for _ in range(150)])
    since = rng.choice([None, NOON + timedelta(seconds=rng.uniform(0, 9000))])
    until = rng.choice([None, (since or NOON) + timedelta(seconds=rng.choice([500, 20000]))])
    filters = [(None, ()), ("voice-1", ()), ("unknown", ()), (None, ("music", "speech"))]
    selection = HistorySelection(
        store.history, since, until, rng.choice([None, "hall"]), *filters[seed % 4], (None, None, 300)[seed % 3]
    )
    expected, by_hour = Counter(), Counter()
    for entry in selection.iter_segments():
        expected[entry.condition] += entry.seconds
        expected[f"n={entry.labels['n']}"] += entry.seconds
        if entry.condition in ("speech", "telephone"):
            expected[entry.name or entry.speaker or "unknown"] += entry.seconds
    for total in selection.iter_period_totals(get_hour_bounds):
        assert total.seconds <= 2 * 3600 and 0 < total.share <= 1
        by_hour[total.label] += total.seconds
    assert {total.label: total.seconds for total in selection.compute_totals()} == pytest.approx(expected, abs=0.01)
    assert by_hour == pytest.approx(expected, abs=0.01)
    spans = list(selection.iter_spans())
    assert [span.start for span in spans] == sorted(span.start for span in spans)
    assert sum(s.seconds for s in spans) == pytest.approx(sum(entry.seconds for entry in selection.iter_segments()))
