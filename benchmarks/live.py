"""What the live daemon costs and how soon it answers, measured in real time.

    uv run --with-requirements benchmarks/peers.txt python -m benchmarks.live [PART...] [--voice-model MODEL]

talk, quiet  CPU and memory on a virtual microphone, beside a loop that captures and runs Silero VAD
unbroken     the same without Silero, on talk with its pauses cut out
enrolled     the memory that 1,000 enrolled voices add, also after a `forget`
streams      20 talking streams at once
latency      from a block to its events
start        from a command to its first output

Talk is the `studio` scenes, and the quiet room is the corpus's room tone. Each function takes 16 kHz mono floats,
loops them, and returns its figures. Only `talk` and `quiet` need a peer. Linux only.
"""

import argparse
import bisect
import math
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.processes import (
    COMMAND,
    RAW_INPUT,
    compile_kernels,
    list_process_tree,
    read_cpu_seconds,
    read_memory_mb,
    start_daemon,
)
from benchmarks.scenes import SHARED, list_recordings, mix_scenes, read_manifest, read_reference
from streamclust.audio.decode import read_audio
from streamclust.models.loading import load_models
from streamclust.speakers.recognition.enrollment import Enrollment
from streamclust.storage.store import Store
from tests.support.daemon import encode_pcm
from tests.support.microphone import create_virtual_microphones
from tests.support.recordings import read_demo_speech
from tests.support.stream_server import create_streaming_wav_header

BLOCK = 1600
PARTS = ("talk", "quiet", "unbroken", "enrolled", "streams", "latency", "start")
_SILERO_LOOP = """
import sounddevice, torch
from silero_vad import load_silero_vad
torch.set_num_threads(1)
model = load_silero_vad(onnx=True)
with sounddevice.InputStream(samplerate=16000, channels=1, blocksize=512) as stream:
    print(flush=True)
    while True:
        model(torch.from_numpy(stream.read(512)[0][:, 0]), 16000)
"""


def measure_cpu(samples, seconds=60, voice_model="builtin", silero=True):
    """Return the percent of a core that the daemon and a Silero VAD loop each use on the virtual microphone."""

    def measure_cpu_percent(pid):
        player = microphone.play(np.resize(samples, (seconds + 10) * 16000))
        time.sleep(3)
        before = read_cpu_seconds(pid)
        time.sleep(seconds)
        used = read_cpu_seconds(pid) - before
        player.kill()
        return 100 * used / seconds

    compile_kernels(voice_model)
    with create_virtual_microphones("default") as (env, microphone):
        with start_daemon(env=env, voice_model=voice_model) as daemon:
            daemon.wait_for(lambda event: event.type == "condition")
            figures = {"streamclust_percent": measure_cpu_percent(daemon.process.pid)}
            figures["peak_megabytes"] = sum(
                read_memory_mb(pid, "VmHWM") for pid in list_process_tree(daemon.process.pid)
            )
            statuses = [event for event in iter(partial(daemon.receive, 0), None) if event.type == "status"]
            figures["overloaded_seconds"] = sum(status.overloaded for status in statuses)
        if not silero:
            return figures
        with subprocess.Popen(
            [sys.executable, "-c", _SILERO_LOOP], env=os.environ | env, stdout=subprocess.PIPE
        ) as peer:
            try:
                if not peer.stdout.readline():
                    sys.exit("the Silero loop did not start")
                peer_percent = measure_cpu_percent(peer.pid)
            finally:
                peer.kill()
    return figures | {
        "silero_percent": peer_percent,
        "percent_of_silero": 100 * figures["streamclust_percent"] / peer_percent,
    }


def measure_enrolled_memory(samples, count=1000, voice_model="builtin"):
    """Return the MB that `count` enrolled voices add to peak memory, after a minute of speech and after `forget`."""

    def measure_peaks(state_directory):
        with start_daemon(*RAW_INPUT, "--state-dir", state_directory, voice_model=voice_model) as daemon:
            daemon.wait_for(lambda event: True)
            for minute in (1, 2):
                daemon.send(encode_pcm(np.resize(samples, 60 * 16000)))
                daemon.wait_for(lambda event, minute=minute: event.at > 60 * minute - 2)
                yield read_memory_mb(daemon.process.pid, "VmHWM")
                if minute == 1:
                    with Store(state_directory, writable=True) as store:
                        store.forget("Speaker 0")
                    time.sleep(2)

    compile_kernels(voice_model)
    enrollment = Enrollment(*load_models(voice_model))
    enrollment.feed(np.tile(read_demo_speech("first"), 3))
    enrollment.end_recording()
    voice, random = enrollment.finish("", "Speaker", adding=True), np.random.default_rng(0)
    results = []
    for voices in (1, count):
        with tempfile.TemporaryDirectory() as state_directory:
            with Store(state_directory, writable=True) as store, store.transaction():
                for number, id in enumerate(store.voices.reserve_ids(voices)):
                    voiceprints = {
                        model: each._replace(embeddings=random.permutation(each.embeddings, axis=1))
                        for model, each in voice.voiceprints.items()
                    }
                    store.voices.save_enrolled(replace(voice, id=id, name=f"Speaker {number}", voiceprints=voiceprints))
            results.append([*measure_peaks(state_directory)])
    (alone, alone_later), (full, full_later) = results
    return {"megabytes": alone, "more_megabytes": full - alone, "more_after_forget": full_later - alone_later}


