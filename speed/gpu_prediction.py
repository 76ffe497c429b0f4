"""Prediction on a GPU: one real scan from arrays to labels, and DINOv2's encoding of images.

    python speed/gpu_prediction.py SEMANTICKITTI_DIRECTORY

Networks are those of the recipe `semantickitti`, with random weights and no test-time augmentation. Encoding goes from
image files to stored features, beside one image at a time in float32.
"""

import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import stand_ins
import streets
import torch
from full_size import build_untrained_model
from measuring import get_kitti_directory, measure_wall_time, time_on_gpu
from PIL import Image

from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.formats.images import read_image
from pixpoint.models.image import dino as dino_module
from pixpoint.preparation.scenes import PreparationConfig, prepare_scene
from pixpoint.runners.checkpoints import TrainedModel, compute_data_profile
from pixpoint.runners.devices import choose_device
from pixpoint.runners.inference.prediction import label_scene
from pixpoint.sampling.token_cache import TokenCache
from pixpoint.store.cache import create_scratch_directory
from pixpoint.store.image_cache import clear_image_cache


def time_scan(recipe, scene, name, device):
    protocol = recipe.protocol
    classes = recipe.dataset.classes
    preparation = PreparationConfig(classes, classes, protocol.voxel, protocol.max_distance, protocol.block)
    cloud = replace(scene.read_cloud(), labels=None)
    scene = replace(scene, read_cloud=lambda: cloud, views=() if name == "res16unet" else scene.views)

    def label_arrays():
        clear_image_cache()
        with create_scratch_directory() as directory:
            return label_scene(trained_model, prepare_scene(scene, preparation, directory).unlabelled)

    with create_scratch_directory() as directory:
        prepared = prepare_scene(scene, preparation, directory)
        method, model = build_untrained_model(recipe, name, preparation, [prepared], turns=1, dino_depth=None)
        trained_model = TrainedModel(method, model.to(device).eval(), compute_data_profile([prepared]))
        from_prepared = time_on_gpu(label_scene, trained_model, prepared.unlabelled, repeats=10)[0]
    from_arrays = time_on_gpu(label_arrays, repeats=5)[0]
    print(f"{name}: {from_arrays * 1e3:.0f} ms from arrays, {from_prepared * 1e3:.0f} ms from a prepared scan")


class Views(list):
    """A mock tile."""

    view = list.__getitem__


def time_encoding(original, count, side, directory, device):
    dino = dino_module.Dino("facebook/dinov2-small").to(device).eval()
    views = Views()
    for number in range(count):  # trailing bytes make each copy a new image to the cache
        path = directory / f"{side}-{number}{original.image.suffix}"
        path.write_bytes(original.image.read_bytes() + bytes(number))
        views.append(replace(original, image=path))

    def encode_serially(maps):
        with patch.object(dino_module, "HALF_DEVICES", ()):
            for view in views:
                maps._maps.store(view, lambda view=view: dino.encode(read_image(view, side), side))

    seconds, features = [], []
    for encode in 2 * [encode_serially, lambda maps: maps.store(dino, [(views, index) for index in range(count)])]:
        shutil.rmtree(directory / "cache", ignore_errors=True)
        maps = TokenCache(dino, side)
        seconds.append(measure_wall_time(lambda encode=encode, maps=maps: encode(maps))[0] / count)
        features.append(maps.read(views, 0).astype(np.float32))
    before, after = seconds[2:]  # the first round warms up
    print(
        f"DINOv2 on {Image.open(original.image).size} at side {side}: {after * 1e3:.1f} ms an image, "
        f"{before / after:.1f} times as fast as one at a time in float32; "
        f"features differ by {np.linalg.norm(features[1] - features[0]) / np.linalg.norm(features[0]):.2%}"
    )


def main():
    device = choose_device("cuda")
    print(torch.cuda.get_device_name(), f"and {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        os.environ["PIXPOINT_CACHE"] = str(directory / "cache")
        recipe = load_recipe("semantickitti", get_kitti_directory())
        scene = next(scene for scene in recipe.dataset.scenes() if scene.split == "val")
        for name in ("res16unet", "early-fusion"):
            time_scan(recipe, scene, name, device)
        time_encoding(scene.views[0], 60, 1232, directory, device)
        drone_view = replace(
            streets.build_drone_views(streets.BLOCK, step=streets.BLOCK)[0], image=directory / "drone.jpg"
        )
        stand_ins.write_image(drone_view, drone_view.image)
        time_encoding(drone_view, 24, 1848, directory, device)


if __name__ == "__main__":
    main()
