"""Image encoders and their initial weights.

A user's encoder is an `nn.Module` that is built with no arguments. Its `forward` takes normalized (n, 3, height, width)
images and returns one (n, channels, rows, columns) map or a list of them, each covering the whole image.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
from segmentation_models_pytorch.encoders import get_encoder
from timm.models.resnet import BasicBlock
from torch import Tensor, nn
from torch.nn import functional

from pixpoint.errors import InputError, make_unknown_name_error
from pixpoint.models.image.dino import DINO_SIZES, Dino, disable_antialiasing
from pixpoint.models.image.encoder_names import DEEP_STEM, PLAIN_TRANSFORMER_PREFIXES
from pixpoint.models.image.hub import download_hub_weights
from pixpoint.models.image.pixels import IMAGENET, ColourStatistics
from pixpoint.models.weights import load_matching_weights, read_weights

_DEEP_STEM_SOURCE = "resnet18.a1_in1k"
# What timm and segmentation-models-pytorch raise for an option that a model does not take.
_UNSUPPORTED_OPTION_ERRORS = (TypeError, ValueError, RuntimeError, AssertionError)


@dataclass(frozen=True)
class EncoderConfig:
    name: str
    widths: Sequence[int] | None = None  # of a narrowed ResNet
    frozen: bool = False
    dino_depth: int | None = None
    custom_type: type[nn.Module] | None = None  # a user's encoder class
    dino_antialias: bool = False

    @property
    def colours(self) -> ColourStatistics:
        if self.custom_type is not None:
            return ColourStatistics(
                getattr(self.custom_type, "mean", IMAGENET.mean), getattr(self.custom_type, "std", IMAGENET.deviation)
            )
        if self.name in (DEEP_STEM, *DINO_SIZES):
            return IMAGENET
        pretrained_config = _get_pretrained_config(self.name)
        return ColourStatistics(pretrained_config.mean, pretrained_config.std)


class DeepStemResNet18(nn.Module):
    """DeepViewAgg's encoder: three 3 x 3 convolutions in place of one 7 x 7, and an unpadded pool."""

    out_channels = (3, 128, 64, 128, 256, 512)

    def __init__(self) -> None:
        super().__init__()

        def build_stage(inputs: int, outputs: int, stride: int) -> nn.Module:
            shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))
            return nn.Sequential(BasicBlock(inputs, outputs, stride, shortcut), BasicBlock(outputs, outputs))

        self.conv1 = nn.Sequential(
            *build_conv_block(3, 64, 2), *build_conv_block(64, 64), nn.Conv2d(64, 128, 3, 1, 1, bias=False)
        )
        self.bn1 = nn.BatchNorm2d(128)
        self.layer1 = build_stage(128, 64, 1)
        self.layer2 = build_stage(64, 128, 2)
        self.layer3 = build_stage(128, 256, 2)
        self.layer4 = build_stage(256, 512, 2)

    def forward(self, images: Tensor) -> list[Tensor]:
        levels = [images, functional.max_pool2d(self.bn1(self.conv1(images)).relu_(), 3, 2)]
        for layer in (self.layer1, self.layer2, self.layer3, self.layer4):
            levels.append(layer(levels[-1]))
        return levels


class PlainTransformer(nn.Module):
    """A vision transformer without a pyramid, whose last four blocks serve as its levels."""

    def __init__(self, name: str, dino_antialias: bool) -> None:
        super().__init__()
        self.model = timm.create_model(
            name, features_only=True, out_indices=4, dynamic_img_size=True, dynamic_img_pad=True
        )
        if "patch14_dinov2" in name and not dino_antialias:  # those with registers are named "patch14_reg4_dinov2"
            disable_antialiasing(self.model.model)  # type: ignore[arg-type]
        self.out_channels = (3, 0, *self.model.feature_info.channels())  # type: ignore[union-attr, operator]

    def forward(self, images: Tensor) -> list[Tensor]:
        return [images, images[:, :0], *self.model(images)]


def build_conv_block(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)]


