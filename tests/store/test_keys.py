"""A source edit changes the keys of dependent jobs; comments and unrelated code change none."""

import subprocess
import sys
from pathlib import Path

import pytest

import pixpoint
from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.methods.settings.image import EncoderSettings
from pixpoint.registry import Registry
from pixpoint.runners.benchmark import make_plan
from pixpoint.runners.graph import method_config
from pixpoint.store import keys
from pixpoint.store.sources import hash_component
from tests.support import TINY

PACKAGE = Path(pixpoint.__file__).parent
NOTEBOOK = """
import numpy as np
LIMITS = [0.1, 0.9]
def bins(): return np.array(LIMITS)
class Own:
    '''Sorts by height.'''
    scale = 1
    def predict(self, tile): return np.digitize(self.scale * tile, bins())
unrelated = 1
"""


@pytest.fixture
def list_changed_kinds(survey, monkeypatch):
    """The kinds of job whose keys change when a line is added to one of our files."""
    hash_source = keys._hash_source

    def plan_jobs():
        keys.hash_module.cache_clear()
        return make_plan(load_recipe(survey, methods="res16unet", settings_file=TINY[1])).jobs

    original_jobs = plan_jobs()

    def list_kinds_after_edit(name, line, directory):
        (edited := directory / "edited.py").write_text(f"{(PACKAGE / name).read_text()}\n{line}\n")
        monkeypatch.setattr(keys, "_hash_source", lambda path: hash_source(edited if path == PACKAGE / name else path))
        return {job.kind for job in plan_jobs().values() if job.id not in original_jobs}

    yield list_kinds_after_edit
    keys.hash_module.cache_clear()


@pytest.mark.parametrize(
    ("name", "line", "kinds"),
    [
        ("runners/training/loop.py", "# a comment", set()),
        ("runners/graph/execution.py", "x = 1", {"fit", "predict", "score"}),
        ("runners/training/distributed.py", "x = 1", {"fit", "predict", "score"}),
        ("runners/evaluation/scores.py", "x = 1", {"score"}),
        ("methods/deepchoice.py", "x = 1", set()),
        ("reports/writer.py", "x = 1", set()),
        ("geometry/views/visibility.py", "x = 1", {"prepare", "preview", "fit", "predict", "score"}),
    ],
)
def test_edit_changes_only_the_keys_of_dependent_jobs(name, line, kinds, list_changed_kinds, tmp_path):
    assert list_changed_kinds(name, line, tmp_path) == kinds


def test_weights_revision_changes_model_and_code_keys(survey, monkeypatch):
    def get_model_and_code_keys(revision):
        monkeypatch.setattr(method_config, "_downloads", {})
        monkeypatch.setattr(EncoderSettings, "fetch", lambda self: {"encoder": revision})
        row = make_plan(load_recipe(survey, methods="deeplabv3plus", settings_file=TINY[1])).rows[0]
        return {row.model, row.code}

    assert get_model_and_code_keys("a") == get_model_and_code_keys("a") and get_model_and_code_keys("a").isdisjoint(
        get_model_and_code_keys("b")
    )


@pytest.mark.parametrize(
    ("old", "new", "is_key_unchanged"),
    [
        ("Sorts by height.", "Sorts.", True),
        ("unrelated = 1", "unrelated = 2  # more", True),
        ("class Own", "\n\nclass Own", True),
        ("0.9", "5.0", False),
        ("scale = 1", "scale = 2", False),
        ("np.array(", "np.sort(", False),
        ("scale * tile", "scale + tile", False),
    ],
)
def test_key_of_class_without_source_file_includes_its_dependencies(old, new, is_key_unchanged):
    def hash_cell(cell):
        exec(cell, namespace := {"__name__": "__main__"})
        registry = Registry("method", "")
        return hash_component(registry, registry.add(namespace["Own"]))

    assert (hash_cell(NOTEBOOK) == hash_cell(NOTEBOOK.replace(old, new))) == is_key_unchanged


def test_a_kernel_is_compiled_again_when_a_function_that_it_inlines_changes(tmp_path):
    import_line = "from pixpoint.geometry.threads import inline_kernel, kernel\n"
    (tmp_path / "outer.py").write_text(
        f"{import_line}from pixpoint.inner import inner\n@kernel\ndef outer(): return inner()\n"
    )
    script = (
        f"import pixpoint; pixpoint.__path__.append({str(tmp_path)!r}); import pixpoint.outer as o; print(o.outer())"
    )
    for number in ("1", "22"):
        (tmp_path / "inner.py").write_text(f"{import_line}@inline_kernel\ndef inner(): return {number}\n")
        assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == number
