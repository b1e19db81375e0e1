import time
from datetime import UTC, datetime

import pytest

from streamclust.core.errors import StreamclustError
from streamclust.reports.time_ranges import parse_datetime, parse_duration, parse_time_range

# A Tuesday, 12:00 local time, two days after the clocks went forward.
NOW = datetime(2026, 3, 31, 10, tzinfo=UTC)


@pytest.fixture(autouse=True)
def central_european_time(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        (["90m", "1.5h", "1h30m", "1 hour 30 minutes ago", "-90 min", "10:30", "10:30 AM"], "2026-03-31T10:30+02:00"),
        (["today", "Tuesday", "tue", "12am", "2026-03-31"], "2026-03-31T00:00+02:00"),
        (["yesterday 14:00", "Monday at 2pm", "14:00", "2 PM", "2026-03-30T14:00", "22h"], "2026-03-30T14:00+02:00"),
        (["2026-03-30T12:00Z", "2026-03-30 12:00:00 UTC", "2026-03-30 13:00:00.000+01:00"], "2026-03-30T12:00Z"),
        (["2026-3-14", "2026/03/14", "20260314", "14.03.2026", "14/03/2026", "3/14/2026"], "2026-03-14T00:00+01:00"),
        (["14 March 2026", "Mar 14, 2026", "march 14th", "14 mar", "14-Mar-2026"], "2026-03-14T00:00+01:00"),
        (["dec 24 18:00:05"], "2025-12-24T18:00:05+01:00"),
    ],
)
def test_time_formats(spellings, expected):
    for spelling in spellings:
        assert parse_time_range(spelling, None, NOW) == (datetime.fromisoformat(expected), None), spelling


@pytest.mark.parametrize(
    ("since", "until", "hours"),
    [("yesterday", "yesterday", 24), ("sunday", "2026-03-29", 23), ("yesterday 9:00", "17:00", 8), ("22:00", "6am", 8)],
)
def test_range_end(since, until, hours):
    start, end = parse_time_range(since, until, NOW)
    assert (end - start).total_seconds() == hours * 3600


@pytest.mark.parametrize(
    ("since", "until", "message"),
    [
        ("01/02/2026", None, "could be 2026-01-02 or 2026-02-01"),
        ("today", "yesterday 9:00", "not later than"),
        *(
            (text, None, "cannot parse")
            for text in ("", "5", "soon", "25:00", "2026-02-30", "3 months", "9" * 30 + "d")
        ),
    ],
)
def test_ambiguous_or_invalid_time_is_rejected(since, until, message):
    with pytest.raises(StreamclustError, match=message):
        parse_time_range(since, until, NOW)


@pytest.mark.parametrize("text", ["2026-10-25 02:30", "2026-03-29T02:30"])
def test_dst_ambiguous_time_requires_zone(text):
    with pytest.raises(StreamclustError, match="clocks changed"):
        parse_datetime(text)
    assert parse_datetime(f"{text}+01:00") == datetime.fromisoformat(f"{text}+01:00")
    start, end = parse_time_range(text, text, NOW)
    assert (end - start).total_seconds() == 3600


def test_duration_formats():
    assert [*map(parse_duration, ["40", "40s", "0:40", "1.5 Min", "1h30m", "1:30:00"])] == [40, 40, 40, 90, 5400, 5400]
    for text in ("", "now", "-5s", "nan", "5 parsecs", "1:75", "9" * 30 + "w"):
        with pytest.raises(StreamclustError, match="as a duration"):
            parse_duration(text)
