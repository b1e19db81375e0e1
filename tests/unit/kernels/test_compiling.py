import os
import subprocess
import sys

import streamclust
from streamclust.demo import CLIP
from streamclust.reports.timeline import Timeline
from tests.support.needs import ROOT

ONE_KERNEL = """
from streamclust.kernels import on_first_compile
from streamclust.speakers.resegmentation import compute_posterior
import numpy as np
on_first_compile(lambda: print("compiling"))
print(round(compute_posterior(np.array([0.881]), 0, 1.0), 3))
"""
WHOLE_PIPELINE = """
import streamclust
from streamclust.demo import CLIP
from streamclust.kernels import on_first_compile
from streamclust.pipeline import warm_up
from streamclust.reports.timeline import Timeline
warm_up()
on_first_compile(lambda: print("compiling after the warm-up"))
print(Timeline(streamclust.replay(CLIP)).speakers())

from dataclasses import replace
from tests.support.recordings import read_demo_audio
from tests.support.stub_models import PeriodicOverlapSegmentation, RandomEmbedder, create_models
for models in create_models(), create_models(RandomEmbedder(), PeriodicOverlapSegmentation()):
    pipeline = streamclust.Pipeline(voice_model=models, speakers=2)
    pipeline.feed(read_demo_audio())
    first, *others = pipeline.heard_voices()
    pipeline.update_voices([replace(first, name="Host")], restored=others)
    pipeline.skip(1)
    for _ in range(12):  # beyond the window of live reclustering
        pipeline.feed(read_demo_audio())
    pipeline.flush()
"""


def run_python(code, cache, **env):
    env = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONPATH": str(ROOT), **env}
    return subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)


def check_python_output(code, cache, **env):
    result = run_python(code, cache, **env)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_damaged_cache_recompiles_with_warning(tmp_path):
    assert check_python_output(ONE_KERNEL, tmp_path) == "compiling\n0.707\n"
    for suffix, damage in ("nbi", lambda data: b""), ("nbc", lambda data: data[:500] + b"?" * 8 + data[508:]):
        for file in tmp_path.rglob(f"*.{suffix}"):
            file.write_bytes(damage(file.read_bytes()))
        result = run_python(ONE_KERNEL, tmp_path)
        assert (result.stdout, result.stderr.count("was damaged")) == ("compiling\n0.707\n", 1)
    assert check_python_output(ONE_KERNEL, tmp_path) == "0.707\n"
    changed_numba = "from numba.core import caching; caching.CompileResultCacheImpl.rebuild = None\n"
    assert run_python(changed_numba + ONE_KERNEL, tmp_path).returncode == 1


def test_dependency_change_invalidates_cache(tmp_path):
    define = "from streamclust.kernels import kernel\n@kernel\ndef {}(): return {}\n".format
    for number, factor, call in (2, 3, "inner()"), (2, 50, "inner()"), (700, 50, "inner()"), (700, 50, "0 + inner()"):
        (tmp_path / "caller.py").write_text("from callee import inner\n" + define("outer", call))
        (tmp_path / "constant.py").write_text(f"NUMBER = {number}")
        (tmp_path / "callee.py").write_text("from constant import NUMBER\n" + define("inner", f"NUMBER * {factor}"))
        output = check_python_output("from caller import outer; print(outer())", tmp_path, PYTHONPATH=str(tmp_path))
        assert output == f"{number * factor}\n"


def test_full_disk_recompiles_with_warning(tmp_path):
    result = run_python(
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9))" + ONE_KERNEL,
        tmp_path,
        PYTHONDONTWRITEBYTECODE="1",
    )
    assert (result.stdout, result.stderr.count("cannot save")) == ("compiling\n0.707\n", 1)


def test_generic_cpu_matches_and_warm_up_compiles_all(tmp_path):
    expected = Timeline(streamclust.replay(CLIP)).speakers()
    assert check_python_output(WHOLE_PIPELINE, tmp_path, NUMBA_CPU_NAME="generic") == f"{expected}\n"


def test_cached_kernels_do_not_import_scipy_linalg():
    code = """
import sys
import numpy as np
from streamclust.label_sets.clip_features import create_mfcc_config, extract_chunks
from streamclust.label_sets.live import _crop_windows
from streamclust.pipeline import warm_up
warm_up()
extract_chunks(np.ones(16000, np.float32), create_mfcc_config())
_crop_windows(np.ones(70, np.float32), np.array([[0, 70]]))
print("scipy.linalg" in sys.modules)
"""
    for _ in range(2):  # the first may have to compile
        result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert result.stdout == "False\n"
