import json
import resource
import signal
import time

import numpy as np
import pytest
from safetensors import safe_open

from tests.runners.processes import finish_process, list_listening_addresses, start_process, wait_until, watch_ports
from tests.support import TINY, make_set_options, run_command

pytestmark = pytest.mark.slow


def read_saved_steps(output_directory):
    with safe_open(next(output_directory.glob("resume/*/state.safetensors")), "np") as file:
        return len(json.loads(file.metadata()["progress"])[0])


def test_a_run_killed_in_every_phase_resumes_to_the_same_results(study_arguments, serial_results, tmp_path):
    output_directory, cache, rng = tmp_path / "out", tmp_path / "cache", np.random.default_rng(0)
    kill_points = [
        (cache, "prepared/.partial-*", signal.SIGKILL),
        (output_directory, "resume/fit-res16unet*/state.safetensors", signal.SIGKILL),
        (output_directory, "resume/fit-late-fusion*/state.safetensors", signal.SIGINT),
        (output_directory, "predictions/.partial-late-fusion*", signal.SIGKILL),
        (output_directory, "observations/.partial-*", signal.SIGINT),
        (output_directory, "results.csv", signal.SIGKILL),
    ]
    for directory, pattern, signal_number in kill_points:
        process = start_process(*study_arguments, "--out", output_directory, cache=cache)
        wait_until(lambda directory=directory, pattern=pattern: any(directory.glob(pattern)), process)
        time.sleep(rng.uniform(0, 0.03))
        assert not list_listening_addresses(process)
        process.send_signal(signal_number)
        finish_process(process, -9 if signal_number == signal.SIGKILL else 130)
    assert "nothing is trained" in finish_process(
        start_process(*study_arguments, "--out", output_directory, cache=cache)
    )
    assert (output_directory / "results.csv").read_bytes() == serial_results and (
        output_directory / "report.html"
    ).exists()
    assert not [*tmp_path.rglob(".partial-*"), *output_directory.glob("resume/*")]


def test_sigterm_saves_a_checkpoint_and_updates_the_status(survey, tmp_path):
    arguments = "run", survey, "--out", tmp_path, "--methods", "res16unet", *TINY, *make_set_options(steps=10**6)
    steps = [0]
    for _ in range(2):
        process = start_process(*arguments)
        wait_until(
            lambda: any(tmp_path.glob("resume/*/state.safetensors")) and read_saved_steps(tmp_path) > steps[-1], process
        )
        assert "Running: fit res16unet" in run_command("status", tmp_path).assert_success().text
        run_command("cache", "--clear").assert_input_error("a run is using")
        run_command(*arguments).assert_input_error("another run")
        process.terminate()
        text = finish_process(process, 143)
        steps.append(read_saved_steps(tmp_path))
        assert f"saved at step {steps[-1]}." in text and "Running" not in run_command("status", tmp_path).text
    assert steps[0] < steps[1] < steps[2]


@pytest.mark.parametrize("limit", [30_000, 250_000])
def test_a_full_disk_stops_the_run_and_loses_nothing(limit, study_arguments, serial_results, tmp_path):
    """A limit on the size of files fails writes part-way, as a full disk does."""
    arguments, cache = (*study_arguments, "--out", tmp_path / "out"), tmp_path / "cache"
    limited_process = start_process(
        *arguments, cache=cache, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    )
    assert "File too large" in finish_process(limited_process, 2)
    finish_process(start_process(*arguments, cache=cache))
    assert (tmp_path / "out/results.csv").read_bytes() == serial_results


def test_two_runs_share_a_cold_cache_and_open_no_port(study_arguments, serial_results, tmp_path):
    processes = [start_process(*study_arguments, "--out", tmp_path / name, cache=tmp_path / "cache") for name in "ab"]
    assert not watch_ports(processes[0])
    for name, process in zip("ab", processes, strict=True):
        finish_process(process)
        assert (tmp_path / name / "results.csv").read_bytes() == serial_results
