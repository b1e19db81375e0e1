import json

import numpy as np
import pytest

import streamclust
from streamclust.cli.recordings import parse_speaker_range
from streamclust.demo import CLIP, REFERENCE
from streamclust.reports.timeline import Timeline
from tests.support.commands import run_cli
from tests.support.needs import require_voice_model
from tests.support.recordings import read_demo_speech, write_recording


def get_speaker_labels(events):
    return {span.label for span in Timeline(events).speakers()} - {"unknown"}


@pytest.mark.parametrize(("speakers", "expected_count"), [(1, 1), (np.int64(2), 2), ([1, 2], 2), ((3, 3), 3)])
def test_speaker_count_is_respected(speakers, expected_count):
    assert len(get_speaker_labels(streamclust.replay(CLIP, speakers=speakers))) == expected_count


def test_commands_forward_speaker_count():
    rttm = run_cli("replay", CLIP, "--speakers", "1-2", "--format", "rttm").stdout
    assert {line.split()[7] for line in rttm.splitlines()} - {"unknown"} == {"voice-1", "voice-2"}
    scores = json.loads(run_cli("evaluate", CLIP, "--reference", REFERENCE, "--speakers", 1, "--json").stdout)
    assert scores["total"]["confusion"] > 50


def test_speaker_count_does_not_split_channels(tmp_path):
    channels = np.c_[read_demo_speech("first")[:160000], read_demo_speech("second")[:160000]]
    call = write_recording(tmp_path / "call.wav", channels)
    model = require_voice_model()
    assert len(get_speaker_labels(streamclust.replay(call, channel="each", speakers=2, voice_model=model))) == 2


def test_speaker_count_parsing():
    assert [*map(parse_speaker_range, ("3", "2-4", "2 \u2013 4", "2..4", "2 to 4"))] == [(3, 3), *[(2, 4)] * 4]
    for text in ("0", "4-2", "two", "2-", "2.5", "", "101"):
        with pytest.raises(streamclust.StreamclustError, match="such as 2-4"):
            parse_speaker_range(text)
    for value in (0, (4, 2), "2", "24", 2.5, (1, 2, 3)):
        with pytest.raises(streamclust.StreamclustError, match="speakers must be"):
            streamclust.replay(CLIP, speakers=value)
