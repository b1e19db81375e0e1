"""The events' JSON Schema: `python -m streamclust.messaging.schema > docs/events.schema.json`."""

import json
from typing import Any

import msgspec

from streamclust.events import AnyEvent


def build_event_schema() -> dict[str, Any]:
    """Return the JSON Schema of the known event types. It allows additional fields."""
    schema = msgspec.json.schema(AnyEvent)
    for definition in schema["$defs"].values():
        definition["description"] = " ".join(definition["description"].split())
        # Defaults apply only to constructors. Encoded events have every field.
        definition["required"] = list(definition["properties"])
        for field in definition["properties"].values():
            field.pop("default", None)
        if time := definition["properties"].get("time"):
            time["format"] = "date-time"
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "streamclust event", **schema}


if __name__ == "__main__":
    print(json.dumps(build_event_schema(), indent=2))
