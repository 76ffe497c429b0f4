"""For each full-size recipe: the costs of a batch, open files with eight loaders, and memory of fusion inference.

    python speed/full_size.py [--quick] [RECIPE ...] [memory]

--quick takes shorter stand-ins of the same density, and counts open files only for WildScenes. No image is cached
between samples, since a real dataset has thousands. DINOv2's features are zeros of the right shape, as a batch only
reads them. Files come from the page cache, so a slow disk comes on top.
"""

import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import stand_ins
import streets
import torch

from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.datasets.demo.rendering import look_at
from pixpoint.diagnostics.profiling import add_random_observations
from pixpoint.methods import encoder_input
from pixpoint.models.image.dino import PATCH_SIZE, Dino
from pixpoint.preparation.labelled_scene import LabelledScene
from pixpoint.preparation.scenes import PreparationConfig, prepare_scene
from pixpoint.preparation.tiles import Tile
from pixpoint.runners.checkpoints import TrainedModel, build_model, compute_data_profile, make_context, make_method
from pixpoint.runners.devices import choose_device, get_peak_memory, reset_peak_memory
from pixpoint.runners.inference.prediction import label_scene
from pixpoint.runners.training.loaders import BatchSource, load_batches
from pixpoint.sampling.multiscale import read_multiscale_features
from pixpoint.sampling.training import TrainingData
from pixpoint.scene import Camera, ClassSet, Cloud, Scene
from pixpoint.store import image_cache
from pixpoint.store.image_cache import IMAGE_CACHE_BYTES

QUICK = "--quick" in sys.argv
EXTENT_FRACTIONS = (
    {"gridnet-hd": 1 / 24, "kitti360": 0.5, "wildscenes": 0.27} if QUICK else dict.fromkeys(stand_ins.WRITERS, 1)
)
BATCHES = 3 if QUICK else 20
LOADERS = 8
# One of each way to make a batch.
METHODS = ["deeplabv3plus", "res16unet", "point-transformer", "early-fusion", "late-fusion", "dino-fusion"]
METHODS += ["geometry-mlp", "deepchoice-transformer", "gated-fusion"]
UNTRAINED = {"weights": "random", "dino_weights": "random", "dino_depth": 1}
STREET_CLASSES = ClassSet.of({str(index): [index] for index in range(stand_ins.SKY)})
# The recipes without a stand-in in their own layout: a lens, the number of images, and the points of a scan.
RIGS = {
    "heritage": (Camera(3872, 2592, 3000, 3000, 1936, 1296), 6, ".png", None),
    "semantickitti": (Camera(1241, 376, 719, 719, 620, 188), 1, ".png", 120_000),
    "nuscenes": (Camera(1600, 900, 1266, 1266, 800, 450), 6, ".jpg", 35_000),
}


