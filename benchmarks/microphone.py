"""Play real recordings into a virtual microphone, and score a subscriber's live labels beside those of `replay`.

    uv run python -m benchmarks.microphone

Each recording has its own daemon with the pretrained models, and all play at once, which takes about seven minutes.
It needs both models' files, in TEST_VOICE_MODEL and TEST_SEGMENTATION_MODEL.
"""

import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import streamclust
from benchmarks.processes import compile_kernels, read_cpu_seconds, read_memory_mb, start_daemon
from benchmarks.scenes import SHARED, link_pretrained_models, list_recordings, load_scorer, write_spans
from streamclust.audio.decode import read_audio
from streamclust.reports.timeline import Timeline
from tests.support.microphone import create_virtual_microphones

MAX_OFFSET_SECONDS, FRAME_RATE = 20, 100


def record_subscriber(path):
    """Return a subscriber's live spans, and the daemon's cost."""
    samples, timeline, overloaded_seconds = read_audio(path), Timeline(), 0
    with (
        create_virtual_microphones("default") as (env, microphone),
        start_daemon(env=env, voice_model="pretrained") as daemon,
    ):
        timeline.add(daemon.wait_for(lambda event: event.type == "condition"))
        seconds, cpu_before = len(samples) / 16000, read_cpu_seconds(daemon.process.pid)
        microphone.play(samples)
        deadline = time.monotonic() + seconds + 3
        while time.monotonic() < deadline and (event := daemon.receive()):
            timeline.add(event)
            overloaded_seconds += event.type == "status" and event.overloaded
        cost = {
            "cpu_percent": round(100 * (read_cpu_seconds(daemon.process.pid) - cpu_before) / seconds, 1),
            "peak_mb": round(read_memory_mb(daemon.process.pid, "VmHWM")),
            "overloaded_seconds": overloaded_seconds,
        }
    return timeline.live_speakers(), cost


def align_spans(spans, target_spans):
    """Return `spans` moved earlier by the offset at which their speech best matches `target_spans`."""
    frames = np.full((2, round((spans[-1].end + MAX_OFFSET_SECONDS) * FRAME_RATE)), -1.0)
    for row, each in zip(frames, (spans, target_spans), strict=True):
        for start, end, _ in each:
            row[round(start * FRAME_RATE) : round(end * FRAME_RATE)] = 1
    offset = np.correlate(frames[0], frames[1, : -MAX_OFFSET_SECONDS * FRAME_RATE]).argmax() / FRAME_RATE
    return [(start - offset, end - offset, label) for start, end, label in spans]


def main():
    paths = [*list_recordings(SHARED / "corpus/bank-sequences"), SHARED / "corpus/real/interview.opus"]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_DATA_HOME"] = link_pretrained_models(Path(scratch))
        compile_kernels("pretrained")
        with ThreadPoolExecutor(len(paths)) as pool:
            results = dict(zip(paths, pool.map(record_subscriber, paths), strict=True))
        for path, (spans, cost) in results.items():
            print(path.stem, cost)
            (directory := Path(scratch, path.parent.name)).mkdir(exist_ok=True)
            (directory / "output").mkdir(exist_ok=True)
            shutil.copy(path.with_suffix(".rttm"), directory)
            replayed = Timeline(streamclust.replay(path, voices=(), voice_model="pretrained")).live_speakers()
            write_spans(directory / f"output/{path.stem}.replay", replayed)
            write_spans(directory / f"output/{path.stem}.daemon", align_spans(spans, replayed))
        for name in ("bank-sequences", "real"):
            for suffix in (".replay", ".daemon"):
                print(
                    name, suffix, load_scorer(SHARED)("der", Path(scratch, name), Path(scratch, name, "output"), suffix)
                )


if __name__ == "__main__":
    main()
