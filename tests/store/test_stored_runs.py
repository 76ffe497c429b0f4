import json
import shutil
from pathlib import Path

import laspy
import numpy as np

from pixpoint.runners.training.loop import Trainer
from tests.geometry.views.released import replay_correspondences
from tests.support import TINY, copy_survey, edit_las, read_results, run_command

FORMAT_1_DIRECTORY = Path(__file__).with_name("format-1")


def test_run_of_format_1_loads_completely(tmp_path, monkeypatch):
    """Never regenerate format-1: it represents the stored runs of users."""
    run_command("report", FORMAT_1_DIRECTORY / "run", "--out", tmp_path).assert_success()
    assert (
        read_results(tmp_path).equals(read_results(FORMAT_1_DIRECTORY / "run")) and (tmp_path / "stress.csv").exists()
    )
    assert "3D viewer" in (tmp_path / "report.html").read_text()
    input_options = (
        "--cloud",
        FORMAT_1_DIRECTORY / "survey/cloud.laz",
        "--cameras",
        FORMAT_1_DIRECTORY / "survey/sparse",
        "--images",
        FORMAT_1_DIRECTORY / "survey/images",
    )
    replay_correspondences(monkeypatch, "store")
    for method, expected in np.load(FORMAT_1_DIRECTORY / "labels.npz").items():
        run_command(
            "predict",
            FORMAT_1_DIRECTORY / "run",
            "--method",
            method,
            *input_options,
            "--out",
            tmp_path / f"{method}.las",
        ).assert_success()
        assert (laspy.read(tmp_path / f"{method}.las").label == expected).mean() > 0.99 and len(set(expected)) > 2


def test_run_has_no_pickles_and_rejects_paths_outside_its_directory(finished_run, tmp_path):
    stored = [path for path in finished_run.glob("*/*/**/*") if path.suffix and "tensorboard" not in path.parts]
    assert {path.suffix for path in stored} == {".json", ".h5", ".safetensors", ".png"}
    record = json.loads((finished_run / "run.json").read_text())
    record["rows"][0]["scores"]["val"] = "../../elsewhere"
    (tmp_path / "run.json").write_text(json.dumps(record))
    run_command("report", tmp_path).assert_input_error("not a directory of this run")


def test_every_job_runs_individually(survey, finished_run, tmp_path, monkeypatch):
    monkeypatch.setenv("PIXPOINT_CACHE", str(tmp_path / "cache"))
    arguments = "run", survey, "--out", tmp_path / "out", "--methods", "res16unet,mean", *TINY

    def list_pending_jobs():
        return [line.split()[-1] for line in run_command(*arguments, "--dry-run").text.splitlines() if "to do" in line]

    jobs = list_pending_jobs()
    for number, job in enumerate(jobs[:-2], 1):
        run_command(*arguments, "--job", job).assert_success()
        assert list_pending_jobs() == jobs[number:]
    run_command(*arguments, "--job", jobs[-1]).assert_success()  # also runs its missing dependency
    run_command(*arguments, "--job", "fit-nothing").assert_input_error("--dry-run")
    assert ["fit", "3", "0", "0", "0"] in [
        line.split() for line in run_command("status", tmp_path / "out").text.splitlines()
    ]
    assert "nothing is trained" in run_command(*arguments).assert_success().text
    expected = read_results(finished_run).query("method in ('res16unet', 'mean')")
    assert read_results(tmp_path / "out").value.tolist() == expected.value.tolist()


def test_truncated_files_are_rebuilt_or_reported(survey, tmp_path, monkeypatch):
    monkeypatch.setenv("PIXPOINT_CACHE", str(cache := tmp_path / "cache"))
    arguments, output_directory = ("run", survey, "--methods", "res16unet", *TINY, "--out"), tmp_path / "a"
    run_command(*arguments, output_directory).assert_success()
    for file in (
        *cache.glob("prepared/*/*.h5"),
        *cache.glob("digests/*"),
        *output_directory.glob("models/*/*.safetensors"),
    ):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    predict_options = "--method", "res16unet", "--cloud", survey / "val-1/cloud.las", "--out", tmp_path / "x.las"
    run_command("predict", output_directory, *predict_options).assert_input_error("models", "damaged")
    (resume := tmp_path / "b/resume" / f"fit-{next(output_directory.glob('models/res*')).name}").mkdir(parents=True)
    shutil.copy(file, resume / "state.safetensors")
    run_command(*arguments, tmp_path / "b").assert_success()
    assert (tmp_path / "b/results.csv").read_bytes() == (output_directory / "results.csv").read_bytes()


def test_changed_data_reruns_only_dependent_jobs(survey, finished_run, tmp_path):
    description = copy_survey(survey, tmp_path / "s")
    edit_las(description.parent / "val-1/cloud.las", lambda las: setattr(las, "z", las.z + 0.01))
    arguments = "run", description, "--out", finished_run, "--methods", "res16unet", *TINY
    pending = [line.split()[0] for line in run_command(*arguments, "--dry-run").text.splitlines() if "to do" in line]
    assert pending == ["prepare", "preview", "predict", "score"]
    run_command(*arguments).assert_input_error("data or its splits differ")


def test_running_out_of_memory_fails_one_job(survey, tmp_path, monkeypatch):
    fit = Trainer.fit
    monkeypatch.setattr(
        Trainer, "fit", lambda self, *arguments: np.empty(1 << 50) if self.seed else fit(self, *arguments)
    )
    assert run_command("run", survey, "--out", tmp_path, "--methods", "res16unet", "--seeds", "1,0", *TINY).status == 1
    assert (
        set(read_results(tmp_path).seed) == {0}
        and "Failed: res16unet, seed 1" in (tmp_path / "report.html").read_text()
    )
    assert "Failed to fit res16unet, seed 1: Unable to allocate" in run_command("status", tmp_path).text


def test_the_cache_is_shown_and_only_our_files_are_cleared(survey, tmp_path, monkeypatch):
    monkeypatch.setenv("PIXPOINT_CACHE", str(cache := tmp_path / "cache"))
    run_command("check", survey, "--out", tmp_path / "check").assert_success()
    (cache / "prepared/notes.txt").write_text("mine")
    size = sum(path.stat().st_size for path in cache.glob("prepared/*/**/*") if path.is_file())
    assert f"{size / 1e6:.1f} MB  Voxels" in run_command("cache").assert_success().text and size > 500_000
    run_command("cache", "--clear").assert_success()
    assert [path.name for path in cache.rglob("*") if path.is_file()] == ["notes.txt"]


def test_fetch_gets_the_weights_of_methods_and_their_bases(monkeypatch):
    requested_models = []
    monkeypatch.setattr(
        "pixpoint.models.image.hub.hf_hub_download", lambda name, *_, **__: requested_models.append(name) or "a/b"
    )
    run_command("fetch", "study-kitti360", "--methods", "mean,dino-fusion").assert_success()
    assert requested_models == ["timm/resnet18.a1_in1k", "facebook/dinov2-small"]
    assert "no download" in run_command("fetch", "demo").assert_success().text
