"""The data classes that all layers share. docs/architecture.md fixes the coordinate conventions."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pixpoint.errors import InputError

NO_LABEL = 255
MAX_CLASSES = 254

Projection = Literal["pinhole", "equidistant", "mei", "fov", "spherical", "orthographic"]


@dataclass(frozen=True)
class ClassSet:
    """Named classes, and the raw ids of each in a dataset's files."""

    names: tuple[str, ...]
    raw_ids: tuple[tuple[int, ...], ...]
    ignored: tuple[int, ...] | None = None  # None: every id outside the table is ignored

    @classmethod
    def of(cls, table: Mapping[str, Any], ignored: tuple[int, ...] | None = None) -> "ClassSet":
        return cls(tuple(table), tuple(tuple(ids) for ids in table.values()), ignored)

    def __len__(self) -> int:
        return len(self.names)

    def table(self) -> dict[str, list[int]]:
        return {name: list(ids) for name, ids in zip(self.names, self.raw_ids, strict=True)}

    def to_index(self, raw: np.ndarray, source: Path | str) -> np.ndarray:
        """Return uint8 class indices for `raw` ids, with NO_LABEL for ignored ones."""
        known = dict.fromkeys(self.ignored or (), NO_LABEL)
        known |= {raw_id: index for index, ids in enumerate(self.raw_ids) for raw_id in ids}
        low, high = int(raw.min(initial=0)), int(raw.max(initial=0))
        if low >= 0 and high < 1 << 16:
            ids, inverse = np.arange(high + 1), raw
        else:
            ids, inverse = np.unique(raw, return_inverse=True)
        indices = np.array([known.get(int(raw_id), -1) for raw_id in ids], np.int16)[inverse]
        is_unknown = indices < 0
        if self.ignored is not None and is_unknown.any():
            examples = ", ".join(str(raw_id) for raw_id in np.unique(raw[is_unknown])[:10])
            raise InputError(
                f"{source}: label ids {examples} are not in the class table. "
                "In a dataset.yaml, add them to a class or list them under 'ignore'."
            )
        return np.where(is_unknown, NO_LABEL, indices).astype(np.uint8)

    def to_raw(self, indices: np.ndarray) -> np.ndarray:
        """Return the first raw id of each class index. NO_LABEL is kept."""
        first = np.full(NO_LABEL + 1, NO_LABEL, np.int64)
        first[: len(self)] = [ids[0] for ids in self.raw_ids]
        return first.astype(np.min_scalar_type(first.max()))[indices]


@dataclass(frozen=True)
class OfficialScorer:
    """A dataset's official scorer. By default, its mean is over the classes that are true or predicted somewhere."""

    weighted: bool = False  # by the confidence of each true label
    whole_points: bool = False  # It truncates its weighted sums over points to integers.
    every_class: bool = False  # Its mean includes absent classes, as 0.
    categories: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Camera:
    """Intrinsics. Pixel (0, 0) is the image's top-left corner; x is right, y down, z forward.

    Two projections have no distortion terms:
    - "spherical", an equirectangular panorama: column = cx + fx atan2(x, z), row = cy + fy atan2(y, hypot(x, z)).
    - "orthographic", an orthophoto: column = cx + fx x + skew y, row = cy + fy y, in pixels per unit of the cloud.

    The fields enter the fingerprints of stored runs, so a new one would make every run look changed.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    skew: float = 0.0
    radial: tuple[float, ...] = ()  # up to four coefficients of r², r⁴, ...
    rational: tuple[float, ...] = ()  # up to three of the denominator
    tangential: tuple[float, ...] = ()  # p1, p2 in OpenCV's order
    prism: tuple[float, ...] = ()
    projection: Projection = "pinhole"
    bend: float = 0.0  # xi of "mei", omega of "fov"

    @classmethod
    def panorama(cls, width: int, height: int) -> "Camera":
        """Return a full spherical camera, with z forward at the image centre."""
        return cls(width, height, width / math.tau, height / math.pi, width / 2, height / 2, projection="spherical")

    @property
    def wraps(self) -> bool:
        """Whether the left and right edges of the image meet. A scanner's panorama may cover under 360 degrees."""
        return self.projection == "spherical" and abs(self.fx * math.tau - self.width) < 1


@dataclass(frozen=True)
class Window:
    """The position of a view in a raster that is too large for one view. Its size is that of the view's camera."""

    column: int  # of its top-left corner
    row: int
    raster_width: int
    raster_height: int
    raster_name: str


