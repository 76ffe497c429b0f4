"""Attaches a directory of masks to views, and detects their georeference, label map and orientation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from pixpoint.console import log_message
from pixpoint.errors import InputError, make_unknown_name_error, wrap_read_errors
from pixpoint.formats.file_matching import attach_files, format_name_list
from pixpoint.formats.images import has_same_aspect_ratio, read_image, read_mask, read_mask_pixels, resize_mask
from pixpoint.formats.pixel_values import LABEL_MAP_REMEDY, Pixels, get_stored_ids, is_coloured, pack_colours
from pixpoint.formats.raster_georeference import RasterGeoreference, read_georeference
from pixpoint.formats.rasters import TO_UPRIGHT, read_image_header, read_overview
from pixpoint.formats.text import normalise_name, read_lines
from pixpoint.paging import subsample_evenly
from pixpoint.scene import NO_LABEL, ClassSet, MaskCoding, View

_UNIT_CORNERS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
_COMPARED_VIEW_COUNT = 8
_COMPARED_IMAGE_SIDE = 512
_MIN_CONTRAST_RATIO = 2.0  # between the two orientations of a mask
_LABEL_MAP_NAMES = ("labelmap.txt", "label_map.txt", "label_colors.txt", "class_dict.csv")
_UNLABELLED_NAMES = {"background", "_background_", "void", "unlabelled", "unlabeled", "ignore", "none"}
_DELIMITER = r"""[\s:;,="'()\[\]]"""
_COLOUR = rf"(?:(?P<r>\d+){_DELIMITER}+(?P<g>\d+){_DELIMITER}+(?P<b>\d+)|#(?P<hex>[0-9a-fA-F]{{6}}))"
_LINE_PATTERNS = (
    re.compile(rf"(?P<name>[^:]+):{_COLOUR}:.*"),  # CVAT appends parts and actions.
    re.compile(rf"{_DELIMITER}*(?P<name>.*?[^\s:;,=\"'(\[]){_DELIMITER}+{_COLOUR}{_DELIMITER}*"),
    re.compile(rf"{_DELIMITER}*{_COLOUR}{_DELIMITER}+(?P<name>.+?)[\s;,\"']*"),
)
_MAX_LINE_LENGTH = 300


@dataclass(frozen=True)
class MaskOptions:
    label_map: Path | None = None  # The default is a labelmap.txt beside the masks, if they have its colours.
    drawn_on: str | None = None  # stored or upright, for images with an EXIF orientation


def attach_masks(
    views: Sequence[View], directory: Path, options: MaskOptions | None = None, classes: ClassSet | None = None
) -> list[View]:
    """Return `views`, which must have their images already, with `mask`, `mask_transform` and `mask_coding`."""
    options = options or MaskOptions()
    views = _register_masks(attach_files(views, directory, "mask"))
    views_by_mask = {view.mask: view for view in views if view.mask and view.mask.is_file()}
    if not views_by_mask:
        return views
    coding = _detect_coding(views_by_mask, directory, options.label_map, classes)
    views = [replace(view, mask_coding=coding) if view.mask else view for view in views]
    ambiguous = [view for view in views if _has_ambiguous_orientation(view)]
    if not _are_drawn_upright(ambiguous, directory, options.drawn_on):
        return views
    return [_mark_upright(view) if view in ambiguous else view for view in views]


def _register_masks(views: list[View]) -> list[View]:
    """Set `mask_transform` where the mask of an orthophoto has its own georeference."""
    registered: list[View] = []
    for (image_path, mask_path), group in groupby(views, lambda view: (view.image, view.mask)):
        windows = list(group)
        if windows[0].window and image_path and mask_path and (mask := read_georeference(mask_path)):
            image = read_georeference(image_path)
            assert image is not None
            windows = _register_windows(windows, image, mask)
        registered += windows
    return registered


def _register_windows(views: list[View], image: RasterGeoreference, mask: RasterGeoreference) -> list[View]:
    if mask.path.with_suffix("") == image.path.with_suffix("") and np.array_equal(mask.to_map, image.to_map):
        return views  # NAME.wld is the orthophoto's world file.
    with wrap_read_errors(mask.path, "a georeferenced mask"):
        from_map = np.linalg.inv(np.vstack([mask.to_map, [0, 0, 1]]))[:2]

    def transform_to_mask(image_pixels: np.ndarray) -> np.ndarray:
        return image.transform_pixels(image_pixels, mask.crs) @ from_map[:, :2].T + from_map[:, 2]

    image_size, mask_size = (image.width, image.height), (mask.width, mask.height)
    corners = transform_to_mask(_UNIT_CORNERS * image_size)
    if np.allclose(corners, _UNIT_CORNERS * mask_size, 0, 1e-3) and has_same_aspect_ratio(mask_size, image_size):
        return views
    if not (np.isfinite(corners).all() and (corners.max(axis=0) > 0).all() and (corners.min(axis=0) < mask_size).all()):
        raise InputError(
            f"{mask.path}: its georeference puts it outside the extent of {image.path}. Check its CRS, or remove its "
            "georeference if it covers the whole orthophoto."
        )
    offsets = np.array([(view.window.column, view.window.row) for view in views if view.window])
    window_corners = np.array([_UNIT_CORNERS * (view.camera.width, view.camera.height) for view in views])
    mask_corners = transform_to_mask(window_corners + offsets[:, None])
    return [  # Within a window, reprojection is nearly affine.
        replace(view, mask_transform=np.linalg.lstsq(np.column_stack([source, np.ones(4)]), target)[0].T)
        for view, source, target in zip(views, window_corners, mask_corners, strict=True)
    ]


def _detect_coding(
    views_by_mask: dict[Path, View], directory: Path, label_map: Path | None, classes: ClassSet | None
) -> MaskCoding:
    if label_map is not None:
        return _read_mask_coding(label_map, classes)
    label_map, white = _find_label_map(directory), None
    for path, view in views_by_mask.items():  # Unless they are black and white, the first mask decides.
        pixels = read_mask_pixels(path) if view.window is None else read_overview(read_image_header(path))
        if label_map and _uses_label_map(pixels, label_map, classes):
            return _read_mask_coding(label_map, classes)
        ids = get_stored_ids(pixels, path)
        if maximum := ids.max():
            if maximum not in (255, 65535) or ((ids != 0) & (ids != maximum)).any():
                return MaskCoding()
            white = int(pack_colours(pixels)[ids == maximum].max())
    # 255 means no label, but then masks of only 0 and 255 would hold a single class.
    if white is None or (classes is not None and len(classes) > 2 and any(0 in ids for ids in classes.raw_ids)):
        return MaskCoding()
    if classes is not None or not white:
        raise InputError(
            f"{directory}: the masks hold only black and white, and 255 means 'no label'. {LABEL_MAP_REMEDY}"
        )
    log_message(f"{directory}: the masks hold only black and white, so white (255) is a class. It gets the id 1.")
    return MaskCoding(((0, 0), (white, 1)))


def _uses_label_map(pixels: Pixels, label_map: Path, classes: ClassSet | None) -> bool:
    """Palette indices follow the order of the label map, which may differ from that of `classes`."""
    if is_coloured(pixels):
        return True
    if pixels.values.ndim == 2 and (pixels.palette is None or classes is None):
        return False
    colours = set(np.unique(pack_colours(pixels)).tolist()) - {0}
    try:
        return bool(colours) and colours <= {colour for _, colour in _read_label_map(label_map)}
    except InputError:  # Other programs use the same file names for lists without colours.
        return False


def _has_ambiguous_orientation(view: View) -> bool:
    """Whether the image has an EXIF orientation that keeps its shape, and that its mask does not share."""
    if view.mask is None or view.image is None or view.window or view.embedded is not None:
        return False
    try:
        image = read_image_header(view.image)
    except InputError:  # It is reported later, with all other damaged files.
        return False
    keeps_shape = not image.swaps_axes or has_same_aspect_ratio(image.size, image.size[::-1])
    return (
        image.orientation in TO_UPRIGHT
        and keeps_shape
        and read_image_header(view.mask).orientation != image.orientation
    )


def _mark_upright(view: View) -> View:
    return replace(view, mask_coding=replace(view.mask_coding, upright=True))


def _are_drawn_upright(views: list[View], directory: Path, drawn_on: str | None) -> bool:
    if drawn_on is not None:
        if normalise_name(drawn_on) not in ("stored", "upright"):
            raise InputError(
                f"{directory}: {make_unknown_name_error('masks_drawn_on', drawn_on, ('stored', 'upright'))}"
            )
        return normalise_name(drawn_on) == "upright"
    if not views:
        return False
    indices = subsample_evenly(np.arange(len(views)), _COMPARED_VIEW_COUNT)
    stored, upright = np.sum([_compute_boundary_contrasts(views[index]) for index in indices], axis=0)
    if max(stored, upright) > _MIN_CONTRAST_RATIO * min(stored, upright):
        name = "upright" if upright > stored else "stored"
        log_message(f"{directory}: {len(views)} images have an EXIF orientation. Their masks fit the {name} images.")
        return name == "upright"
    raise InputError(
        f"{directory}: the images {format_name_list([view.name for view in views])} have an EXIF orientation, such as "
        "180 degrees, that the shape of their masks does not show. Give --masks-drawn-on, or 'masks_drawn_on' in "
        "dataset.yaml: upright (as a viewer shows the images) or stored."
    )


def _compute_boundary_contrasts(view: View) -> list[float]:
    """Sum the image's colour differences across the class boundaries of the mask, read as stored and as upright."""
    image = read_image(view, _COMPARED_IMAGE_SIDE).astype(np.float32)
    contrasts = []
    for candidate in (view, _mark_upright(view)):
        mask = resize_mask(read_mask(candidate), (image.shape[1], image.shape[0]))
        horizontal = np.abs(image[:, 2:] - image[:, :-2])[mask[:, 2:] != mask[:, :-2]]
        vertical = np.abs(image[2:] - image[:-2])[mask[2:] != mask[:-2]]
        contrasts.append(float(horizontal.sum() + vertical.sum()))
    return contrasts


def _find_label_map(mask_directory: Path) -> Path | None:
    """Search `mask_directory`, and then its parent."""
    paths = (path for parent in (mask_directory, mask_directory.resolve().parent) for path in sorted(parent.iterdir()))
    return next((path for path in paths if normalise_name(path.name) in _LABEL_MAP_NAMES), None)


def _read_label_map(path: Path) -> list[tuple[str, int]]:
    """Return each name with its 0xRRGGBB colour."""
    entries: list[tuple[str, int]] = []
    for number, line in enumerate(map(str.strip, read_lines(path, "a label map")), 1):
        match = next(filter(None, (pattern.fullmatch(line[:_MAX_LINE_LENGTH]) for pattern in _LINE_PATTERNS)), None)
        is_comment = line.startswith("#") and not (match and match.start("hex") == 1)
        is_header = not entries and not match
        if is_comment or is_header or not re.search(r"\w", line):
            continue
        bands = [] if not match or match["hex"] else [int(match[band]) for band in "rgb"]
        if not match or max(bands, default=0) > 255:
            raise InputError(f"{path}, line {number}: expected a name and a colour, such as 'road: 128,64,128'.")
        entries.append((match["name"].strip(), int(match["hex"], 16) if match["hex"] else int.from_bytes(bands)))
    if not entries:
        raise InputError(f"{path}: no colours found. Expected lines such as 'road: 128,64,128'.")
    return entries


def _read_mask_coding(path: Path, classes: ClassSet | None) -> MaskCoding:
    """A name in the label map is a class, or else an id. Without `classes`, names are numbered from 0."""
    entries = _read_label_map(path)
    if classes is not None:
        ids_by_key = {_normalise_label(name): ids[0] for name, ids in classes.table().items()}
    else:
        keys = [key for key in dict.fromkeys(_normalise_label(name) for name, _ in entries) if key != "ignore"]
        ids_by_key = {key: index for index, key in enumerate(keys) if not key.isdecimal()}
        has_numbers = len(ids_by_key) < len(keys)
        if ids_by_key and (has_numbers and ids_by_key.keys() - _UNLABELLED_NAMES or len(keys) > NO_LABEL):
            raise InputError(f"{path}: give every colour an id, or every colour a name, with 255 names at most.")
        if has_numbers:
            ids_by_key = {}
        elif ids_by_key:
            log_message(f"{path}: the ids are {', '.join(f'{index} for {key}' for key, index in ids_by_key.items())}.")
    ids_by_colour: dict[int, int | None] = {}
    for name, colour in entries:
        key = _normalise_label(name)
        default = int(key) if key.isdecimal() and int(key) <= 65535 else NO_LABEL if key in _UNLABELLED_NAMES else None
        if ids_by_colour.setdefault(colour, raw_id := ids_by_key.get(key, default)) != raw_id:
            raise InputError(f"{path}: '{name}' has the same colour as another class.")
    # CVAT lists every label of a task, so a name that is no class is an error only if a mask has its colour.
    return MaskCoding(
        tuple((colour, raw_id) for colour, raw_id in ids_by_colour.items() if raw_id is not None),
        unknown_labels=tuple((colour, name) for name, colour in entries if ids_by_colour[colour] is None),
    )


def _normalise_label(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", normalise_name(name))
