"""The base class of every method's settings, and the settings of training."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from pixpoint.errors import make_unknown_name_error
from pixpoint.methods.settings.components import LOSSES
from pixpoint.settings import Settings
from pixpoint.store.models import MODEL_RECORD, WEIGHTS, find_stored_models

BUILT_IN_LOSSES = ("ce", "weighted", "ohem", "lovasz", "weighted-lovasz")

Precision = Literal["auto", "32-true", "bf16-mixed"]


class MethodSettings(Settings):
    prediction_only: ClassVar[frozenset[str]] = frozenset()  # changing these retrains nothing
    in_no_key: ClassVar[frozenset[str]] = frozenset()  # these change no result

    def files(self) -> dict[str, list[Path]]:
        """Return, for each setting that is a path, the files whose contents replace it in job keys."""
        return {}

    def cloud_fields(self) -> frozenset[str]:
        """Return those of "intensity" and "rgb" that the method reads. `check` tests them for label leakage."""
        return frozenset()

    def fetch(self) -> dict[str, str]:
        """Download the pretrained weights, and return the hub revision of each repository."""
        return {}


class SmoothingSettings(MethodSettings):
    before_added = {"smoothing": ()}

    smoothing: tuple[PositiveInt, ...] = ()  # sides, in voxels, of the cells in which predictions are averaged


class NetworkPredictionSettings(SmoothingSettings):
    before_added = {"prediction_precision": "32-true"}

    prediction_precision: Precision = "32-true"


class LabelFractionSettings(MethodSettings):
    before_added = {"label_fraction": 1.0}

    label_fraction: float = Field(1.0, gt=0, le=1)  # of the training labels, for the method and those that it builds on


class TrainingSettings(LabelFractionSettings):
    in_no_key = frozenset({"loaders"})
    before_added = {
        "precision": "auto",
        "loaders": None,
        "rare_weight": 0.0,
        "weight_averaging": 0.0,
        "max_gradient_norm": None,
        "init_weights": None,
        "validate_every": 0,
    }

    steps: PositiveInt = 2000
    batch: PositiveInt = 4
    accumulate: PositiveInt = 1  # batches per step
    devices: PositiveInt = 1  # processes, one per GPU, each with batches of its own
    loaders: int | None = Field(None, ge=0, le=64)  # processes that make batches; null: by the device and its cores
    precision: Precision = "auto"
    optimizer: Literal["adamw", "muon", "sgd"] = "adamw"
    rate: PositiveFloat = 3e-3
    final_rate: NonNegativeFloat = 1e-6
    encoder_rate: NonNegativeFloat = 1.0  # the image encoder's rate, as a multiple of `rate`
    weight_decay: NonNegativeFloat = 0.01
    max_gradient_norm: PositiveFloat | None = None
    schedule: Literal["cosine", "polynomial", "step", "one-cycle"] = "cosine"
    warmup: float = Field(0.05, ge=0, lt=1)  # fraction of the steps
    # The fractions of the steps at which the schedule "step" divides the rate by 10.
    milestones: tuple[PositiveFloat, ...] = (0.5, 5 / 6)
    weight_averaging: float = Field(0.0, ge=0, le=1)  # the model is the mean of this last fraction of the steps
    norm_momentum: float = Field(0.1, gt=0, le=1)
    frozen_norms: bool = False  # the image encoder keeps the batch statistics that it starts with
    loss: str = "ce"  # one of BUILT_IN_LOSSES, or a user's own
    rare_weight: float = Field(0.0, ge=0, le=1)  # the cross-entropy weights a class by count ** -rare_weight
    ohem_threshold: float = Field(0.7, gt=0, le=1)
    ohem_keep: NonNegativeInt | None = None  # per sample; null: a sixteenth of the labelled items
    init_weights: str | None = None  # the directory of a run or a model
    validate_every: NonNegativeInt = 0  # steps between scores on a part held out of train; 0 holds nothing out

    @field_validator("loss")
    @classmethod
    def _require_known_loss(cls, name: str) -> str:
        if name not in BUILT_IN_LOSSES and name not in LOSSES.entries:
            raise ValueError(
                str(make_unknown_name_error("loss", name, [*BUILT_IN_LOSSES, *LOSSES.entries])).removesuffix(".")
            )
        return name

    @classmethod
    def complete_stored_values(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        """A stored model loads without the custom loss that it was trained with."""
        values = super().complete_stored_values(stored)
        if values["loss"] not in BUILT_IN_LOSSES:
            del values["loss"]
        return values

    def files(self) -> dict[str, list[Path]]:
        if self.init_weights is None:
            return {}
        directories = find_stored_models(Path(self.init_weights))
        return {"init_weights": [directory / name for directory in directories for name in (MODEL_RECORD, WEIGHTS)]}