@dataclass(frozen=True)
class MaskCoding:
    """How the pixels of a mask become raw ids."""

    colours: tuple[tuple[int, int], ...] = ()  # (0xRRGGBB, raw id); empty: the stored numbers are the ids
    upright: bool = False  # drawn on the upright image, whose EXIF orientation keeps its shape
    unknown_labels: tuple[tuple[int, str], ...] = ()  # (0xRRGGBB, name) of the label map's entries that are no class


@dataclass(frozen=True, eq=False)
class View:
    """One posed image. A world point p is at `rotation @ (p - centre)` in the camera."""

    name: str
    camera: Camera
    rotation: np.ndarray
    centre: np.ndarray
    image: Path | None = None
    mask: Path | None = None
    mask_weights: Path | None = None  # 16-bit confidence of each mask pixel
    frame: int | None = None  # the index of the capture time, where the cloud has `frames`
    in_pixel_split: bool = True  # False: the view is mapped to points, but not used for 2D training or pixel scores
    ellipsoidal: bool = False  # Its height is ellipsoidal, and the cloud's vertical datum is unknown.
    window: Window | None = None  # `image` and `mask` are whole rasters, and the view is this part of them
    embedded: int | None = None  # `image` is an E57 file, and the image is this entry of its images2D
    mask_coding: MaskCoding = MaskCoding()
    mask_transform: np.ndarray | None = None  # (2, 3), from a window's (column, row, 1) to a mask on another grid

    @property
    def image_name(self) -> str:
        """The name of the whole image. The windows of a raster share it."""
        return self.name if self.window is None else self.window.raster_name


@dataclass(eq=False)
class Cloud:
    xyz: np.ndarray  # (n, 3) float64, in the file's frame and order
    labels: np.ndarray | None = None  # class indices
    weights: np.ndarray | None = None  # confidence of each label
    intensity: np.ndarray | None = None
    rgb: np.ndarray | None = None  # (n, 3) uint8
    normals: np.ndarray | None = None
    frames: np.ndarray | None = None  # the index of the capture time of each point
    moving: np.ndarray | None = None  # comes from labels, so only training masks read it
    member: np.ndarray | None = None  # False: the point occludes, but belongs to another split or to a buffer
    core: np.ndarray | None = None  # False: methods read the point, but the scene neither labels nor counts it
    returns: np.ndarray | None = None  # (n, 2) uint8, return number and number of returns; None if all are 1 of 1

    def __len__(self) -> int:
        return len(self.xyz)


@dataclass(frozen=True, eq=False)
class Neighbour:
    """Another cloud of a scene's site. It occludes the scene's points, and the scene's masks exclude its pixels."""

    path: Path
    read: Callable[[], Cloud]  # without labels
    reading: str  # the reading options, for cache keys
    is_tile: bool  # both are tiles of one cloud, so methods read its nearby points too


@dataclass(frozen=True, eq=False)
class Scene:
    """A cloud, read on demand, and the views of it. A scene without a cloud serves 2D training and pixel scores."""

    name: str
    split: str
    views: tuple[View, ...]
    read_cloud: Callable[[], Cloud] | None
    files: tuple[Path, ...] = ()  # all files that read_cloud opens
    details: Mapping[str, Any] = field(default_factory=dict)  # all other inputs of read_cloud, without paths
    place: str = ""  # the site. Scenes of one site stay in one fold. Empty: it has no other scene.
    project_masks: bool = True  # whether a view without a mask gets one from the points
    neighbours: tuple[Neighbour, ...] = ()
    source: Neighbour | None = None  # a user's cloud, as a neighbour of the others
    hand_labelled: bool = False  # A user's labels may be sparse, clustered, and grow from run to run.


def mask_labels(labels: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    return np.where(is_kept, labels, np.uint8(NO_LABEL))


def find_nearest_rotation(matrix: np.ndarray, source: str, tolerance: float = 1e-2) -> np.ndarray:
    """Return the rotation nearest to a rounded `matrix`. `source` is the location that an error message names."""
    if not np.isfinite(matrix).all() or np.linalg.det(matrix) <= 0:
        raise InputError(f"{source}: the pose is not a rotation (it is a reflection, or is not finite).")
    left, scales, right = np.linalg.svd(matrix)
    if np.abs(scales - 1).max() > tolerance:
        raise InputError(f"{source}: the pose is not a rotation (it scales by {scales[-1]:.3g} to {scales[0]:.3g}).")
    return left @ right
