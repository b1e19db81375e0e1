"""Print the figures on speakers and names in docs/accuracy.md.

    uv run python -m benchmarks.accuracy [PART...] [--voice-model MODEL] [--seed N] [--scenes FOLDER]

The files that are scored come from the commands `replay --out` and `identify`, with default settings, and the scorer
is SHARED/tools/score.py. `pretrained` needs both models' files, in TEST_VOICE_MODEL and TEST_SEGMENTATION_MODEL.
"""

import argparse
import os
import runpy
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import resample_poly

import streamclust
from benchmarks import crowds
from benchmarks.processes import COMMAND
from benchmarks.scenes import SHARED, link_pretrained_models, list_recordings, load_scorer, mix_scenes, read_reference
from streamclust.audio.decode import read_audio
from streamclust.core.parallel import parallel_map
from streamclust.events import decode
from streamclust.formats.rttm import read_rttm

REAL_SETS = ("real", "calls", "bank", "bank-sequences")
OTHER_SCENES = ("telephone", "studio", "room", "onemic", "edges")
CHANGES = {"-20 dB": (0.1, 16000), "44.1 kHz": (1, 44100), "11.025 kHz": (1, 11025), "8 kHz": (1, 8000)}
FINAL, LIVE = ".rttm", ".live.rttm"


class Bench:
    """Mixes scenes into `scenes` when they are first needed, replays them into `scratch`, and scores them."""

    def __init__(self, shared, scenes, scratch, voice_model="builtin", seed=0):
        self.shared, self.scratch, self.voice_model, self.score = shared, scratch, str(voice_model), load_scorer(shared)
        self._mixed = partial(mix_scenes, shared, scenes, seed=seed)

    def get_directory(self, name):
        if name in (*REAL_SETS, "bank-names"):
            return self.shared / "corpus" / name
        if name == "situations":
            return self._mixed(name)
        if name == "telephone":
            return self._apply_telephone_channel(self.get_directory("talk"))
        return self._mixed("homes" if name in ("talk", "moves") else "scenes") / name

    def run_command(self, *arguments, state="empty"):
        env = {"CONFIG": os.devnull, "STATE_DIR": str(self.scratch / state), "VOICE_MODEL": self.voice_model}
        env = os.environ | {f"STREAMCLUST_{key}": value for key, value in env.items()}
        return subprocess.run([*COMMAND, *arguments], env=env, check=True, capture_output=True, text=True).stdout

    def replay(self, name, *options, change=None, state="empty"):
        """The directory of outputs for a set, perhaps with one of `CHANGES`."""
        out, files = Path(tempfile.mkdtemp(dir=self.scratch)), list_recordings(self.get_directory(name))
        if change:
            files = list(parallel_map(partial(_change_recording, *CHANGES[change], out), files))
        self.output = self.run_command("replay", *files, "--out", out, *options, state=state)
        for path in files if change else ():
            path.unlink()
        return out

    def measure_speakers(self, name, *options, change=None):
        """Return a set's diarization error, and how many speakers and ids its recordings were given."""
        out = self.replay(name, "--json", *options, change=change)
        events = [decode(line) for line in self.output.splitlines()]
        ids = {
            (e.stream, each.speaker) for e in events for each in getattr(e, "segments", [e]) if hasattr(each, "speaker")
        }
        references = {path.stem: read_reference(path) for path in list_recordings(self.get_directory(name))}
        true_counts = {stem: len({span.label for span in spans}) for stem, spans in references.items()}
        counts = {
            stem: len({span.label for span in read_rttm(out / f"{stem}.rttm").get(stem, ())}) for stem in references
        }
        figures = self._score_speakers(self.get_directory(name), out) | {
            "recordings": len(counts),
            "right count": sum(counts[stem] == true_counts[stem] for stem in counts),
            "speakers": sum(true_counts.values()),
            "ids": sum(id is not None for _, id in ids),
        }
        if name in REAL_SETS:  # the constants were tuned on the first half: every other recording, by name
            for half, title in enumerate(("tuning half", "other half")):
                directory = Path(tempfile.mkdtemp(dir=self.scratch))
                for path in list_recordings(self.get_directory(name))[half::2]:
                    shutil.copy(path.with_suffix(".rttm"), directory)
                figures[title] = self._score_speakers(directory, out)
        return figures

    def _score_speakers(self, references, out):
        final, live = (self.score("der", references, out, suffix) for suffix in (FINAL, LIVE))
        return {
            "error": final["error"],
            "confusion": final["confusion"],
            "live": live["error"],
            "live confusion": live["confusion"],
        }

    def enroll_voice(self, name, *paths, state):
        return streamclust.enroll(name, *paths, state_dir=self.scratch / state, voice_model=self.voice_model)

    def enroll_directory(self, directory, state):
        for path in list_recordings(directory / "enroll"):
            self.enroll_voice(path.stem, path, state=state)

    def measure_homes(self, homes=None):
        """Names on `home`, after revisions and live, and on `commands`; or on the `homes` given."""
        homes, out = homes or self._mixed("homes"), Path(tempfile.mkdtemp(dir=self.scratch))
        has_clips = any(homes.glob("home-*/clips"))
        for home in sorted(homes.glob("home-*")):
            state = home.name if has_clips else f"{homes.name}-{home.name}"
            self.enroll_directory(home, state)
            self.run_command("replay", *list_recordings(home), "--out", out / home.name, state=state)
            if has_clips:
                lines = self.run_command("identify", *list_recordings(home / "clips"), state=state)
                (out / home.name / "clips.tsv").write_text(lines, encoding="utf-8")
        final, live = (self.score("home", homes, out, suffix) for suffix in (FINAL, LIVE))
        return {"home": final, "live": live} | ({"commands": self.score("commands", homes, out)} if has_clips else {})

    def measure_known(self, state):
        out = self.replay("known", state=state)
        figures = self.score("names", self.get_directory("known"), out)
        return {key: value for key, value in figures.items() if "pause" not in key}

    def _apply_telephone_channel(self, talk):
        if not (directory := talk.with_name("telephone")).exists():
            telephone, draft = (
                runpy.run_path(str(self.shared / "tools/scenes.py"))["telephone"],
                talk.with_name("draft"),
            )
            shutil.copytree(talk, draft, dirs_exist_ok=True)
            for path in list_recordings(draft):
                soundfile.write(path, telephone(soundfile.read(path)[0]), 16000)
            draft.rename(directory)
        return directory


