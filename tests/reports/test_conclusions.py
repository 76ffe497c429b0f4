"""What a report concludes, from runs whose scores and costs are known."""

import json

import numpy as np
import pandas as pd
import pytest

from pixpoint.reports import comparisons, confounders
from pixpoint.reports.notebook import load_leaderboard, render_summary_html
from pixpoint.reports.render.blocks import Command, Notes, Text
from pixpoint.reports.results import load_results
from pixpoint.reports.sections import ablations, head_to_head, leaderboard, paper, recommendation, summary
from pixpoint.reports.writer import write_report
from pixpoint.store.arrays import read_arrays, write_arrays
from pixpoint.store.runs import EXTERNAL, BaseRecord, Row, Run
from tests.reports.synthetic_runs import BLOCKS, IMAGE, POINT, RowSpec, load_content, make_run, write_job


def get_text(section):
    notes = [line for block in section.blocks if isinstance(block, Notes) for line in block.lines]
    return " ".join([*(block.text for block in section.blocks if isinstance(block, Text | Command)), *notes])


def edit_confusions(directory, edit):
    for path in directory.glob("scores/*/confusion.h5"):
        arrays = read_arrays(path)
        edit(arrays)
        write_arrays(path, arrays)


def test_declared_comparisons_give_every_test_result(tmp_path):
    rows = [RowSpec("fused", 90, unseen_recall=70), RowSpec("res16unet", 70), RowSpec("twin", 70), RowSpec("Mine", 70)]
    declared = {
        "images": {"first": "fused", "second": "res16unet", "scope": "seen", "question": "Do images help?"},
        "reversed": {"first": "res16unet", "second": "fused"},
        "=same": {"first": "twin", "second": "res16unet", "margin": 5},
        "close": {"first": "mine", "second": "res16unet", "margin": 0.01},
        "absent": {"first": "kpconv", "second": "res16unet"},
    }
    output = write_report([make_run(tmp_path, rows, comparisons=declared)], tmp_path)
    frame = pd.read_csv(tmp_path / "comparisons.csv")
    assert list(frame)[:9] == ["name", "first", "second", "scope", "difference", "low", "high", "p", "verdict"]
    assert frame.name.tolist() == ["images", "reversed", "'=same", "close"]
    assert frame.verdict.tolist() == ["better", "worse", "equivalent", "inconclusive"]
    # A recall of r gives an IoU of r / (200 - r).
    assert frame.difference[:2].tolist() == pytest.approx([100 * (9 / 11 - 7 / 13), 100 * (7 / 13 - 8 / 12)], abs=1)
    assert ((frame.p <= 0.05) == (frame.low * frame.high > 0)).all() and frame.needs.notna().tolist()[2:] == [0, 1]
    assert (
        "Do images help? Yes. Compared with res16unet, fused scores +2" in output
        and "is ahead at 10 of 10 regions" in output
    )
    assert "Is Mine better than res16unet? Inconclusive." in output and f"A verdict needs {frame.needs[3]}." in output
    assert "Declared but not tested: absent (no row 'kpconv' on all points)." in output
    assert "<h1>Do images help? Yes</h1>" in (tmp_path / "report.html").read_text()
    pairs = pd.read_csv(tmp_path / "tables/head-to-head-val.csv").set_index("Declared as")
    assert pairs.loc["reversed", "p"] == pytest.approx(frame.p[1]) and len(pairs.loc["exploratory"]) == 3


def test_undeclared_rows_do_not_change_a_comparison(tmp_path):
    directory = make_run(tmp_path, [RowSpec("early-fusion", 71), *(RowSpec(m, 70) for m in ("res16unet", *"abcdef"))])
    (with_others,) = load_content(directory).comparisons
    run = Run.read(directory)
    run.rows = [row for row in run.rows if len(row.method) > 1]
    run.write(directory)
    (without_others,) = load_content(directory).comparisons
    assert without_others.name == "images" and without_others.to_record() == with_others.to_record()


def test_run_stored_without_comparisons_gets_the_default_list(tmp_path):
    methods = "geometry-mlp probe-fusion dino-probe res16unet distillation early-fusion late-fusion mean deepchoice-mlp"
    rows = [RowSpec(method, 70) for method in methods.split()]
    rows += [RowSpec("unet", 70, variant=f"loss={loss}", settings={"loss": loss}) for loss in ("ce", "ohem")]
    path = make_run(tmp_path, rows, seeds=[0]) / "run.json"
    path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "comparisons"}))
    assert {result.name: result.titles for result in load_content(tmp_path).comparisons} == {
        "images": ("probe-fusion", "geometry-mlp"),
        "points": ("probe-fusion", "dino-probe"),
        "early-late": ("early-fusion", "late-fusion"),
        "view-weights": ("deepchoice-mlp", "mean"),
        "distillation": ("distillation", "res16unet"),
        "unet-ohem": ("unet (loss=ohem)", "unet (loss=ce)"),
    }


