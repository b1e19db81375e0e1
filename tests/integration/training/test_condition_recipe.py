import numpy as np
import pytest

from streamclust.conditions.model import ConditionModel
from streamclust.conditions.network import FRAME_STRIDE
from streamclust.core.units import FRAMES_PER_TICK
from streamclust.features.frontend import FEATURE_COUNT, compute_frames
from streamclust.label_sets.background import COMPONENTS, Background
from tests.support.needs import require_pytorch
from tests.support.recordings import read_demo_speech
from training.background_recipe import train_background
from training.condition_hard_negatives import HardNegativeSampler
from training.condition_scenes import SPEECH, SPEECH_AND_MUSIC, TELEPHONE, make_scene
from training.condition_sources import SoundSampler


def test_kernel_matches_torch_model():
    torch = require_pytorch()
    from training.condition_network import TrainableConditions

    torch.manual_seed(0)
    trainable, frames = TrainableConditions(), compute_frames(read_demo_speech("first"))
    for parameter in trainable.parameters():
        parameter.data += 0.08 * torch.randn_like(parameter)
    centre, scale = frames.mean(axis=0), 1 / frames.std(axis=0)
    inputs = ((frames - centre) * scale)[FRAME_STRIDE - 1 :: FRAME_STRIDE]
    batch = torch.from_numpy(inputs).reshape(-1, FRAMES_PER_TICK // FRAME_STRIDE, 1, FEATURE_COUNT).transpose(0, 1)
    model = ConditionModel(trainable.to_file(centre, scale))
    expected = trainable(batch).exp().detach().numpy()[:, 0]
    assert expected.std(axis=0).max() > 0.02
    # `silence` and `noise`, the first and the last, also obey a rule on loudness.
    assert model.compute_probabilities(frames, model.create_state())[..., 1:-1] == pytest.approx(
        expected[..., 1:-1], abs=1e-3
    )


def test_condition_recipe_is_deterministic(small_corpus):
    require_pytorch()
    from training.condition_recipe import train_conditions

    one, again, other = (train_conditions(small_corpus, scenes=4, steps=5, seed=seed).to_bytes() for seed in (7, 7, 8))
    assert one == again != other


@pytest.mark.parametrize("sampler_class", [SoundSampler, HardNegativeSampler])
def test_scenes_cover_all_conditions(small_corpus, sampler_class):
    seen = set()
    for seed in range(20):
        samples, labels = make_scene(sampler_class(small_corpus, np.random.default_rng(seed)))
        assert np.isfinite(samples).all() and len(samples) == 1600 * len(labels)
        speech = samples.reshape(len(labels), -1)[np.isin(labels, (SPEECH, TELEPHONE, SPEECH_AND_MUSIC))]
        assert not len(speech) or speech.std() > 1e-4
        seen |= set(labels.tolist())
    assert seen == set(range(6))


def test_background_recipe_is_deterministic_and_loads(small_corpus):
    file, again = (train_background(small_corpus, clips=15, seed=7) for _ in range(2))
    assert file.to_bytes() == again.to_bytes()
    for wavelet in (False, True):
        background = Background.from_file(file, wavelet=wavelet)
        assert len(background.means) == sum(COMPONENTS.values()) and np.isfinite(background.covariances).all()