def measure_event_latency(samples, seconds=120, history_seconds=1200, voice_model="builtin"):
    """Milliseconds from a block's last sample to its events at a subscriber.

    `history_seconds` go in first at full speed, so that each reclustering has a full window to work on.
    """
    samples = np.resize(samples, (history_seconds + seconds) * 16000)
    compile_kernels(voice_model)
    with start_daemon(*RAW_INPUT, voice_model=voice_model) as daemon:
        daemon.wait_for(lambda event: True)
        daemon.send(encode_pcm(samples[: history_seconds * 16000]))
        daemon.wait_for(lambda event: event.at > history_seconds - 2)
        sent, received = _play(daemon, samples[history_seconds * 16000 :])
    delays = [
        1000 * (arrival_time - sent[block])
        for arrival_time, event in received
        if (block := math.ceil((event.at - history_seconds) * 10 - 1e-6) - 1) >= 10
    ]
    median_ms, p99 = np.percentile(delays, [50, 99]).tolist()
    reclusterings = sum(event.type == "clusters" for _, event in received)
    return {"median_ms": median_ms, "p99_ms": p99, "events": len(delays), "reclusterings": reclusterings}


def measure_sound_latency(samples, conditions=(), turns=()):
    """Median milliseconds from a sound's start to its `condition` event, and from a turn's to a told `speaker`.

    The references are `(start, end, label)`. One whose event never came while it lasted counts as endless.
    """

    def compute_median_ms(spans, matches):
        delays = []
        for start, end, label in spans:
            during = received[bisect.bisect(times, start) : bisect.bisect(times, end)]
            delays.append(
                next(
                    (arrival_time - start_time - start for arrival_time, event in during if matches(event, label)),
                    math.inf,
                )
            )
        return 1000 * statistics.median(delays) if delays else None

    compile_kernels()
    with start_daemon(*RAW_INPUT) as daemon:
        daemon.wait_for(lambda event: True)
        sent, received = _play(daemon, samples)
    start_time = sent[0] - BLOCK / 16000
    times = [arrival_time - start_time for arrival_time, _ in received]
    return {
        "condition_ms": compute_median_ms(
            conditions, lambda event, label: event.type == "condition" and event.label == label
        ),
        "speaker_ms": compute_median_ms(turns, lambda event, _: event.type == "speaker" and event.speaker),
    }


