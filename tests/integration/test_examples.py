import shutil
import subprocess
import sys

import pytest

import streamclust
from streamclust.demo import CLIP
from streamclust.testing import replay_endpoint
from tests.support.needs import ROOT, require

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("name", ["plain_pyzmq.py", "with_asyncio.py", "node.mjs"])
def test_example_prints_speakers(name):
    program = sys.executable
    if name.endswith(".mjs"):
        program = shutil.which("node")
        require(program and (EXAMPLES / "node_modules").is_dir(), "needs Node.js and `npm install --prefix examples`")
    speakers = [event for event in streamclust.replay(CLIP) if event.type == "speaker" and event.speaking]
    with replay_endpoint(CLIP, timeout=120) as endpoint:
        result = subprocess.run([program, EXAMPLES / name, endpoint], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    assert speakers
    assert result.stdout.splitlines() == [f"{event.start:.1f} {event.speaker or 'unknown'}" for event in speakers]
