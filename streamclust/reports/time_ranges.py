"""Times, time ranges and durations as command-line text. A time without a zone is local."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from streamclust.core.errors import StreamclustError

_UNIT_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
}
_AMOUNT = r"(\d+(?:\.\d+)?) ?([a-z]+) ?"
_TIME_OF_DAY = re.compile(r"(?:^| )(?:at )?(\d{1,2}(?::\d\d){1,2}(?: ?[ap]m)?|\d{1,2} ?[ap]m)$")
_TIME_FORMATS = ("%H:%M", "%H:%M:%S", "%I%p", "%I:%M%p", "%I:%M:%S%p")
_DATE_FORMATS = (
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y%m%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
)
_MONTH_NAME_FORMATS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%Y")
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_EXAMPLES = "2h, '3 days ago', 14:30, yesterday, 'monday 9am', 2026-03-01 or 2026-03-01T14:30Z"


def parse_time_range(since: str | None, until: str | None, now: datetime) -> tuple[datetime | None, datetime | None]:
    """Return `(start, end)`, each None if its argument is.

    A date alone covers the whole day. A time of day alone is its latest occurrence for `since`; for `until` it is the
    first one after `since`, or else today's. An end that a DST change makes ambiguous gives the wider range.
    """
    start = None if since is None else _parse_candidates(since, now, is_end=False, start=None)[0]
    end = None if until is None else _parse_candidates(until, now, is_end=True, start=start)[-1]
    if start and end and end <= start:
        raise StreamclustError(f"--until {until} is not later than --since {since}")
    return start, end


def parse_datetime(text: str) -> datetime:
    """Return the unambiguous time in `text`. A date alone means its midnight."""
    first, *others = _parse_candidates(text, datetime.now().astimezone(), is_end=False, start=None)
    if others:
        raise StreamclustError(
            f"the clocks changed around {text}, so it could be {first.isoformat()} or {others[0].isoformat()}; "
            "write it as one of those"
        )
    return first


def parse_duration(text: str) -> float:
    """Return the seconds in `text`: `40s`, `1h30m`, `1:30` (minutes and seconds) or a number of seconds."""
    normalized = " ".join(text.lower().split())
    with suppress(OverflowError):
        if re.fullmatch(r"\d+(:[0-5]\d){0,2}(\.\d+)?", normalized):
            return sum(float(part) * 60.0**index for index, part in enumerate(reversed(normalized.split(":"))))
        if normalized[:1].isdigit() and (duration := _parse_offset(normalized)) is not None:
            return duration.total_seconds()
    raise StreamclustError(f"cannot parse {text!r} as a duration; write it like 40s, 5m or 1h30m")


def format_duration(seconds: float) -> str:
    """Return `seconds` as `1:02.5`, or as `1:00:02.5` from one hour."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{tenths / 10:04.1f}" if hours else f"{minutes}:{tenths / 10:04.1f}"


def _parse_candidates(text: str, now: datetime, *, is_end: bool, start: datetime | None) -> list[datetime]:
    """Return the sorted times that `text` may mean: two for a local time that a DST change repeats or skips."""
    try:
        timestamp = _parse_normalized(" ".join(text.lower().replace(", ", " ").split()), now, is_end, start)
        return sorted({timestamp.replace(fold=fold).astimezone() for fold in (0, 1)})
    except (ValueError, OverflowError):
        raise StreamclustError(f"cannot parse {text!r} as a time; write it like {_EXAMPLES}") from None


def _parse_normalized(normalized: str, now: datetime, is_end: bool, start: datetime | None) -> datetime:
    """Return the time in the lowercase text `normalized`. It is naive unless it is relative or has a zone."""
    if (offset := _parse_offset(normalized)) is not None:
        return now - offset
    time_match = _TIME_OF_DAY.search(normalized)
    day = _parse_date(normalized[: time_match.start()] if time_match else normalized, now.astimezone().date())
    if time_match and day:
        return datetime.combine(day, _parse_time_of_day(time_match[1]))
    if day:
        return datetime.combine(day + timedelta(days=is_end), time())
    if time_match and time_match.start() == 0:
        return _resolve_time_of_day(_parse_time_of_day(time_match[1]), now, is_end, start)
    return datetime.fromisoformat(normalized.upper().replace(" UTC", "Z"))


def _parse_offset(normalized: str) -> timedelta | None:
    if normalized == "now":
        return timedelta()
    normalized = normalized.removeprefix("-").removesuffix(" ago")
    amounts = re.findall(_AMOUNT, normalized)
    if not re.fullmatch(f"(?:{_AMOUNT})+", normalized) or any(unit not in _UNIT_SECONDS for _, unit in amounts):
        return None
    return timedelta(seconds=sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in amounts))


def _parse_time_of_day(normalized: str) -> time:
    for pattern in _TIME_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(normalized.replace(" ", ""), pattern).time()
    raise ValueError(normalized)


def _resolve_time_of_day(time_of_day: time, now: datetime, is_end: bool, start: datetime | None) -> datetime:
    timestamp = datetime.combine((start or now).astimezone().date(), time_of_day)
    if start and timestamp.astimezone() <= start:
        timestamp += timedelta(days=1)
    elif not is_end and timestamp.astimezone() > now:
        timestamp -= timedelta(days=1)
    return timestamp


def _parse_date(normalized: str, today: date) -> date | None:
    if normalized in ("today", "yesterday"):
        return today - timedelta(days=normalized == "yesterday")
    for index, weekday in enumerate(_WEEKDAYS):
        if normalized in (weekday, weekday[:3]):
            return today - timedelta(days=(today.weekday() - index) % 7)
    normalized = re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", normalized)
    if days := _match_date_formats(normalized, _DATE_FORMATS + _MONTH_NAME_FORMATS):
        if len(days) > 1:
            raise StreamclustError(f"{normalized} could be {min(days)} or {max(days)}; write it as one of those")
        return days.pop()
    yearless = _match_date_formats(f"{normalized} {today.year}", _MONTH_NAME_FORMATS) | _match_date_formats(
        f"{normalized} {today.year - 1}", _MONTH_NAME_FORMATS
    )
    return min(yearless, key=lambda day: abs(day - today), default=None)


def _match_date_formats(normalized: str, patterns: tuple[str, ...]) -> set[date]:
    days = set()
    for pattern in patterns:
        with suppress(ValueError):
            days.add(datetime.strptime(normalized, pattern).date())
    return days
