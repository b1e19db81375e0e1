import json
import re
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from streamclust.audio.dsp.convert import AudioConverter
from streamclust.audio.dsp.decimate import Decimator
from streamclust.audio.live import alsa, microphone
from streamclust.audio.live.microphone import list_devices, record_microphone
from streamclust.core.errors import StreamclustError
from tests.support.commands import run_cli, run_cli_error
from tests.support.microphone import create_virtual_microphones


@pytest.fixture
def microphones(monkeypatch):
    with create_virtual_microphones("default", "kitchen", rate=48000, channels=2) as (env, *both):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        yield both


def test_device_is_found_by_substring_and_resampled(microphones):
    microphones[1].play(0.5 * np.sin(2 * np.pi * 1000 * np.arange(60 * 16000) / 16000))
    with closing(record_microphone("KITCH")) as blocks:
        loud = (block.samples for block in blocks if np.abs(block.samples).max() > 0.1)
        tone = np.concatenate(list(islice(loud, 1, 6)))
    assert np.abs(np.fft.rfft(tone, 16000)).argmax() == 1000
    assert np.percentile(np.abs(tone), 99) == pytest.approx(0.5, abs=0.03)


def test_silence_is_batched(microphones):
    with closing(record_microphone()) as blocks:
        assert 9600 in (len(block.samples) for block in islice(blocks, 100))
        microphones[0].play(np.random.default_rng(0).normal(0, 0.1, 60 * 16000))
        next(block for block in blocks if np.abs(block.samples).max() > 0.01)
        sizes = [len(block.samples) for block in islice(blocks, 10)]
        assert (sizes[0], set(sizes)) == (1600, {1600, 3200})


def test_devices_command_lists_inputs(microphones):
    devices = json.loads(run_cli("devices", "--json").stdout)
    assert {(d["name"], d["default"], d["channels"]) for d in devices} == {("default", True, 2), ("kitchen", False, 2)}
    assert "kitchen" in run_cli("devices").stdout
    with pytest.raises(StreamclustError, match=r"attic.*streamclust devices"):
        next(record_microphone("attic"))


@pytest.mark.parametrize("command", ["run", "devices"])
def test_no_microphone_error(command):
    with create_virtual_microphones("default", start=False) as (env, _):
        assert "no microphone was found; plug one in" in run_cli_error(command, env=env)


@pytest.mark.parametrize("command", [["run"], ["run", "mic:USB"], ["devices"]])
def test_no_portaudio_error(command, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import ctypes.util\nctypes.util.find_library = lambda name: None\n")
    assert "apt install libportaudio2" in run_cli_error(*command, env={"PYTHONPATH": str(tmp_path)})


def test_device_number_is_stable(monkeypatch):
    def get_device_numbers():
        return {device.name: device.number for device in list_devices()}

    monkeypatch.setattr(microphone, "_device_names", {})
    with create_virtual_microphones("attic", "kitchen", "default") as (env, attic, *_):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        assert get_device_numbers() == {"attic": 0, "kitchen": 1, "default": 2}
        attic.kill()
        assert get_device_numbers() == {"kitchen": 1, "default": 2}
        with pytest.raises(StreamclustError, match="device 0 is in use or does not exist"):
            next(record_microphone("0"))
        next(record_microphone("1"))
        assert microphone._device_names == {"1": "kitchen"}
        # Now the kitchen's is unplugged, and the default device has its number.
        configuration = Path(env["ALSA_CONFIG_PATH"])
        configuration.write_text(re.sub("pcm.!kitchen.*\n", "", configuration.read_text()))
        assert get_device_numbers() == {"default": 1}
        with pytest.raises(StreamclustError, match="device 1 is in use or does not exist"):
            next(record_microphone("1"))


def test_busy_sound_card_keeps_its_number(monkeypatch):
    monkeypatch.setattr(alsa, "_list_card_devices", lambda: ["hw:0,0", "hw:0,3", "hw:1,0", "hw:2,0"])
    monkeypatch.setattr(alsa, "_list_configured_devices", lambda: ["sysdefault", "front", "default"])
    monkeypatch.setattr(alsa, "is_busy", lambda name: name in ("hw:0,0", "sysdefault"))
    assert alsa.get_stable_numbers(["USB: Audio (hw:1,0)", "Webcam: - (hw:2,0)", "default", "a JACK client"]) == [
        1,
        2,
        4,
        5,
    ]


@pytest.mark.parametrize("rate", [32000, 48000, 96000])
def test_decimator_matches_resampler(rate):
    noise = np.random.default_rng(0).normal(0, 0.1, rate).astype(np.float32)
    decimator = Decimator(rate // 16000)
    decimated = np.concatenate([decimator.feed(block) for block in np.split(noise, [7, 4800, 4801, 9999])])
    assert len(decimated) == 16000
    assert (decimated[116:15016] - AudioConverter(rate).feed(noise)[100:15000]).std() < 0.02 * decimated.std()


def test_device_outside_the_default_audio_server_has_its_alsa_name(microphones, monkeypatch, tmp_path):
    for server in (microphones[0].address, f"unix:{tmp_path}/absent"):
        monkeypatch.setenv("PULSE_SERVER", server)
        with closing(record_microphone("kitchen")) as blocks:
            assert next(block.device for block in blocks if block.device) == "kitchen"