def _change_recording(gain, rate, directory, path):
    samples = resample_poly(read_audio(path) * gain, rate, 16000)
    soundfile.write(changed := directory / f"{path.stem}.wav", np.clip(samples, -1, 1), rate)
    return changed


def report_speakers(bench):
    for name in ("talk", "moves", "situations"):
        yield name, bench.measure_speakers(name)


def report_real(bench):
    for name in REAL_SETS:
        yield name, bench.measure_speakers(name)
    yield "calls, --speakers 2", bench.measure_speakers("calls", "--speakers", "2")


def report_scenes(bench):
    for name in OTHER_SCENES:
        yield name, bench.measure_speakers(name)


def report_changes(bench):
    for change in CHANGES:
        for name in ("talk", "moves", "real"):
            yield f"{name}, {change}", bench.measure_speakers(name, change=change)


def report_homes(bench):
    yield from bench.measure_homes().items()


def report_bank_names(bench):
    yield from bench.measure_homes(bench.get_directory("bank-names")).items()


def report_confidence(bench):
    for home in sorted((directory := bench.get_directory("talk").parent).glob("home-*")):
        if not (bench.scratch / home.name).exists():
            bench.enroll_directory(home, home.name)
    yield "segments, mean, share right", crowds.measure_confidence(bench, directory)


def report_known(bench):
    bench.enroll_directory(bench.get_directory("known"), "known")
    yield "8 enrolled", bench.measure_known("known")
    yield f"{8 + crowds.enroll_crowd(bench, 'known', 90)} enrolled", bench.measure_known("known")


PARTS = {
    "speakers": report_speakers,
    "real": report_real,
    "scenes": report_scenes,
    "homes": report_homes,
    "bank_names": report_bank_names,
    "confidence": report_confidence,
    "known": report_known,
    "changes": report_changes,
    "crowds": crowds.report_crowds,
    "enrollments": crowds.report_enrollments,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; the default is all")
    parser.add_argument("--voice-model", choices=("builtin", "pretrained"), default="builtin")
    parser.add_argument("--shared", type=Path, default=SHARED)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scenes", type=Path, help="keep the mixed scenes here, or use those that are here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.voice_model == "pretrained":
            os.environ["XDG_DATA_HOME"] = link_pretrained_models(Path(scratch))
        bench = Bench(
            arguments.shared, arguments.scenes or Path(scratch), Path(scratch), arguments.voice_model, arguments.seed
        )
        for part in arguments.parts or PARTS:
            for name, figures in PARTS[part](bench):
                print(f"{part}, {name}: {figures}", flush=True)


if __name__ == "__main__":
    main()
