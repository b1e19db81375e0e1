"""The bridge from events to an MQTT broker and Home Assistant."""
