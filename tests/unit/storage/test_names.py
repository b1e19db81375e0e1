import pytest

from streamclust.core.errors import StreamclustError
from streamclust.storage.names import validate_name
from tests.support.events import SPECIAL_CHARACTER_NAME


@pytest.mark.parametrize(
    "name", [SPECIAL_CHARACTER_NAME, "Guest One", "話者", "مهمان\u200cنو", "👩\u200d🔬", "100%", "voice-x", "7"]
)
def test_valid_names(name):
    assert validate_name(name) == name


def test_names_are_composed_and_trimmed():
    assert validate_name(" Ho\u0302te\n") == "Hôte"


@pytest.mark.parametrize(
    "name", ["", " ", "\u200b", "unknown", " Unknown", "voice-12", "VOICE-1", "a\nb", "a\x1b[2J", "a\udcff", "x" * 201]
)
def test_invalid_names(name):
    with pytest.raises(StreamclustError):
        validate_name(name)
