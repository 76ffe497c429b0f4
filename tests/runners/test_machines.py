import json
import os
import subprocess
import sys

import psutil
import pytest
import torch
from distributed import Client
from safetensors.torch import load_file

from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.runners.benchmark import make_plan
from pixpoint.runners.checkpoints import make_context, make_method
from pixpoint.runners.training.loop import Trainer
from pixpoint.sampling.training import TrainingData
from pixpoint.store.arrays import read_arrays
from pixpoint.store.runs import Run
from tests.runners.processes import finish_process, list_listening_addresses, start_process, wait_until, watch_ports
from tests.support import TINY, get_metric, make_set_options, read_results, run_command

pytestmark = pytest.mark.slow
LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
SBATCH = """#!/bin/sh
cp "$1" {directory}/script
sh {directory}/script >{directory}/log 2>&1 &
echo "Submitted batch job $!"
"""


@pytest.fixture
def cluster(tmp_path):
    """The address of a scheduler, and its two workers."""
    dask, file = [sys.executable, "-m", "distributed.cli.dask_scheduler"], tmp_path / "scheduler.json"
    popen_options = {"stderr": subprocess.DEVNULL, "cwd": tmp_path}
    processes = [subprocess.Popen([*dask, *LOOPBACK_OPTIONS, "--port", "0", "--scheduler-file", file], **popen_options)]
    try:
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        worker = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            address,
            *LOOPBACK_OPTIONS,
            "--nthreads",
            "1",
            "--no-nanny",
        ]
        processes += [subprocess.Popen(worker, **popen_options) for _ in range(2)]
        with Client(address) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_dask_gives_the_serial_results_though_a_worker_dies(cluster, study_arguments, serial_results, tmp_path):
    (address, workers), output_directory = cluster, tmp_path / "out"
    driver = start_process(
        *study_arguments, "--out", output_directory, "--scheduler", address, cache=tmp_path / "cache"
    )

    def find_training_workers():
        return [
            w
            for w in workers
            if any("/.locks/late-fusion" in f.path and "models" in f.path for f in psutil.Process(w.pid).open_files())
        ]

    wait_until(lambda: any(output_directory.glob("tensorboard/fit-late-fusion*")) and find_training_workers(), driver)
    assert not list_listening_addresses(driver)
    find_training_workers()[0].kill()
    finish_process(driver)
    assert (output_directory / "results.csv").read_bytes() == serial_results


def test_a_failure_on_a_worker_stops_only_dependent_jobs(cluster, survey, tmp_path):
    diverging_options = make_set_options(**{"res16unet.rate": 1e30, "res16unet.steps": 5})
    arguments = "--methods", "res16unet,ensemble,mean", "--scheduler", cluster[0], *TINY, *diverging_options
    assert run_command("run", survey, "--out", tmp_path / "out", *arguments).status == 1
    assert set(read_results(tmp_path / "out").method) == {"mean"}
    assert "Failed to fit res16unet" in run_command("status", tmp_path / "out").text


def test_slurm_workers_get_a_gpu_and_all_listens_on_loopback(survey, finished_run, tmp_path, monkeypatch):
    for name, text in {
        "sbatch": SBATCH.format(directory=tmp_path),
        "scancel": '#!/bin/sh\npkill -P "$1"; kill "$1"; true\n',
    }.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    (tmp_path / "slurm.yaml").write_text("workers: 1\nqueue: gpu\ncores: 2\nmemory: 8GB\nwalltime: '01:00:00'\n")
    arguments = "--out", tmp_path / "out", "--methods", "res16unet", "--slurm", tmp_path / "slurm.yaml", *TINY
    assert watch_ports(driver := start_process("run", survey, *arguments)) == {"127.0.0.1"}
    finish_process(driver)
    script = (tmp_path / "script").read_text()
    assert all(option in script for option in ("--gres=gpu:1", "-p gpu", "tls://127.0.0.1", "--host 127.0.0.1"))
    assert get_metric(read_results(tmp_path / "out"), "res16unet", "all", "oa") == get_metric(
        read_results(finished_run), "res16unet", "all", "oa"
    )


@pytest.mark.parametrize("workers", [1, 2])
def test_two_processes_equal_two_accumulated_batches_when_one_has_no_images(workers, survey, tmp_path):
    """With plain SGD, which does not magnify rounding, and a network without dropout."""
    set_options = make_set_options(steps=4, batch=1, camera_dropout=0.4, optimizer="sgd", rate=0.01, warmup=0)
    arguments = "run", survey, "--methods", "early-fusion", "--device", "cpu", "--workers", workers, *TINY, *set_options
    assert watch_ports(process := start_process(*arguments, "--out", tmp_path, *make_set_options(devices=2))) <= {
        "127.0.0.1"
    }
    finish_process(process)

    plan = make_plan(
        load_recipe(
            survey, methods="early-fusion", assignments=[*set_options[1::2], "accumulate=2"], settings_file=TINY[1]
        )
    )
    scenes = [plan.workspace.prepare(scene) for scene in plan.workspace.splits["train"]]
    method = make_method("early-fusion", plan.rows[0].settings, make_context(scenes, plan.workspace.preparation))
    single_process = Trainer(method, TrainingData(scenes, plan.workspace.dataset.classes), 0, torch.device("cpu"), {})
    has_images = [
        [single_process._batches[2 * step + rank][0].pixels is not None for rank in (0, 1)] for step in range(4)
    ]
    assert any(first != second for first, second in has_images)
    list(single_process.steps())
    row = Run.read(tmp_path).rows[0]
    weights = load_file(tmp_path / row.model / "model.safetensors")
    assert json.loads((tmp_path / row.model / "model.json").read_text())["losses"] == pytest.approx(
        single_process.losses, rel=0.01
    )
    for name in ("points.head.weight", "lifter.attention.0.value.0.weight"):
        torch.testing.assert_close(weights[name], single_process.model.state_dict()[name], atol=2e-3, rtol=0)
    scored_point_count = read_arrays(tmp_path / row.scores["val"] / "confusion.h5")["all"].sum()
    assert scored_point_count == plan.workspace.prepare(plan.workspace.splits["val"][0]).summary["points"]
