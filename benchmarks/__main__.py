"""Print the tables in docs/speed.md.

    uv run --with-requirements benchmarks/peers.txt python -m benchmarks [PART...]

The audio is an hour of the `studio`, `room` and `onemic` scenes and the real recordings. `diarizers` needs the
pretrained models' files in TEST_VOICE_MODEL and TEST_SEGMENTATION_MODEL. Linux only.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import live
from benchmarks.commands import measure_commands
from benchmarks.scenes import SHARED, link_pretrained_models, list_recordings, mix_scenes, read_reference
from benchmarks.stages import profile_stages
from streamclust.audio.decode import read_audio
from streamclust.pipeline import warm_up

PARTS = ("peers", "diarizers", "stages", "commands", "live")


def print_row(*cells):
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def compare_with_peers(part, hour, directory):
    from benchmarks import peers  # the other parts need no peer but Silero VAD

    cores, minutes = os.sched_getaffinity(0), hour[: 600 * 16000]
    os.sched_setaffinity(0, {min(cores)})
    print_row("Work", "Peer", "Our seconds", "Theirs", "Times as fast", "Times real time")
    with threadpool_limits(1):
        if part == "diarizers":  # half of it real, and half scenes
            os.environ["XDG_DATA_HOME"] = link_pretrained_models(directory)
            jobs = [peers.compare_diarizers(hour[360 * 16000 : 960 * 16000], os.environ["TEST_VOICE_MODEL"], directory)]
        else:
            jobs = [
                peers.compare_pipeline(hour, directory),
                peers.compare_features(minutes),
                peers.compare_gmm(minutes),
                peers.compare_mean_shift(hour),
            ]
        for rows in jobs:
            for work, peer, our_seconds, peer_seconds, length in rows:
                print_row(
                    work,
                    peer,
                    our_seconds,
                    peer_seconds,
                    round(peer_seconds / our_seconds, 1),
                    f"{length / our_seconds:,.0f}" if length else "",
                )
    os.sched_setaffinity(0, cores)


def measure_first_start(directory):
    start_time, env = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": str(directory / "empty-cache")}
    subprocess.run([sys.executable, "-c", "from streamclust.pipeline import warm_up; warm_up()"], env=env, check=True)
    return time.perf_counter() - start_time


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; the default is all")
    parser.add_argument("--shared", type=Path, default=SHARED)
    parser.add_argument("--scenes", type=Path, help="keep the mixed scenes here, or use those that are here")
    arguments = parser.parse_args()
    parts = arguments.parts or PARTS
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        scenes = mix_scenes(arguments.shared, arguments.scenes or directory, "scenes")
        paths = list_recordings(arguments.shared / "corpus/real") + list_recordings(scenes / "studio")
        paths += list_recordings(scenes / "room")[:4] + list_recordings(scenes / "onemic")[::-1]
        hour = np.concatenate([read_audio(path) for path in paths])[: 3600 * 16000].clip(-1, 1)
        warm_up()
        for part in ("peers", "diarizers"):
            if part in parts:
                compare_with_peers(part, hour, directory)
        if "stages" in parts:
            print_row("Microseconds a frame", "An hour at once", "100 ms blocks")
            with threadpool_limits(1):
                whole, blocks = profile_stages(hour, len(hour)), profile_stages(hour, 1600)
            for stage in whole:
                print_row(stage, round(whole[stage], 2), round(blocks[stage], 2))
        if "commands" in parts:
            print_row("Command", "Usual size", "Seconds", "At ten times the size")
            for row in measure_commands(arguments.shared, scenes, hour, directory):
                print_row(*row)
        if "live" in parts:
            broadcast, talk = scenes / "broadcast/broadcast-0.flac", scenes / "studio/studio-3.flac"
            print_row("first start", measure_first_start(directory))
            print_row(
                "sound to condition",
                live.measure_sound_latency(read_audio(broadcast), conditions=read_reference(broadcast)),
            )
            turns = [turn for turn in read_reference(talk) if turn.end < 120]
            print_row("turn to speaker", live.measure_sound_latency(read_audio(talk)[: 120 * 16000], turns=turns))


if __name__ == "__main__":
    main()
