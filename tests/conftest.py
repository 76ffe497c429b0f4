import functools
import os
import shutil
from pathlib import Path

import pytest

from pixpoint.datasets.demo.dataset import write_demo
from tests.datasets.synthetic_datasets import WRITERS
from tests.support import REPRESENTATIVE_METHODS, SMALL_DEMO, TINY, run_command

if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton

REAL_DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "real"


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    os.environ["PIXPOINT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA_DIRECTORY.is_dir():
        pytest.skip("the excerpts of real data (../shared/real) are absent")
    return REAL_DATA_DIRECTORY


@pytest.fixture(scope="session")
def survey(tmp_path_factory):
    """A small dataset.yaml with two train streets and one val street. Tests copy it before changing it."""
    directory = tmp_path_factory.mktemp("survey")
    write_demo(directory, SMALL_DEMO)
    return directory


@pytest.fixture(scope="session")
def finished_run(survey, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("run")
    run_command(
        "run", survey / "dataset.yaml", "--out", output_directory, "--methods", REPRESENTATIVE_METHODS, *TINY
    ).assert_success()
    return output_directory


@pytest.fixture(scope="session")
def get_dataset_copy(tmp_path_factory):
    """A function from a published dataset's name to the directory of its generated copy."""

    @functools.cache
    def get_copy_directory(name):
        WRITERS[name](root := tmp_path_factory.mktemp(name))
        return root

    return get_copy_directory
