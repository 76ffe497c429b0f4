"""Results do not depend on the chunk size, or on whether arrays are paged to disk."""

import laspy
import numpy as np
import pytest

from pixpoint import paging
from tests.support import TINY, copy_survey, run_command


def force_paging(monkeypatch, cache):
    monkeypatch.setattr(paging, "CHUNK_ROWS", 997)
    monkeypatch.setattr(paging, "MEMORY_BUDGET", 20_000)
    monkeypatch.setattr(paging, "_in_memory", type(paging._in_memory)())  # excludes the arrays of earlier tests
    monkeypatch.setenv("PIXPOINT_CACHE", str(cache))


def test_arrays_go_to_disk_past_the_budget(monkeypatch, tmp_path):
    force_paging(monkeypatch, tmp_path)
    values, appendable = np.arange(30_000).reshape(-1, 3), paging.AppendableArray()
    for chunk in paging.iterate_chunks(len(values)):
        appendable.append(values[chunk])
    for array in (
        appendable.array(),
        paging.map_chunks(np.positive, values),
        paging.take_rows(values, np.arange(10_000)),
    ):
        assert (array == values).all() and not array.flags.owndata
    assert paging.allocate_zeros(100, np.int8).flags.owndata and not list((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize("split", ["given", "auto"])
def test_a_run_does_not_depend_on_paging(split, survey, tmp_path, monkeypatch):
    def keep_one_scene(description):
        description["scenes"] = [description["scenes"][0] | {"split": "auto"}]

    description = copy_survey(survey, tmp_path / "site", keep_one_scene if split == "auto" else None)
    arguments = "run", description, "--methods", "early-fusion,deepchoice-mlp,anyview", *TINY, "--out"
    run_command(*arguments, tmp_path / "whole").assert_success()
    force_paging(monkeypatch, tmp_path / "cache")
    run_command(*arguments, tmp_path / "paged").assert_success()
    assert (tmp_path / "whole/results.csv").read_text() == (tmp_path / "paged/results.csv").read_text()


def test_transfer_does_not_depend_on_paging(survey, tmp_path, monkeypatch):
    scene = survey / "val-1"
    arguments = "transfer", "--cloud", scene / "cloud.las", "--cameras", scene / "sparse", "--masks", scene / "masks"
    run_command(*arguments, "--fill", "--out", tmp_path / "whole.las").assert_success()
    force_paging(monkeypatch, tmp_path / "cache")
    run_command(*arguments, "--fill", "--out", tmp_path / "paged.las").assert_success()
    assert (laspy.read(tmp_path / "whole.las").points.array == laspy.read(tmp_path / "paged.las").points.array).all()
