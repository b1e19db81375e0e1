import csv
from collections import defaultdict

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from streamclust import StreamclustError, cluster
from streamclust.audio.decode import read_audio
from streamclust.demo import CLIP, REFERENCE
from tests.support.needs import require_corpus
from tests.support.noises import RATE, generate_noise, write_noise_dataset, write_wav


@pytest.fixture(scope="module")
def turns(tmp_path_factory):
    """Each turn of the demo clip as a file, and who speaks in it."""
    directory, audio, turns = tmp_path_factory.mktemp("turns"), read_audio(CLIP), {}
    for number, row in enumerate(map(str.split, REFERENCE.read_text().splitlines())):
        start, length = (round(float(seconds) * RATE) for seconds in row[3:5])
        turns[write_wav(directory / f"{number}.wav", audio[start : start + length])] = row[7]
    return turns


def test_voices_sounds_and_silence_are_separated(turns, tmp_path):
    hiss = [write_wav(tmp_path / f"hiss{n}.wav", generate_noise("hiss", 6, n)) for n in range(2)]
    quiet = [write_wav(tmp_path / f"quiet{n}.wav", n * generate_noise("hiss", 6) / 200) for n in range(2)]
    found = cluster([*turns, *hiss, *quiet]).clusters
    assert adjusted_rand_score(list(turns.values()), found[:-4]) == 1
    assert all(name.startswith("speaker-") for name in found[:-4])
    assert found[-4:] == ["noise-1", "noise-1", "silence", "silence"]


@pytest.mark.parametrize("vector", ["voice", "mfcc", "wavelet"])
@pytest.mark.parametrize(("copies", "pca"), [(1, False), (1, True), (3, False), (3, True)])
def test_identical_files_form_one_cluster(turns, vector, copies, pca):
    found = cluster([next(iter(turns))] * copies, vector=vector, pca=pca, variable=pca).clusters
    assert found == ["speaker-1" if vector == "voice" else "class-1"] * copies


@pytest.mark.parametrize("vector", ["mfcc", "wavelet"])
def test_mean_mfcc_clusters_sounds(tmp_path, vector):
    files = sorted(write_noise_dataset(tmp_path, takes=2).glob("*/*.wav"))
    assert adjusted_rand_score([file.parent.name for file in files], cluster(files, vector=vector).clusters) == 1


@pytest.mark.parametrize("vector", ["voice", "mfcc", "wavelet"])
def test_any_duration_gets_cluster(tmp_path, vector):
    files = [write_wav(tmp_path / f"{n}.wav", generate_noise("siren", 45)[:n]) for n in (1, 800, 3300, 8000, 45 * RATE)]
    found = cluster(files, vector=vector)
    assert all(found.clusters)
    assert all(np.isfinite(summary.vector).all() for summary in found.summaries)


def test_empty_list_and_single_path(turns):
    assert cluster([]).clusters == []
    assert cluster(str(next(iter(turns)))).clusters == ["speaker-1"]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (["gone.wav"], {}, "cannot read gone.wav"),
        ([__file__], {}, "test_files.py is not audio"),
        (["a.wav"] * 10_001, {}, "at most 10000 files"),
        ([CLIP], {"vector": "pitch"}, "one of voice, mfcc, wavelet"),
        ([CLIP], {"bandwidth": -1}, "positive"),
    ],
)
def test_invalid_arguments_raise(files, options, message):
    with pytest.raises(StreamclustError, match=message):
        cluster(files, **options)


@pytest.mark.parametrize("rate", [16000, 8000])
def test_real_voices_in_any_order_and_bandwidth(tmp_path, rate):
    sessions = defaultdict(list)
    with (require_corpus() / "speech.tsv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            if (row["split"], row["corpus"]) == ("dev", "librispeech") and float(row["seconds"]) > 8:
                sessions[row["speaker"], row["session"]].append(require_corpus() / row["path"])
    longest = {speaker: paths[:3] for (speaker, _), paths in sorted(sessions.items(), key=lambda item: len(item[1]))}
    truth = {
        write_wav(tmp_path / f"{path.stem}.wav", read_audio(path, rate).clip(-1, 1), rate): speaker
        for speaker, paths in longest.items()
        for path in paths
    }
    found = cluster(truth).clusters
    assert adjusted_rand_score(list(truth.values()), found) > 0.85
    assert {name.split("-")[0] for name in found} == {"speaker" if rate == 16000 else "telephone"}
    assert cluster(reversed(truth)).clusters == found[::-1]
