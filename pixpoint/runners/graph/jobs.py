"""The base classes of jobs. A job has inputs, an output directory, and a key that covers all that affects it."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import torch

from pixpoint.preparation.labelled_scene import LabelledScene
from pixpoint.preparation.scenes import prepare_scene
from pixpoint.runners.graph.method_config import MethodConfig
from pixpoint.runners.inference.pipeline import attach_probabilities
from pixpoint.runners.workspace import Workspace
from pixpoint.scene import Scene
from pixpoint.store.jobs import get_job_directory, get_relative_directory
from pixpoint.store.keys import hash_module, hash_values
from pixpoint.store.runs import get_scene_file

_EXECUTOR = "pixpoint.runners.graph.execution"


@dataclass(frozen=True)
class ExecutionContext:
    workspace: Workspace
    output_directory: Path
    device: torch.device
    workers: int = 1  # the number of parallel jobs


@dataclass(frozen=True, eq=False, kw_only=True)
class Job(ABC):
    kind: ClassVar[str]
    title: str

    @property
    @abstractmethod
    def inputs(self) -> tuple["Job", ...]:
        """The jobs whose outputs this one reads."""

    @abstractmethod
    def execute(self, context: ExecutionContext, directory: Path) -> None:
        """Write the job's output to `directory`. All inputs are done."""

    def annotate(self, context: ExecutionContext, directory: Path) -> None:  # noqa: B027
        """Add outputs that only the report needs. This is excluded from the job's time."""

    def clean_up(self, context: ExecutionContext) -> None:  # noqa: B027
        """Delete the files for resuming, once the output is complete."""

    def get_key_values(self) -> object:
        """Return the values that affect the output, besides the inputs and the code."""
        return None

    @cached_property
    def code(self) -> str:
        return hash_values(hash_module(type(self).__module__), hash_module(_EXECUTOR))

    @cached_property
    def key(self) -> str:
        return hash_values(self.kind, self.code, self.get_key_values(), [job.key for job in self.inputs])

    @cached_property
    def id(self) -> str:
        return f"{self.kind}-{self.key}"

    @property
    def relative_directory(self) -> str:
        return get_relative_directory(self.id)

    def get_directory(self, output_directory: Path) -> Path:
        return get_job_directory(output_directory, self.id)

    def iterate_dependencies(self, visited: set[str]) -> Iterator["Job"]:
        """Yield the job after its transitive inputs, skipping and extending the ids in `visited`."""
        if self.id not in visited:
            visited.add(self.id)
            for job in self.inputs:
                yield from job.iterate_dependencies(visited)
            yield self


@dataclass(frozen=True, eq=False, kw_only=True)
class PrepareJob(Job):
    """Prepares one scene. The output is in the cache, where `check` and other runs find it under `workspace_key`."""

    kind = "prepare"
    scene: Scene
    workspace_key: str

    @property
    def inputs(self) -> tuple[Job, ...]:
        return ()

    @cached_property
    def key(self) -> str:
        return self.workspace_key

    def execute(self, context: ExecutionContext, directory: Path) -> None:
        prepare_scene(self.scene, context.workspace.preparation, directory)

    def get_prepared(self, context: ExecutionContext) -> LabelledScene:
        return LabelledScene.from_directory(self.get_directory(context.output_directory), self.scene)


@dataclass(frozen=True, eq=False, kw_only=True)
class MethodJob(Job):
    """A job of one method and seed."""

    config: MethodConfig

    def get_key_values(self) -> object:
        return self.config.method, self.config.code, self.config.portable_values, self.config.seed

    @cached_property
    def id(self) -> str:
        name = re.sub(r"[^a-z0-9-]", "", self.config.method.lower())
        return f"{self.kind}-{name}-seed{self.config.seed}-{self.key}"


@dataclass(frozen=True, eq=False, kw_only=True)
class SceneJob(MethodJob):
    scenes: tuple[PrepareJob, ...]

    def files(self, output_directory: Path) -> dict[str, Path]:
        """Return the output file of each scene, by the id of its PrepareJob."""
        return {
            job.id: get_scene_file(self.get_directory(output_directory), index) for index, job in enumerate(self.scenes)
        }


@dataclass(frozen=True)
class Observations:
    """The jobs that store the probabilities of a method's base models."""

    by_role: Mapping[str, tuple[SceneJob, ...]] = field(default_factory=dict)

    @property
    def jobs(self) -> tuple[SceneJob, ...]:
        return tuple(job for jobs in self.by_role.values() for job in jobs)

    def attach(self, scenes: Iterable[PrepareJob], context: ExecutionContext) -> list[LabelledScene]:
        paths: dict[str, dict[str, Path]] = defaultdict(dict)  # by the scene's job id and the role
        for role, jobs in self.by_role.items():
            for job in jobs:
                for scene_id, path in job.files(context.output_directory).items():
                    paths[scene_id][role] = path
        return [attach_probabilities(job.get_prepared(context), paths[job.id]) for job in scenes]
