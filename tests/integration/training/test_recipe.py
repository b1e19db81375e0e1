from dataclasses import replace

import numpy as np
import pytest

from streamclust.features.frontend import compute_frames
from streamclust.gmm.model_file import ModelFile
from streamclust.speakers.embedders import network
from streamclust.speakers.embedders.gmm import GmmModel
from streamclust.speakers.embedding import normalize
from tests.support.needs import require_pytorch
from tests.support.recordings import read_demo_speech


def test_recipe_trains_all_models(small_corpus, tmp_path):
    require_pytorch()
    from training.recipe import Recipe, train_models

    sizes = {"condition_scenes": 4, "condition_steps": 5, "embedder_renderings": 4, "embedder_steps": 5}
    train_models(small_corpus, Recipe(seed=7, voice_sessions=1, voice_steps=20, background_clips=40, **sizes), tmp_path)
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["background", "conditions", "embedder", "voices"]
    gmm = GmmModel(ModelFile.read(tmp_path / "voices.npz", kind="voices"))
    speech = [compute_frames(read_demo_speech(voice)) for voice in ("first", "second", "third")]
    halves = normalize(np.array([gmm.compute_sums(frames, len(frames) // 2)[:, :-1] for frames in speech]))
    assert (halves[:, 0] @ halves[:, 1].T).argmax(axis=1).tolist() == [0, 1, 2]


def test_kernel_matches_torch_network():
    torch = require_pytorch()
    from training.network_recipe import Network

    frames = compute_frames(read_demo_speech("first"))[:200]
    inputs = torch.from_numpy(frames[None, 2::5, network.INPUTS])
    torch.manual_seed(0)
    trained = Network(frames[:, network.INPUTS])
    trained(torch.cat([inputs, inputs.flip(1)]))  # gives the normalisations something to fold in
    expected = trained.eval()(inputs)[0].detach().numpy()
    file = trained.to_model_file()
    compiled = network.EmbeddingNetwork(replace(file, arrays={**file.arrays, "cohort": expected[None]}))
    assert normalize(compiled.run(frames).sum(axis=0)) == pytest.approx(expected, abs=0.005)
