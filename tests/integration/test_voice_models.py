"""The pretrained voice model, for real, through the commands and their Python forms."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import streamclust
from streamclust import StreamclustError
from streamclust.api import replay as replay_api
from streamclust.audio.decode import read_audio
from streamclust.collection.speech_sample import MAX_CHUNKS, SpeechSample
from streamclust.demo import CLIP, REFERENCE
from streamclust.events import encode
from streamclust.models.files import EMBEDDER, SEGMENTATION, get_install_path
from streamclust.reports.timeline import Timeline
from streamclust.speakers.embedders import campplus
from streamclust.speakers.embedders.filter_banks import BANDS, compute_mel_energies
from streamclust.speakers.embedding import PRETRAINED_ID
from streamclust.testing import replay_endpoint
from tests.support.blocks import split_blocks
from tests.support.commands import run_cli, run_cli_error
from tests.support.needs import require_onnx_runtime, require_segmentation_model, require_voice_model
from tests.support.recordings import read_demo_audio, read_demo_speech, read_demo_turns, write_recording

VOICES = ("first", "second", "third")


@pytest.fixture
def installed():
    get_install_path(EMBEDDER).parent.mkdir(parents=True)
    get_install_path(EMBEDDER).symlink_to(require_voice_model().absolute())


@pytest.fixture(scope="module")
def turns(tmp_path_factory):
    """Each turn of the demo clip as a file, and who speaks in it."""
    directory = tmp_path_factory.mktemp("turns")
    return {
        write_recording(directory / f"{start}.wav", read_demo_audio()[int(start * 16000) : int(end * 16000)]): voice
        for voice in VOICES
        for start, end, _ in read_demo_turns(voice)
    }


def get_model_name(events):
    [name] = {event.voice_model for event in events if event.type == "status"}
    return name


def test_settings_select_model_except_for_builtin_defaults(installed, turns, monkeypatch):
    file = next(iter(turns))
    assert get_model_name(streamclust.replay(file)) == "pretrained"
    assert get_model_name(streamclust.replay(file, voice_model="builtin")) == "builtin"
    assert get_model_name(streamclust.Pipeline().feed(read_demo_audio()[:32000])) == "builtin"
    with replay_endpoint(file) as endpoint:
        assert get_model_name(streamclust.subscribe(endpoint=endpoint)) == "builtin"
    monkeypatch.setenv("STREAMCLUST_VOICE_MODEL", "builtin")
    assert get_model_name(streamclust.replay(file)) == "builtin"


def test_forked_workers_match_single_process(turns):
    files, model = [*turns][:3], require_voice_model()
    expected = [encode(event).decode() for file in files for event in streamclust.replay(file, voice_model=model)]
    assert run_cli("replay", *files, "--json", "--voice-model", model).stdout.splitlines() == expected
    assert '"voice_model":"pretrained"' in "".join(expected)


def test_evaluate_separates_demo_voices():
    printed = run_cli(
        "evaluate", CLIP, "--reference", REFERENCE, "--json", "--voice-model", require_voice_model()
    ).stdout
    assert json.loads(printed)["total"]["confusion"] < 5


@pytest.fixture
def both_installed(installed):
    get_install_path(SEGMENTATION).symlink_to(require_segmentation_model().absolute())


def label_blocks(blocks, **options):
    pipeline = streamclust.Pipeline(voice_model="pretrained", **options)
    return [event for block in blocks for event in pipeline.feed(block)] + pipeline.flush()


def test_block_size_threads_and_later_audio_change_no_event(both_installed, tmp_path, monkeypatch):
    monkeypatch.setattr(replay_api, "count_cores", lambda: 3)
    audio = read_audio(file := write_recording(tmp_path / "main.wav", read_demo_audio()[: 16 * 16000]))
    expected = label_blocks([audio])
    assert encode(label_blocks(split_blocks(audio, [1, 7919, 0, 333]))) == encode(expected)
    assert encode([*streamclust.replay(file)]) == encode(expected)
    changed = label_blocks([audio[: 12 * 16000], read_demo_speech("third")[:32000]])
    assert encode([event for event in changed if event.at <= 12]) == encode([e for e in expected if e.at <= 12])
    assert any(event.speaker for event in changed if event.type == "segment" and event.at <= 12)


def test_overlap_is_found_and_music_has_no_speaker(both_installed):
    first, second = read_demo_speech("first")[: 6 * 16000], read_demo_speech("second")[: 6 * 16000]
    music = read_demo_audio()[21 * 16000 : 27 * 16000]
    audio = np.r_[first, np.zeros(4 * 16000), music]
    audio[4 * 16000 : 10 * 16000] += second
    segments = Timeline(label_blocks([audio])).segments
    overlaps = [(segment, overlap) for segment in segments for overlap in segment.overlap]
    assert sum(overlap.end - overlap.start for _, overlap in overlaps) > 1
    assert all(overlap.start > 3.5 and overlap.end < 6.5 for _, overlap in overlaps)
    assert all(overlap.speaker not in (segment.speaker, None) for segment, overlap in overlaps)
    assert {(s.condition, s.speaker) for s in segments if s.end > 11} == {("music", None)}


def test_demo_publishes_three_ids(both_installed):
    assert len(set(re.findall(rb"voice-\d+", encode(label_blocks([read_demo_audio()]))))) == 3


def test_enrollment_covers_every_installed_model(installed):
    voice = streamclust.enroll("Host", read_demo_speech("first"), voice_model="builtin")
    assert PRETRAINED_ID in voice.voiceprints
    for model in ("builtin", "pretrained"):
        assert streamclust.identify(read_demo_speech("first")[:48000], voice_model=model).name == "Host"
        assert streamclust.identify(read_demo_speech("second")[:48000], voice_model=model).name is None


def test_builtin_only_voice_is_named_and_flagged(turns):
    model, [mine, other] = require_voice_model(), [*turns][1:3]
    streamclust.enroll("Host", read_demo_speech("first"))
    lines = run_cli("identify", mine, other, "--voice-model", model).stdout.splitlines()
    assert [line.split("\t")[1] for line in lines] == ["Host", "unknown"]
    assert "Host" in {event.name for event in streamclust.replay(mine, voice_model=model) if event.type == "segment"}
    assert run_cli("voices", "list").stderr.splitlines() == [
        "Voice model: builtin; `streamclust models get` downloads a better one."
    ]
    in_use, advice = run_cli("voices", "list", "--voice-model", model).stderr.splitlines()
    assert in_use.startswith("Voice model: pretrained")
    assert advice.startswith("Enrolling again would help") and advice.endswith(": Host.")
    run_cli("enroll", "Host", mine, "--voice-model", model)
    assert "again" not in run_cli("voices", "list", "--voice-model", model).stderr


def test_cluster_uses_pretrained_model(turns):
    found = streamclust.cluster(turns, voice_model=require_voice_model())
    assert {len(summary.vector) for summary in found.summaries} == {192}
    assert adjusted_rand_score([*turns.values()], found.clusters) == 1


def test_speech_sample_is_bounded_and_uniform():
    class CountingEmbedder:
        def embed(self, samples):
            minutes.append(samples[0])
            return np.ones(2)

    minutes, sample = [], SpeechSample()
    for minute in range(30):
        sample.add(np.full(60 * 16000, minute, np.float32))
    sample.embed(CountingEmbedder())
    assert MAX_CHUNKS / 2 < len(minutes) <= MAX_CHUNKS
    assert (minutes[0], minutes[-1]) == (0, 29) and np.diff(minutes).max() <= 8


@pytest.mark.parametrize("command", [["replay", CLIP], ["enroll", "Host"], ["identify"], ["cluster"]])
def test_non_model_file_gives_one_error(command):
    require_onnx_runtime()
    assert "not a voice model" in run_cli_error(*command, REFERENCE.with_suffix(".opus"), "--voice-model", REFERENCE)


def test_truncated_or_wrong_model_raises(tmp_path):
    shutil.copy(require_voice_model(), truncated := tmp_path / "truncated.onnx")
    os.truncate(truncated, 20_000_000)
    with pytest.raises(StreamclustError, match="damaged"):
        streamclust.replay(CLIP, voice_model=truncated)
    (other := tmp_path / "other.onnx").write_bytes(require_voice_model().read_bytes().replace(b"\x04Relu", b"\x04Tanh"))
    with pytest.raises(StreamclustError, match="another model"):
        streamclust.replay(CLIP, voice_model=other)


@pytest.mark.parametrize("is_published", [False, True])
def test_average_pool_fault_is_refused(monkeypatch, is_published):
    """The session is the real one, with the signs that ONNX Runtime 1.28 gives for the short probe."""
    signs = "--+---+-++-+++++---+++-+--++-+--++---+++++--+---+-+-+-+-+----+----+++--++---++-+++++++++--++-+--"
    run_session = campplus.OnnxEmbedder._run
    faulty = np.where(np.array([*signs]) == "+", 1.0, -1.0)
    monkeypatch.setattr(
        campplus.OnnxEmbedder, "_run", lambda self, banks: faulty if len(banks) % 200 else run_session(self, banks)
    )
    monkeypatch.setattr(campplus, "is_published", lambda path: is_published)
    with pytest.raises(StreamclustError, match=r"install onnxruntime>=1\.29"):
        campplus.OnnxEmbedder(require_voice_model())


def test_damaged_download_does_not_block_builtin_enrollment():
    get_install_path(EMBEDDER).parent.mkdir(parents=True)
    get_install_path(EMBEDDER).write_bytes(b"damaged")
    assert PRETRAINED_ID not in streamclust.enroll("Host", read_demo_speech("first"), voice_model="builtin").voiceprints


def test_filter_banks_match_kaldi():
    import kaldi_native_fbank as kaldi

    options, samples = kaldi.FbankOptions(), read_demo_speech("first")[:32000]
    options.frame_opts.dither, options.mel_opts.num_bins = 0, BANDS
    banks = kaldi.OnlineFbank(options)
    banks.accept_waveform(16000, samples.tolist())
    expected = [banks.get_frame(frame) for frame in range(banks.num_frames_ready)]
    ours = np.log(np.maximum(compute_mel_energies(samples), np.finfo(np.float32).eps))
    np.testing.assert_allclose(ours, expected, atol=0.01)
