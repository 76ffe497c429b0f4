"""A colour per class: the dataset's own, or else the conventional one for its name."""

import re
from collections.abc import Sequence
from itertools import product

import numpy as np

UNLABELLED = (226, 228, 232)

# From SemanticKITTI's and nuScenes' development kits, Cityscapes' table (which KITTI-360 shares) and WildScenes' code.
_DATASET_COLOURS = {
    "semantickitti": {
        "car": "6496f5", "bicycle": "64e6f5", "motorcycle": "1e3c96", "truck": "501eb4", "other vehicle": "0000ff",
        "person": "ff1e1e", "bicyclist": "ff28c8", "motorcyclist": "961e5a", "road": "ff00ff", "parking": "ff96ff",
        "sidewalk": "4b004b", "other ground": "af004b", "building": "ffc800", "fence": "ff7832",
        "vegetation": "00af00", "trunk": "873c00", "terrain": "96f050", "pole": "fff096", "traffic sign": "ff0000",
    },
    "kitti360": {
        "road": "804080", "sidewalk": "f423e8", "building": "464646", "wall": "66669c", "fence": "be9999",
        "pole": "999999", "traffic light": "faaa1e", "traffic sign": "dcdc00", "vegetation": "6b8e23",
        "terrain": "98fb98", "sky": "4682b4", "person": "dc143c", "rider": "ff0000", "car": "00008e",
        "truck": "000046", "motorcycle": "0000e6", "bicycle": "770b20",
    },
    "nuscenes": {
        "barrier": "708090", "bicycle": "dc143c", "bus": "ff4500", "car": "ff9e00", "construction vehicle": "e99646",
        "motorcycle": "ff3d63", "pedestrian": "0000e6", "traffic cone": "2f4f4f", "trailer": "ff8c00",
        "truck": "ff6347", "driveable surface": "00cfbf", "other flat": "af004b", "sidewalk": "4b004b",
        "terrain": "70b43c", "manmade": "deb887", "vegetation": "00af00",
    },
    "wildscenes": {
        "bush": "e6194b", "dirt": "3cb44b", "fence": "008080", "grass": "808080", "gravel": "911eb4", "log": "808000",
        "mud": "ffe119", "object": "fabebe", "other terrain": "46f0f0", "rock": "aaffc3", "sky": "000080",
        "structure": "aa6e28", "tree foliage": "d2f53c", "tree trunk": "f032e6", "water": "0082c8",
    },
}  # fmt: skip

# As on maps and in surveyors' viewers: grey roads, green plants, red buildings, blue water.
_CONVENTIONAL_COLOURS = {
    "6b7079": "road, street, asphalt, carriageway, impervious soil, driveable surface",
    "fff3a3": "marking, lane",
    "d9b8a3": "sidewalk, pavement, paving, footpath, path, floor, parking",
    "b08d57": "ground, terrain, soil, dirt, earth, sand, mud",
    "8d8272": "rock, gravel, ballast, stone",
    "a9d86e": "grass, lawn, meadow, field, crop, herbaceous vegetation",
    "5bb75b": "hedge, bush, shrub, low vegetation, medium vegetation",
    "1f7a3d": "tree, vegetation, high vegetation, forest, foliage, canopy",
    "7a4a21": "trunk, log, stem",
    "d1603d": "building, house, facade, structure",
    "9c2f2f": "roof",
    "e8b04b": "wall",
    "b48ad6": "fence, barrier, railing, guardrail",
    "2f7fe0": "water, river, lake, sea",
    "a5d8f3": "sky, window",
    "3f51d1": "car, vehicle",
    "1fa9c4": "truck, bus, van, trailer",
    "7be0d3": "bicycle, bike, motorcycle, wheeler",
    "f0287a": "person, people, pedestrian, rider, cyclist",
    "ffe119": "pole, pylon, mast, tower, lamp, post, column",
    "ff8a00": "sign, traffic light, signal",
    "d63cc8": "wire, cable, conductor, powerline, power line, catenary",
    "5a3e78": "rail, railway, track, bridge",
}
_COLOUR_BY_WORD = {word: colour for colour, words in _CONVENTIONAL_COLOURS.items() for word in words.split(", ")}
# For other names, as long as one of these is _MIN_RGB_DISTANCE from every colour in use.
_FALLBACK_COLOURS = (
    "1fa9c4", "7b4fc9", "f78fb3", "3f51d1", "ff8a00", "7be0d3", "882255",
    "bbcc33", "117733", "ee3300", "ddcc77", "663300", "88ccee", "aa4499",
)  # fmt: skip
_MIN_RGB_DISTANCE = 70


def build_palette(classes: Sequence[str], dataset: str = "") -> np.ndarray:
    """Return (256, 3) uint8 colours by class index. All classes have distinct colours."""
    official = next((colours for name, colours in _DATASET_COLOURS.items() if dataset.startswith(name)), {})
    names = [" ".join(re.findall(r"[a-z]+", name.lower())) for name in classes]
    assigned: dict[int, tuple[int, ...]] = {}
    for preferences in ([official.get(name) for name in names], [_find_conventional_colour(name) for name in names]):
        for index, preferred in enumerate(preferences):
            if preferred and index not in assigned and _parse_hex(preferred) not in assigned.values():
                assigned[index] = _parse_hex(preferred)
    for index in range(len(classes)):
        if index not in assigned:
            assigned[index] = _pick_distinct_colour([UNLABELLED, *assigned.values()])
    return np.array([assigned.get(index, UNLABELLED) for index in range(256)], np.uint8)


def build_bright_palette(classes: int) -> np.ndarray:
    """Return colours for points drawn on an image, where the conventional ones would have no contrast."""
    return build_palette([""] * classes)


def _find_conventional_colour(name: str) -> str | None:
    """Match the whole name, then its words from last to first: a road marking is a marking."""
    for word in [name, *reversed(name.split())]:
        for form in (word, word.removesuffix("s"), word.removesuffix("es")):
            if form in _COLOUR_BY_WORD:
                return _COLOUR_BY_WORD[form]
    return None


def _pick_distinct_colour(used: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    candidates = np.array([*map(_parse_hex, _FALLBACK_COLOURS), *product(range(40, 240, 30), repeat=3)])
    distances = np.linalg.norm(candidates[:, None] - np.array(used), axis=2).min(axis=1)
    fallbacks = np.flatnonzero(distances[: len(_FALLBACK_COLOURS)] > _MIN_RGB_DISTANCE)
    return tuple(candidates[fallbacks[0] if len(fallbacks) else distances.argmax()].tolist())


def _parse_hex(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour))


def to_hex(colour: Sequence[int] | np.ndarray) -> str:
    return "#" + bytes(int(channel) for channel in colour).hex()


def build_legend(classes: Sequence[str], colours: np.ndarray, labels: np.ndarray) -> list[tuple[str, str]]:
    """Return the name and colour of each class that occurs in `labels`."""
    used = set(np.unique(labels).tolist())
    return [(name, to_hex(colours[index])) for index, name in enumerate(classes) if index in used]
