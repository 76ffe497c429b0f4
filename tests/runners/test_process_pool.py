import multiprocessing
import os
import signal
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch

import pixpoint
from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.errors import InputError, JobError
from pixpoint.methods.base import POINTS_ONLY, Method
from pixpoint.runners.benchmark import make_plan
from pixpoint.runners.graph import process_pool
from pixpoint.runners.graph.execution import schedule_jobs
from pixpoint.runners.graph.fit import FitJob
from tests.runners.processes import finish_process, list_listening_addresses, start_process, wait_until
from tests.support import TINY, make_set_options, read_results, run_command

CPU = torch.device("cpu")


class UniformMethod(Method):
    paradigm = POINTS_ONLY
    needs_images = False

    def predict(self, model, tile):
        return np.full((len(tile), self.context.classes), 1 / self.context.classes)


class KilledMethod(UniformMethod):
    def predict(self, model, tile):
        assert multiprocessing.parent_process(), "only a worker may be killed"
        os.kill(os.getpid(), signal.SIGKILL)


class InputErrorMethod(UniformMethod):
    def predict(self, model, tile):
        raise InputError("not this cloud")


class ValueErrorMethod(UniformMethod):
    def predict(self, model, tile):
        raise ValueError("a slip")


@pytest.mark.parametrize("seed", range(20))
def test_a_job_starts_after_its_inputs_and_inherits_their_failure(seed):
    rng = np.random.default_rng(seed)
    concurrency = rng.integers(1, 5)
    jobs, expected_failures, running, finished = [], set(), [], {}
    for index in range(25):
        job = SimpleNamespace(id=index, inputs=[job for job in jobs if rng.random() < 0.1], fails=rng.random() < 0.1)
        jobs.append(job)
        if job.fails or any(source.id in expected_failures for source in job.inputs):
            expected_failures.add(index)

    def start_job(job):
        assert all(finished[source.id] is None for source in job.inputs) and len(running) < concurrency
        running.append(job)

    def wait_for_job():
        ready = [job for job in jobs if job.id not in finished and all(source.id in finished for source in job.inputs)]
        assert len(running) == min(concurrency, len(ready))
        job = running.pop(rng.integers(len(running)))
        return job, "failed" if job.fails else None

    for job, failure in schedule_jobs(jobs, start_job, wait_for_job, concurrency):
        finished[job.id] = failure
    assert len(finished) == len(jobs) and {index for index, failure in finished.items() if failure} == expected_failures


def test_dependencies_of_other_training_jobs_start_first(survey):
    plan = make_plan(load_recipe(survey, methods="geometry-mlp,deepchoice-mlp,res16unet", settings_file=TINY[1]))
    ordered = process_pool.prioritise_training_inputs(list(plan.jobs.values()))
    trainings = [job.title for job in ordered if isinstance(job, FitJob)]
    first = [title.endswith("on a fold") for title in trainings]
    assert first[0] and first == sorted(first, reverse=True) and len(ordered) == len(plan.jobs)
    assert trainings.index("geometry-mlp, seed 0") < trainings.index("res16unet, seed 0")


def test_a_recipe_gets_no_more_workers_than_cores_and_a_gpu_only_one(monkeypatch):
    monkeypatch.setattr(process_pool, "get_thread_count", lambda: 2)
    choose_count = process_pool.choose_worker_count
    assert [
        choose_count(None, 4, CPU),
        choose_count(None, 1, CPU),
        choose_count(3, 1, CPU),
        choose_count(1, 4, CPU),
    ] == [2, 1, 3, 1]
    assert choose_count(None, 4, torch.device("cuda")) == 1
    with pytest.raises(InputError, match="--device cpu"):
        choose_count(2, 1, torch.device("cuda"))


def test_a_wrong_number_of_workers_is_refused(survey):
    run_command("run", survey, "--workers", 0).assert_input_error("--workers 0")
    run_command("run", survey, "--workers", 2, "--job", "fit").assert_input_error("Leave out --job")


def test_worker_errors_reach_the_user(survey, tmp_path):
    def run_method(method):
        return pixpoint.run(
            survey, out=tmp_path / method.__name__, methods=[method, UniformMethod], workers=2, device="cpu"
        )

    result = run_method(ValueErrorMethod)
    assert len(result.failures) == 1 and read_results(result.folder).method.nunique() == 1
    with pytest.raises(InputError, match="not this cloud"):
        run_method(InputErrorMethod)
    with pytest.raises(JobError, match="--workers 1"):
        run_method(KilledMethod)


@pytest.mark.slow
def test_workers_give_the_results_of_one_process(study_arguments, serial_results, tmp_path):
    finish_process(start_process(*study_arguments, "--out", tmp_path, "--workers", 3))
    assert (tmp_path / "results.csv").read_bytes() == serial_results


@pytest.mark.slow
def test_workers_save_and_end_however_the_run_is_stopped(survey, tmp_path):
    long_run_options = (
        "--methods",
        "res16unet",
        "--seeds",
        "0,1",
        "--device",
        "cpu",
        *TINY,
        *make_set_options(steps=10**6),
    )
    for send_signal, signal_number, status in (
        (os.kill, signal.SIGTERM, 143),
        (os.killpg, signal.SIGTERM, 143),  # as SLURM sends it
        (os.killpg, signal.SIGINT, 130),  # as a terminal sends it
        (os.kill, signal.SIGKILL, -9),
    ):
        output_directory = tmp_path / f"{send_signal.__name__}-{signal_number.name}"
        process = start_process(
            "run", survey, "--out", output_directory, "--workers", 2, *long_run_options, start_new_session=True
        )
        wait_until(
            lambda output_directory=output_directory: len([*output_directory.glob("resume/*/state.safetensors")]) == 2,
            process,
        )
        workers = psutil.Process(process.pid).children(recursive=True)
        assert not list_listening_addresses(process)
        send_signal(process.pid, signal_number)
        assert finish_process(process, status).count("stopped and saved") == 2
        assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in psutil.wait_procs(workers, 30)[1])
