import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

import streamclust
from streamclust.demo import CLIP
from streamclust.storage.store import Store
from tests.support.commands import run_cli, run_cli_error
from tests.support.events import SPECIAL_CHARACTER_NAME, EventFactory
from tests.support.recordings import read_demo_speech
from tests.support.voices import add_voice, create_random_voice, read_state_bytes

pytestmark = pytest.mark.usefixtures("long_retention")


@pytest.fixture
def state_dir():
    return Path(os.environ["STREAMCLUST_STATE_DIR"])


def test_list_name_and_forget(state_dir):
    assert json.loads(run_cli("voices", "list", "--json").stdout) == []
    assert not state_dir.exists()
    with Store(state_dir, writable=True) as daemon:
        add_voice(daemon, "Host")
        daemon.voices.save_discovered("hall", map(create_random_voice, daemon.voices.reserve_ids()))
        run_cli("voices", "name", "host", SPECIAL_CHARACTER_NAME)
        _, enrolled, discovered = run_cli("voices", "list").stdout.splitlines()
        assert enrolled.startswith(f"voice-1  {SPECIAL_CHARACTER_NAME}  0:20.0")
        assert discovered.endswith("heard on hall")
        assert SPECIAL_CHARACTER_NAME.encode() in read_state_bytes(state_dir)
        assert "voice-2 has no name" in run_cli_error("voices", "export", state_dir / "a", "voice-2")
        run_cli("voices", "forget", SPECIAL_CHARACTER_NAME, "voice-2")
        assert daemon.voices.list_summaries() == []
        assert SPECIAL_CHARACTER_NAME.encode() not in read_state_bytes(state_dir)


def test_exported_voices_work_in_replay_and_import(tmp_path):
    streamclust.enroll("Host", read_demo_speech("first"))
    streamclust.enroll("Guest", read_demo_speech("second"))
    file = tmp_path / "team.voices"
    run_cli("voices", "export", file, "guest")
    assert "--replace" in run_cli_error("voices", "export", file)
    timeline = run_cli("replay", CLIP, "--voices", file).stdout
    assert ("Guest" in timeline, "Host" in timeline) == (True, False)
    assert run_cli("voices", "import", file, "--state-dir", tmp_path / "other").stdout == "Imported Guest as voice-1.\n"
    assert [voice.name for voice in streamclust.load_voices(tmp_path / "other")] == ["Guest"]


def test_show_ignore_undo_and_forget_duplicates(state_dir):
    host = streamclust.enroll("Host", read_demo_speech("first"))
    with Store(state_dir, writable=True) as daemon:
        daemon.voices.save_discovered("hall", [replace(host, id="voice-7", name=None)])
        daemon.history.record([EventFactory().create_segment(0, 3, "voice-7")])
    output = " ".join(run_cli("voices", "show", "voice-7").stdout.split())
    assert "visits 1 talk time 0:03.0 nearest enrolled Host (voice-1), " in output
    run_cli("voices", "ignore", "voice-7")
    assert json.loads(run_cli("voices", "show", "voice-7", "--json").stdout)["ignored"]
    assert run_cli("voices", "undo").stdout == "Took back the ignoring of voice-7.\n"
    assert "Also forgot voice-7" in run_cli("voices", "forget", "Host").stdout


def test_name_prints_provenance_and_undo_takes_voice(state_dir):
    with Store(state_dir, writable=True) as store:
        add_voice(store, "Host")
        store.voices.save_discovered("yard", [create_random_voice("voice-7")], heard=4e9)
        store.history.record([EventFactory("hall").create_segment(0, 3, "voice-8")])
    joined = run_cli("voices", "name", "voice-8", "Host", env={"TZ": "UTC"}).stdout
    assert "heard on hall for 0:03.0, between 1970-01-01 00:00 and 1970-01-01 00:00." in joined
    assert "last heard on yard at 2096-10-02" in run_cli("voices", "name", "voice-7", "Host", env={"TZ": "UTC"}).stdout
    assert "run `streamclust voices undo voice-8`" in run_cli_error("voices", "name", "voice-8", "Guest")
    assert run_cli("voices", "undo", "voice-8").stdout == "Took back the joining of voice-8 to Host (voice-1).\n"
