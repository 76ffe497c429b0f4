"""Does `label` give tiles the labels that it gives their merged cloud?

    python speed/label_tiles.py DATASET.yaml SCENE COLUMNS ROWS [--patches] [--methods M]

The scene must be fully labelled. All its labels are removed but 20 points, or 4 patches, of each class.
"""

import argparse
import tempfile
from pathlib import Path

import laspy
import numpy as np
from few_labels import Trial
from tiles import split_into_tiles

import pixpoint

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("scene")
    parser.add_argument("grid", type=int, nargs=2)
    parser.add_argument("--patches", action="store_true")
    parser.add_argument("--methods")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        trial = Trial(arguments.dataset, arguments.scene, directory, arguments.methods)
        is_labelled = trial.sample_initial_labels(np.random.default_rng(0), 0.75 if arguments.patches else 0)
        predicted = trial.label(is_labelled)[0]
        merged = np.array(laspy.read(directory / "out" / "site.laz").classification)
        (directory / "tiles").mkdir()
        tiles = split_into_tiles(trial.cloud, *arguments.grid, directory / "tiles")
        (directory / "tiles.yaml").write_text((directory / "dataset.yaml").read_text().replace("cloud.las", "tiles"))
        pixpoint.label(directory / "tiles.yaml", directory / "tiled", methods=arguments.methods)
        labels = {tile: np.array(laspy.read(directory / "tiled" / "site" / tile).classification) for tile in tiles}
    equal = sum((labels[tile] == merged[rows]).sum() for tile, rows in tiles.items())
    print(
        f"> mIoU {trial.compute_miou(predicted, ~is_labelled):.1f}; {equal / len(merged):.4%} of the labels are equal"
    )