def make_encoder(
    name: str, widths: Sequence[int] | None = None, output_stride: int = 32, dino_antialias: bool = False
) -> nn.Module:
    """Return a randomly initialized encoder, which outputs the image and five levels of widths `out_channels`.

    If it supports dilation, its last stages are dilated to reach `output_stride`.
    """
    if name == DEEP_STEM:
        return DeepStemResNet18()
    name = _resolve_timm_name(name)
    options: dict[str, object] = {"strict_img_size": False} if name.startswith("swin") else {}
    if widths:
        options |= {"channels": tuple(widths), "stem_width": widths[0] // 2}
    try:
        if name.startswith(PLAIN_TRANSFORMER_PREFIXES):
            return PlainTransformer(name, dino_antialias)
        return get_encoder(f"tu-{name}", output_stride=output_stride, **options)
    except _UNSUPPORTED_OPTION_ERRORS as error:
        if output_stride != 32:
            return make_encoder(name, widths, dino_antialias=dino_antialias)
        raise InputError(f"The encoder '{name}' gives no pyramid of features with these settings: {error}.") from error


def get_hub_repository(name: str) -> str:
    if name in DINO_SIZES:
        return name
    repository = _get_pretrained_config(_DEEP_STEM_SOURCE if name == DEEP_STEM else name).hf_hub_id
    if not repository:
        raise InputError(f"timm has no pretrained weights for '{name}'. Set weights=PATH or weights=random.")
    return repository


def describe_weights(config: EncoderConfig, weights: str) -> str:
    if weights not in ("hub", "random"):
        return Path(weights).name
    if config.custom_type is not None:
        return f"those of {config.name}" if getattr(config.custom_type, "pretrained", False) else "none"
    if weights == "random":
        return "none"
    return get_hub_repository(config.name) + (" (stages only)" if config.name == DEEP_STEM else "")


def load_hub_weights(name: str) -> dict[str, Tensor]:
    """Load through timm, which converts older checkpoints to its current layers."""
    source = {"file": str(download_hub_weights(get_hub_repository(name), "weights")), "custom_load": False}
    name = _DEEP_STEM_SOURCE if name == DEEP_STEM else _resolve_timm_name(name)
    return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source).state_dict()


@torch.no_grad()
def load_encoder_weights(encoder: nn.Module, config: EncoderConfig, weights: str) -> None:
    """`weights` is "hub", "random" or a path. A checkpoint must contain every tensor of the encoder."""
    if isinstance(encoder, Dino):
        encoder.load_weights(weights, "weights")
        return
    if weights == "random" or (weights == "hub" and config.custom_type is not None):
        return
    state = load_hub_weights(config.name) if weights == "hub" else read_weights(Path(weights))
    if config.name == DEEP_STEM and weights == "hub":  # no hub has this stem
        shapes = {key: value.shape for key, value in encoder.state_dict().items() if key.startswith("layer")}
        stages = {key: value for key, value in state.items() if shapes.get(key) == value.shape}
        encoder.load_state_dict(stages, strict=False)
        return
    if config.custom_type is None and any("layer0.0.6." in key for key in state):  # DeepViewAgg's Cityscapes checkpoint
        if config.name != DEEP_STEM:
            raise InputError(f"{weights}: these weights have a deep stem (layer0). Set encoder={DEEP_STEM}.")
        state = {key.replace("layer0.0.", "conv1.").replace("layer0.1.", "bn1."): value for key, value in state.items()}
    while config.custom_type is None and hasattr(
        encoder, "model"
    ):  # the wrappers of segmentation-models-pytorch and timm
        encoder = encoder.get_submodule("model")
    load_matching_weights(encoder, state, describe_weights(config, weights) if weights == "hub" else weights)


def _resolve_timm_name(name: str) -> str:
    name = name.removeprefix("timm/")
    if not timm.is_model(name):
        raise make_unknown_name_error("encoder", name, [*timm.list_models(), DEEP_STEM, *DINO_SIZES])
    return name


def _get_pretrained_config(name: str) -> timm.models.PretrainedCfg:
    name = _resolve_timm_name(name)
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:  # the part after the dot names no weights of this model
        raise make_unknown_name_error("encoder", name, timm.list_pretrained()) from error
