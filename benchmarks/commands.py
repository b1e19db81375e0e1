"""Each command's wall time, start-up included, at a usual size and at ten times that.

The voice model is the built-in one. If TEST_VOICE_MODEL names the pretrained one, it gets rows of its own.
"""

import os
import subprocess
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from timeit import timeit

import numpy as np
import soundfile
from scipy.signal import resample_poly

import streamclust
from benchmarks.processes import COMMAND
from benchmarks.scenes import list_recordings, read_manifest, read_speaker_audio
from streamclust.formats.rttm import read_rttm
from streamclust.storage.store import Store
from tests.support.recordings import write_recording


def measure_commands(shared, scenes, hour, directory):
    """Yield each command's description, its baseline size, and its seconds at that size and at ten times it."""

    def time_command(*arguments, state="none"):
        env = os.environ | {"STREAMCLUST_CONFIG": os.devnull, "STREAMCLUST_STATE_DIR": str(directory / state)}
        env["STREAMCLUST_VOICE_MODEL"] = "builtin"
        start_time = time.perf_counter()
        subprocess.run(
            [*COMMAND, *arguments], env=env, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        return time.perf_counter() - start_time

    def write_wav(name, samples):
        soundfile.write(directory / f"{name}.wav", samples, 16000)
        return directory / f"{name}.wav"

    def enroll(scale, *options):
        recording = write_wav("enroll", np.resize(voice, scale * 30 * 16000))
        return time_command("enroll", "Host", recording, *options, state=f"enroll-{scale}-{len(options)}")

    def cluster(scale, *options):
        pieces = (write_wav(f"piece-{n}", hour[n * 90_000 :][:320_000]) for n in range(60 * scale))
        return time_command("cluster", *pieces, *options)

    def identify(scale, *options):
        utterances = (write_wav(f"said-{n}", hour[n * 90_000 :][:48_000]) for n in range(20 * scale))
        return time_command("identify", *utterances, *options, state="one")

    def identify_among(scale):
        return time_command("identify", write_wav("said", voice[:48_000]), state=create_crowd_state(100 * scale))

    def identify_warm(scale):
        utterances, state = voice[:24_000], directory / create_crowd_state(100 * scale)
        identify_once = partial(streamclust.identify, utterances, state_dir=state, voice_model="builtin")
        identify_once()
        return timeit(identify_once, number=100)

    def train(scale):
        rows = [
            row for row in read_manifest(shared, "speech.tsv") if row["split"] == "train" and row["sex"] in ("F", "M")
        ]
        chosen = rows[:: len(rows) // (200 * scale)][: 200 * scale]
        (directory / "manifest.tsv").write_text("".join(f"{row['path']}\t{row['sex']}\n" for row in chosen))
        return time_command("train", directory / "manifest.tsv", "--out", directory / f"set-{scale}.npz")

    def query_history(scale):
        with Store(directory / f"history-{scale}", writable=True) as store:
            for number in range(72 * scale):
                start = datetime.now(UTC) - timedelta(hours=number + 1)
                for segment in segments:
                    segment.run, segment.time = str(number), start + timedelta(seconds=segment.start)
                store.history.record(segments)
        return time_command("history", "--totals", state=f"history-{scale}")

    def replay(scale, *options, state="none"):
        return time_command("replay", write_wav("replay", hour[: scale * 360 * 16000]), *options, state=state)

    def store_replay(scale):
        return replay(scale, "--store", "--start-time", "1d", state=f"archive-{scale}")

    def replay_mp3(scale):
        stereo = np.repeat(resample_poly(hour[: scale * 360 * 16000], 3, 1)[:, None], 2, axis=1)
        return time_command("replay", write_recording(directory / "stereo.mp3", stereo, 48000))

    @cache
    def create_crowd_state(size):
        """Create a state directory with `size` enrolled voices, and return its name."""
        rng, state = np.random.default_rng(0), f"crowd-{size}"
        with Store(directory / state, writable=True) as store:
            for number, id in enumerate(store.voices.reserve_ids(size)):
                voiceprints = {
                    model: known._replace(embeddings=rng.permutation(known.embeddings, axis=1)) if number else known
                    for model, known in host.voiceprints.items()
                }
                store.voices.save_enrolled(replace(host, id=id, name=f"Guest {number}", voiceprints=voiceprints))
        return state

    solo = list_recordings(scenes / "studio")[0]
    voice = read_speaker_audio(solo, read_rttm(solo.with_suffix(".rttm"))[solo.stem][0].label)
    host = streamclust.enroll(
        "Host", voice, state_dir=directory / "one", voice_model=os.environ.get("TEST_VOICE_MODEL")
    )
    pipeline = streamclust.Pipeline()
    segments = [event for event in pipeline.feed(hour) if event.type == "segment"]
    for name, size, measure in (
        ("`replay`, 16 kHz wav", "6 minutes", replay),
        ("the same, 1 enrolled voice", "6 minutes", lambda n: replay(n, state="one")),
        ("the same, 100 enrolled voices", "6 minutes", lambda n: replay(n, state=create_crowd_state(100))),
        ("`replay --speakers 2-4`", "6 minutes", lambda n: replay(n, "--speakers", "2-4")),
        ("`replay --store`", "6 minutes", store_replay),
        ("`replay`, 48 kHz stereo mp3", "6 minutes", replay_mp3),
        ("`enroll`", "30 s", enroll),
        ("`identify`", "20 files of 3 s", identify),
        ("`identify`, one file", "100 enrolled voices", identify_among),
        ("100 warm calls of `streamclust.identify` on 1.5 s", "100 enrolled voices", identify_warm),
        ("`cluster`", "60 files of 20 s", cluster),
        ("`train`", "200 Opus files", train),
        ("`history --totals`", "3 days of talk", query_history),
    ):
        yield name, size, measure(1), measure(10)
    if model := os.environ.get("TEST_VOICE_MODEL"):
        for name, size, measure in (
            ("`replay`", "6 minutes", replay),
            ("`enroll`", "30 s", enroll),
            ("`identify`", "20 files of 3 s", identify),
            ("`cluster`", "60 files of 20 s", cluster),
        ):
            yield f"{name}, pretrained model", size, *(measure(scale, "--voice-model", model) for scale in (1, 10))
