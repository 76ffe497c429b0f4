"""The interface of a method. docs/extending.md shows how to write one."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from lightning_fabric.utilities import move_data_to_device
from torch import Tensor, nn

from pixpoint.methods.settings.training import MethodSettings, SmoothingSettings, TrainingSettings
from pixpoint.methods.smoothing import smooth_predicted_rows
from pixpoint.models.branches import Loss, Output, compute_mean_loss
from pixpoint.models.losses import cross_entropy
from pixpoint.models.precision import disable_autocast
from pixpoint.preparation.tiles import PreparedScene, Tile, TilePairs
from pixpoint.sampling.training import TrainingData

if TYPE_CHECKING:
    from pixpoint.models.sparse.batches import LiftedFeatures
    from pixpoint.sampling.voxelization import VoxelizedBatch

IMAGE_ONLY = "2D only"
POINTS_ONLY = "3D only"
FUSION = "fusion"
DISTILLATION = "distillation"
POST_HOC = "post-hoc"
POST_HOC_FUSION = "post-hoc fusion"

ViewWeights = tuple[TilePairs, np.ndarray]  # point-pixel pairs, and the weight of each for its point


@dataclass(frozen=True)
class Context:
    """The properties of the training data that a model depends on. Stored with the model."""

    classes: int
    pixel_classes: int
    voxel: float
    intensity: tuple[float, float] | None = None  # mean and standard deviation, if every training cloud has intensity
    class_names: tuple[str, ...] = ()
    pixel_class_names: tuple[str, ...] = ()


class Method[S: MethodSettings](ABC):
    """Maps tiles to class probabilities. A method without training subclasses this directly."""

    paradigm: ClassVar[str]
    settings_type: ClassVar[type[MethodSettings]] = MethodSettings
    reads_observations: ClassVar[bool] = False  # whether pairs carry the probabilities of the recipe's 2D base model
    reads_point_observations: ClassVar[bool] = False  # whether points carry those of its 3D base model
    labels_unseen: ClassVar[bool] = True  # False: the runner labels an unseen point from the nearest seen one
    needs_images: ClassVar[bool] = True  # in prediction
    max_tile_points: ClassVar[int] = 200_000

    def __init__(self, settings: S, context: Context) -> None:
        self.settings = settings
        self.context = context

    @property
    def smoothing_cell_voxels(self) -> tuple[int, ...]:
        return self.settings.smoothing if isinstance(self.settings, SmoothingSettings) else ()

    @property
    def smoothing_cell_metres(self) -> list[float]:
        return [size * self.context.voxel for size in self.smoothing_cell_voxels]

    def describe(self, model: Any) -> str:
        """Return the row's description in the report: the class's docstring summary, then what `model` consists of."""
        summary = (type(self).__doc__ or type(self).__name__).strip().partition("\n")[0].removesuffix(".")
        details = []
        if model is not None:
            parameter_count = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
            details += [*self.list_components(model), f"{parameter_count:,} trained parameters"]
        if self.smoothing_cell_voxels:
            details.append("spatial smoothing")
        return f"{summary}: {', '.join(details)}" if details else summary

    def list_components(self, model: Any) -> list[str]:
        """Return a phrase for each component of `model`. The default counts its layers by type."""
        layers = (module for module in model.modules() if list(module.parameters(recurse=False)))
        return [f"{count} {name}" for name, count in Counter(type(layer).__name__ for layer in layers).items()]

    def iterate_tiles(self, scene: PreparedScene) -> Iterator[tuple[Tile, np.ndarray]]:
        """Yield tiles to predict, each with the mask of its core. Overlapping cores average their log-probabilities."""
        return scene.tiles(self.max_tile_points, margin=max(self.smoothing_cell_metres, default=0))

    def make_predictor(self, model: Any, scene: PreparedScene) -> Callable[[Tile], np.ndarray]:
        """Return `predict` with post-processing, for the tiles of `scene`. It may cache work that they share."""
        return lambda tile: smooth_predicted_rows(self.predict(model, tile), tile, self.smoothing_cell_metres)

    @abstractmethod
    def predict(self, model: Any, tile: Tile) -> np.ndarray:
        """Return (points, classes) probabilities. A row of zeros takes the label of its nearest predicted point."""

    def view_weights(self, model: Any, tile: Tile) -> ViewWeights | None:
        """Return the view weights that the report shows, for a tile of seen points."""
        return None


class ImageInput:
    """The component through which a trained method reads images. This base class reads none."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def load_pretrained_weights(self, model: nn.Module) -> None:
        """Initialize the image encoder in `model`."""

    def describe_pretraining(self) -> str:
        return "none"

    def list_components(self, model: nn.Module) -> list[str]:
        """Return a phrase for each component of `model` that reads images."""
        return []

    def prepare_training(self, model: nn.Module, data: TrainingData) -> None:
        """Fill the caches that data loader processes read."""

    def sample_pixels(self, voxelized_batch: "VoxelizedBatch", rng: np.random.Generator | None) -> Any:
        """Return `VoxelBatch.pixels` for a 3D backbone's batch. Augmented if `rng` is given."""
        return None

    def lift_tile(
        self, model: Any, tile: Tile, voxelized_batches: Sequence["VoxelizedBatch"], cache: dict[Any, Any]
    ) -> Iterator["LiftedFeatures | None"]:
        """Yield `VoxelBatch.lifted` for each test-time augmentation of `tile`. A scene's tiles share `cache`."""
        return repeat(None, len(voxelized_batches))

    def compute_view_weights(self, model: Any, tile: Tile) -> ViewWeights | None:
        return None


