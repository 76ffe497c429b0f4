"""Settings of the methods that have an image encoder."""

from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from pixpoint.methods.settings.components import ENCODERS
from pixpoint.methods.settings.training import NetworkPredictionSettings, SmoothingSettings, TrainingSettings
from pixpoint.models.image.encoder_names import DEEP_STEM, PLAIN_TRANSFORMER_PREFIXES

Decoder = Literal["deeplabv3", "deeplabv3plus", "upernet", "segformer", "unet"]
DinoName = Literal["facebook/dinov2-small", "facebook/dinov2-base", "facebook/dinov2-large"]

Size = tuple[PositiveInt, PositiveInt]  # width, height

DEFAULT_ENCODER = "resnet18.a1_in1k"
DINO_NAMES = get_args(DinoName)


class DinoSizeSettings(TrainingSettings):
    before_added = {"dino_antialias": True}

    dino_antialias: bool = False  # when resizing position embeddings; DINOv2's reference code does not
    dino_depth: PositiveInt | None = None  # keep only the first blocks
    dino_side: int = Field(1232, ge=14)  # a frozen DINOv2 reads images scaled, up or down, to this longer side


class FrozenDinoSettings(DinoSizeSettings):
    """For methods that are built around a frozen DINOv2."""

    dino: DinoName = "facebook/dinov2-small"
    dino_weights: str = "hub"  # or "random", or the path of a checkpoint

    @property
    def dino_source(self) -> str:
        """The name of its pretraining in the report."""
        return {"hub": self.dino, "random": "none"}.get(self.dino_weights, Path(self.dino_weights).name)

    def files(self) -> dict[str, list[Path]]:
        return super().files() | _list_checkpoint_files("dino_weights", self.dino_weights)

    def fetch(self) -> dict[str, str]:
        from pixpoint.models.image.hub import get_hub_revision

        return {self.dino: get_hub_revision(self.dino, "dino_weights")} if self.dino_weights == "hub" else {}


class EncoderSettings(DinoSizeSettings):
    """For methods that take any encoder."""

    before_added = {"frozen_encoder": False}

    encoder: str = DEFAULT_ENCODER  # a timm name, a DINOv2, or your own
    weights: str = "hub"  # or "random", or the path of a checkpoint
    frozen_encoder: bool | None = None  # null: only a DINOv2 is frozen
    encoder_widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] | None = None  # narrows a ResNet
    image_side: PositiveInt | None = None  # larger images are scaled down to this longer side
    crop: Size = (512, 512)
    colour_jitter: float = Field(0.2, ge=0, lt=1)
    window: int = Field(1536, ge=32)  # larger images are predicted in overlapping windows

    @staticmethod
    def accepts_widths(encoder: str) -> bool:
        """False for an encoder that would ignore `encoder_widths`. timm rejects them for the other non-ResNets."""
        is_transformer = encoder.removeprefix("timm/").startswith(PLAIN_TRANSFORMER_PREFIXES)
        return not is_transformer and encoder not in (DEEP_STEM, *DINO_NAMES, *ENCODERS.entries)

    @model_validator(mode="before")
    @classmethod
    def _resolve_encoder_options(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Replace `encoder_widths` and `weights` by the values that take effect with `encoder`."""
        values = dict(given)
        encoder = str(values.get("encoder"))
        if not cls.accepts_widths(encoder):
            values["encoder_widths"] = None
        has_no_weights = encoder in ENCODERS.entries and not getattr(ENCODERS.load(encoder), "pretrained", False)
        if has_no_weights and values.get("weights", "hub") == "hub":
            values["weights"] = "random"
        return values

    @model_validator(mode="after")
    def _reject_narrowed_hub_weights(self) -> Self:
        if self.encoder_widths and self.weights == "hub":
            raise ValueError(
                f"weights=hub is incompatible with encoder_widths={list(self.encoder_widths)}; "
                "set encoder_widths=null or weights=random"
            )
        return self

    @property
    def frozen(self) -> bool:
        if self.frozen_encoder is None:
            return self.encoder in DINO_NAMES and self.weights != "random"
        return self.frozen_encoder

    def files(self) -> dict[str, list[Path]]:
        return super().files() | _list_checkpoint_files("weights", self.weights)

    def fetch(self) -> dict[str, str]:
        if self.weights != "hub" or self.encoder in ENCODERS.entries:
            return {}
        from pixpoint.models.image.encoders import get_hub_repository
        from pixpoint.models.image.hub import get_hub_revision

        repository = get_hub_repository(self.encoder)
        return {repository: get_hub_revision(repository, "weights")}


class DecoderSettings(EncoderSettings):
    decoder_width: PositiveInt = 256
    output_stride: PositiveInt | None = None  # of DeepLab: 8 or 16
    atrous_rates: tuple[PositiveInt, PositiveInt, PositiveInt] = (12, 24, 36)


class ImageSettings(DecoderSettings, NetworkPredictionSettings):
    prediction_only = frozenset({"window", "mirror", "smoothing", "prediction_precision"})
    zoom: tuple[PositiveFloat, PositiveFloat] = (0.5, 2.0)
    balance: float = Field(0, ge=0, le=1)  # 1: classes are equally frequent at crop centres and in the loss
    mirror: bool = False  # test-time augmentation with the mirrored image


class SwinSettings(ImageSettings):
    encoder: str = "swin_tiny_patch4_window7_224.ms_in1k"


class SegFormerSettings(ImageSettings):
    encoder: str = "pvt_v2_b2.in1k"


class OwnSegmenterSettings(SmoothingSettings):
    prediction_only = frozenset({"probabilities", "smoothing"})
    before_added = {"channel_classes": ()}

    probabilities: str  # a directory with a subdirectory per scene, or with the files themselves
    channel_classes: tuple[str | None, ...] = ()  # the dataset's class of each channel; null drops the channel

    def files(self) -> dict[str, list[Path]]:
        return {"probabilities": sorted(Path(self.probabilities).rglob("*.npy"))}


def _list_checkpoint_files(setting: str, weights: str) -> dict[str, list[Path]]:
    return {} if weights in ("hub", "random") else {setting: [Path(weights)]}
