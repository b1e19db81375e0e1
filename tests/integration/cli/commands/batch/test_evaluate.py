import json
import shutil

from streamclust.demo import CLIP, REFERENCE
from streamclust.formats.rttm import format_rttm, read_rttm
from tests.support.commands import run_cli


def test_error_rate_of_correct_and_single_speaker_references(tmp_path):
    for stem in ("right", "wrong"):
        shutil.copy(CLIP, tmp_path / f"{stem}.opus")
    shutil.copy(REFERENCE, tmp_path / "right.rttm")
    (tmp_path / "wrong.rttm").write_text(
        format_rttm("wrong", (s._replace(label="a") for s in read_rttm(REFERENCE)["demo"]))
    )
    result = json.loads(run_cli("evaluate", "right.opus", "wrong.opus", "--json", cwd=tmp_path).stdout)
    right, wrong = result["recordings"]
    assert (right["recording"], right["error"] < 15, wrong["confusion"] > 50) == ("right", True, True)
    assert right["error"] < result["total"]["error"] < wrong["error"]
    header, row = run_cli("evaluate", CLIP).stdout.splitlines()
    assert "false alarm" in header
    assert row.split() == ["demo", *map(str, list(right.values())[1:])]