def measure_streams(samples, count=100, seconds=120, history_seconds=0, voice_model="builtin"):
    """`count` HTTP streams in real time: seconds dropped, the worst lag, percent of a core, and MB for each stream.

    `history_seconds` of each go in first at ten times real time, to measure streams that have run for a while. Use
    it with few enough streams for the machine to keep up, or full rings are measured too.
    """

    def measure(count, seconds, history_seconds):
        with socket.create_server(("127.0.0.1", 0), backlog=count) as server:
            urls = [f"s{n}=http://127.0.0.1:{server.getsockname()[1]}/" for n in range(count)]
            threading.Thread(target=_broadcast, args=(server, audio, history_seconds), daemon=True).start()
            with start_daemon(*urls, voice_model=voice_model) as daemon:
                waiting = {f"s{n}" for n in range(count)}
                while waiting:
                    waiting.discard(daemon.wait_for(lambda event: event.at > history_seconds + 2).stream)
                start_time, before, statuses = time.monotonic(), read_cpu_seconds(daemon.process.pid), []
                while time.monotonic() < start_time + seconds:
                    statuses.append(daemon.wait_for(lambda event: event.type == "status"))
                cpu_percent = 100 * (read_cpu_seconds(daemon.process.pid) - before) / seconds
                return statuses, cpu_percent, read_memory_mb(daemon.process.pid)

    compile_kernels(voice_model)
    audio = encode_pcm(samples[: len(samples) // BLOCK * BLOCK])
    _, _, alone = measure(1, 5, 0)
    statuses, cpu_percent, together = measure(count, seconds, history_seconds)
    return {
        "dropped_seconds": sum({status.stream: status.dropped for status in statuses}.values()),
        "outages": sum(status.source != "ok" for status in statuses),
        "overloaded_percent": 100 * statistics.mean(status.overloaded for status in statuses),
        "worst_lag_seconds": max(status.lag for status in statuses),
        "cpu_percent": cpu_percent,
        "megabytes": together,
        "megabytes_each": (together - alone) / (count - 1),
    }


def measure_startup(samples, repeats=5, voice_model="builtin"):
    """Return the median seconds to `run`'s first label, the end of `--help`, and `subscribe`'s first line."""
    compile_kernels(voice_model)
    times = {"first_label_seconds": [], "help_seconds": [], "subscribe_seconds": []}
    with create_virtual_microphones("default") as (env, microphone):
        microphone.play(np.resize(samples, 10 * repeats * 16000))
        for _ in range(repeats):
            start_time = time.perf_counter()
            with start_daemon(env=env, voice_model=voice_model) as daemon:
                daemon.wait_for(lambda event: event.type == "condition")
                times["first_label_seconds"].append(time.perf_counter() - start_time)
                start_time = time.perf_counter()
                subprocess.run([*COMMAND, "--help"], stdout=subprocess.DEVNULL, check=True)
                times["help_seconds"].append(time.perf_counter() - start_time)
                start_time = time.perf_counter()
                with subprocess.Popen([*COMMAND, "subscribe"], env=daemon.env, stdout=subprocess.PIPE) as subscriber:
                    subscriber.stdout.readline()
                    times["subscribe_seconds"].append(time.perf_counter() - start_time)
                    subscriber.kill()
    return {name: statistics.median(values) for name, values in times.items()}


def _play(daemon, samples):
    """Send blocks in real time. Return their send times, and `(arrival time, event)` pairs."""
    blocks = [encode_pcm(samples[start : start + BLOCK]) for start in range(0, len(samples), BLOCK)]
    start_time, sent, received = time.perf_counter(), [], []
    for count, block in enumerate(blocks, 1):
        sent.append(time.perf_counter())
        daemon.send(block)
        while event := daemon.receive(start_time + count * BLOCK / 16000 - time.perf_counter()):
            received.append((time.perf_counter(), event))
    return sent, received


def _broadcast(server, audio, history_seconds):
    """Loop `audio` to each client in real time, each from a different offset."""

    def serve(connection, block_offset):
        with connection, suppress(OSError):
            connection.recv(4096)
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + create_streaming_wav_header())
            due = time.monotonic()
            for count in range(sys.maxsize):
                start = (block_offset + count) * 2 * BLOCK % len(audio)
                connection.sendall(audio[start : start + 2 * BLOCK])
                due += BLOCK / 16000 / (1 if count >= history_seconds * 10 else 10)
                time.sleep(max(0, due - time.monotonic()))

    with suppress(OSError):
        for client_index in range(sys.maxsize):
            threading.Thread(target=serve, args=(server.accept()[0], 997 * client_index), daemon=True).start()


def _load_audio(shared, scenes):
    """Return conversation, the same without pauses, and room tone."""
    paths = list_recordings(scenes / "studio")[::-1][:3]
    talks = [read_audio(path) for path in paths]
    turns = [
        talk[round(start * 16000) : round(end * 16000)]
        for path, talk in zip(paths, talks, strict=True)
        for start, end, _ in read_reference(path)
    ]
    rooms = [row for row in read_manifest(shared, "sounds.tsv") if row["label"] == "room_tone"]
    rooms.sort(key=lambda row: -float(row["seconds"]))
    return np.concatenate(talks), np.concatenate(turns), np.concatenate([read_audio(row["path"]) for row in rooms])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="the default is all")
    parser.add_argument("--voice-model", default="builtin", metavar="MODEL")
    parser.add_argument("--seconds", type=int, default=60, help="for how long each is measured")
    parser.add_argument("--streams", type=int, default=20)
    parser.add_argument("--no-silero", action="store_true", help="measure the daemon alone")
    parser.add_argument("--shared", type=Path, default=SHARED)
    parser.add_argument("--scenes", type=Path, help="keep the mixed scenes here, or use those that are here")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        scenes = mix_scenes(arguments.shared, arguments.scenes or Path(scratch), "scenes")
        talk, unbroken, quiet = _load_audio(arguments.shared, scenes)
    seconds, silero = arguments.seconds, not arguments.no_silero
    measures = {
        "talk": partial(measure_cpu, talk, seconds, silero=silero),
        "quiet": partial(measure_cpu, quiet, seconds, silero=silero),
        "unbroken": partial(measure_cpu, unbroken, seconds, silero=False),
        "enrolled": partial(measure_enrolled_memory, talk),
        "streams": partial(measure_streams, talk, arguments.streams, seconds),
        "latency": partial(measure_event_latency, talk, seconds),
        "start": partial(measure_startup, talk),
    }
    for part in arguments.parts or PARTS:
        figures = measures[part](voice_model=arguments.voice_model)
        print(f"{part}:", ", ".join(f"{name} {value:.4g}" for name, value in figures.items()), flush=True)


if __name__ == "__main__":
    main()
