"""Print how right `replay --transcript` is, and how `replay`'s ways in grow from ten minutes to a hundred.

    uv run python -m benchmarks.meetings

The recording is `real/interview`, repeated. Times include the command's start. Linux only.
"""

import json
import os
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import soundfile
from scipy.optimize import linear_sum_assignment

import streamclust
from benchmarks.processes import COMMAND
from benchmarks.scenes import SHARED
from streamclust.audio.decode import read_audio
from streamclust.core.voice import UNKNOWN
from streamclust.events import encode
from streamclust.formats.rttm import read_rttm
from streamclust.formats.transcripts.files import format_transcript, read_transcript

INTERVIEW = SHARED / "corpus/real/interview.opus"


def read_interview_reference():
    return read_rttm(INTERVIEW.with_suffix(".rttm"))["interview"]


def count_correct_lines(directory):
    """Return the correctly attributed and total lines, one per reference turn, under the best speaker mapping."""
    (transcript := directory / "turns.json").write_text(
        json.dumps([{"start": start, "end": end, "text": label} for start, end, label in read_interview_reference()])
    )
    command = [*COMMAND, "replay", INTERVIEW, "--no-voices", "--transcript", transcript, "--json"]
    lines = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["segments"]
    pairs = Counter((line["text"], line["speaker"]) for line in lines if line["speaker"] != UNKNOWN)
    people, voices = (sorted(set(side)) for side in zip(*pairs, strict=True))
    counts = np.array([[pairs[person, voice] for voice in voices] for person in people])
    return counts[linear_sum_assignment(counts, maximize=True)].sum(), len(lines)


def measure_replay(*arguments, piped=None):
    """Return the wall time and CPU time of one `replay`, as text."""
    start_time = time.perf_counter()
    with subprocess.Popen(["cat", piped], stdout=subprocess.PIPE) if piped else nullcontext() as source:
        command = [*COMMAND, "replay", "--no-voices", *arguments]
        process = subprocess.Popen(command, stdin=source and source.stdout, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return f"{time.perf_counter() - start_time:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU"


def measure_input_modes(directory, minutes):
    once = read_audio(INTERVIEW)
    audio = np.resize(once, minutes * 60 * 16000)
    soundfile.write(mono := directory / "mono.wav", audio, 16000)
    soundfile.write(stereo := directory / "stereo.wav", np.c_[audio, np.roll(audio, len(once) // 2)], 16000)
    starts = np.arange(0, minutes * 60 - 4, 4.0).tolist()
    words = [[{"word": " word", "start": t + n / 3, "end": t + (n + 1) / 3} for n in range(12)] for t in starts]
    segments = [{"start": w[0]["start"], "end": w[-1]["end"], "text": " word" * 12, "words": w} for w in words]
    (whisper := directory / "words.json").write_text(json.dumps({"segments": segments}))
    (srt := directory / "lines.srt").write_text(format_transcript(read_transcript(whisper), "srt"))
    (events := directory / "events.jsonl").write_bytes(b"\n".join(map(encode, streamclust.replay(mono, voices=()))))
    return {
        "FILE": measure_replay(mono),
        "-": measure_replay("-", piped=mono),
        "--channel each": measure_replay(stereo, "--channel", "each"),
        "--transcript with words": measure_replay(mono, "--transcript", whisper, "--format", "json"),
        "--transcript SRT": measure_replay(mono, "--transcript", srt, "--format", "vtt"),
        "saved events": measure_replay(
            events, "--publish", "--wait-subscribers", "0", "--endpoint", f"ipc://{directory}/events"
        ),
    }


def main():
    with tempfile.TemporaryDirectory() as scratch:
        print("Lines with the right speaker: {} of {}".format(*count_correct_lines(Path(scratch))))
        baseline, tenfold = measure_input_modes(Path(scratch), 10), measure_input_modes(Path(scratch), 100)
    print("| replay | 10 minutes | 100 minutes |")
    for mode in baseline:
        print(f"| {mode} | {baseline[mode]} | {tenfold[mode]} |")


if __name__ == "__main__":
    main()
