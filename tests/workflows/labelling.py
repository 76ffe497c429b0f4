"""A generated survey for the tests of `label`."""

import numpy as np
import pandas as pd
import pytest
import yaml

from pixpoint.datasets.demo.dataset import ORIGIN
from pixpoint.reports.client import review
from pixpoint.workflows.labelling.summaries import SurveySummaries
from tests.support import SyntheticSite, make_set_options, run_command, write_las

CLASSES = {"ground": [2], "=plant": [5], "built<b>": [6], "wire": [14]}
QUICK_SETTINGS = {"steps": 120, "batch": 2, "hidden_width": 32}


@pytest.fixture(scope="module")
def fixed_sampling():
    """Fix the seed of the check points, which changes with any code: one 95% interval in twenty would fail.

    Also shrink the review page, which takes longer to write than these small models take to train.
    """
    initialize = SurveySummaries.__init__
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(SurveySummaries, "__init__", lambda *arguments, seed: initialize(*arguments, seed=0))
        monkeypatch.setattr(review, "MAX_CONTEXT_POINTS", 100)
        yield


class LabelledStreet:
    """Without cameras, with 15 labelled points of each class but the last."""

    def __init__(self, directory, tiles=1, length=30, **entry):
        site = SyntheticSite(5, length=length, spacing=0.3, noise=0.01)
        self.directory, self.output_directory, self.yaml = directory, directory / "out", directory / "dataset.yaml"
        self.xyz = (site.xyz + ORIGIN).round(3)
        self.truth = np.select([site.labels < 3, site.labels < 5], [2, 5], 6)
        self.is_labelled = np.zeros(len(self.truth), bool)
        for code in (2, 5, 6):
            self.is_labelled[site.rng.choice(np.flatnonzero(self.truth == code), 15, replace=False)] = True
        self.tile = np.digitize(self.xyz[:, 0], np.quantile(self.xyz[:, 0], np.arange(1, tiles) / tiles))
        (directory / "in").mkdir()
        for index in range(tiles):
            is_in_tile = self.tile == index
            codes = np.where(self.is_labelled, self.truth, 1)[is_in_tile]
            write_las(
                directory / f"in/{index}.las",
                self.xyz[is_in_tile],
                classification=codes,
                user_data=self.truth[is_in_tile],
            )
        self.write_description(**{"name": "site", "cloud": "in" if tiles > 1 else "in/0.las"} | entry)

    def write_description(self, **entry):
        self.yaml.write_text(yaml.safe_dump({"classes": CLASSES, "scenes": [entry]}, sort_keys=False))

    def label(self, *options):
        return run_command(
            "label", self.yaml, "--out", self.output_directory, *make_set_options(**QUICK_SETTINGS), *options
        )

    def fill_in_truth(self, name):
        """Return the CSV file `name` with every true class filled in."""
        table = pd.read_csv(self.output_directory / name)
        distances = np.linalg.norm(table[["x", "y", "z"]].to_numpy()[:, None] - self.xyz, axis=2)
        assert distances.min(axis=1).max() < 0.002
        return table.assign(**{"class": self.truth[distances.argmin(axis=1)]})
