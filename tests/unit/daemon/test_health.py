import json
from datetime import UTC, datetime, timedelta

import pytest

from streamclust.core.settings import load_settings
from streamclust.daemon.health import OVERLOADED, evaluate_health
from streamclust.daemon.log import generate_log_lines
from streamclust.daemon.privacy_notice import update_storage_notice
from streamclust.demo import CLIP
from tests.support.commands import run_cli, start_process, wait_until
from tests.support.events import EventFactory

PAUSE = {"source": "lost", "detail": "paused", "paused": True}


def make_status(age=0, **fields):
    return EventFactory().create_status(time=datetime.now(UTC) - timedelta(seconds=age), **fields)


@pytest.mark.parametrize(
    ("events", "state"),
    [
        (lambda: [], "starting"),
        (lambda: [make_status(source="connecting")], "starting"),
        (lambda: [make_status(dropped=3.0), EventFactory("other").create_end()], "ok"),
        (lambda: [make_status(source="lost", detail="gone")], "degraded"),
        (lambda: [make_status(storage="full")], "degraded"),
        (lambda: [make_status(lag=4.0)], "degraded"),
        (lambda: [make_status(age=60)], "degraded"),
        (lambda: [make_status(**PAUSE), EventFactory("other").create_end()], "paused"),
        (lambda: [make_status(**PAUSE), EventFactory("other").create_status(time=datetime.now(UTC))], "ok"),
        (lambda: [make_status(**PAUSE, age=60)], "degraded"),
        (lambda: [make_status(overloaded=True)], "degraded"),
        (lambda: [make_status(), EventFactory("other").create_end("failed", "broken")], "degraded"),
    ],
)
def test_states(events, state):
    assert evaluate_health("ipc://events", events(), live=True).state == state


def test_lost_source_clears_condition():
    condition_event = EventFactory().create_condition("music")
    assert (
        evaluate_health("ipc://events", [condition_event, make_status()], live=True).streams["main"].condition
        == "music"
    )
    assert (
        evaluate_health("ipc://events", [condition_event, make_status(source="lost")], live=True)
        .streams["main"]
        .condition
        is None
    )


def test_log_reports_problems_and_notice_once(tmp_path):
    settings = load_settings(state_dir=tmp_path)
    lost = make_status(source="lost", detail="gone")
    events = [
        make_status(source="connecting"),
        lost,
        lost,
        make_status(),
        make_status(storage="full"),
        make_status(storage="full"),
        make_status(),
    ]
    faults = ["main: source lost: gone", "main: working again", "nothing is being stored: full", "storing again"]
    first, second = ([*generate_log_lines(settings, events)] for _ in range(2))
    assert second == first[4:] == [f"streamclust: {fault}" for fault in faults]
    assert str(tmp_path) in first[0]
    assert "30 days" in first[1]
    assert update_storage_notice(load_settings(state_dir=tmp_path, history_days=0))[1] == "- no history"


def test_voice_model_and_overload_are_reported(tmp_path):
    events = [
        make_status(voice_model="pretrained"),
        make_status(overloaded=True),
        make_status(voice_model="pretrained"),
    ]
    expected = ["using the pretrained voice model", f"main: {OVERLOADED}", "main: working again"]
    assert [*generate_log_lines(load_settings(state_dir=tmp_path), events)][-3:] == [
        f"streamclust: {line}" for line in expected
    ]
    streams = [evaluate_health("ipc://events", [event], live=True).streams["main"] for event in events[:2]]
    assert [(s.status.voice_model, s.status.overloaded) for s in streams] == [("pretrained", False), ("builtin", True)]


def test_replay_is_not_reported_as_stalled():
    def get_health():
        document = json.loads(run_cli("status", "--json", check=False).stdout)
        return document["streams"].get("demo", {}).get("source") == "ok" and document

    with start_process("replay", CLIP, "--publish", "--wait-subscribers", "0", "--speed", "1", "--run", "5d1c0a9be27f"):
        assert wait_until(get_health)["state"] == "ok"
        assert "builtin" in run_cli("status").stdout
