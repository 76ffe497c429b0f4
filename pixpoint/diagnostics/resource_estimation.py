"""Estimate the time, disk and memory of pending jobs, by scaling the profiles of a crop linearly."""

import math
import shutil
import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from rich.filesize import decimal

from pixpoint.console import log_message, track_progress
from pixpoint.diagnostics.profiling import (
    Cost,
    MethodProfile,
    SceneProfile,
    count_pixels,
    profile_method,
    profile_scene,
)
from pixpoint.errors import InputError, describe_error, preserve_interrupts
from pixpoint.methods.base import POINTS_ONLY, ImageModel
from pixpoint.paging import MEMORY_BUDGET, get_cache_directory
from pixpoint.runners.devices import choose_device, describe_device
from pixpoint.runners.graph.fit import FitJob
from pixpoint.runners.graph.jobs import ExecutionContext, Job, PrepareJob, SceneJob
from pixpoint.runners.graph.method_config import MethodConfig
from pixpoint.runners.graph.observe import ObserveJob
from pixpoint.runners.graph.plan import Plan
from pixpoint.runners.graph.process_pool import choose_worker_count
from pixpoint.scene import Scene
from pixpoint.store.cache import create_scratch_directory, lock_cache
from pixpoint.store.files import cache_json, is_complete
from pixpoint.store.image_cache import IMAGE_CACHE_BYTES
from pixpoint.store.keys import hash_module, hash_values, list_scene_files

_PROFILING_TIMEOUT_SECONDS = 30  # --dry-run profiles no method after this timeout
_MIN_DATA_BYTES = 20_000_000  # below both minima, profiling would take as long as the run
_MIN_STEPS = 40
_MAX_PROFILED_CLOUD_BYTES = 200 << 20


def log_dry_run_estimate(plans: dict[Path, Plan], output_directory: Path, device: str, workers: int | None) -> None:
    try:
        torch_device = choose_device(device)
    except InputError as error:  # a login node lists jobs for devices that it lacks
        log_message(f"No estimate. {error}")
        return
    estimator = ResourceEstimator(time.monotonic() + _PROFILING_TIMEOUT_SECONDS)
    context = None
    with lock_cache():
        for directory, plan in plans.items():
            if pending := [job for job in plan.jobs.values() if not is_complete(job.get_directory(directory))]:
                worker_count = choose_worker_count(workers, plan.recipe.file.workers, torch_device)
                context = ExecutionContext(plan.workspace, directory, torch_device, worker_count)
                estimator.add_jobs(pending, context)
    if context:
        log_message(estimator.describe(replace(context, output_directory=output_directory)))


def log_run_estimate(pending: Sequence[Job], context: ExecutionContext) -> None:
    """Also start each model that was not profiled on its real scenes, so that bad input stops the run early."""
    estimator = ResourceEstimator()
    estimator.add_jobs(pending, context)
    fits = {_get_profile_key(job.config): job for job in reversed(pending) if isinstance(job, FitJob)}
    for key, job in reversed(fits.items()):
        if key not in estimator.profiles:
            try:
                with preserve_interrupts():
                    job.try_training(context)
            except (InputError, OSError):
                raise
            except Exception:  # the job reports it in full, and the other jobs continue
                continue
    log_message(estimator.describe(context))


