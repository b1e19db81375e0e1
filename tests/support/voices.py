"""Random voices, for storage tests that need no voice model."""

import sqlite3
import subprocess
from contextlib import closing

import numpy as np

from streamclust.core.voice import Voice, Voiceprint
from streamclust.storage.serialization import pack_voice


def create_random_voice(id, name=None, *, session_count=1, seed=None, model="some model"):
    random = np.random.default_rng(int(id.split("-")[1]) if seed is None else seed)
    embeddings = random.normal(size=(session_count, 40)).astype(np.float32)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    voiceprint = Voiceprint(embeddings, np.full(session_count, 20, np.float32))
    return Voice(id, name, 20.0, {model: voiceprint})


def get_embedding_bytes(voice):
    return b"".join(voiceprint.embeddings.tobytes() for voiceprint in voice.voiceprints.values())


def add_voice(store, name, **options):
    voice = create_random_voice(store.voices.reserve_ids()[0], name, **options)
    store.voices.save_enrolled(voice)
    return voice


def is_same_voice(first, second):
    return pack_voice(first) == pack_voice(second)


def read_state_bytes(directory):
    """Return the bytes of every file in `directory`, read by a subprocess: a close here drops SQLite's locks."""
    return subprocess.run(
        ["cat", *filter(lambda path: path.is_file(), directory.iterdir())], capture_output=True
    ).stdout


def dump_tables(store):
    """Return the rows of every table except `counters`, whose values only increase."""
    with closing(sqlite3.connect(store.path)) as plain:
        tables = plain.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'counters'").fetchall()
        return {
            name: sorted(plain.execute(f"SELECT * FROM {name}"), key=lambda row: repr(row[:3])) for (name,) in tables
        }