class TrainedMethod[T: TrainingSettings](Method[T]):
    settings_type: ClassVar[type[MethodSettings]] = TrainingSettings
    image_input_type: ClassVar[type[ImageInput]] = ImageInput
    class_count_unit: ClassVar[str] = "voxel"  # what class weights are computed from: "voxel", "seen" or "pixel"
    segmentation_loss: Loss | None = None  # the trainer sets this from `settings.loss`; None: cross-entropy

    def __getstate__(self) -> dict[str, Any]:
        """Omit `segmentation_loss`: it may hold GPU tensors, which data loader processes must not receive."""
        return vars(self) | {"segmentation_loss": None}

    @cached_property
    def image_input(self) -> Any:
        return self.image_input_type(self.settings)

    @classmethod
    def get_source_methods(cls, settings: T) -> tuple[str, ...]:
        """Return the names of the methods whose trained state dicts `initialize_weights` receives."""
        return ()

    @abstractmethod
    def build(self) -> nn.Module:
        """Return the network with random weights. It maps a batch's inputs to logits."""

    def initialize_weights(self, model: Any, source_states: Mapping[str, dict[str, Tensor]]) -> None:
        """Set the weights that training starts from. Not called if `settings.init_weights` is set."""
        self.image_input.load_pretrained_weights(model)

    def describe_pretraining(self) -> str:
        return self.image_input.describe_pretraining()

    def prepare_training(self, model: Any, data: TrainingData) -> None:
        """Preprocess `data` before the first step. `model` is already on the training device."""
        self.image_input.prepare_training(model, data)

    @abstractmethod
    def sample(self, data: TrainingData, rng: np.random.Generator) -> tuple[object, Tensor]:
        """Return one batch's inputs and labels on the CPU. It may run in a loader process, so it must use `rng`."""

    def compute_losses(self, model: Any, inputs: Any, labels: Tensor) -> dict[str, Tensor]:
        """Return named scalar loss terms for one batch of `sample`. The trainer minimizes their sum and logs each.

        `model` is the module of `build`. It and the batch are on the training device, under `settings.precision`.
        """
        return {"segmentation": self.compute_segmentation_loss(model(inputs), labels)}

    def compute_segmentation_loss(self, logits: Output, labels: Tensor) -> Tensor:
        """Return `settings.loss` in float32, for logits with classes on axis 1. NO_LABEL entries are ignored."""
        with disable_autocast(labels):
            return compute_mean_loss(self.segmentation_loss or cross_entropy, logits, labels)

    def view_weights(self, model: Any, tile: Tile) -> ViewWeights | None:
        return self.image_input.compute_view_weights(model, tile)


class ImageModel(ABC):
    """A method that segments images. Post-hoc methods can use it as their base."""

    def prefetch_views(self, scene: PreparedScene, views: Iterable[int]) -> Iterable[int]:
        """Yield `views` in order. An override can decode their images ahead of `segment_image`."""
        return views

    @abstractmethod
    def segment_image(self, model: Any, scene: PreparedScene, view: int) -> Tensor:
        """Return (pixel classes, height, width) probabilities that cover the whole image, at any resolution."""


def move_to_model[Inputs](inputs: Inputs, model: nn.Module) -> Inputs:
    """Return `inputs` on the device of `model`."""
    return move_data_to_device(inputs, next(model.parameters()).device)


def find_module[M: nn.Module](model: nn.Module, module_type: type[M]) -> M | None:
    """Return the first submodule of `model` that is an instance of `module_type`."""
    return next((module for module in model.modules() if isinstance(module, module_type)), None)


def run(model: nn.Module, inputs: object) -> Tensor:
    """Return the softmax of `model(inputs)`, on the model's device."""
    return model(move_to_model(inputs, model)).float().softmax(dim=1)


def tensor(values: np.ndarray, dtype: type = np.float32) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, dtype))
