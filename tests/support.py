"""Shared test helpers."""

import contextlib
import io
import shutil
from dataclasses import dataclass
from pathlib import Path

import laspy
import numpy as np
import pandas as pd
import yaml

from pixpoint.cli import main
from pixpoint.datasets.demo.dataset import DemoSettings
from pixpoint.datasets.demo.rendering import make_camera_path, render_view, simulate_exposure
from pixpoint.datasets.demo.street import Street
from pixpoint.geometry.views.projection import project
from pixpoint.scene import Camera

SMALL_DEMO = DemoSettings(
    train_streets=2, val_streets=1, street_length=12, point_spacing=0.25, photographs=6, photograph_width=96
)


def make_set_options(**values):
    return [argument for key, value in values.items() for argument in ("--set", f"{key}={value}")]


_TINY_FILE = Path(__file__).with_name("tiny.yaml")
TINY = ["--settings-file", str(_TINY_FILE)]
TINY_VALUES = yaml.safe_load(_TINY_FILE.read_text())
REPRESENTATIVE_METHODS = (
    "deeplabv3plus,res16unet,early-fusion,late-fusion,vote,mean,deepchoice-transformer,anyview,gated-fusion,dino-fusion"
)


@dataclass
class CommandResult:
    status: int
    text: str

    def assert_success(self):
        assert self.status == 0, self.text
        return self

    def assert_input_error(self, *substrings):
        assert self.status == 2, self.text
        for substring in substrings:
            assert str(substring) in self.text
        return self


def run_command(*arguments):
    """Runs pixpoint in this process. Any exception other than SystemExit propagates."""
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            return CommandResult(stop.code or 0, output.getvalue())
    raise AssertionError("the command did not exit")


def read_results(path):
    return pd.read_csv(path / "results.csv" if path.is_dir() else path, keep_default_na=False, dtype={"class": str})


def get_metric(frame, method, scope, metric, name=""):
    rows = frame[
        (frame.method == method) & (frame.scope == scope) & (frame.metric == metric) & (frame["class"] == name)
    ]
    return rows.value.item()


def copy_survey(survey, target, change=None):
    """Returns the copy's dataset.yaml, after `change` has edited its contents."""
    shutil.copytree(survey, target)
    description = yaml.safe_load((target / "dataset.yaml").read_text())
    if change:
        change(description)
    (target / "dataset.yaml").write_text(yaml.safe_dump(description, sort_keys=False))
    return target / "dataset.yaml"


def edit_las(path, change):
    cloud = laspy.read(path)
    change(cloud)
    cloud.write(path)


def write_las(path, xyz, **fields):
    cloud = laspy.create(point_format=7, file_version="1.4")
    cloud.header.offsets, cloud.header.scales = np.round(np.mean(xyz, axis=0)), np.full(3, 1e-3)
    cloud.x, cloud.y, cloud.z = np.transpose(xyz)
    for name, values in fields.items():
        if name not in cloud.point_format.dimension_names:
            cloud.add_extra_dim(laspy.ExtraBytesParams(name, np.asarray(values).dtype))
        cloud[name] = values
    cloud.write(path)
    return path


class SyntheticSite:
    """A street with exact ground truth, for writing in any dataset's format."""

    def __init__(self, seed, size=(96, 72), views=4, length=12, spacing=0.35, noise=0.0):
        self.rng = np.random.default_rng(seed)
        self.street = Street(self.rng, length)
        self.xyz, self.labels = self.street.cloud(spacing, noise)
        self.camera = Camera(*size, 0.6 * size[0], 0.6 * size[0], size[0] / 2 + 1.5, size[1] / 2 - 0.75)
        self.views = make_camera_path(self.street, self.camera, views, self.rng)

    def render_image_and_mask(self, view):
        image, mask = render_view(self.street, view, np.array([0.5, 0.5, 0.7]))
        return simulate_exposure(image, 0, self.rng), mask

    def compute_true_visibility(self, view, tolerance=0.03):
        seen = project(view, self.xyz)[1]
        rays = self.xyz[seen] - view.centre
        distances = np.linalg.norm(rays, axis=1)
        seen[seen] = self.street.solids.cast(view.centre, rays / distances[:, None])[1] > distances - tolerance
        return seen
