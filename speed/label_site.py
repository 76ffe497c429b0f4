"""`label` on a generated site in tiles, from a cold cache and again with more labels: time, peak memory and cache.

    python speed/label_site.py [TILES] [MILLION_POINTS_PER_TILE]

The default is 25 tiles of 2 million points. It needs about 500 bytes of disk per point.
"""

import os
import resource
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import streets
from measuring import measure_wall_time, run_pixpoint, write_cloud

from pixpoint.datasets.demo.dataset import ORIGIN

FIRST_ID = 2  # 0 and 1 mean unclassified


def write_site(directory, tiles, points):
    """Returns a sample of the true labels."""
    sample = []
    block_count = points / len(streets.sample_points([0])[0])
    per_tile = max(1, round(block_count))
    spacing = streets.SPACING / min(block_count, 1) ** 0.5  # a tile has at least one block, so a small one is sparser
    (directory / "tiles").mkdir()
    for tile in range(tiles):
        xyz, labels = streets.sample_points(range(tile * per_tile, (tile + 1) * per_tile), spacing)
        write_cloud(directory / "tiles" / f"{tile}.laz", [(xyz, np.zeros(len(xyz), np.uint8))])
        rows = np.random.default_rng(tile).choice(len(xyz), 20_000)
        sample.append(pd.DataFrame(xyz[rows] + ORIGIN, columns=list("xyz")).assign(label=labels[rows] + FIRST_ID))
    print(f"{tiles} tiles of {len(xyz):,} points")
    return pd.concat(sample).sample(frac=1, random_state=0)


if __name__ == "__main__":
    tiles, millions = int(sys.argv[1]) if sys.argv[1:] else 25, float(sys.argv[2]) if sys.argv[2:] else 2
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        sample = write_site(directory, tiles, millions * 1e6)
        classes = ", ".join(f"class-{code}: [{code}]" for code in sorted(set(sample.label)))
        (directory / "dataset.yaml").write_text(
            f"classes: {{{classes}}}\nscenes: [{{cloud: tiles, labels: picked.csv}}]"
        )
        environment = os.environ | {"PIXPOINT_CACHE": str(directory / "cache")}
        label = partial(run_pixpoint, "label", directory / "dataset.yaml", "--out", directory / "out", env=environment)
        before = 0
        for title, count in (("Cold", 20), ("With more labels", 30)):
            sample.groupby("label").head(count).to_csv(directory / "picked.csv", index=False)
            seconds = measure_wall_time(label)[0]
            usage = resource.getrusage(resource.RUSAGE_CHILDREN)
            cpu = usage.ru_utime + usage.ru_stime
            sizes_by_inode = {path.stat().st_ino: path.stat().st_size for path in (directory / "cache").rglob("*.*")}
            print(
                f"> {title}: {seconds:.0f} s, {cpu - before:.0f} CPU s, peak {usage.ru_maxrss / 2**20:.1f} GB, "
                f"cache {sum(sizes_by_inode.values()) / 1e6:.0f} MB"
            )
            before = cpu
