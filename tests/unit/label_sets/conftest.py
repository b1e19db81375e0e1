from dataclasses import replace

import pytest

from tests.support.label_sets import KINDS, train_label_set
from tests.support.noises import generate_noise


@pytest.fixture(scope="session")
def label_set():
    return replace(
        train_label_set({kind: lambda n, kind=kind: generate_noise(kind, seed=n) for kind in KINDS}), name="sounds"
    )
