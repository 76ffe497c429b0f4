import pytest

from tests.runners.processes import LONG_RUN_OPTIONS
from tests.support import run_command


@pytest.fixture(scope="session")
def study_arguments(survey):
    """The arguments of a small study, without --out."""
    return "run", survey, "--methods", "res16unet,late-fusion,deepchoice-mlp", "--device", "cpu", *LONG_RUN_OPTIONS


@pytest.fixture(scope="session")
def serial_results(study_arguments, tmp_path_factory):
    run_command(*study_arguments, "--out", output_directory := tmp_path_factory.mktemp("serial")).assert_success()
    return (output_directory / "results.csv").read_bytes()
