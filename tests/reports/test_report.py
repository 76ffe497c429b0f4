import html
import json
import re
import shlex
import shutil
from xml.etree import ElementTree

import laspy
import numpy as np
import pytest
from PIL import Image
from tensorboardX.proto.event_pb2 import Event

from pixpoint.reports.results import load_leaderboards, load_results
from pixpoint.reports.scores import load_split_scores
from pixpoint.reports.sections.calibration import compute_calibration_error
from pixpoint.reports.sections.diagnosis import build_complementarity_tables
from pixpoint.store.arrays import read_arrays
from pixpoint.store.runs import Run
from tests.support import TINY, copy_survey, get_metric, make_set_options, read_results, run_command, write_las


def test_a_report_needs_neither_data_nor_cache(finished_run, tmp_path, monkeypatch):
    monkeypatch.setenv("PIXPOINT_CACHE", str(tmp_path / "empty"))
    moved = shutil.copytree(finished_run, tmp_path / "moved", ignore=shutil.ignore_patterns("*.safetensors"))
    terminal = run_command("report", moved, "--out", tmp_path / "out").assert_success().text
    assert (tmp_path / "out/results.csv").read_bytes() == (finished_run / "results.csv").read_bytes()
    page, markdown = (tmp_path / "out/report.html").read_text(), (tmp_path / "out/leaderboard.md").read_text()
    assert page.count("data:image") > 20 and not re.search(r"(src|href)=\"(?!data:|#)", page)
    assert re.search(r"\n\| +\| anyview +\| oracle", markdown) and re.search(r"\n +anyview +oracle", terminal)


def test_runs_merge_only_under_one_protocol(finished_run, survey, tmp_path):
    changes = {"seed": ["--seeds", "5"], "longer": make_set_options(steps=3), "coarser": make_set_options(voxel=0.6)}
    for name, options in changes.items():
        run_command("run", survey, "--out", tmp_path / name, "--methods", "res16unet", *TINY, *options).assert_success()
    text = (
        run_command(
            "report", finished_run, finished_run, *(tmp_path / name for name in changes), "--out", tmp_path / "all"
        )
        .assert_success()
        .text
    )
    rows = read_results(tmp_path / "all").query("method == 'res16unet' and scope == 'all' and metric == 'miou'")
    assert list(zip(rows.variant, rows.seed, strict=True)) == [("", 0), ("", 5), ("steps=3", 0), ("", 0)]
    assert rows.benchmark.nunique() == 2 and "Not ranked with" in text and "voxel" in text
    run_command("report", finished_run, "--out", tmp_path / "seed").assert_input_error("holds another run")


def test_names_are_escaped(survey, tmp_path):
    names = ["<script>alert(1)</script>", "=1+1", "a|b *c*", "[bold]x[/bold]"]

    def rename_classes(description):
        description["classes"][:4] = names
        description["name"] = "<img src=x>"
        description["scenes"][2]["name"] = "../[/red]"

    run_command(
        "run",
        copy_survey(survey, tmp_path / "s", rename_classes),
        "--out",
        tmp_path / "out",
        "--methods",
        "res16unet",
        *TINY,
    ).assert_success()
    page, markdown = (tmp_path / "out/report.html").read_text(), (tmp_path / "out/leaderboard.md").read_text()
    for text in (page, markdown):
        assert "<script>alert" not in text and "<img src=x" not in text and "&lt;script&gt;" in text
    assert r"a\|b \*c\*" in markdown and {"'=1+1", names[0], names[2]} <= set(read_results(tmp_path / "out")["class"])
    latex = (tmp_path / "out/tables/iou-per-class-on-all-points-val.tex").read_text()
    assert r"a\textbar{}b {*}c{*}" in latex and r"\toprule" in latex and "<" not in latex
    assert "'=1+1" in (tmp_path / "out/tables/iou-per-class-on-all-points-val.csv").read_text()


def test_a_run_writes_figures_logs_and_loadable_results(finished_run):
    for name in ("comparisons", "leaderboard", "bands", "weights", "training", "cost"):
        assert ElementTree.parse(finished_run / f"figures/{name}.svg").getroot().tag.endswith("svg")
        assert Image.open(finished_run / f"figures/{name}.png").width > 800
        assert b"/Type3" not in (finished_run / f"figures/{name}.pdf").read_bytes()
    assert Image.open(finished_run / "figures/comparison.jpg").width > 1500
    assert "distance (m)" in (finished_run / "figures/weights.svg").read_text()
    assert load_results(finished_run).value.to_numpy() == pytest.approx(read_results(finished_run).value, abs=1e-4)
    row = Run.read(finished_run).find("res16unet", 0)
    stream, logged = next(finished_run.glob(f"tensorboard/*{row.model[7:]}/events*")).read_bytes(), []
    while stream:  # length, checksum, event, checksum
        size = int.from_bytes(stream[:8], "little")
        logged += [v.simple_value for v in Event.FromString(stream[12 : 12 + size]).summary.value if v.tag == "loss"]
        stream = stream[16 + size :]
    assert logged == pytest.approx(json.loads((finished_run / row.model / "model.json").read_text())["losses"])