class ResourceEstimator:
    def __init__(self, deadline: float = math.inf) -> None:
        """No method is profiled after `deadline`, a value of `time.monotonic`."""
        self._deadline = deadline
        self.seconds: dict[str, float] = defaultdict(float)  # by stage
        self.cache_bytes = self.output_bytes = self.memory_bytes = self.gpu_bytes = 0.0
        self.profiles: dict[str, MethodProfile] = {}
        self._omitted: dict[str, set[str]] = defaultdict(set)  # method names, by the reason
        self._counted: set[Hashable] = set()  # cache entries, which all jobs share

    def add_jobs(self, pending: Sequence[Job], context: ExecutionContext) -> None:
        workspace = context.workspace
        method_jobs = [job for job in pending if isinstance(job, SceneJob)]
        if all(job.config.values.get("steps", 0) < _MIN_STEPS for job in method_jobs):
            paths = {path for scene in workspace.scenes.values() for path in list_scene_files(scene)}
            if sum(path.stat().st_size for path in paths) < _MIN_DATA_BYTES:
                return
        reference = _choose_reference_scene(workspace.splits["train"])
        profile = self._load_profiles(reference, [job.config for job in method_jobs], context)
        if profile is None:
            return
        get_scale = cache(lambda scene: np.multiply(profile.scale, _compute_relative_size(scene, reference)))
        for job in pending:
            if isinstance(job, PrepareJob):
                for index, (cost, scale) in enumerate(zip(profile.preparation, get_scale(job.scene), strict=True)):
                    self._add_cache_entry("preparing", (job.id, index), cost, scale)
                cost = profile.preparation[0]
                growth = min((cost.peak_bytes - cost.idle_bytes) * get_scale(job.scene)[0], MEMORY_BUDGET)
                self.memory_bytes = max(self.memory_bytes, cost.idle_bytes + growth)
            elif isinstance(job, SceneJob) and _get_profile_key(job.config) in self.profiles:
                self._add_method_job(job, profile, np.array([get_scale(item.scene) for item in job.scenes]), context)

    def describe(self, context: ExecutionContext) -> str:
        omissions = [
            f"Not in the estimate: {', '.join(sorted(names))} ({cause})" for cause, names in self._omitted.items()
        ]
        if not self.seconds:
            reason = f"the data is under {decimal(_MIN_DATA_BYTES)}, and no model takes {_MIN_STEPS} steps"
            return "\n".join(omissions or [f"Estimated time, disk and memory: too small to profile, since {reason}."])
        qualifier = "at least" if omissions else "about"
        durations = {stage: seconds / context.workers for stage, seconds in self.seconds.items()}
        stages = ", ".join(f"{stage} {_format_seconds(value)}" for stage, value in durations.items() if value >= 1)
        hardware = describe_device(context.device) if context.workers == 1 else f"{context.workers} workers"
        lines = [
            f"Estimated time: {qualifier} {_format_seconds(sum(durations.values()))} on {hardware}"
            + (f" ({stages})." if stages else "."),
            f"Estimated disk: {qualifier} {_format_disk_use(self.cache_bytes, get_cache_directory())}, "
            f"and {_format_disk_use(self.output_bytes, context.output_directory)}.",
        ]
        if self.memory_bytes:
            gpu = f", and {decimal(round(self.gpu_bytes))} on the GPU" if self.gpu_bytes else ""
            lines.append(f"Estimated memory: {qualifier} {decimal(round(self.memory_bytes * context.workers))}{gpu}.")
        return "\n".join([*lines, *omissions])

    def _load_profiles(
        self, scene: Scene, configs: list[MethodConfig], context: ExecutionContext
    ) -> SceneProfile | None:
        """Add `configs` to `self.profiles`, and return the profile of `scene`. Cached profiles are reused."""
        preparation = context.workspace.preparation
        key = context.workspace.get_key(scene), describe_device(context.device), hash_module(__name__)
        with create_scratch_directory() as directory:
            get_crop = cache(partial(profile_scene, scene, preparation, directory))

            def measure_method(config: MethodConfig) -> dict:
                if time.monotonic() > self._deadline:
                    raise TimeoutError("profiling timed out; repeat the command to continue")
                return profile_method(config, get_crop()[1], preparation, context.device).model_dump()

            try:
                profile = SceneProfile(**cache_json("trials", hash_values(key), lambda: get_crop()[0].model_dump()))
            except InputError as error:  # if it is not caused by the crop, a job reports it
                self._omitted[str(error)].add("all jobs")
                return None
            for name, config in track_progress({_get_profile_key(c): c for c in configs}.items(), "Profiling"):
                try:
                    with preserve_interrupts():
                        values = cache_json("trials", hash_values(key, name), partial(measure_method, config))
                    self.profiles[name] = MethodProfile(**values)
                except Exception as error:  # a plug-in may raise anything; its job reports it in full
                    self._omitted[describe_error(error).splitlines()[0]].add(config.method)
        return profile

    def _add_method_job(self, job: SceneJob, crop: SceneProfile, scales: np.ndarray, context: ExecutionContext) -> None:
        """`scales` is (scenes, 3): the points, pixels and pairs of each scene, as multiples of the crop's."""
        profile, values = self.profiles[_get_profile_key(job.config)], job.config.values
        self._add_features(job, profile, scales[:, 0], context)
        points, pixels, pairs = scales.sum(axis=0)
        row_bytes = 2 * len(context.workspace.preparation.classes)  # of float16 probabilities
        method_type = job.config.method_type
        is_2d = issubclass(method_type, ImageModel)
        host_bytes = 0
        if "crop" in values:
            host_bytes = min(3 * sum(count_pixels(item.scene.views) for item in job.scenes), IMAGE_CACHE_BYTES)
        if isinstance(job, FitJob):
            self.seconds["training"] += profile.initialisation_seconds + profile.step.seconds * values.get("steps", 0)
            self.output_bytes += profile.step.disk_bytes
            device_bytes = profile.step.peak_bytes
        elif isinstance(job, ObserveJob) and is_2d:
            self.seconds["predicting"] += profile.segmentation.seconds * pixels
            self.output_bytes += row_bytes * crop.pair_count * pairs
            device_bytes = profile.segmentation.peak_bytes
        else:
            cost = profile.prediction
            reads_pixels = method_type.paradigm != POINTS_ONLY and not method_type.reads_observations and not is_2d
            self.seconds["predicting"] += cost.seconds * ((points + pixels) / 2 if reads_pixels else points)
            self.output_bytes += crop.voxel_count * points * (row_bytes if isinstance(job, ObserveJob) else 1)
            tile_scale = max(min(scales[:, 0].max(), values.get("tile_points", 0) / crop.voxel_count), 1)
            device_bytes = cost.idle_bytes + (cost.peak_bytes - cost.idle_bytes) * tile_scale
            host_bytes += min(2 * row_bytes * crop.voxel_count * scales[:, 0].max(), MEMORY_BUDGET)
        if context.device.type == "cuda":
            self.gpu_bytes = max(self.gpu_bytes, device_bytes)
            device_bytes = crop.preparation[0].idle_bytes
        self.memory_bytes = max(self.memory_bytes, device_bytes + host_bytes)

    def _add_features(
        self, job: SceneJob, profile: MethodProfile, point_scales: np.ndarray, context: ExecutionContext
    ) -> None:
        for name, cost in profile.point_features.items():
            for item, scale in zip(job.scenes, point_scales, strict=True):
                with suppress(InputError):  # the scene is not prepared yet
                    if is_complete(item.get_prepared(context).derived_directory / name):
                        continue
                self._add_cache_entry("features", (name, item.id), cost, scale)
        for name, cost in profile.image_features.items():
            images = {(view.image, view.window, view.embedded) for item in job.scenes for view in item.scene.views}
            for image in images:
                self._add_cache_entry("features", (name, image), cost, 1)
            cached_count = len(list((get_cache_directory() / "features" / name).glob("[!.]*")))
            self._add_cache_entry("features", name, cost, -min(cached_count, len(images)))

    def _add_cache_entry(self, stage: str, key: Hashable, cost: Cost, scale: float) -> None:
        if key not in self._counted:
            self._counted.add(key)
            self.seconds[stage] += cost.seconds * scale
            self.cache_bytes += cost.disk_bytes * scale


