"""A day of varied audio through one real daemon at full speed: its memory and its cost, hour by hour.

    uv run python -m benchmarks.soak RECORDING... [--hours 24] [--voice-model MODEL]

Each hour is a fresh draw of pieces of the recordings, at random levels and pitches, so new voices never stop coming.
The last hour repeats the second's audio, so that what differs between the two is the daemon's age alone.
"""

import argparse
import sys

import numpy as np

from benchmarks.processes import RAW_INPUT, compile_kernels, read_cpu_seconds, read_memory_mb, start_daemon
from streamclust.audio.decode import read_audio
from streamclust.audio.dsp.convert import AudioConverter
from streamclust.models.files import find_embedder_path
from tests.support.daemon import encode_pcm

HOUR_SAMPLES = 3600 * 16000
MAX_PEAK_MB = {"builtin": 220, "pretrained": 350}
MAX_GROWTH = 0.05


def generate_hour(recordings, seed):
    random = np.random.default_rng(seed)
    pieces, length = [], 0
    while length < HOUR_SAMPLES:
        recording = recordings[random.integers(len(recordings))]
        size = min(len(recording), random.integers(30, 300) * 16000)
        start = random.integers(len(recording) - size + 1)
        piece = AudioConverter(int(random.integers(28, 37)) * 500).feed(recording[start : start + size])
        pieces.append(encode_pcm(piece * 10 ** random.uniform(-0.75, 0.15)))
        length += len(piece)
    return b"".join(pieces)[: 2 * HOUR_SAMPLES]


def run_soak_test(recordings, hours=24, report=lambda hour: None, voice_model="builtin"):
    """Return each hour's figures, the peak memory in MB, and the growth from the second hour to the last."""
    compile_kernels(voice_model)
    rows = []
    with start_daemon(*RAW_INPUT, voice_model=voice_model) as daemon:
        daemon.wait_for(lambda event: True)
        pid = daemon.process.pid
        for hour in range(1, hours + 1):
            audio = generate_hour(recordings, 2 if hour == hours else hour)
            before = read_cpu_seconds(pid)
            daemon.send(audio)
            overloads = []
            while (status := daemon.wait_for(lambda event: event.type == "status")).at <= hour * 3600 - 2:
                overloads.append(status.overloaded)
            figures = {"cpu_seconds": read_cpu_seconds(pid) - before, "megabytes": read_memory_mb(pid)}
            faults = {"dropped": status.dropped, "storage": status.storage, "overloaded": sum(overloads)}
            rows.append({"hour": hour, **figures, **faults})
            report(rows[-1])
        peak = read_memory_mb(pid, "VmHWM")
    growth = {f"{name}_growth": rows[-1][name] / rows[1][name] - 1 for name in ("cpu_seconds", "megabytes")}
    return {"hours": rows, "peak_megabytes": peak, **growth}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", nargs="+", metavar="RECORDING")
    parser.add_argument("--hours", type=int, default=24, choices=range(3, 1000), metavar="N")
    parser.add_argument("--voice-model", default="builtin", metavar="MODEL")
    arguments = parser.parse_args()
    line = "hour {hour:2}  {cpu_seconds:5.2f} s of CPU  {megabytes:5.1f} MB  "
    line += "{dropped:g} s dropped  {overloaded} s overloaded"
    recordings = [read_audio(path) for path in arguments.recordings]
    result = run_soak_test(
        recordings, arguments.hours, lambda row: print(line.format(**row), flush=True), arguments.voice_model
    )
    memory, cost = result["megabytes_growth"], result["cpu_seconds_growth"]
    print(
        f"peak {result['peak_megabytes']:.0f} MB; last hour against the second: memory {memory:+.1%}, CPU {cost:+.1%}"
    )
    faults = any(row["dropped"] or row["storage"] or row["overloaded"] for row in result["hours"])
    limit = MAX_PEAK_MB["pretrained" if find_embedder_path(arguments.voice_model) else "builtin"]
    sys.exit(faults or result["peak_megabytes"] > limit or max(memory, cost) > MAX_GROWTH)


if __name__ == "__main__":
    main()
