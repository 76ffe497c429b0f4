"""DINOv2 (Oquab et al., 2023): its weights, and the patch tokens of an image."""

import hashlib
import re
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timm.layers import resample_abs_pos_embed
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from pixpoint.models.image.hub import download_hub_weights
from pixpoint.models.image.pixels import IMAGENET, normalize_images
from pixpoint.models.precision import disable_autocast
from pixpoint.models.weights import load_matching_weights, read_weights

PATCH_SIZE = 14
# Channels and blocks.
DINO_SIZES = {
    "facebook/dinov2-small": (384, 12),
    "facebook/dinov2-base": (768, 12),
    "facebook/dinov2-large": (1024, 24),
}
HALF_DEVICES = ("cuda",)
_HEAD_WIDTH = 64
_TRAINED_SIDE = 518
_RENAMES = {
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.": "",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}


def get_channel_count(name: str) -> int:
    return DINO_SIZES[name][0]


def disable_antialiasing(model: VisionTransformer) -> None:
    """Resize position embeddings without timm's antialiasing, as the DINOv2 models without registers were trained.

    On an elongated image, the features otherwise differ by over 10%.
    """
    model._pos_embed = partial(_add_position_embeddings, model)  # type: ignore[method-assign, assignment]


def _add_position_embeddings(model: VisionTransformer, patches: Tensor) -> Tensor:
    """Convert (n, rows, columns, channels) patches to tokens, with the class token first."""
    assert model.pos_embed is not None and model.cls_token is not None
    embeddings = resample_abs_pos_embed(model.pos_embed, list(patches.shape[1:3]), antialias=False)
    return torch.cat([model.cls_token.expand(len(patches), -1, -1), patches.flatten(1, 2)], dim=1) + embeddings


class Dino(VisionTransformer):
    """Frozen, and with random weights until `load_weights`. `depth` keeps only the first blocks."""

    def __init__(self, name: str, depth: int | None = None, antialias: bool = False) -> None:
        channels, blocks = DINO_SIZES[name]
        super().__init__(
            img_size=_TRAINED_SIDE,
            patch_size=PATCH_SIZE,
            num_classes=0,
            embed_dim=channels,
            depth=depth or blocks,
            num_heads=channels // _HEAD_WIDTH,
            init_values=1e-5,
            dynamic_img_size=True,
            dynamic_img_pad=True,
        )
        self.name = name
        self.antialias = antialias
        if not antialias:
            disable_antialiasing(self)
        self.requires_grad_(False)

    def load_weights(self, weights: str, setting: str = "dino_weights") -> None:
        """`weights` is "hub", "random" or the path of a checkpoint."""
        if weights == "random":
            return
        path = download_hub_weights(self.name, setting) if weights == "hub" else Path(weights)
        load_matching_weights(
            self, convert_to_timm_names(read_weights(path)), self.name if weights == "hub" else weights
        )

    @cached_property
    def digest(self) -> str:
        """Of the weights and `antialias`. Valid only once the weights are loaded, and only if they stay frozen."""
        digest = hashlib.sha256(bytes([self.antialias]))
        for value in self.state_dict().values():
            digest.update(value.cpu().contiguous().numpy())
        return digest.hexdigest()

    def compute_patch_tokens(self, images: Tensor) -> Tensor:
        """Return (n, rows, columns, channels) from normalized (n, 3, height, width) images, padded to whole patches."""
        tokens = self.forward_features(images)[:, self.num_prefix_tokens :]
        return tokens.unflatten(1, (-(-images.shape[2] // PATCH_SIZE), -1))

    def encode(self, image: np.ndarray, side: int) -> np.ndarray:
        """Return (rows, columns, channels) float16 tokens of `image`, scaled up or down to the longer side `side`."""
        return self.encode_pixels(resize_to_patches(image, side))

    @torch.no_grad()
    def encode_pixels(self, pixels: Tensor) -> np.ndarray:
        """Encode the result of `resize_to_patches`.

        Runs of any precision share the cached result. So a CPU computes in float32, and a GPU in float16, which rounds
        about as much as storage does.
        """
        device = next(self.parameters()).device
        images = normalize_images(pixels[None].to(device), *torch.tensor(IMAGENET, device=device))
        with disable_autocast(images), torch.autocast(device.type, torch.float16, enabled=device.type in HALF_DEVICES):
            features = self.compute_patch_tokens(images)
        return features[0].half().cpu().numpy()


def resize_to_patches(image: np.ndarray, side: int) -> Tensor:
    """Return (height, width, 3) bytes of whole patches, whose longer side is about `side`."""
    size = image.shape[1::-1]
    width, height = (PATCH_SIZE * max(1, round(length * side / max(size) / PATCH_SIZE)) for length in size)
    return torch.from_numpy(np.array(Image.fromarray(image).resize((width, height), Image.Resampling.BICUBIC)))


def convert_to_timm_names(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename the keys of Hugging Face's transformers. Other keys are unchanged."""
    pattern = "|".join(map(re.escape, _RENAMES))
    renamed = {}
    for name, value in state.items():
        if ".attention.query." in name:
            value = torch.cat([state[name.replace("query", part)] for part in ("query", "key", "value")])
            name = name.replace("attention.attention.query", "attn.qkv")
        renamed[re.sub(pattern, lambda match: _RENAMES[match[0]], name)] = value
    return renamed
