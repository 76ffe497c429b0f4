"""Common classes for scoring a model on a dataset whose classes differ from those that it was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, Field

from pixpoint.errors import InputError, make_unknown_name_error
from pixpoint.formats.text import read_yaml
from pixpoint.scene import NO_LABEL
from pixpoint.settings import Settings

_Names = Annotated[list[str], BeforeValidator(lambda v: v if isinstance(v, list) else [v]), Field(min_length=1)]


class _CommonClass(Settings):
    model: _Names
    data: _Names


@dataclass(frozen=True)
class ClassMapping:
    """Each lookup table gives the common class index of a class index, or NO_LABEL."""

    names: list[str]
    model_lookup: np.ndarray
    data_lookup: np.ndarray

    @classmethod
    def read(cls, path: Path, model_names: Sequence[str], data_names: Sequence[str]) -> Self:
        """Read entries such as `vehicle: {model: [car, truck], data: Car}`."""
        document = read_yaml(path, "a class mapping")
        entries = {str(name): _CommonClass.parse(entry, f"{path}, class '{name}'") for name, entry in document.items()}
        if len(entries) < 2:
            raise InputError(f"{path}: expected at least two classes, as in 'vehicle: {{model: car, data: Car}}'.")
        return cls(
            list(entries),
            _build_lookup([entry.model for entry in entries.values()], model_names, f"{path}, model"),
            _build_lookup([entry.data for entry in entries.values()], data_names, f"{path}, data"),
        )

    @classmethod
    def make_identity(cls, names: Sequence[str]) -> Self:
        lookup = np.full(NO_LABEL + 1, NO_LABEL, np.uint8)
        lookup[: len(names)] = range(len(names))
        return cls(list(names), lookup, lookup)

    def map_model_confusion(self, matrix: np.ndarray) -> np.ndarray:
        """Convert a (classes, classes + 1) confusion matrix of the model's classes to the common classes."""
        count = len(self.names)
        indices = np.minimum(self.model_lookup[: len(matrix) + 1], count)
        mapped = np.zeros((count + 1, count + 1))
        np.add.at(mapped, (indices[:-1, None], indices), matrix)
        return mapped[:-1]


def _build_lookup(groups: list[list[str]], class_names: Sequence[str], source: str) -> np.ndarray:
    indices = {name.casefold(): index for index, name in enumerate(class_names)}
    indices |= {name: index for index, name in enumerate(class_names)}
    lookup = np.full(NO_LABEL + 1, NO_LABEL, np.uint8)
    for common_index, names in enumerate(groups):
        for name in names:
            index = indices.get(name, indices.get(name.casefold()))
            if index is None:
                raise InputError(f"{source}: {make_unknown_name_error('class', name, class_names)}")
            if lookup[index] != NO_LABEL:
                raise InputError(f"{source}: the class '{name}' is listed twice.")
            lookup[index] = common_index
    return lookup
