import os
import signal
import tempfile

import pytest
from hypothesis import settings

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Fixtures of a wider scope than a test must not find the developer's pretrained model either.
_DATA = tempfile.TemporaryDirectory(prefix="sc-")
os.environ["XDG_DATA_HOME"] = _DATA.name
# No test downloads a model. Those of the download clear this, and point HF_ENDPOINT at a local server.
os.environ["HF_HUB_OFFLINE"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
# A background job starts with SIGINT and SIGQUIT ignored, and `nohup` adds SIGHUP. Subprocesses inherit an ignored
# signal, but not a handler. A no-op handler therefore keeps pytest immune and gives them the default action.
for _number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(_number) == signal.SIG_IGN:
        signal.signal(_number, lambda *_: None)


@pytest.fixture(autouse=True)
def private_state(monkeypatch):
    """Give each test its own state, models, settings and endpoint, under a path short enough for an IPC socket."""
    with tempfile.TemporaryDirectory(prefix="sc-") as directory:
        for name in [name for name in os.environ if name.startswith("STREAMCLUST_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("XDG_CONFIG_HOME", f"{directory}/config")
        monkeypatch.setenv("XDG_DATA_HOME", f"{directory}/data")
        monkeypatch.setenv("STREAMCLUST_STATE_DIR", f"{directory}/state")
        monkeypatch.setenv("STREAMCLUST_ENDPOINT", f"ipc://{directory}/events")
        yield


@pytest.fixture
def long_retention(private_state, monkeypatch):
    """Keep segments with fixed dates, back to 1970, from expiring."""
    monkeypatch.setenv("STREAMCLUST_HISTORY_DAYS", "36500")


@pytest.fixture(scope="session")
def scenes(tmp_path_factory, worker_id):
    """The directory of the mixed scenes of seed 0, which all test processes share."""
    base = tmp_path_factory.getbasetemp()
    return (base if worker_id == "master" else base.parent) / "scenes"
