import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from streamclust.cli.main import COMMANDS
from tests.support.commands import run_cli
from tests.support.needs import ROOT, require


def test_git_install_runs_demo(tmp_path):
    """uv builds the wheel from the commit. The dependencies come from this environment."""
    require(shutil.which("uv") and (ROOT / ".git").exists(), "needs uv and a git checkout")
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable, tmp_path / "env"], check=True)
    subprocess.run(
        ["uv", "pip", "install", "-q", "--no-deps", "-p", tmp_path / "env", f"git+{ROOT.as_uri()}"], check=True
    )
    [packages] = tmp_path.glob("env/lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    command = [tmp_path / "env/bin/streamclust", "demo", "--speed", "20"]
    result = subprocess.run(command, cwd=tmp_path, env=os.environ, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert (packages / "streamclust/models/data/voices.npz").is_file()
    assert not (packages / "training").exists() and not (packages / "streamclust/training").exists()
    assert "voice-1" in result.stdout and "music" in result.stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_command_help_has_example(command):
    assert f"streamclust {command}" in run_cli(command, "--help").stdout.partition("Example")[2]
