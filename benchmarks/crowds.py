"""The parts of `benchmarks.accuracy` that the shared scorer lacks: crowds, long audio, enrollment, confidence."""

from collections import Counter, defaultdict
from itertools import combinations

import numpy as np

import streamclust
from benchmarks.scenes import list_recordings, read_manifest, read_reference
from streamclust.audio.decode import read_audio
from streamclust.core.parallel import parallel_map
from streamclust.reports.timeline import Timeline, sum_durations
from training.corpus import is_held_out


def compute_timeline(blocks, voice_model):
    pipeline = streamclust.Pipeline(voice_model=voice_model)
    return Timeline([event for block in blocks for event in pipeline.feed(block)] + pipeline.flush())


def compute_overlaps(spans, reference):
    """Return the seconds of overlap for each pair of a label in `spans` and a label in `reference`."""
    shared = Counter()
    for start, end, label in spans:
        for other_start, other_end, other in reference:
            shared[label, other] += max(0, min(end, other_end) - max(start, other_start))
    return +shared


def group_files(shared, keys, manifest="speech.tsv", **expected):
    """Return the paths of the manifest rows that have the `expected` values, grouped by the columns `keys`."""
    groups = defaultdict(list)
    for row in read_manifest(shared, manifest):
        if expected.items() <= row.items():
            groups[tuple(row[key] for key in keys)].append(row["path"])
    return groups


def measure_single_speaker_hours(bench):
    """Shuffle each reader's longest `dev` chapter into an hour, and return its main id's percentage of speech."""

    def measure_main_share(paths):
        def iter_blocks():
            rng, clips, seconds = np.random.default_rng(0), [read_audio(path) for path in paths], 0
            while seconds < 3600:
                clip = np.concatenate((np.zeros(rng.integers(16000)), clips[rng.integers(len(clips))]))
                seconds += len(clip) / 16000
                yield clip * rng.uniform(0.5, 1) + rng.normal(0, 4e-4, len(clip))

        durations = list(sum_durations(compute_timeline(iter_blocks(), bench.voice_model).speakers()).values())
        return round(100 * durations[0] / sum(durations), 1)

    chapters = group_files(bench.shared, ("speaker", "session"), split="dev", corpus="librispeech")
    longest = {speaker: paths for (speaker, _), paths in sorted(chapters.items(), key=lambda item: len(item[1]))}
    return sorted(parallel_map(measure_main_share, list(longest.values())))


def measure_sequential_speakers(bench):
    """Diarize the 72 AN4 training speakers in sequence. The built-in models were trained on most of them."""
    talks = [
        np.concatenate([*map(read_audio, paths)])
        for paths in group_files(bench.shared, ("speaker",), split="train", corpus="an4").values()
    ]
    ends = np.cumsum([len(talk) for talk in talks]) / 16000
    reference = [
        (end - len(talk) / 16000, end, person) for person, (talk, end) in enumerate(zip(talks, ends, strict=True))
    ]
    shared, max_overlaps = compute_overlaps(compute_timeline(talks, bench.voice_model).speakers(), reference), Counter()
    for (id, _), seconds in shared.items():
        max_overlaps[id] = max(max_overlaps[id], seconds)
    return {
        "people": len(talks),
        "ids of 4 s": sum(1 for seconds in max_overlaps.values() if seconds >= 4),
        "purity": round(float(max_overlaps.total() / shared.total()), 3),
    }


def measure_meeting_ids(bench):
    """Count the people with at least 4 s in an AMI clip whose main id also has them as its main speaker."""
    found = Counter()
    for path in (path for path in list_recordings(bench.get_directory("real")) if path.name.startswith("ami")):
        reference = read_reference(path)
        ranked = [
            pair
            for pair, _ in compute_overlaps(
                compute_timeline([read_audio(path)], bench.voice_model).speakers(), reference
            ).most_common()
        ]
        for person in (person for person, seconds in sum_durations(reference).items() if seconds >= 4):
            id = next((id for id, who in ranked if who == person), "unknown")
            found[id != "unknown" and next(who for other, who in ranked if other == id) == person] += 1
    return f"{found[True]} of {found.total()}"


def report_crowds(bench):
    yield "an id of their own in AMI", measure_meeting_ids(bench)
    yield "72 in turn", measure_sequential_speakers(bench)
    yield "one voice for an hour", measure_single_speaker_hours(bench)


def report_enrollments(bench):
    """Yield how often `enroll` rejects one expressive speaker, and two speakers on one microphone."""

    def count_rejections(groups):
        def is_rejected(paths):
            try:
                audio = np.concatenate([read_audio(path) for path in paths])
                streamclust.enroll(
                    paths[0].stem, audio, state_dir=bench.scratch / "refusals", voice_model=bench.voice_model
                )
            except streamclust.StreamclustError as error:
                return "several voices" in str(error)
            return False

        return f"{sum(map(is_rejected, groups))} of {len(groups)}"

    moods = group_files(bench.shared, ("speaker",), "moods.tsv", split="dev")
    chapters = group_files(bench.shared, ("speaker", "session"), split="dev", corpus="librispeech")
    yield "one actor in five moods", count_rejections(list(moods.values()))
    yield "one reader", count_rejections([paths[:4] for paths in chapters.values()])
    for corpus, count in ("librispeech", 2), ("an4", 6), ("emodb", 6):
        people = list(group_files(bench.shared, ("speaker",), split="dev", corpus=corpus).values())[:6]
        yield (
            f"two people, {corpus}",
            count_rejections([one[:count] + other[:count] for one, other in combinations(people, 2)]),
        )


def enroll_crowd(bench, state, count):
    """Enroll up to `count` held-out `train` speakers, those with most audio first. Return the number enrolled."""
    people = {
        who: paths
        for (who,), paths in group_files(bench.shared, ("speaker",), split="train").items()
        if is_held_out(who)
    }
    enrolled = 0
    for speaker in sorted(people, key=lambda speaker: -sum(path.stat().st_size for path in people[speaker])):
        try:
            bench.enroll_voice(speaker, *people[speaker], state=state)
        except streamclust.StreamclustError:  # too little speech, or two people behind one account
            continue
        if (enrolled := enrolled + 1) == count:
            break
    return enrolled


def measure_confidence(bench, homes):
    """Return count, mean confidence and accuracy of named segments per confidence band. Enroll `homes` first."""

    def score_named_segments(path):
        voices, reference = streamclust.load_voices(bench.scratch / path.parent.name), read_reference(path)
        events = streamclust.replay(path, voices=voices, voice_model=bench.voice_model)
        named = [event for event in events if event.type == "segment" and event.name]
        durations = [
            compute_overlaps([(event.start, event.end, event.name)], reference).most_common(1) for event in named
        ]
        return [
            (event.confidence, who[0][0][1] == event.name) for event, who in zip(named, durations, strict=True) if who
        ]

    bands = defaultdict(list)
    for rows in parallel_map(
        score_named_segments, [path for home in homes.glob("home-*") for path in list_recordings(home)]
    ):
        for row in rows:
            bands[max(edge for edge in (0, 0.85, 0.95) if row[0] >= edge)].append(row)
    return {edge: (len(rows), *np.mean(rows, axis=0).round(2).tolist()) for edge, rows in sorted(bands.items())}
