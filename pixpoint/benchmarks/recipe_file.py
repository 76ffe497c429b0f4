"""The schema of recipe files, and functions to find and read them."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from pixpoint.benchmarks import RECIPES, list_recipes
from pixpoint.benchmarks.comparisons import Comparison
from pixpoint.benchmarks.layers import BuiltInLayer, Layer, flatten_settings, split_words
from pixpoint.datasets.survey import RECIPE_KEYS
from pixpoint.errors import InputError, make_unknown_name_error
from pixpoint.formats.text import read_yaml
from pixpoint.settings import Settings


class ProtocolSettings(Settings):
    """What every method of a benchmark shares."""

    voxel: PositiveFloat | None = None  # points are mapped and predicted once per voxel; null: from the training data
    max_distance: PositiveFloat | None = None  # from camera to point; null: from the training data
    block: PositiveFloat | None = 10.0  # scores are kept per square of this side; null: from the training data
    splits: Annotated[tuple[str, ...], BeforeValidator(split_words), Field(min_length=1)] | None = (
        None  # null: all but train
    )
    cross_validate: Annotated[int, Field(ge=2, le=50)] | None = None  # folds by place, of train and val together


class FoldSettings(Settings):
    """The base models of post-hoc methods, and their folds."""

    base: str = "deeplabv3plus"
    point_base: str = "res16unet"
    folds: NonNegativeInt = 2  # 0: learn from the base model's own training data, as the papers did
    folds_used: PositiveInt | None = None


class RecipeFile(Settings):
    dataset: str
    methods: Annotated[list[str], BeforeValidator(split_words), Field(min_length=1)]
    seeds: Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], BeforeValidator(split_words), Field(min_length=1)] = [
        0
    ]
    settings: dict[str, Any] = {}
    sweep: list[dict[str, Annotated[list[Any], Field(min_length=1)]]] = []
    comparisons: dict[str, dict[str, Any]] = {}  # the fields of each Comparison, by its name
    tune: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}  # the best combination on held-out training data
    repeat: dict[str, dict[str, Any]] = {}  # one run per entry, in a subdirectory of that name
    workers: PositiveInt = 1  # the maximum number of parallel jobs on a CPU, unless --workers is given
    like: str | None = None  # a recipe whose entries this one starts from
    data: str | None = None
    name: str | None = None  # of the benchmark; null: the file's
    provenance: dict[str, Any] = {}  # of the run that wrote this recipe; it has no effect
    notes: list[str] = []
    published: list[str] = []  # names of tables in published.yaml


def locate_recipe(name: str, directory: Path) -> Path:
    path = directory / name
    if name in list_recipes() and not path.is_file():
        return RECIPES / f"{name}.yaml"
    if path.is_file() or path.suffix.lower() in (".yaml", ".yml"):
        return path
    if (path / "dataset.yaml").is_file():
        return path / "dataset.yaml"
    raise make_unknown_name_error("benchmark", name, list_recipes())


def read_entries(path: Path, visited: tuple[Path, ...] = ()) -> tuple[dict[str, Any], list[Layer]]:
    """Return the entries and settings layers of the recipe at `path`, including those inherited through `like`."""
    if path.resolve() in visited:
        raise InputError(f"{path}: 'like' leads back to this recipe.")
    document = read_yaml(path, "a recipe or a dataset description")
    if not {"dataset", "like"} & document.keys():  # a dataset.yaml
        document = {key: document[key] for key in RECIPE_KEYS if key in document} | {
            "like": "survey",
            "data": path.name,
        }
    document = {key: value for key, value in document.items() if value is not None}
    if "data" in document:
        document["data"] = str(path.parent / str(document["data"]))
    inherited: dict[str, Any] = {}
    layers: list[Layer] = []
    if "like" in document:
        parent = locate_recipe(str(document["like"]), path.parent)
        inherited, layers = read_entries(parent, (*visited, path.resolve()))
        if parent.parent == RECIPES:  # its comparisons are of its own rows; the default list adapts to any
            inherited.pop("comparisons", None)
    entries = {
        key: value for key, value in inherited.items() if key not in ("settings", "published", "name")
    } | document
    recipe_file = RecipeFile.parse(entries, str(path))
    for name, fields in recipe_file.comparisons.items():
        Comparison.parse(fields, f"{path}, comparison '{name}'")
    layer = flatten_settings(recipe_file.settings)
    return entries, [*layers, BuiltInLayer(path.stem, layer) if path.parent == RECIPES else layer]
