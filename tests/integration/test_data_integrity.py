"""No sequence of audio, enrolments and restarts changes what an earlier run stored, and `undo` is exact."""

import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import streamclust
from streamclust import voices
from streamclust.core.settings import load_settings
from streamclust.daemon.store_writer import StoreWriter
from streamclust.storage.store import Store
from tests.support.recordings import read_demo_speech
from tests.support.voices import dump_tables

PEOPLE = ("first", "second", "third")


def run_daemon(number, choose):
    """What a daemon does with some turns or with silence, while somebody may be enrolled."""
    run, stream = f"run-{number}", choose.choice(["hall", "hall", "yard"])
    writer = StoreWriter(load_settings(), [stream], run)
    writer.start()
    known, start = [*writer.enrolled, *writer.discovered[stream]], datetime.now(UTC) - timedelta(hours=24 - number)
    pipeline = streamclust.Pipeline(stream=stream, voices=known, run=run, start_time=start, new_id=writer.allocate_id)
    for person in choose.choices([*PEOPLE, None], k=choose.randint(1, 4)):
        audio = read_demo_speech(person) if person else np.zeros(12 * 16000, np.float32)
        writer.queue_events(pipeline.feed(audio[choose.randrange(48000) :]))
        writer.queue_voices(stream, pipeline.heard_voices())
        if choose.random() < 0.15:
            enrol(choose)
            change = writer.changes.get(timeout=60)
            writer.queue_events(
                pipeline.update_voices(change.enrolled, change.retired, change.restored.get(stream, ()))
            )
    writer.queue_events(pipeline.flush())
    writer.queue_voices(stream, pipeline.heard_voices())
    writer.finish(60)
    assert writer.join(60)


def enrol(choose):
    """Often under the wrong name, or under a second one."""
    streamclust.enroll(choose.choice(["Host", "Guest", "Visitor"]), read_demo_speech(choose.choice(PEOPLE)), force=True)


def command(store, choose):
    ids = [summary.id for summary in store.voices.list_summaries() if not summary.ignored]
    spoken = [entry for entry in store.history.iter_entries() if entry.speaker]
    kind = choose.choice(["enrol", "name", "ignore", "assign"]) if ids and spoken else "enrol"
    if kind == "enrol":
        enrol(choose)
    elif kind == "name":
        voices.name(choose.choice(ids), choose.choice(["Host", "Guest", "Other"]), join=True)
    elif kind == "ignore":
        voices.ignore(choose.choice(ids))
    else:
        since = choose.choice(spoken).start + timedelta(seconds=0.1)
        voices.assign(choose.choice(ids), since=since, until=since + timedelta(seconds=choose.uniform(0.5, 20)))


@pytest.mark.parametrize("seed", range(6))
def test_earlier_runs_stay_as_they_were_and_undo_is_exact(seed):
    choose = random.Random(seed)
    with Store(writable=True) as store:
        for number in range(5):
            before, entries = dump_tables(store), list(store.history.iter_entries())
            if choose.random() < 0.5:
                enrol(choose)
            run_daemon(number, choose)
            after = dump_tables(store)
            assert set(before["history"]) <= set(after["history"])
            assert list(store.history.iter_entries())[: len(entries)] == entries
            assert {voice[0] for voice in before["voices"]} <= {voice[0] for voice in after["voices"]}
            assert before["retired"] == after["retired"] == []

            earlier = []
            for _ in range(choose.randint(1, 3)):
                earlier.append(dump_tables(store))
                command(store, choose)
            while earlier:
                voices.undo()
                assert dump_tables(store) == earlier.pop()
        assert after["history"] and after["voices"]
