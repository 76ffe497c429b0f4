"""The keys of a dataset.yaml."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt

from pixpoint.formats.text import normalise_name
from pixpoint.scene import MAX_CLASSES
from pixpoint.settings import Settings

RECIPE_KEYS = ("methods", "seeds", "settings", "comparisons", "sweep", "tune")  # a dataset.yaml may hold these too
_SPLITS = {"training": "train", "validation": "val", "valid": "val"}


def _split_list(value: object) -> object:
    return value.replace(",", " ").replace(";", " ").split() if isinstance(value, str) else value


def _convert_to_class_table(classes: object) -> object:
    if not isinstance(classes, list):
        return classes
    if not all(isinstance(name, str) for name in classes) or len(set(classes)) < len(classes):
        raise ValueError("expected distinct class names, or 'name: [ids]' entries")
    return {name: [index] for index, name in enumerate(classes)}


Split = Annotated[
    Literal["train", "val", "test", "auto"],
    BeforeValidator(lambda word: _SPLITS.get(normalise_name(str(word)), normalise_name(str(word)))),
]
Decimal = Annotated[float, BeforeValidator(lambda value: str(value).replace(",", "."))]
RawIds = Annotated[tuple[NonNegativeInt, ...], BeforeValidator(_split_list), Field(min_length=1)]
CommaJoined = Annotated[
    str, BeforeValidator(lambda value: ",".join(map(str, value)) if isinstance(value, list) else value)
]
Paths = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Defaults(Settings):
    """The keys that may be set for one scene, or at the top level for all scenes."""

    split: Split | None = None
    crs: str | None = None
    height_offset: Decimal | None = None
    units: CommaJoined | None = None
    up: CommaJoined | None = None
    columns: CommaJoined | None = None
    label_map: str | None = None
    masks_drawn_on: str | None = None
    angle_unit: str | None = None
    zero_pitch: str | None = None
    pose_columns: CommaJoined | None = None


class SceneEntry(Defaults):
    cloud: str
    name: str | None = None
    place: str = ""
    cameras: str | None = None
    images: str | None = None
    masks: str | None = None
    labels: dict[str, Paths] | Paths = ()
    calibration: str | None = None
    label_field: str | None = None

    def apply_defaults(self, description: "Description") -> Self:
        unset = [name for name in (*Defaults.model_fields, "label_field") if getattr(self, name) is None]
        return self.model_copy(update={name: getattr(description, name) for name in unset})


class Description(Defaults):
    classes: Annotated[
        dict[str, RawIds], BeforeValidator(_convert_to_class_table), Field(min_length=2, max_length=MAX_CLASSES)
    ]
    scenes: list[object] = Field(min_length=1)
    name: str | None = None
    label_field: str = "classification"
    ignore: Annotated[tuple[int, ...], BeforeValidator(_split_list)] = ()
    buffer: Annotated[Decimal, Field(ge=0)] | None = None
