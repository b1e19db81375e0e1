"""The cost of a large state directory: `history` on 2 million segments, and a daemon with 1,000 enrolled voices.

Run it alone, with `python -m benchmarks.history`.
"""

import os
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

import streamclust
from benchmarks.processes import COMMAND, read_memory_mb
from streamclust.storage.store import Store
from tests.support.daemon import encode_pcm
from tests.support.recordings import read_demo_audio, read_demo_speech

DAYS, STREAMS = 28, ("kitchen", "hall", "office")
QUERIES = (
    "",
    "--json",
    "--format csv",
    "--totals",
    "--totals --since 3w",
    "--totals --since 1h",
    "--totals --by hour",
    "--totals --by day",
    "--condition silence --longer-than 30s",
    "--plot {directory}/history.png",
    "assign --since 2d --until 1d voice-1",
)


def generate_segments(count, days=DAYS):
    """Yield about `count` history rows over the last `days`, with more speech by day and occasional new voices."""
    rng, length = np.random.default_rng(0), days * 86400 * len(STREAMS) / count
    first = time.time() - days * 86400
    for number in range(count // len(STREAMS)):
        start = first + number * length
        if number % 4 == 0:
            hour = start / 3600 % 24
            talk = 0.02 if hour < 7 else 0.7 if hour > 18 else 0.4
            kinds = rng.choice(["speech", "music", "silence"], len(STREAMS), p=[talk, talk / 4, 1 - 1.25 * talk])
            voices = [n if n < 6 else 6 + int(start - first) // 20000 for n in rng.geometric(0.35, len(STREAMS))]
        for stream, kind, voice in zip(STREAMS, kinds.tolist(), voices, strict=True):
            yield stream, number, start, round(length, 3), kind, f"voice-{voice}" if kind == "speech" else None


def insert_segments(state_directory, rows):
    with closing(sqlite3.connect(state_directory / "streamclust.db")) as database, database:
        database.executemany(
            "INSERT INTO history (stream, segment, time, seconds, condition, speaker, run, confidence, labels) "
            "VALUES (?, ?, ?, ?, ?, ?, 'run', 0.9, '{}')",
            rows,
        )


def start_command(state_directory, *arguments, **options):
    env = {
        "STREAMCLUST_CONFIG": os.devnull,
        "STREAMCLUST_STATE_DIR": str(state_directory),
        "STREAMCLUST_ENDPOINT": f"ipc://{state_directory}/events",
    }
    return subprocess.Popen([*COMMAND, *arguments], env=os.environ | env, stdout=subprocess.DEVNULL, **options)


def measure_process(process):
    """Wait for `process`, and return its CPU seconds and peak memory in MB as text."""
    peak = 0
    # The peak that `wait4` reports starts from this process's own.
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with suppress(IndexError):  # It has just ended.
            peak = read_memory_mb(process.pid, "VmHWM")
        time.sleep(0.02)
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    assert process.returncode == 0, process.args
    return f"{ended[2].ru_utime + ended[2].ru_stime:.2f} s, {peak:.0f} MB"


def measure_history(scratch):
    state_directories = [scratch / "tenth", scratch / "whole"]
    for state_directory, share in zip(state_directories, (0.1, 1), strict=True):
        Store(state_directory, writable=True).close()
        insert_segments(state_directory, generate_segments(int(2_000_000 * share), DAYS * share))
    print("| `history` | 200,000 segments | 2 million |\n|---|---|---|")
    for query in QUERIES:
        costs = (
            measure_process(start_command(state_directory, "history", *query.format(directory=state_directory).split()))
            for state_directory in state_directories
        )
        print(f"| `{query or '--format table'}` | {' | '.join(costs)} |", flush=True)


def measure_voices(scratch):
    host, rng = (
        streamclust.enroll("Host", np.tile(read_demo_speech("first"), 3), state_dir=scratch),
        np.random.default_rng(0),
    )
    print("| Enrolled voices | daemon, with a `forget` meanwhile | `voices forget` |\n|---|---|---|")
    for count in (1, 1000):
        with Store(state_directory := scratch / f"voices-{count}", writable=True) as store:
            for id in store.voices.reserve_ids(count):
                voiceprints = {
                    model: known._replace(embeddings=rng.permutation(known.embeddings, axis=1))
                    for model, known in host.voiceprints.items()
                }
                store.voices.save_enrolled(replace(host, id=id, name=f"Guest {id}", voiceprints=voiceprints))
        daemon = start_command(
            state_directory, "run", "-", "--raw-rate", "16000", stdin=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        daemon.stdin.write(encode_pcm(read_demo_audio()))
        forget_cost = measure_process(start_command(state_directory, "voices", "forget", "voice-1"))
        time.sleep(1)
        daemon.stdin.write(encode_pcm(read_demo_audio()))
        daemon.stdin.close()
        print(f"| {count} | {measure_process(daemon)} | {forget_cost} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure_history(Path(scratch))
        measure_voices(Path(scratch))
