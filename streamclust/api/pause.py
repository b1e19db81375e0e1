"""Pausing and resuming streams, with or without a running daemon."""

import re
import time
from typing import TYPE_CHECKING

from streamclust.core.errors import StreamclustError
from streamclust.core.settings import Settings, load_settings
from streamclust.daemon.health import Health, evaluate_health
from streamclust.daemon.streams.sources import parse_sources
from streamclust.messaging.client.connection import NoDaemonError, NotRunningError
from streamclust.messaging.client.subscriber import fetch_snapshot_and_state
from streamclust.storage.pauses import Pause, Pauses, read_pauses, revert_stream_pause, update_pauses

if TYPE_CHECKING:
    from streamclust.storage.store import StateLocation

MAX_SECONDS = 3650 * 86400
_CONFIRM_TIMEOUT_SECONDS = 10.0
_POLL_SECONDS = 0.1
# Without a daemon to list its streams, these would be accepted as stream names, and no source would be paused.
_MISPLACED_ARGUMENT = re.compile(r"all|(\d[\d.]* ?(s|m|min|h|d|w))+", re.IGNORECASE)


def pause(
    stream: str | None = None,
    *,
    seconds: float | None = None,
    state_dir: "StateLocation" = None,
    endpoint: str | None = None,
) -> bool:
    """Pause `stream`, or all, for `seconds` or until `resume`. Return whether a running daemon has applied it."""
    return bool(set_pause(load_settings(state_dir=state_dir, endpoint=endpoint), stream, create_pause(seconds)).streams)


def resume(stream: str | None = None, *, state_dir: "StateLocation" = None, endpoint: str | None = None) -> bool:
    """Resume `stream`, or all streams. Return whether a running daemon has applied the change."""
    return bool(set_pause(load_settings(state_dir=state_dir, endpoint=endpoint), stream, None).streams)


def create_pause(seconds: float | None) -> Pause:
    """Return a pause of `seconds`, which is validated, or an indefinite one for None."""
    if seconds is not None and not 0 < seconds <= MAX_SECONDS:
        raise StreamclustError(
            f"a pause must last more than 0 s and at most 10 years, not {seconds:g} s; omit the duration for no limit"
        )
    return Pause.from_duration(seconds)


def set_pause(settings: Settings, stream: str | None, pause: Pause | None) -> Health:
    """Store `pause`, wait until the daemon reports it, and return its health, which has no streams if none runs.

    The change is stored before the daemon is queried, so it takes effect even if the daemon is stalled.
    """
    if stream is not None and not (stream and stream.isprintable()):
        raise StreamclustError(f"{stream!r} is no stream's name; give none to mean all streams")
    previous = (None if stream is None else read_pauses(settings.state_dir)) or Pauses()
    pauses = update_pauses(settings.state_dir, stream, pause)
    deadline = time.monotonic() + _CONFIRM_TIMEOUT_SECONDS
    while True:
        health, cause = _query_daemon(settings)
        if stream is not None and (pause or stream not in previous.streams):
            try:
                _validate_stream_name(settings, stream, health)
            except StreamclustError:
                revert_stream_pause(settings.state_dir, stream, previous)
                raise
        if health and _has_applied_pauses(health, pauses):
            return health
        if time.monotonic() > deadline:
            cause = (
                f"{cause}; the change is stored in {settings.state_dir}, and holds from now for a daemon that uses it"
                if cause
                else f"it is stuck, or its state directory is not {settings.state_dir}; "
                "give its --state-dir or --config, as its user"
            )
            raise StreamclustError(
                f"the daemon on {settings.endpoint} has not {'paused' if pause else 'resumed'}: {cause}"
            )
        time.sleep(_POLL_SECONDS)
        # Another command may have changed them since.
        pauses = read_pauses(settings.state_dir) or pauses


def _query_daemon(settings: Settings) -> tuple[Health | None, str | None]:
    """Return the daemon's health, or None and the cause if something listens on the endpoint but gives none.

    A replay that publishes on the endpoint is no daemon.
    """
    try:
        snapshot, state = fetch_snapshot_and_state(settings)
    except NotRunningError:
        return Health("down", settings.endpoint), None
    except NoDaemonError as error:
        return None, str(error).replace(f"the daemon on {settings.endpoint}", "it")
    return evaluate_health(settings.endpoint, state, live=True) if snapshot.live else Health(
        "down", settings.endpoint
    ), None


def _has_applied_pauses(health: Health, pauses: Pauses) -> bool:
    for name, stream in health.streams.items():
        pause = pauses.get_pause(name)
        if stream.source != "ended" and (stream.source == "paused") != bool(pause):
            return False
        if pause and stream.source == "paused":
            until = stream.status.paused_until
            reported_seconds = until.timestamp() - time.time() if until else MAX_SECONDS
            if abs(min(reported_seconds, MAX_SECONDS) - min(pause.get_remaining_seconds(), MAX_SECONDS)) > 1:
                return False
    return True


def _validate_stream_name(settings: Settings, stream: str, health: Health | None) -> None:
    streams = health.streams if health else {}
    if streams and stream not in streams:
        raise StreamclustError(f"the daemon has no stream {stream}; it has {', '.join(streams)}")
    if not streams and _MISPLACED_ARGUMENT.fullmatch(stream):
        raise StreamclustError(
            f"{stream} would be a stream's name; give none to mean all streams, and a length as --for"
        )
    if health and not streams and settings.sources and stream not in (configured := parse_sources(settings)):
        raise StreamclustError(
            f"no daemon reports its streams, and the setting `sources` has no stream {stream}; "
            f"it has {', '.join(configured)}; give no name to mean all streams"
        )
