"""From a recipe to its rows, and the jobs that they need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from pixpoint.benchmarks.recipe import MethodVariant, format_assignment
from pixpoint.errors import InputError
from pixpoint.methods.base import TrainedMethod
from pixpoint.runners.graph.fit import FitJob
from pixpoint.runners.graph.jobs import Job, MethodJob, Observations, PrepareJob
from pixpoint.runners.graph.method_config import MethodConfig
from pixpoint.runners.graph.observe import ObserveJob
from pixpoint.runners.graph.predict import PredictJob
from pixpoint.runners.graph.score import PreviewJob, ScoreJob
from pixpoint.runners.graph.trial import TrialJob
from pixpoint.runners.inference.pipeline import select_bases
from pixpoint.runners.workspace import Workspace
from pixpoint.scene import Scene
from pixpoint.store.jobs import JobEntry
from pixpoint.store.keys import hash_values
from pixpoint.store.runs import MEMBER_ROLE, BaseRecord, Row

_VALIDATION_FOLDS = 5  # a validation curve holds one of them out
_TUNING_FOLDS = 4  # and `tune` one of these


@dataclass(frozen=True)
class _Partition:
    """The scenes that a model trains on, and those that it is applied to."""

    train: Sequence[Scene]
    applied_to: Sequence[Scene]
    tuning_scenes: Sequence[Scene]  # those within which `tune` selects settings: all of train, or a fold's train


class Plan:
    """The jobs of a recipe, in topological order. Jobs with equal keys are merged."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.recipe = workspace.recipe
        self.jobs: dict[str, Job] = {}
        self._prepared: dict[str, PrepareJob] = {}
        self._train = workspace.splits["train"]
        workspace.hash_scenes(list(workspace.scenes.values()))
        self._previews = {
            split: self._add_job(PreviewJob(title=split, scenes=self._add_prepare_jobs(workspace.splits[split])))
            for split in workspace.scored
        }
        self.previews = {split: job.relative_directory for split, job in self._previews.items()}
        variants = list(self.recipe.list_variants())
        self.rows = [self._add_row(variant, seed) for seed in self.recipe.seeds for variant in variants]

    def list_jobs(self) -> list[JobEntry]:
        return [JobEntry(job.id, job.title) for job in self.jobs.values()]

    def _add_row(self, variant: MethodVariant, seed: int) -> Row:
        config = MethodConfig.from_recipe(self.recipe, variant.method, variant.swept, seed)
        fit = self._add_fit_job(config, self._train, self._train)
        row = Row(
            variant.method,
            variant.variant,
            seed,
            config.get_paradigm(self.recipe),
            config.portable_values,
            fit.relative_directory,
        )
        bases = config.get_bases(self.recipe)
        base_fits = {role: self._add_fit_job(base, self._train, self._train) for role, base in bases.items()}
        row.bases = {
            role: BaseRecord(base_fits[role].relative_directory, base.portable_values) for role, base in bases.items()
        }
        base_configs = select_bases(config.method_type, config, bases)
        visited: set[str] = set()
        dependencies = [job for model in (*base_fits.values(), fit) for job in model.iterate_dependencies(visited)]
        for split in self.workspace.scored:
            score = self._add_score_job(config, base_configs, split, f"{row.title}, seed {seed}, {split}")
            row.scores[split] = score.relative_directory
            row.predictions[split] = score.predictions.relative_directory
            for index, (role, (job,)) in enumerate(score.predictions.observations.by_role.items()):
                directories = row.observations if role == "base" else row.point_observations
                directories[f"{split}/{index}" if role.startswith(MEMBER_ROLE) else split] = job.relative_directory
            dependencies += score.iterate_dependencies(visited)
        work = [job for job in dependencies if isinstance(job, MethodJob) and not isinstance(job, ScoreJob)]
        row.work = [job.relative_directory for job in work]
        row.folds = [
            job.relative_directory
            for job in work
            if isinstance(job, FitJob) and job.relative_directory not in row.models
        ]
        row.code = self._hash_code(work)
        row.tuning = {job.config.method: job.config.tuned_values for job in work if job.config.trials}
        return row

    def _hash_code(self, work: Sequence[MethodJob]) -> str:
        """Return a hash of the code and pretrained weights behind a row's predictions."""
        parts = {hash_values(job.code, job.config.code, job.config.weight_revisions) for job in work}
        return hash_values(sorted(parts), self.workspace.code)

    def _add_score_job(
        self, config: MethodConfig, base_configs: Mapping[str, MethodConfig], split: str, title: str
    ) -> ScoreJob:
        partitions = [_Partition(self._train, self.workspace.splits[split], self._train)]
        if split == "val" and self.workspace.cross_validation:
            partitions = [_Partition(fold.train, fold.held_out, fold.train) for fold in self.workspace.cross_validation]
        observations = self._add_observe_jobs(base_configs, [partitions], split)
        scenes, models = self._add_model_inputs(config, partitions)
        predict = self._add_job(
            PredictJob(title=title, config=config, scenes=scenes, models=models, observations=observations)
        )
        return self._add_job(ScoreJob(title=title, config=config, predictions=predict, preview=self._previews[split]))

    def _add_fit_job(self, config: MethodConfig, scenes: Sequence[Scene], tuning_scenes: Sequence[Scene]) -> FitJob:
        title = f"{config.method}, seed {config.seed}" + ("" if scenes is self._train else ", on a fold")
        starts = tuple(
            self._add_fit_job(start, scenes, tuning_scenes) for start in config.list_initial_models(self.recipe)
        )
        bases = config.get_bases(self.recipe)
        observations = Observations()
        held_out: Sequence[Scene] = ()
        if bases and issubclass(config.method_type, TrainedMethod):
            partitions = self._partition_out_of_fold(bases, scenes, tuning_scenes)
            split_title = "train" if partitions[0].train is scenes else "a held-out fold"
            observations = self._add_observe_jobs(bases, [[partition] for partition in partitions], split_title)
            scenes = [scene for partition in partitions for scene in partition.applied_to]
        elif scenes is self._train and config.values.get("validate_every"):
            self._add_prepare_jobs(scenes)  # the run record lists them whole, even if the fold splits one
            fold = self.workspace.split_into_folds(scenes, _VALIDATION_FOLDS)[-1]
            scenes = fold.train
            held_out = fold.held_out
        job = FitJob(
            title=title,
            config=config,
            scenes=self._add_prepare_jobs(scenes),
            held_out=self._add_prepare_jobs(held_out),
            starts=starts,
            trials=self._add_trial_jobs(config, tuning_scenes) if config.trials else (),
            observations=observations,
        )
        return self._add_job(job)

    def _add_trial_jobs(self, config: MethodConfig, scenes: Sequence[Scene]) -> tuple[TrialJob, ...]:
        """Score every candidate on one fold of `scenes`. The fold is whole sites, if there are several."""
        site_count = len({scene.place or scene.name for scene in scenes if scene.read_cloud})
        fold_count = site_count if 1 < site_count < _TUNING_FOLDS else _TUNING_FOLDS
        folds = self.workspace.split_into_folds(scenes, fold_count)
        fold = folds[fold_count // 2]  # neither the largest nor the smallest
        partitions = [_Partition(fold.train, [scene for scene in fold.held_out if scene.read_cloud], scenes)]
        jobs = []
        for trial in config.trials:
            bases = select_bases(trial.method_type, trial, trial.get_bases(self.recipe))
            observations = self._add_observe_jobs(bases, [partitions], "a held-out fold")
            held_out, models = self._add_model_inputs(trial, partitions)
            title = f"{trial.method}, {format_assignment({name: trial.values[name] for name in config.tuned_names})}"
            job = TrialJob(title=title, config=trial, scenes=held_out, models=models, observations=observations)
            jobs.append(self._add_job(job))
        return tuple(jobs)

    def _partition_out_of_fold(
        self, bases: dict[str, MethodConfig], scenes: Sequence[Scene], tuning_scenes: Sequence[Scene]
    ) -> list[_Partition]:
        """Partition `scenes` so that base models are applied only to scenes that they did not train on."""
        folding = self.recipe.folding
        if folding.folds == 1:
            raise InputError(f"{self.recipe.source}: folds must be 0, or 2 and more. To save time, set folds_used=1.")
        pairs: Sequence[tuple[Sequence[Scene], Sequence[Scene]]] = [(scenes, scenes)]
        if folding.folds and any(issubclass(base.method_type, TrainedMethod) for base in bases.values()):
            folds = self.workspace.split_into_folds(scenes, folding.folds)[::-1]  # the last fold is the smallest
            pairs = [(fold.train, fold.held_out) for fold in folds[: folding.folds_used]]
        return [
            _Partition(train, [scene for scene in held_out if scene.read_cloud], tuning_scenes)
            for train, held_out in pairs
        ]

    def _add_observe_jobs(
        self, base_configs: Mapping[str, MethodConfig], groups: list[list[_Partition]], split_title: str
    ) -> Observations:
        """Add a job for each base model and group of partitions."""
        return Observations(
            {
                role: tuple(self._add_observe_job(config, partitions, split_title) for partitions in groups)
                for role, config in base_configs.items()
            }
        )

    def _add_observe_job(self, config: MethodConfig, partitions: list[_Partition], split_title: str) -> ObserveJob:
        scenes, models = self._add_model_inputs(config, partitions)
        title = f"{config.method}, seed {config.seed}, {split_title}"
        return self._add_job(ObserveJob(title=title, config=config, scenes=scenes, models=models))

    def _add_model_inputs(
        self, config: MethodConfig, partitions: list[_Partition]
    ) -> tuple[tuple[PrepareJob, ...], tuple[FitJob, ...]]:
        """Return the scenes that the partitions apply a model to, and the fit job for each."""
        models: list[FitJob] = []
        for partition in partitions:
            models += [self._add_fit_job(config, partition.train, partition.tuning_scenes)] * len(partition.applied_to)
        scenes = [scene for partition in partitions for scene in partition.applied_to]
        return self._add_prepare_jobs(scenes), tuple(models)

    def _add_prepare_jobs(self, scenes: Sequence[Scene]) -> tuple[PrepareJob, ...]:
        for scene in scenes:
            if scene.name not in self._prepared:
                job = PrepareJob(title=scene.name, scene=scene, workspace_key=self.workspace.get_key(scene))
                self._prepared[scene.name] = self._add_job(job)
        return tuple(self._prepared[scene.name] for scene in scenes)

    def _add_job[J: Job](self, job: J) -> J:
        return cast(J, self.jobs.setdefault(job.id, job))
