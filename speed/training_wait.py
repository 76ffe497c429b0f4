"""The share of a training step that is spent waiting for data, with the settings of semantickitti-mini."""

from contextlib import closing
from itertools import islice

from measuring import get_kitti_directory

from pixpoint.benchmarks.recipe import load_recipe
from pixpoint.runners.checkpoints import make_context, make_method
from pixpoint.runners.devices import choose_device
from pixpoint.runners.training.loop import Trainer
from pixpoint.runners.workspace import Workspace
from pixpoint.sampling.training import TrainingData

WARM_UP = 5
STEPS = 25


def main():
    recipe = load_recipe("semantickitti-mini", get_kitti_directory())
    workspace = Workspace(recipe)
    scenes = [workspace.prepare(scene) for scene in workspace.splits["train"][:3]]
    for name in ("deeplabv3plus", "res16unet", "early-fusion", "late-fusion"):
        method = make_method(
            name, recipe.resolve_settings(name).model_dump(), make_context(scenes, workspace.preparation)
        )
        trainer = Trainer(method, TrainingData(scenes, workspace.dataset.pixel_classes), 0, choose_device("auto"), {})
        with closing(trainer.steps()) as steps:
            marks = [(trainer.seconds, trainer.waited) for _ in islice(steps, WARM_UP + STEPS + 1)]
        seconds, waited = (end - start for start, end in zip(marks[WARM_UP], marks[-1], strict=True))
        print(f"{name}: {seconds / STEPS:.3f} s a step, {waited / seconds:.1%} of it waiting")


if __name__ == "__main__":
    main()
