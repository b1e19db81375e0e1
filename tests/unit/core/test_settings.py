import os
import re
from pathlib import Path

import pytest

from streamclust.core.errors import StreamclustError
from streamclust.core.settings import SYSTEM_STATE_DIR, MqttSettings, Settings, load_settings
from tests.support.needs import ROOT

KEYS = [*Settings.__struct_fields__[:-1], *MqttSettings.__struct_fields__]


@pytest.fixture
def config(tmp_path):
    def write(text, encoding="utf-8"):
        (path := tmp_path / "config.toml").write_text(text, encoding)
        return path

    return write


def test_precedence_of_flags_variables_and_file(config, monkeypatch):
    path = config('history_days = 1\nraw_rate = 8000\nchannel = 1\n[mqtt]\nhost = "a"\nport = 1\nprefix = "a"')
    for name, value in {"RAW_RATE": "9000", "CHANNEL": "2", "MQTT_PORT": "2", "MQTT_PREFIX": "b"}.items():
        monkeypatch.setenv(f"STREAMCLUST_{name}", value)
    settings = load_settings(path, channel=3, raw_rate=None, labels=[], mqtt={"prefix": "c", "host": None})
    assert (settings.history_days, settings.raw_rate, settings.channel) == (1, 9000, 3)
    assert (settings.mqtt.host, settings.mqtt.port, settings.mqtt.prefix) == ("a", 2, "c")


def test_config_file_discovery(config, monkeypatch):
    default_path = Path(os.environ["XDG_CONFIG_HOME"], "streamclust", "config.toml")
    default_path.parent.mkdir(parents=True)
    default_path.write_text("history_days = 2")
    assert load_settings().history_days == 2
    monkeypatch.setenv("STREAMCLUST_CONFIG", str(config("history_days = 3\r\n", "utf-8-sig")))
    assert load_settings().history_days == 3


def test_paths_resolve_against_file_or_home(config, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    settings = load_settings(config('labels = ["a.npz", "~/b.npz"]'))
    assert settings.labels == [tmp_path / "a.npz", Path("/home/someone/b.npz")]


def test_list_variable_splits_lines(monkeypatch):
    monkeypatch.setenv("STREAMCLUST_SOURCES", "a=mic:USB Audio\nb=http://host/x,y")
    assert load_settings().sources == ["a=mic:USB Audio", "b=http://host/x,y"]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("histroy_days = 3", "unknown key `histroy_days`"),
        ("[mqtt]\nhots = 'x'", "unknown key `mqtt.hots`"),
        ("history_days = -1", "`history_days`"),
        ("history_days = nan", "`history_days`"),
        ("remember_voices = 'no'", "`remember_voices`"),
        ("state_dir = 3", "`state_dir`"),
        ("raw_format = 'mp3'", "`raw_format`"),
        ("[mqtt]\nport = 70000", "`mqtt.port`"),
        ("sources = [", "not valid TOML"),
    ],
)
def test_invalid_file_is_rejected_by_key(config, text, named):
    with pytest.raises(StreamclustError, match=f"config.toml.*{named}"):
        load_settings(config(text))


def test_errors_name_their_origin(config, tmp_path, monkeypatch):
    with pytest.raises(StreamclustError, match="UTF-8"):
        load_settings(config("channel = 1", "utf-16"))
    with pytest.raises(StreamclustError, match=r"absent\.toml"):
        load_settings(tmp_path / "absent.toml")
    with pytest.raises(StreamclustError, match="--raw-rate"):
        load_settings(raw_rate=5)
    monkeypatch.setenv("STREAMCLUST_HISTORY_DAYS", "soon")
    with pytest.raises(StreamclustError, match="STREAMCLUST_HISTORY_DAYS"):
        load_settings()


def test_defaults_with_and_without_a_home(tmp_path, monkeypatch):
    for name in ("STREAMCLUST_STATE_DIR", "STREAMCLUST_ENDPOINT", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    assert load_settings().state_dir.is_relative_to(tmp_path)
    assert load_settings().endpoint == f"ipc://{tmp_path}/streamclust/events"
    monkeypatch.setenv("HOME", str(tmp_path / "absent"))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "absent"))
    assert load_settings().state_dir == SYSTEM_STATE_DIR
    assert load_settings().endpoint.endswith(f"/streamclust-{os.getuid()}/events")


def test_example_config_is_valid_and_default(config):
    example = ROOT / "systemd" / "config.toml"
    assert load_settings(example) == load_settings()
    text = re.sub("^#(?!#)", "", example.read_text(), flags=re.MULTILINE)
    assert load_settings(config(text)).mqtt.username == "streamclust"
    assert [key for key in KEYS if f"\n{key} = " not in text] == []


def test_manual_documents_every_key():
    page = (ROOT / "docs" / "configuration.md").read_text()
    assert [key for key in KEYS if f"`{key}`" not in page] == []


@pytest.mark.parametrize(("value", "is_path"), [("cam.onnx", True), ("./builtin", True), ("builtin", False)])
def test_voice_model_path_resolves_against_file(tmp_path, monkeypatch, value, is_path):
    (tmp_path / "config.toml").write_text(f'voice_model = "{value}"')
    expected = str(tmp_path / value) if is_path else value
    assert load_settings(tmp_path / "config.toml").voice_model == expected
    monkeypatch.chdir(tmp_path)
    assert load_settings(Path("config.toml")).voice_model == expected
