"""Training steps of the full-size recipes on a GPU, on their stand-ins: time, and the share of it spent in kernels.

    python speed/gpu_training.py --quick [RECIPE ...]

Weights are random, and a frozen DINOv2 keeps one block, since a step only reads its stored features. No image stays
in a loader's memory. Kernel time comes from torch's profiler, in the same steps as the wall time.
"""

import os
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from full_size import EXTENT_FRACTIONS, build_untrained_model, prepare_training_scenes
from torch.profiler import ProfilerActivity, profile

from pixpoint.runners.devices import choose_device, get_peak_memory, reset_peak_memory
from pixpoint.runners.training.loaders import BatchSource
from pixpoint.runners.training.loop import Trainer
from pixpoint.sampling.training import TrainingData
from pixpoint.store import image_cache

RECIPES = ["semantickitti", "kitti360", "gridnet-hd"]
NETWORKS = ["deeplabv3plus", "res16unet", "point-transformer", "early-fusion", "late-feature-fusion", "late-fusion"]
NETWORKS += ["dino-fusion"]
WARM_UP_STEPS = 35  # they use up the batches that loaders made while kernels compiled
STEPS = 42


@dataclass
class UncachedBatches:
    batches: BatchSource

    def __getitem__(self, index):
        image_cache.IMAGE_CACHE_BYTES = 0
        return self.batches[index]


def get_busy_seconds(profiler):
    """Return the time in which at least one kernel ran. Copies do not count."""
    events = profiler.profiler.kineto_results.events()
    kernels = [e for e in events if e.device_type().name == "CUDA" and not e.name().startswith("Memcpy")]
    start, end = np.array(sorted((event.start_ns(), event.end_ns()) for event in kernels)).T
    covered = np.maximum.accumulate(end)
    return float((covered - np.maximum(start, np.r_[start[0], covered[:-1]])).clip(min=0).sum()) / 1e9


def time_steps(recipe, name, preparation, scenes):
    device = choose_device("cuda")
    trains_encoder = not getattr(recipe.resolve_settings(name), "frozen", True)
    method, _ = build_untrained_model(
        recipe, name, preparation, scenes, **({"dino_depth": None} if trains_encoder else {})
    )
    reset_peak_memory(device)
    trainer = Trainer(method, TrainingData(scenes, preparation.pixel_classes), 0, device, {})
    trainer._batches = UncachedBatches(trainer._batches)
    with closing(trainer.steps()) as steps:
        list(islice(steps, WARM_UP_STEPS))
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            torch.cuda.synchronize()
            started = time.perf_counter()
            list(islice(steps, STEPS))
            torch.cuda.synchronize()
            seconds = time.perf_counter() - started
    print(
        f"  {name}: {seconds / STEPS * 1e3:.1f} ms a step, {get_busy_seconds(profiler) / seconds:.0%} in kernels, "
        f"{seconds / STEPS * method.settings.steps / 3600:.1f} hours a seed, {get_peak_memory(device) / 1e9:.1f} GB",
        flush=True,
    )


def main():
    print(torch.cuda.get_device_name(), f"and {os.cpu_count()} cores")
    for recipe_name in [argument for argument in sys.argv[1:] if argument != "--quick"] or RECIPES:
        with tempfile.TemporaryDirectory() as directory:
            os.environ["PIXPOINT_CACHE"] = f"{directory}/cache"
            recipe, preparation, scenes = prepare_training_scenes(
                recipe_name, Path(directory), EXTENT_FRACTIONS.get(recipe_name)
            )
            print(recipe_name)
            for name in NETWORKS:
                if name != "dino-fusion" or recipe_name != "semantickitti":  # that recipe has no such row
                    time_steps(recipe, name, preparation, scenes)


if __name__ == "__main__":
    main()
