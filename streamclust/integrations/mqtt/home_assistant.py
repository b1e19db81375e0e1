"""The MQTT topics and payloads of a stream, and the discovery messages that make Home Assistant's entities."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from importlib.metadata import version
from typing import NamedTuple

import msgspec

from streamclust.core.errors import StreamclustError
from streamclust.events import CONDITIONS
from streamclust.integrations.mqtt.turns import SpeakerIdentity, TurnTracker
from streamclust.messaging.client.stream_state import StreamState

ONLINE, OFFLINE = b"online", b"offline"
DEFAULT_BIRTH_TOPIC = "homeassistant/status"
_NO_STATE = b"None"  # makes a binary sensor `unknown`
NOBODY = "nobody"
# Home Assistant keeps the state `unknown` for a sensor that has no value.
UNIDENTIFIED = "unidentified"
NOTHING = "nothing"
# These states, and those that Home Assistant treats as missing or unavailable.
_RESERVED_STATES = {NOBODY, UNIDENTIFIED, NOTHING, "none", "unknown", "unavailable"}


class Message(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = True


class Topics:
    """Builds the topics and messages under `prefix`. An empty `discovery_prefix` disables discovery."""

    def __init__(self, prefix: str, discovery_prefix: str) -> None:
        for name, value in (("prefix", prefix), ("discovery_prefix", discovery_prefix)):
            if re.search(r"[+#]|^\$", value) or not value.isprintable() or len(value) > 200:
                raise StreamclustError(
                    f"bad value for `mqtt.{name}`: use up to 200 printable characters, with no + or # and no leading $"
                )
        self._prefix = prefix.rstrip("/")
        self._discovery_prefix = discovery_prefix.rstrip("/")
        self._version = version("streamclust")
        self.bridge = f"{self._prefix}/status"
        self.any_availability = f"{self._prefix}/+/available"
        # Home Assistant's birth topic is a setting of its own, which users often change along with the prefix.
        self.birth_topics = {DEFAULT_BIRTH_TOPIC, f"{self._discovery_prefix or 'homeassistant'}/status"}

    def get_topic(self, stream: str, leaf: str) -> str:
        """Return the topic `leaf` of `stream`."""
        return f"{self._prefix}/{_make_slug(stream)}/{leaf}"

    def build_state_messages(
        self, stream: str, state: StreamState, turns: TurnTracker, *, connected: bool
    ) -> list[Message]:
        """Return the state messages of `stream`. Those that can contain a name, id or label are not retained."""
        available = connected and state.listening
        running, paused = connected and state.end is None, state.status and state.status.paused
        condition = state.condition if available else None
        labels = {
            name: {"label": _escape_reserved(label, "label") if label and available else NOTHING}
            for name, label in state.labels.items()
        }
        condition_payload = {
            "label": condition.label if condition else None,
            "confidence": round(condition.confidence, 2) if condition else None,
        }
        return [
            Message(
                self.get_topic(stream, "speaker"), _encode_speaker(turns.current if available else None), retain=False
            ),
            Message(self.get_topic(stream, "last_speaker"), _encode_speaker(turns.last), retain=False),
            *(
                Message(self.get_topic(stream, _format_label_leaf(name)), msgspec.json.encode(label), retain=False)
                for name, label in labels.items()
            ),
            Message(self.get_topic(stream, "condition"), msgspec.json.encode(condition_payload)),
            Message(self.get_topic(stream, "speech"), b"ON" if available and state.speaker else b"OFF"),
            Message(self.get_topic(stream, "paused"), (b"ON" if paused else b"OFF") if running else _NO_STATE),
            Message(self.get_topic(stream, "available"), ONLINE if available else OFFLINE),
        ]

    def build_discovery_messages(self, stream: str, label_sets: Iterable[str] = ()) -> list[Message]:
        """Return the discovery messages of the entities of `stream`, including one for each label set."""
        if not self._discovery_prefix:
            return []
        node, stream_slug = _make_slug(self._prefix), _make_slug(stream)
        device = f"{node}.{stream_slug}"
        label_template = {"value_template": "{{ value_json.label }}"}
        entities: dict[str, tuple[str, dict[str, object]]] = {
            "speaker": ("sensor", {**label_template, "icon": "mdi:account-voice"}),
            "last_speaker": ("sensor", {**label_template, "icon": "mdi:account-clock", "name": "Last speaker"}),
            "condition": (
                "sensor",
                {**label_template, "icon": "mdi:waveform", "device_class": "enum", "options": CONDITIONS},
            ),
            "speech": ("binary_sensor", {"device_class": "sound"}),
            "paused": ("binary_sensor", {"icon": "mdi:microphone-off", "availability": [{"topic": self.bridge}]}),
        }
        names = {_format_label_leaf(name): f"Label {name}" for name in label_sets}
        for leaf, name in names.items():
            entities[leaf] = ("sensor", {**label_template, "icon": "mdi:label", "name": name})
        messages = []
        for leaf, (component, fields) in entities.items():
            config = {
                "name": leaf.capitalize(),
                "unique_id": f"{device}.{leaf}",
                "default_entity_id": f"{component}.{_format_object_id(self._prefix, stream, names.get(leaf, leaf))}",
                "state_topic": self.get_topic(stream, leaf),
                **({"json_attributes_topic": self.get_topic(stream, leaf)} if component == "sensor" else {}),
                "availability": [{"topic": self.bridge}, {"topic": self.get_topic(stream, "available")}],
                "availability_mode": "all",
                **fields,
                "device": {"identifiers": [device], "name": f"{self._prefix} {stream}", "sw_version": self._version},
                "origin": {"name": "streamclust", "sw_version": self._version},
            }
            # With plain concatenation, (`a`, `last_speaker`) would collide with (`a_last`, `speaker`).
            entity = _make_slug(f"{stream_slug}/{leaf}") if "_" in leaf else f"{stream_slug}_{leaf}"
            topic = f"{self._discovery_prefix}/{component}/{node}/{entity}/config"
            messages.append(Message(topic, msgspec.json.encode(config)))
        return messages


def _encode_speaker(identity: SpeakerIdentity | None) -> bytes:
    voice, name, confidence = identity or SpeakerIdentity()
    label = _escape_reserved(name, "name") if name else voice or (UNIDENTIFIED if identity else NOBODY)
    rounded = confidence and round(confidence, 2)
    return msgspec.json.encode({"label": label, "voice": voice, "enrolled": bool(name), "confidence": rounded})


def _escape_reserved(text: str, kind: str) -> str:
    """Return `text`, with the suffix `(kind)` if it equals a reserved sensor state."""
    return f"{text} ({kind})" if text.strip().casefold() in _RESERVED_STATES else text


def _format_label_leaf(label_set: str) -> str:
    return f"label_{_make_slug(label_set)}"


def _format_object_id(*names: str) -> str:
    """Join `names` into the part of an entity id after the domain: lower-case ASCII words and single underscores."""
    words = []
    for name in names:
        unaccented = "".join(c for c in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(c))
        words += re.findall("[a-z0-9]+", unaccented if unaccented.isascii() else _make_slug(unaccented))
    return "_".join(words)


def _make_slug(text: str) -> str:
    """Return `text` in a discovery topic's character set, with a hash suffix if a character was replaced."""
    slug = re.sub(r"[^a-zA-Z0-9_-]", "_", text)
    return slug if slug and slug == text else f"{slug}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"
