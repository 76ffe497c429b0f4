"""The widths and depths of the 3D backbones."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    stem: int
    down: tuple[int, ...]
    blocks: tuple[int, ...]
    up: tuple[int, ...]
    # MinkowskiNet has a ReLU after each sum, narrows while going up, doubles its decoder blocks and does not refine.
    minkowski_style: bool = False
    attending: int = 0  # number of final stages with attention instead of convolution; over 0 in a point transformer
    embedded: bool = False  # each voxel's inputs are projected to the stem's width before its convolution


LAYOUTS = {
    "res16unet34": Layout(32, (32, 64, 128, 256), (2, 3, 4, 6), (128, 128, 96, 96)),
    "res18unet": Layout(32, (32, 64, 128, 256), (2, 2, 2, 2), (128, 128, 96, 96)),
    "minkunet34": Layout(32, (32, 64, 128, 256), (2, 3, 4, 6), (256, 256, 256, 256), True),
    "minkunet34c": Layout(32, (32, 64, 128, 256), (2, 3, 4, 6), (256, 128, 96, 96), True),
    "point-transformer": Layout(48, (48, 96, 192, 384), (2, 2, 6, 2), (192, 96, 64, 64), attending=2),
}