def make_zero_features(dino, pixels):
    return np.zeros((len(pixels) // PATCH_SIZE, pixels.shape[1] // PATCH_SIZE, dino.embed_dim), np.float16)


def make_rig_scene(name, directory):
    camera, count, suffix, points = RIGS[name]
    views = []
    for index in range(count):
        if points:
            view = look_at(str(index), camera, np.array([20.0, 0, 2]), index * np.pi / 3, 0)
        else:
            view = look_at(str(index), camera, np.array([6.0 + index, -1, 2]), np.pi / 2, 0.2)
        files = {"image": directory / f"{index}{suffix}", "mask": None if points else directory / f"mask-{index}.png"}
        stand_ins.write_image(view, *files.values(), range(stand_ins.SKY + 1))
        views.append(replace(view, **files))
    xyz, labels = stand_ins.make_scan(points, 0) if points else streets.sample_points([0], spacing=0.02)
    kept = np.full(len(xyz), True) if points else (xyz[:, 1] > 0) & (xyz[:, 0] < 18)
    cloud = Cloud(xyz[kept], labels[kept], intensity=labels[kept].astype(np.float32))
    return Scene(name, "train", tuple(views), lambda: cloud)


def prepare_training_scenes(name, directory, fraction):
    """Return the recipe, its preparation config and prepared scenes. WildScenes' frames are links to one."""
    if name in RIGS:
        recipe = load_recipe(name, directory)
        scenes = [make_rig_scene(name, directory)]
        classes = STREET_CLASSES, STREET_CLASSES
    else:
        stand_ins.WRITERS[name](directory / "data", fraction)
        recipe = load_recipe(name, directory / "data", assignments={"frame_step": 1} if name == "kitti360" else {})
        scenes = [scene for scene in recipe.dataset.scenes() if scene.split == "train"]
        classes = recipe.dataset.classes, recipe.dataset.pixel_classes
    preparation_config = PreparationConfig(
        *classes, recipe.protocol.voxel, recipe.protocol.max_distance, recipe.protocol.block
    )
    scene = scenes[len(scenes) // 2]
    first = add_random_observations(
        prepare_scene(scene, preparation_config, directory / "0"), len(preparation_config.classes), directory / "0"
    )
    read_multiscale_features(Tile(first.unlabelled, np.empty(0, int)))
    prepared = [first]
    for index in range(1, len(scenes)):
        copy = shutil.copytree(directory / "0", directory / str(index), copy_function=os.link)
        prepared.append(
            add_random_observations(LabelledScene.from_directory(copy, scene), len(preparation_config.classes), copy)
        )
    return recipe, preparation_config, prepared


def build_untrained_model(recipe, name, preparation_config, scenes, **changes):
    values = recipe.resolve_settings(name).model_dump()
    if "frozen_encoder" in values:  # random weights would otherwise unfreeze it
        values["frozen_encoder"] = recipe.resolve_settings(name).frozen
    values |= {key: value for key, value in (UNTRAINED | changes).items() if key in values}
    method = make_method(name, values, make_context(scenes, preparation_config))
    return method, build_model(method)


def count_peak_open_files(batches):
    peak = 0
    with closing(load_batches(batches, range(3 * LOADERS), LOADERS)) as loaded_batches:
        for _ in loaded_batches:
            processes = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
            peak = max(peak, *(len(os.listdir(f"/proc/{process}/fd")) for process in processes))
    return peak


@dataclass
class TimedBatchSource:
    """Pairs each batch with the loader's CPU time at its start, which is after the previous batch was sent."""

    batches: BatchSource

    def __getitem__(self, index):
        image_cache.IMAGE_CACHE_BYTES = 0
        return time.process_time(), self.batches[index]


def count_bytes(value):
    if isinstance(value, torch.Tensor):
        return value.nbytes
    items = value if isinstance(value, tuple | list) else getattr(value, "__dict__", {}).values()
    return sum(map(count_bytes, items))


def measure_batch_cost(batches):
    """Return the CPU seconds per batch of a loader and of the training process, and the batch's bytes."""
    starts = []
    sizes = []
    with closing(load_batches(TimedBatchSource(batches), range(BATCHES + 2), 1)) as loaded_batches:
        next(loaded_batches)  # it includes the loader's start-up
        receive_started = time.process_time()
        for started, batch in loaded_batches:
            starts.append(started)
            sizes.append(count_bytes(batch))
        receive_seconds = (time.process_time() - receive_started) / len(sizes)
    return np.diff(starts).mean(), receive_seconds, np.mean(sizes)


def time_batches(name, directory):
    recipe, preparation_config, scenes = prepare_training_scenes(name, directory, EXTENT_FRACTIONS.get(name))
    summary = scenes[0].summary
    views = scenes[0].views
    print(
        f"{name}: {len(scenes):,} scenes of {summary['voxels']:,} voxels and {summary['pairs']:,} pairs, "
        f"{len(views)} images of {views[0].image.stat().st_size / 1e6:.1f} MB"
    )
    data = TrainingData(scenes, preparation_config.pixel_classes)
    for method_name in METHODS:
        method, model = build_untrained_model(recipe, method_name, preparation_config, scenes)
        image_cache.clear_image_cache()
        method.prepare_training(model, data)
        batches = BatchSource(method, data, 0)
        batches[BATCHES]
        loader_seconds, receive_seconds, size = measure_batch_cost(batches)
        print(
            f"  {method_name}: {loader_seconds:.2f} CPU s to make, {receive_seconds:.3f} to take, {size / 1e6:.0f} MB",
            flush=True,
        )
        if method_name == "early-fusion" and (name == "wildscenes" or not QUICK):
            print(f"    {count_peak_open_files(batches)} open files at most in any process, with {LOADERS} loaders")


def measure_memory(directory):
    """The recipe's image branch, with a narrow 3D backbone and small tiles, so that the scene's share would show."""
    narrow = {"down_widths": [8, 8], "down_blocks": [1, 1], "up_widths": [8, 8], "turns": 1, "tile_points": 200_000}
    cpu = torch.device("cpu")
    image_cache.IMAGE_CACHE_BYTES = IMAGE_CACHE_BYTES
    for fraction in (0.25, 1) if QUICK else (1, 4):
        recipe, preparation_config, scenes = prepare_training_scenes("kitti360", directory / str(fraction), fraction)
        method, model = build_untrained_model(
            recipe, "early-fusion", preparation_config, scenes, frozen_encoder=True, **narrow
        )
        reset_peak_memory(cpu)
        idle = get_peak_memory(cpu)
        label_scene(TrainedModel(method, model.eval(), compute_data_profile(scenes)), scenes[0].unlabelled)
        print(f"early-fusion predicts {len(scenes[0]):,} voxels in {(get_peak_memory(cpu) - idle) / 1e9:.2f} GB more")


def main():
    choose_device("cpu")
    Dino.encode_pixels = make_zero_features
    image_cache.IMAGE_CACHE_BYTES = 0
    encoder_input._DECODED_IMAGE_DEVICES = ("cpu",)  # batches are made as for a GPU
    for name in [argument for argument in sys.argv[1:] if argument != "--quick"] or [
        *stand_ins.WRITERS,
        *RIGS,
        "memory",
    ]:
        with tempfile.TemporaryDirectory() as directory:
            os.environ["PIXPOINT_CACHE"] = f"{directory}/cache"
            if name == "memory":
                measure_memory(Path(directory))
            else:
                time_batches(name, Path(directory))


if __name__ == "__main__":
    main()
