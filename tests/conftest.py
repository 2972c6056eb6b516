import gc
import os
import signal
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from unilab_core.errors import notify_once

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")
torch.set_num_threads(1)
# Commands that tests start find the toy task too.
_PATHS = str(Path(__file__).with_name("site")), os.environ.get("PYTHONPATH")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _PATHS))
os.environ["OMP_NUM_THREADS"] = "1"
# A background job ignores Ctrl-C, `nohup` a hang-up, and those commands would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
if os.name == "posix":
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk every object that the imports made.


def pytest_runtest_setup(item):
    if item.get_closest_marker("newton") and not find_spec("newton"):
        pytest.skip("Newton is not installed. `make test` runs these with its own MuJoCo")


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("UNILAB_TEST_DATA"):
        pytest.skip("UNILAB_TEST_DATA does not name the folder of third-party test data")
    return Path(os.environ["UNILAB_TEST_DATA"]).absolute()


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))


@pytest.fixture(autouse=True)
def _with_nothing_said_yet():
    notify_once.cache_clear()