def test_merged_runs_keep_the_comparisons_of_both(tmp_path):
    directories = [
        make_run(tmp_path / name, [RowSpec(name, 70)], [0], comparisons={"q": {"first": name, "second": other}})
        for name, other in ("ab", "ba")
    ]
    assert [result.name for result in load_content(*directories, directories[0]).comparisons] == ["q", "q (b)"]


def test_class_of_one_site_is_on_the_leaderboard_and_not_in_the_test(tmp_path):
    sites = [{"name": name, "place": name, "points": 1000, "seconds": 1, "views": []} for name in "hgfedcba"]
    rows = [RowSpec("early-fusion", [70, 70, 70, 99]), RowSpec("res16unet", [70, 70, 70, 1])]
    make_run(tmp_path, rows, scenes={"val": sites})

    def divide_into_sites(arrays):
        arrays["blocks"] = np.column_stack([np.arange(len(BLOCKS)) // 5, BLOCKS[:, 1:]])
        arrays["all"][5:, 3] = 0

    edit_confusions(tmp_path, divide_into_sites)
    content = load_content(tmp_path)
    (result,) = content.comparisons
    record = dict(zip(comparisons.COLUMNS, result.to_record(), strict=True))
    assert record["classes"] == "road; grass; building" and "3 of 4 classes" in result.describe()
    assert content.main.get_mean(result.first) - content.main.get_mean(result.second) > 8 > 3 > record["difference"]
    by_site = dict(zip(result.partition.region_names, result.region_differences, strict=True))
    assert by_site.pop("h") > 5 > max(by_site.values())  # there, the errors on poles are false positives of road


@pytest.mark.parametrize(("official", "class_count"), [(None, 3), ({}, 4), ({"every_class": True}, 4)])
def test_leaderboard_interval_is_that_of_the_reported_miou(official, class_count, tmp_path):
    make_run(
        tmp_path, [RowSpec("res16unet", 70)], official=None if official is None else {"weighted": False} | official
    )
    edit_confusions(tmp_path, lambda arrays: arrays["all"].__setitem__((slice(None), 3), 0))
    content, key = load_content(tmp_path), ("res16unet", "")
    counts = content.main.get_counts(key, "all")
    assert counts.class_mask.sum() == class_count
    assert counts.compute_scores()[:, 0].tolist() == pytest.approx(content.main.get_values(key))
    expected = (
        "official scorer" if official is not None else "mean over 3 of the 4 classes that occur: it excludes pole"
    )
    assert expected in paper.build_section(content).blocks[0].caption


def test_one_seed_gives_an_interval_and_an_inconclusive_result(tmp_path):
    content = load_content(make_run(tmp_path, [RowSpec("early-fusion", 90), RowSpec("res16unet", 70)], seeds=[0]))
    (result,) = content.comparisons
    assert result.test.interval[0] > 0 and result.describe().endswith("A verdict needs at least 2 seeds.")
    assert summary.format_headline(content) == "Do images help points? Inconclusive"
    assert head_to_head.build_section(content).blocks[1].data["pairs"][0]["isSignificant"] is False


def test_fastest_non_inferior_row_is_recommended(tmp_path):
    rows = [RowSpec("early-fusion", 90, 900), RowSpec("late-fusion", 89.6, 100, "a=b c"), RowSpec("res16unet", 85, 5)]
    text = get_text(recommendation.build_section(load_content(make_run(tmp_path, rows, seeds=(3, 4, 5)))))
    assert text.startswith("Use late-fusion (a=b c). It predicts in 13% of the time")  # (2 + 10) / (2 + 90) seconds
    assert f"{tmp_path} --method late-fusion --variant 'a=b c' --seed 3 --cloud next.laz --cameras" in text
    assert "without images, use res16unet" in text


def test_one_seed_cannot_show_that_a_faster_row_is_non_inferior(tmp_path):
    rows = [RowSpec("early-fusion", 90, 900), RowSpec("late-fusion", 89.6, 100)]
    text = get_text(recommendation.build_section(load_content(make_run(tmp_path, rows, seeds=[0]))))
    assert text.startswith("Use early-fusion.") and "on one seed" in text


def test_training_time_does_not_count_in_the_recommendation(tmp_path):
    run = Run.read(make_run(tmp_path, [RowSpec("early-fusion", 90), RowSpec("late-fusion", 89.6)]))
    for row in (row for row in run.rows if row.method == "early-fusion"):
        write_job(tmp_path, row.model, 10_000)
    assert get_text(recommendation.build_section(load_content(tmp_path))).startswith("Use early-fusion.")


def test_insignificant_difference_is_not_taken_for_equivalence(tmp_path):
    content = load_content(
        make_run(tmp_path, [RowSpec("early-fusion", 90, 900), RowSpec("res16unet", 89.3, 5)], (0, 1))
    )
    sums = content.main.get_counts(("res16unet", ""), "all").sums
    sums[:, :, 0] *= np.reshape([1.02, 0.98], (2, 1, 1))
    estimate = content.comparisons[0].test.estimate
    assert estimate.p_value > 0.05 and 0 < estimate.value < 2
    assert get_text(recommendation.build_section(content)).startswith("Use early-fusion.")


def test_external_row_is_recommended_and_variants_are_not(tmp_path):
    rows = [RowSpec("kpconv", 80), RowSpec("res16unet", 60)]
    rows += [RowSpec("unet", 90 + n, variant=f"steps={n}", settings={"steps": n}) for n in (1, 2)]
    run = Run.read(make_run(tmp_path, rows, seeds=[0]))
    run.rows[0].model, run.rows[0].paradigm = None, EXTERNAL
    run.write(tmp_path)
    text = get_text(recommendation.build_section(load_content(tmp_path)))
    assert text.startswith("Use kpconv.") and "--method res16unet" in text and "'tune'" in text and "steps=" not in text


def test_transductive_row_is_marked(tmp_path):
    content = load_content(make_run(tmp_path, [RowSpec("a", 80), RowSpec("b", 70)], seeds=[0]))
    for entry, description in zip(
        content.leaderboard.entries, ("U-Net, transductive", "Not transductive"), strict=True
    ):
        entry.row.description = description
    assert [row[1].flag for row in leaderboard.build_section(content).blocks[0].rows] == ["transductive", ""]


def test_expected_score_of_the_best_of_equal_rows_is_below_its_own(tmp_path):
    scores = load_content(make_run(tmp_path, [RowSpec(f"m{n}", 80) for n in range(8)])).main
    best = scores.ranked[0]
    assert 66 < recommendation.estimate_expected_score(scores, best, scores.ranked) < scores.get_mean(best)  # 80 / 120


def test_cross_validation_inflates_the_spatial_variance(tmp_path):
    contents = load_content(make_run(tmp_path, [RowSpec("res16unet", 70)])), load_content(tmp_path)
    contents[1].leaderboard.run.protocol["cross_validate"] = 5
    plain, inflated = (content.main.estimate_score(("res16unet", "")).spatial_variance.value for content in contents)
    assert inflated == pytest.approx(2.25 * plain) and "in 5 folds" in paper.describe_protocol(contents[1])


def test_label_fraction_sweep_gets_a_curve_per_method(tmp_path):
    rows = [
        RowSpec(method, 60 + 30 * fraction, variant=f"label_fraction={fraction}", settings={"label_fraction": fraction})
        for method in ("res16unet", "early-fusion")
        for fraction in (0.01, 0.1, 1)
    ]
    chart, table = ablations.build_section(load_content(make_run(tmp_path, rows, seeds=[0]))).blocks
    svg = chart.images["svg"].decode()
    assert chart.name == "label-efficiency" and all(f">{text}<" in svg for text in ("res16unet", "early-fusion", "100"))
    assert table.rows[2][6].value == pytest.approx(100 * (90 / 110 - 60.3 / 139.7), abs=1.5)


def test_rows_below_the_baseline_are_flagged_and_image_rows_only_on_seen_points(tmp_path):
    rows = [RowSpec("geometry-mlp", 70), RowSpec("res16unet", 60), RowSpec("early-fusion", 75, unseen_recall=40)]
    rows += [RowSpec("unet", 80, unseen_recall=10), RowSpec("mean", 60), RowSpec("late-fusion", 80)]
    content = load_content(make_run(tmp_path, rows))
    flagged = {key[0]: scope for key, scope in confounders.find_undertrained_rows(content.main).items()}
    assert flagged == {"res16unet": "all", "early-fusion": "all", "mean": "seen"}
    assert set(load_leaderboard([tmp_path]).query("undertrained").method) == set(flagged)


def test_setting_differences_cover_base_models_and_unknown_settings():
    fusion = Row("f", "", 0, "fusion", IMAGE | POINT | {"new": 1, "engine": "torch", "ohem_keep": 1}, "m")
    bases = {
        "base": BaseRecord("m", IMAGE | {"encoder": "vit", "new": 2}),
        "point_base": BaseRecord("m", POINT | {"ohem_keep": 2}),
    }
    gated = Row("g", "", 0, "post-hoc fusion", {"steps": 99, "rare_boost": 0.5, "engine": "minkowski"}, "m", bases)
    assert confounders.find_setting_differences(fusion, gated) == [
        ("balancing", "rare_boost", "none", "0.5"),
        ("encoder", "encoder", "resnet18", "vit"),
        ("other", "new", "1", "2"),
    ]


def test_a_dinov2_is_one_encoder_under_either_setting():
    name = "facebook/dinov2-small"
    probe = Row("dino-probe", "", 0, "2D only", {"dino": name, "dino_weights": "hub"}, "m")
    default, tuned = (
        Row("unet", "", 0, "2D only", {"encoder": name, "weights": "hub", "frozen_encoder": frozen}, "m")
        for frozen in (None, False)
    )
    assert not confounders.find_setting_differences(probe, default)
    assert [difference.setting for difference in confounders.find_setting_differences(probe, tuned)] == [
        "frozen_encoder"
    ]


def test_cost_includes_every_job_that_a_row_needs(tmp_path):
    run = Run.read(make_run(tmp_path, [RowSpec("mean", 70, seconds=10)], seeds=[0]))
    (row,) = run.rows
    shared = {"features": {"one photograph": 10_000}}
    extra = [
        write_job(tmp_path, "models/fold", 100, **shared),
        write_job(tmp_path, "observations/held-out", 1000, **shared),
    ]
    row.work = [*row.models, row.predictions["val"], *extra]
    run.write(tmp_path)
    (cost,) = load_content(tmp_path).costs.values()
    times = cost.preparation_seconds, cost.training_seconds, cost.prediction_seconds, cost.seconds_per_million
    assert times == pytest.approx((4, 11_115, 1, 3))


@pytest.mark.parametrize(
    ("code", "variant"), [("1111111111", ""), ("2222222222", "code=2222222"), (None, "code=unrecorded")]
)
def test_only_seeds_of_one_code_version_are_pooled(code, variant, tmp_path):
    directories = [make_run(tmp_path / "a", [RowSpec("res16unet", 70)], [0])]
    directories += [make_run(tmp_path / f"b{seed}", [RowSpec("res16unet", 70, code=code)], [seed]) for seed in (1, 2)]
    rows = load_results(*directories).query("scope == 'all' and metric == 'miou'")
    assert list(zip(rows.variant, rows.seed, strict=True)) == [("", 0), (variant, 1), (variant, 2)]
    scores = load_content(*directories).main
    assert "--variant" not in recommendation.format_predict_command(scores, ("res16unet", variant))


def test_the_leaderboard_for_python_is_numeric_and_ranked(tmp_path):
    make_run(tmp_path, [RowSpec("res16unet", 70), RowSpec("<b>", 90)])
    frame = load_leaderboard([tmp_path])
    seeds = load_results(tmp_path).query("scope == 'all' and metric == 'miou' and method == '<b>'").value
    assert frame.method.tolist() == ["<b>", "res16unet"] and frame["rank"].tolist() == [1, 2]
    assert (frame.miou[0], frame.miou_std[0]) == pytest.approx((seeds.mean(), seeds.std()))
    assert np.all(frame.miou_low < frame.miou) and "<td>&lt;b&gt;</td>" in render_summary_html([tmp_path])


def test_a_class_that_train_lacks_is_named(tmp_path):
    content = load_content(make_run(tmp_path, [RowSpec("res16unet", 70)]))
    content.leaderboard.run.scenes["train"][0]["class_counts"] = [5, 5, 5, 0]
    assert "The train split has no point of pole, so no model" in get_text(summary.build_section(content))


def test_a_method_with_a_fixed_backbone_differs_in_backbone():
    probe = Row("probe-fusion", "", 0, "fusion", {"dino": "small", "hidden_width": 256}, "m")
    (difference,) = confounders.find_setting_differences(probe, Row("res16unet", "", 0, "3D only", POINT, "m"))
    assert difference == ("backbone", "network", "MLP", "res16unet34")
