import shutil
from pathlib import Path

import pytest

from unilab_rl import train


@pytest.fixture(scope="session")
def copy_of_run(tmp_path_factory):
    """Return a function that copies a finished run to `run`. Each config is trained only once.

    A test that patches the task before training must train a run of its own.
    """
    runs = {}

    def copy(task, overrides=()):
        if (key := repr((task, overrides))) not in runs:
            folder = tmp_path_factory.mktemp("shared_run")
            train(task, overrides, run_dir=folder)
            runs[key] = folder
        return Path(shutil.copytree(runs[key], "run"))

    return copy
