"""streamclust beside its peers: the same work, in one process that is held to one core.

Each function yields rows of the work, the peer, our seconds, theirs, and the seconds of audio if there is any.
"""

import time
import warnings
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import partial

import kaldi_native_fbank
import librosa
import numpy as np
import onnx
import senko
import sherpa_onnx
import soundfile
import torch
from huggingface_hub import hf_hub_download
from silero_vad import get_speech_timestamps, load_silero_vad
from sklearn.cluster import MeanShift
from sklearn.mixture import GaussianMixture

import streamclust
from streamclust.features.config import MfccConfig
from streamclust.features.extractor import FeatureExtractor, extract_features
from streamclust.gmm.em import fit_gmm, run_em_step

BLOCK = 1600


def measure_seconds(work, repeats=3):
    """Return the minimum wall time of `repeats` calls of `work`."""
    times = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        work()
        times.append(time.perf_counter() - start_time)
    return min(times)


def run_pipeline(samples, block, voice_model="builtin"):
    pipeline = streamclust.Pipeline(voice_model=voice_model)
    for start in range(0, len(samples), block):
        pipeline.feed(samples[start : start + block])
    pipeline.flush()


def compare_pipeline(hour, directory):
    torch.set_num_threads(1)
    model, length = load_silero_vad(onnx=True), len(hour) / 16000

    def run_silero(samples):
        get_speech_timestamps(torch.from_numpy(samples), model)

    ours, theirs = measure_seconds(partial(run_pipeline, hour, len(hour))), measure_seconds(partial(run_silero, hour))
    yield "`Pipeline`, an hour at once", "Silero VAD", ours, theirs, length
    yield "`Pipeline`, 100 ms blocks", "Silero VAD", measure_seconds(partial(run_pipeline, hour, BLOCK)), theirs, length
    for suffix in ("wav", "flac"):
        soundfile.write(path := directory / f"hour.{suffix}", hour, 16000)
        replay = measure_seconds(lambda path=path: list(streamclust.replay(path, voices=(), voice_model="builtin")))
        yield (
            f"`replay`, {suffix}",
            "Silero VAD",
            replay,
            theirs + measure_seconds(partial(soundfile.read, path, dtype="float32")),
            length,
        )


def compare_diarizers(samples, voice_model, directory):
    """Time `replay` with each voice model against the neural diarizers. `voice_model` is CAM++'s ONNX file."""
    length, path = len(samples) / 16000, directory / "talk.wav"
    soundfile.write(path, samples, 16000)

    def replay(model):
        return list(streamclust.replay(path, voices=(), voice_model=model))

    theirs = {
        "sherpa-onnx": measure_seconds(partial(create_sherpa_diarizer(voice_model, directory).process, samples), 1)
    }
    try:
        with ProcessPoolExecutor(1) as child:
            theirs["senko"] = child.submit(measure_senko, samples).result()
    except BrokenProcessPool:  # its wheel stops with an illegal instruction on some processors
        theirs["senko, taken as half of sherpa-onnx's time"] = theirs["sherpa-onnx"] / 2
    for name, model in {"built-in": "builtin", "pretrained": voice_model}.items():
        ours = measure_seconds(partial(replay, model), 2)
        for peer in theirs:
            yield f"`replay`, {name} model", peer, ours, theirs[peer], length


def measure_senko(samples):
    torch.set_num_threads(1)
    diarizer = senko.Diarizer(device="cpu", vad="silero")
    diarizer.logical_cores = 1
    diarizer.diarize_samples(samples[: 60 * 16000])
    return measure_seconds(partial(diarizer.diarize_samples, samples), 1)


def create_sherpa_diarizer(voice_model, directory):
    """Return sherpa-onnx's diarizer, with pyannote's segmentation and the embedder `voice_model`."""
    model = onnx.load(hf_hub_download("onnx-community/pyannote-segmentation-3.0", "onnx/model.onnx"))
    metadata = {"num_speakers": 3, "powerset_max_classes": 2, "num_classes": 7, "sample_rate": 16000}
    metadata |= {"window_size": 160000, "receptive_field_size": 991, "receptive_field_shift": 270}
    onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path := str(directory / "segmentation.onnx"))
    segmentation = sherpa_onnx.OfflineSpeakerSegmentationPyannoteModelConfig(model=path)
    config = sherpa_onnx.OfflineSpeakerDiarizationConfig(
        segmentation=sherpa_onnx.OfflineSpeakerSegmentationModelConfig(pyannote=segmentation, num_threads=1),
        embedding=sherpa_onnx.SpeakerEmbeddingExtractorConfig(model=str(voice_model), num_threads=1),
        clustering=sherpa_onnx.FastClusteringConfig(threshold=0.8),
    )
    return sherpa_onnx.OfflineSpeakerDiarization(config)


