import json

import pytest

from streamclust.core.errors import StreamclustError
from streamclust.storage.exports import read_voices, write_voices
from tests.support.events import SPECIAL_CHARACTER_NAME
from tests.support.voices import create_random_voice, is_same_voice

# A voice as format 1 wrote it. Every release must open this; never change it.
VOICE = {
    "id": "voice-4",
    "name": "Hôte",
    "seconds": 20.5,
    "model": "old",
    "frame_values": 2,
    "vector": "AACAPwAAAEA=",
    "frames": "ADwAQABCAEQ=",
}
# The same voice in format 2.
VOICE_2 = {
    "id": "voice-4",
    "name": "Hôte",
    "seconds": 20.5,
    "voiceprints": {"old": {"embeddings": "AACAPwAAAEA=", "seconds": "AACkQQ=="}},
    "frame_values": 2,
    "frames": "ADwAQABCAEQ=",
    "ignored": False,
}
VOICE_3 = {key: value for key, value in VOICE_2.items() if not key.startswith("frame")}


def encode_export(*voices, version=1):
    return json.dumps({"format": "streamclust voices", "version": version, "voices": voices})


@pytest.mark.parametrize(("stored", "version"), [(VOICE, 1), (VOICE_2, 2), (VOICE_3, 3)])
def test_all_formats_load_and_save_without_frames(tmp_path, stored, version):
    (tmp_path / "a").write_text(encode_export(stored, version=version), encoding="utf-8-sig")
    [voice] = read_voices(tmp_path / "a")
    assert [array.tolist() for array in voice.voiceprints["old"]] == [[[1, 2]], [20.5]]
    write_voices(tmp_path / "b", [voice])
    assert json.loads((tmp_path / "b").read_bytes()) == json.loads(encode_export(VOICE_3, version=3))


def test_round_trip_and_file_mode(tmp_path):
    voices = [create_random_voice("voice-1", SPECIAL_CHARACTER_NAME), create_random_voice("voice-7", "Guest")]
    write_voices(tmp_path / "a", voices)
    assert list(map(is_same_voice, read_voices(tmp_path / "a"), voices)) == [True, True]
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a whole file of voices"),
        ("RIFF\0\xff", "not a whole file of voices"),
        ('{"format": "other", "version": 1}', "not a whole file of voices"),
        (encode_export(VOICE)[:-9], "not a whole file of voices"),
        (encode_export({"future": 1}, version=4), "newer streamclust"),
        (encode_export({**VOICE, "name": "unknown"}), "choose another name"),
        (encode_export({**VOICE, "name": None}), "empty"),
        (encode_export({**VOICE, "id": "x"}), "bad id"),
        (encode_export({**VOICE, "seconds": -1}), "bad length"),
        (encode_export({**VOICE, "vector": "AADAfw=="}), "not numbers"),
        (encode_export({**VOICE, "vector": "AAA="}), "damaged"),
        (encode_export({**VOICE_3, "voiceprints": {}}, version=3), "missing"),
        (encode_export(VOICE, {**VOICE, "id": "voice-5", "name": "HÔTE"}), "same name"),
        (encode_export({**VOICE_2, "voiceprints": {"old": {"embeddings": "", "seconds": ""}}}, version=2), "damaged"),
    ],
    ids=range(14),
)
def test_invalid_file_is_rejected(tmp_path, text, message):
    (tmp_path / "a").write_text(text, encoding="latin-1")
    with pytest.raises(StreamclustError, match=message):
        read_voices(tmp_path / "a")
