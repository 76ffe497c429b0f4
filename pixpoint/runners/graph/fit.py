"""The job that trains a model."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from pixpoint.benchmarks.recipe import format_assignment
from pixpoint.console import log_message
from pixpoint.methods.base import TrainedMethod
from pixpoint.models.weights import read_weights
from pixpoint.preparation.labelled_scene import LabelledScene
from pixpoint.runners.checkpoints import (
    TrainedModel,
    compute_data_profile,
    make_context,
    make_method,
    save_trained_model,
)
from pixpoint.runners.graph.jobs import ExecutionContext, Job, Observations, PrepareJob, SceneJob
from pixpoint.runners.training.distributed import train_in_processes
from pixpoint.runners.training.loop import Trainer
from pixpoint.sampling.training import TrainingData
from pixpoint.store.files import read_json
from pixpoint.store.models import WEIGHTS

TRIAL_SCORE = "miou.json"
_SMOKE_TEST_STEPS = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class FitJob(SceneJob):
    kind = "fit"
    starts: tuple["FitJob", ...] = ()  # the models whose weights it starts from
    trials: tuple[Job, ...] = ()  # one per entry of config.trials; the best gives the settings
    held_out: tuple[PrepareJob, ...] = ()  # training scenes that are held out for a validation curve
    observations: Observations = field(default_factory=Observations)

    @property
    def inputs(self) -> tuple[Job, ...]:
        return *self.scenes, *self.held_out, *self.starts, *self.trials, *self.observations.jobs

    def get_key_values(self) -> object:
        config = self.config
        values = {
            name: value for name, value in config.portable_values.items() if name not in config.settings.prediction_only
        }
        return config.method, config.code, values, config.seed, config.weight_revisions, len(self.held_out)

    def execute(self, context: ExecutionContext, directory: Path) -> None:
        scenes = self.observations.attach(self.scenes, context)
        config = self.config
        seed = config.seed
        model = None
        record: dict[str, Any] = {"seed": seed, "seconds": 0.0, "losses": []}
        if self.trials:
            scores = [read_json(job.get_directory(context.output_directory) / TRIAL_SCORE) for job in self.trials]
            selected = scores.index(max(scores))
            record["tuning"] = {"trials": config.tuned_values, "miou": scores, "selected": selected}
            choice = format_assignment(config.tuned_values[selected])
            log_message(f"Selected {choice} for {self.title}: {scores[selected]:.1f} mIoU on held-out training data.")
            config = config.trials[selected]
        method = make_method(config.method, config.values, make_context(scenes, context.workspace.preparation))
        if isinstance(method, TrainedMethod):
            starts = {job.config.method: job.get_directory(context.output_directory) / WEIGHTS for job in self.starts}
            data = self.load_training_data(context, scenes)
            resume_file = self._get_resume_directory(context.output_directory) / "state.safetensors"
            log_directory = self.get_log_directory(context.output_directory)
            held_out = [job.get_prepared(context) for job in self.held_out]
            if method.settings.devices > 1:
                train_in_processes(
                    method, data, seed, context.device, starts, self.title, resume_file, log_directory, held_out
                )
            weights = {name: read_weights(path) for name, path in starts.items()}
            trainer = Trainer(method, data, seed, context.device, weights, held_out=held_out)
            trainer.fit(f"Training {self.title}", resume_file, log_directory)
            model = trainer.model
            record |= trainer.get_training_record()
        save_trained_model(
            directory, self.config.method, TrainedModel(method, model, compute_data_profile(scenes)), record
        )

    def load_training_data(self, context: ExecutionContext, scenes: Sequence[LabelledScene]) -> TrainingData:
        return TrainingData(scenes, context.workspace.preparation.pixel_classes)

    def get_log_directory(self, output_directory: Path) -> Path | None:
        return output_directory / "tensorboard" / self.id

    def _get_resume_directory(self, output_directory: Path) -> Path:
        return output_directory / "resume" / self.id

    def clean_up(self, context: ExecutionContext) -> None:
        shutil.rmtree(self._get_resume_directory(context.output_directory), ignore_errors=True)

    def try_training(self, context: ExecutionContext) -> None:
        """Build the model and, unless training is short, run a few steps. That finds most errors early."""
        scenes = [job.get_prepared(context) for job in self.scenes]
        method = make_method(
            self.config.method, self.config.values, make_context(scenes, context.workspace.preparation)
        )
        if isinstance(method, TrainedMethod) and not self.observations.jobs:
            trainer = Trainer(method, self.load_training_data(context, scenes), self.config.seed, context.device, {})
            with closing(trainer.steps()) as steps:  # stops the loader processes
                list(islice(steps, _SMOKE_TEST_STEPS if method.settings.steps >= 10 * _SMOKE_TEST_STEPS else 0))