def compare_features(samples):
    config, length = MfccConfig(), len(samples) / 16000

    def run_librosa():
        cepstra = librosa.feature.mfcc(
            y=samples, sr=16000, n_mfcc=13, n_fft=512, win_length=400, hop_length=160, n_mels=26
        )
        return [librosa.feature.delta(cepstra, width=5, order=order) for order in (1, 2)]

    def extract_in_blocks():
        extractor = FeatureExtractor(MfccConfig(first_coefficient=0, coefficients=13, deltas=0))
        for start in range(0, len(samples), BLOCK):
            extractor.feed(samples[start : start + BLOCK])

    def run_kaldi():
        options = kaldi_native_fbank.MfccOptions()
        options.frame_opts.dither, options.mel_opts.num_bins = 0, 26
        online, done = kaldi_native_fbank.OnlineMfcc(options), 0
        for start in range(0, len(samples), BLOCK):
            online.accept_waveform(16000, samples[start : start + BLOCK].tolist())  # it takes lists faster than arrays
            frames = [online.get_frame(frame) for frame in range(done, online.num_frames_ready)]
            done += len(frames)

    yield (
        "MFCC with deltas, whole file",
        "librosa",
        measure_seconds(partial(extract_features, samples, config)),
        measure_seconds(run_librosa),
        length,
    )
    yield (
        "MFCC, 100 ms blocks",
        "kaldi-native-fbank",
        measure_seconds(extract_in_blocks),
        measure_seconds(run_kaldi),
        length,
    )


def compare_gmm(samples):
    frames = extract_features(samples, MfccConfig(mel_bands=64, coefficients=30, deltas=1))
    gmm = fit_gmm(frames, components=256, iterations=1).gmm
    start = {"weights_init": gmm.weights, "means_init": gmm.means, "precisions_init": 1 / gmm.variances}
    start = {name: value.astype(np.float32) for name, value in start.items()}
    theirs = GaussianMixture(256, covariance_type="diag", max_iter=9, tol=0, init_params="random_from_data", **start)

    def train():
        trained = gmm
        for _ in range(10):  # scikit-learn ends its nine iterations with a tenth E step
            trained, _ = run_em_step(trained, frames, 1e-6)

    with warnings.catch_warnings(action="ignore"):
        yield (
            "EM, 256 Gaussians in 60 dimensions",
            "scikit-learn",
            measure_seconds(train),
            measure_seconds(partial(theirs.fit, frames), 2),
            None,
        )
    scoring = (
        measure_seconds(partial(gmm.compute_log_likelihoods, frames)),
        measure_seconds(partial(theirs.score_samples, frames)),
    )
    yield "GMM scoring, the same", "scikit-learn", *scoring, len(samples) / 16000


def compare_mean_shift(samples):
    """Time mean shift on the mean cepstra of 1 s windows of `samples`, at a fixed bandwidth."""
    frames = extract_features(samples, MfccConfig(mel_bands=64, coefficients=32, deltas=0))
    for count in (1000, 5000):
        starts = np.linspace(0, len(frames) - 100, count, dtype=int)
        points = np.array([frames[start : start + 100].mean(axis=0) for start in starts], float)
        bandwidth = streamclust.mean_shift(points).bandwidth
        # A flat kernel of this radius spreads as far as a Gaussian one, in the few dimensions that the points fill.
        theirs = MeanShift(bandwidth=2 * bandwidth)
        ours = measure_seconds(partial(streamclust.mean_shift, points))
        yield (
            f"mean shift, {count:,} points in 32 dimensions",
            "scikit-learn",
            ours,
            measure_seconds(partial(theirs.fit, points), 1),
            None,
        )
