import json

import pytest
from jsonschema import Draft202012Validator

from streamclust.demo import CLIP
from streamclust.events import EVENT_TYPES, Label, Merge, Overlap, RevisedSegment, Revision, encode
from streamclust.messaging.schema import build_event_schema
from tests.support.commands import run_cli
from tests.support.events import EventFactory
from tests.support.needs import ROOT


@pytest.fixture
def validator():
    schema = json.loads((ROOT / "docs/events.schema.json").read_text())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_published_schema_is_current(validator):
    assert validator.schema == build_event_schema(), (
        "run `python -m streamclust.messaging.schema > docs/events.schema.json`"
    )


def test_real_events_validate(validator):
    revised = RevisedSegment(0, None, None, overlap=[Overlap(0.5, 1.0, "voice-3", None)])
    revision = Revision(segments=[revised], merged=[Merge("voice-2", "voice-1")])
    rare = map(encode, [revision, Label(start=1.0, set="home", label="dog", labels={"home": "dog"})])
    events = [json.loads(line) for line in [*run_cli("replay", "--json", CLIP).stdout.splitlines(), *rare]]
    assert {event["type"] for event in events} == set(EVENT_TYPES)
    for event in events:
        validator.validate(event)


def test_extra_fields_are_valid_and_missing_fields_invalid(validator):
    event = json.loads(encode(EventFactory().create_condition()))
    assert validator.is_valid({**event, "new": 1})
    assert not validator.is_valid({**event, "label": "singing"})
    for name in event:
        assert not validator.is_valid({key: value for key, value in event.items() if key != name})
