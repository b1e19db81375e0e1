"""Each recipe of docs/recipes.md does what the page says."""

import json
import re
import shutil

import numpy as np
import pytest

from streamclust.demo import CLIP
from streamclust.testing import replay_endpoint
from tests.support.docs import find_code_blocks, run_block
from tests.support.mosquitto import Mosquitto
from tests.support.needs import ROOT
from tests.support.recordings import read_demo_audio
from tests.support.wav_files import build_wav, quantize_samples

INTRODUCTION, KITCHEN, COMMAND, TRANSCRIPT, DEAD_AIR = (ROOT / "docs/recipes.md").read_text().split("\n## ")


def run_recipe(recipe, directory, **variables):
    return "".join(run_block(*block, directory, **variables) for block in find_code_blocks(recipe))


def normalize_voice_ids(text):
    """Renumber the voice ids in `text` by first appearance."""
    ids = list(dict.fromkeys(re.findall(r"voice-\d+", text)))
    return re.sub(r"voice-\d+", lambda id: f"voice-{ids.index(id[0])}", text)


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """The working directory, with `meeting.opus` in it and the host enrolled."""
    shutil.copy(CLIP, tmp_path / "meeting.opus")
    monkeypatch.chdir(tmp_path)
    [(_, enrollment_code)] = find_code_blocks(INTRODUCTION)
    exec(enrollment_code, {})
    return tmp_path


def test_kitchen_sensor_shows_host(directory):
    broker = Mosquitto(directory)
    [(entity, name)] = re.findall(r"is_state\('sensor\.(\w+)', '(\w+)'\)", KITCHEN)
    with broker.run(), broker.connect_listener() as listener:
        run_recipe(KITCHEN, directory, STREAMCLUST_MQTT_HOST="127.0.0.1", STREAMCLUST_MQTT_PORT=str(broker.port))
        listener.wait_for("streamclust/status", b"offline")
    sensor = json.loads(listener.get_payloads("homeassistant/sensor/streamclust/kitchen_speaker/config")[-1])
    # Home Assistant makes an entity's id from its device's name and its own.
    assert f"{sensor['device']['name']} {sensor['name']}".lower().replace(" ", "_") == entity
    labels = {json.loads(payload)["label"] for payload in listener.get_payloads(sensor["state_topic"])}
    assert {name, "nobody"} <= labels


@pytest.mark.parametrize("recipe", [COMMAND, TRANSCRIPT], ids=["command", "transcript"])
def test_recipe_output_matches_page(recipe, directory):
    [(_, expected)] = find_code_blocks(recipe, "text")
    assert normalize_voice_ids(run_recipe(recipe, directory)) == normalize_voice_ids(expected)


def run_alarm_recipe(path):
    with replay_endpoint(path, stream="radio", timeout=120) as endpoint:
        printed = run_recipe(DEAD_AIR, path.parent, STREAMCLUST_ENDPOINT=endpoint)
    return [line.removeprefix("radio: ") for line in printed.splitlines()]


def test_alarm_only_for_long_silence(tmp_path):
    talk, second = read_demo_audio()[2 * 16000 : 7 * 16000], np.zeros(16000)
    path = tmp_path / "radio.wav"
    path.write_bytes(
        build_wav(quantize_samples(0.5 * np.concatenate([talk, *[second] * 7, talk, *[second] * 13, talk])))
    )
    assert run_alarm_recipe(path) == ["on air", "DEAD AIR", "on air"]


def test_alarm_distinguishes_outage_from_pause(tmp_path):
    events = [
        {"type": "condition", "at": 1, "start": 0, "label": "silence", "confidence": 1},
        {"type": "status", "at": 2, "source": "lost"},
        {"type": "status", "at": 3, "source": "lost", "paused": True},
        {"type": "status", "at": 60},
    ]
    path = tmp_path / "outage.jsonl"
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    assert run_alarm_recipe(path) == ["source lost", "paused", "on air"]