def _get_profile_key(config: MethodConfig) -> str:
    """Return the cache key of the profile of `config`, which excludes the seed, the fold and `steps`."""
    return hash_values(config.method, config.code, config.portable_values | {"steps": 0}, config.values.get("loaders"))


def _count_cloud_bytes(scene: Scene) -> int:
    return sum(path.stat().st_size for path in scene.files)


def _choose_reference_scene(scenes: Sequence[Scene]) -> Scene:
    """Return the cloud of median size among those with views, or the smallest if that is slow to read."""
    clouds = [scene for scene in scenes if scene.read_cloud]
    ordered = sorted([scene for scene in clouds if scene.views] or clouds, key=_count_cloud_bytes)
    median = ordered[len(ordered) // 2]
    return median if _count_cloud_bytes(median) <= _MAX_PROFILED_CLOUD_BYTES else ordered[0]


def _compute_relative_size(scene: Scene, reference: Scene) -> tuple[float, float, float]:
    """Return the points, pixels and pairs of `scene` as multiples of those of `reference`, without reading a cloud."""
    pixels = count_pixels(scene.views) / max(count_pixels(reference.views), 1)
    if scene.read_cloud is None:
        return 0, pixels, 0
    points = _count_cloud_bytes(scene) / _count_cloud_bytes(reference) if scene.files and reference.files else 1
    is_auto_val = scene.details.get("part") == "val" and "boxes" not in scene.details
    share = 1 / 3 if is_auto_val else 1  # `split: auto` holds out one point for three that it trains on
    return points * share, pixels, pixels * share


def _format_seconds(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def _format_disk_use(size: float, directory: Path) -> str:
    free = shutil.disk_usage(next(path for path in (directory, *directory.absolute().parents) if path.exists())).free
    return f"{decimal(round(size))} in {directory} ({'only ' if size > free else ''}{decimal(free)} free)"
