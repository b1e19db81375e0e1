"""The rules here are from Home Assistant's pages on MQTT discovery, MQTT Sensor and MQTT Binary Sensor."""

import json
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace

from streamclust.core.errors import StreamclustError
from streamclust.events import CONDITIONS, Label
from streamclust.integrations.mqtt.home_assistant import Topics
from streamclust.integrations.mqtt.turns import TurnTracker
from streamclust.messaging.client.stream_state import StreamState
from tests.support.events import SPECIAL_CHARACTER_NAME, EventFactory

DISCOVERY_TOPIC = re.compile(r"homeassistant/(sensor|binary_sensor)/[a-zA-Z0-9_-]+/[a-zA-Z0-9_-]+/config")
SHARED_KEYS = {"name", "unique_id", "state_topic", "device_class", "icon", "value_template", "json_attributes_topic"}
SHARED_KEYS |= {"availability", "availability_mode", "device", "origin", "default_entity_id"}
KEYS = {"sensor": SHARED_KEYS | {"options"}, "binary_sensor": SHARED_KEYS}
TOPICS = Topics("home/pi 1", "homeassistant")


def build_messages(stream, name):
    script, state, turns = EventFactory(stream), StreamState(), TurnTracker()
    label = Label(start=0, set=SPECIAL_CHARACTER_NAME, label=name, labels={SPECIAL_CHARACTER_NAME: name})
    for event in (
        script.create_condition("speech+music"),
        replace(script.create_speaker(name=name), confidence=0.95),
        label,
    ):
        state.add(event)
        turns.add(event)
    return TOPICS.build_state_messages(stream, state, turns, connected=True)


@given(st.text(min_size=1, max_size=20))
@example(SPECIAL_CHARACTER_NAME)
def test_discovery_is_valid_and_matches_state_topics(stream):
    sent = {message.topic: message.payload for message in build_messages(stream, SPECIAL_CHARACTER_NAME)}
    assert all(re.fullmatch(r"home/pi 1/[\w-]+/[\w-]+", topic, re.ASCII) for topic in sent)
    states = {}
    for message in TOPICS.build_discovery_messages(stream, [SPECIAL_CHARACTER_NAME]):
        config = json.loads(message.payload)
        assert message.retain
        assert set(config) <= KEYS[DISCOVERY_TOPIC.fullmatch(message.topic)[1]]
        assert re.fullmatch(rf"{message.topic.split('/')[1]}\.[a-z0-9]+(_[a-z0-9]+)*", config["default_entity_id"])
        assert config["device"]["identifiers"]
        bridge, *stream_topics = (entry["topic"] for entry in config["availability"])
        assert (bridge, config["availability_mode"]) == (TOPICS.bridge, "all")
        assert [sent[topic] for topic in stream_topics] == ([] if config["name"] == "Paused" else [b"online"])
        payload = sent[config["state_topic"]].decode()
        field = re.fullmatch(r"{{ value_json\.(\w+) }}", config.get("value_template", ""))
        states[config["name"]] = json.loads(payload)[field[1]] if field else payload
        assert ("options" in config) == (config.get("device_class") == "enum")
        assert config.get("options", list(CONDITIONS)) == list(CONDITIONS)
    named = dict.fromkeys(["Speaker", "Last speaker", f"Label {SPECIAL_CHARACTER_NAME}"], SPECIAL_CHARACTER_NAME)
    assert states == named | {"Condition": "speech+music", "Speech": "ON", "Paused": "OFF"}


@pytest.mark.parametrize("name", ["nobody", "None", "unavailable", "Unidentified", "nothing"])
def test_reserved_names_are_escaped_and_not_retained(name):
    messages = [message for message in build_messages("main", name) if name.encode() in message.payload]
    assert [json.loads(message.payload)["label"] for message in messages] == [f"{name} (name)"] * 2 + [
        f"{name} (label)"
    ]
    assert not any(message.retain for message in messages)


def test_similar_stream_names_do_not_collide():
    names = "a b", "a_b", "a+b", "é", "è", "a_b_last", "a_b_label"
    messages = [message for name in names for message in TOPICS.build_discovery_messages(name, ["speaker"])]
    assert len({message.topic for message in messages}) == 42
    assert len({json.loads(message.payload)["unique_id"] for message in messages}) == 42


def test_empty_prefix_disables_discovery():
    assert Topics("streamclust", "").build_discovery_messages("main") == []


@pytest.mark.parametrize("prefix", ["a/#", "+", "$SYS", "a\0"])
def test_invalid_prefix_is_rejected(prefix):
    with pytest.raises(StreamclustError, match=r"mqtt\.prefix"):
        Topics(prefix, "homeassistant")


@pytest.mark.parametrize(("stream", "expected"), [("main", "main"), ("Küche 2", "kuche_2")])
def test_default_entity_ids(stream, expected):
    messages = Topics("streamclust", "homeassistant").build_discovery_messages(stream, ["pets"])
    assert {json.loads(message.payload)["default_entity_id"] for message in messages} == {
        *(f"sensor.streamclust_{expected}_{leaf}" for leaf in ("speaker", "last_speaker", "condition", "label_pets")),
        *(f"binary_sensor.streamclust_{expected}_{leaf}" for leaf in ("speech", "paused")),
    }