def test_one_seed_gives_no_significant_result_and_states_the_reason(finished_run):
    text = (finished_run / "leaderboard.md").read_text()
    assert "scores highest" in text and "? Yes" not in text and "omit the variance of training" in text


def test_the_command_in_the_report_labels_a_survey(finished_run, survey, tmp_path, monkeypatch):
    line = html.unescape(
        re.search(r"<code>(pixpoint predict .*?)</code>", (finished_run / "report.html").read_text())[1]
    )
    shutil.copytree(survey / "val-1", tmp_path / "next")
    monkeypatch.chdir(tmp_path / "next")
    laspy.read("cloud.las").write("next.laz")
    run_command(*shlex.split(line)[1:]).assert_success()
    assert len(laspy.read("next-labelled.laz")) == len(laspy.read("cloud.las"))


def test_the_diagnosis_agrees_with_the_raw_predictions(finished_run, survey):
    run, scores = Run.read(finished_run), load_split_scores(load_leaderboards([finished_run])[0])[0]
    truth = np.array(laspy.read(survey / "val-1/cloud.las").classification)
    labels = {r.method: read_arrays(finished_run / r.predictions["val"] / "0.h5")["labels"] for r in run.rows}
    table, recovered = build_complementarity_tables(scores)
    images, geometry = labels[re.search(r"Images: (\S+)\.", table.caption)[1]] == truth, labels["res16unet"] == truth
    kinds = images & geometry, images & ~geometry, ~images & geometry, ~images & ~geometry
    assert [cell.value for cell in table.rows[0][1:]] == pytest.approx([100 * kind.mean() for kind in kinds])
    seen = scores.get_analyses(("mean", ""))[0]["sample_seen"]
    for name, *cells in recovered.rows:
        is_correct = labels[name.text] == truth
        percentages = [100 * is_correct[kind & seen].mean() if (kind & seen).any() else None for kind in kinds]
        assert [cell and cell.value for cell in cells] == pytest.approx(percentages)
    assert len(recovered.rows) > 2 and not seen.all()
    (analysis,), key = scores.get_analyses(("mean", "")), ("mean", "")
    for quantity, scope in (("views", "all"), ("density", "all"), ("distance", "seen")):
        assert (analysis[f"by_{quantity}"].sum(axis=0) == scores.sum_confusions(key, scope)).all()
    assert analysis["calibration"].sum(axis=1).tolist() == [
        (labels["mean"] != truth).sum(),
        (labels["mean"] == truth).sum(),
    ]


def test_calibration_error_matches_a_precomputed_value():
    counts = np.zeros((2, 256))
    counts[:, 255], counts[:, 51] = (20, 80), (80, 20)  # confidence 1, accuracy 0.8; confidence 0.2, accuracy 0.2
    assert compute_calibration_error(counts) == pytest.approx(10)


def test_another_tools_predictions_join_the_leaderboard(finished_run, survey, tmp_path):
    output_directory, cloud = shutil.copytree(finished_run, tmp_path / "out"), laspy.read(survey / "val-1/cloud.las")
    labels = read_arrays(
        output_directory / Run.read(output_directory).find("res16unet", 0).predictions["val"] / "0.h5"
    )["labels"]
    external_cloud, benchmark_options = (
        write_las(tmp_path / "theirs.las", cloud.xyz, label=labels),
        ("--benchmark", survey, "--out", output_directory),
    )
    run_command("score", external_cloud, *benchmark_options, "--name", "kpconv").assert_success()
    np.save(tmp_path / "val-1.npy", np.array(cloud.classification))
    run_command("score", tmp_path / "val-1.npy", *benchmark_options, "--name", "perfect").assert_success()
    frame = read_results(output_directory)
    assert frame[frame.method == "kpconv"].value.tolist() == frame[frame.method == "res16unet"].value.tolist()
    assert get_metric(frame, "perfect", "all", "miou") == 100
    run_command("score", tmp_path / "val-1.npy", *benchmark_options, "--name", "kpconv").assert_input_error(
        "other predictions"
    )
    run_command("score", external_cloud, *benchmark_options, "--set", "block=3").assert_input_error("block")
    run_command(
        "score", write_las(tmp_path / "turned.las", cloud.xyz[::-1], label=labels), *benchmark_options
    ).assert_input_error("same order")
    run_command("run", survey, "--out", output_directory, "--methods", "res16unet", *TINY).assert_success()
    assert read_results(output_directory).equals(frame)
    run_command("submit", output_directory, "--method", "kpconv", "--out", tmp_path / "x").assert_input_error(
        "another tool"
    )


def test_a_run_in_which_everything_failed_still_has_a_report(survey, tmp_path):
    result = run_command(
        "run", survey, "--out", tmp_path, "--methods", "res16unet", *TINY, *make_set_options(rate=1e30, steps=5)
    )
    assert result.status == 1 and "Failed: res16unet" in (tmp_path / "report.html").read_text()
    assert read_results(tmp_path).empty
