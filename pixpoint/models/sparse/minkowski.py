"""MinkowskiEngine behind the interface of a sparse engine."""

import os
import warnings
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pixpoint.errors import InputError
from pixpoint.geometry.kernel_maps import Kind
from pixpoint.models.sparse.grid import Grid


@cache
def import_minkowski_engine() -> Any:
    os.environ.setdefault("OMP_NUM_THREADS", str(torch.get_num_threads()))  # MinkowskiEngine otherwise overrides it
    try:
        with warnings.catch_warnings(action="ignore"):
            import MinkowskiEngine
    except ImportError as error:
        raise InputError("engine=minkowski needs MinkowskiEngine. 'make reference' builds it.") from error
    return MinkowskiEngine


class MinkowskiGrid(Grid):
    def __init__(self, cells: np.ndarray, device: torch.device | None = None) -> None:
        if np.abs(cells).max() >= 1 << 30:
            raise InputError("MinkowskiEngine holds voxel coordinates in 32 bits, and this tile's are larger.")
        self._cells = cells
        self._device = device
        self._anchor: Any = None  # made on first use, since it cannot be pickled
        self._keys: dict[int, Any] = {}

    def convolve(self, kind: Kind, features: Tensor, weight: Tensor, level: int) -> Tensor:
        engine = import_minkowski_engine()
        if self._anchor is None:
            self._insert_cells(engine)
        manager = self._anchor.coordinate_manager
        target = level + {"within": 0, "down": 1, "up": -1}[kind]
        if target not in self._keys:
            self._keys[target] = manager.stride(self._keys[level], 2)
        size, stride = (3, 1) if kind == "within" else (2, 2)
        shape = engine.KernelGenerator(kernel_size=size, stride=stride, dilation=1, dimension=3)
        function = engine.MinkowskiConvolutionTransposeFunction if kind == "up" else engine.MinkowskiConvolutionFunction
        features = features[self._anchor.unique_index] if level == 0 else features
        mode = import_module("MinkowskiEngineBackend._C").ConvolutionMode.DEFAULT
        result = function.apply(
            features.to(weight.dtype), weight, shape, mode, self._keys[level], self._keys[target], manager
        )
        return result[self._anchor.inverse_mapping] if target == 0 else result

    def _insert_cells(self, engine: Any) -> None:
        coordinates = torch.from_numpy(np.insert(self._cells, 0, 0, axis=1).astype(np.int32))
        self._anchor = engine.SparseTensor(torch.zeros(len(coordinates), 1), coordinates, device=self._device)
        if not len(self._anchor.inverse_mapping):  # left empty where rows keep their order
            self._anchor.unique_index = self._anchor.inverse_mapping = slice(None)
        self._keys[0] = self._anchor.coordinate_map_key

    def to(self, device: torch.device, **options: object) -> "MinkowskiGrid":
        return MinkowskiGrid(self._cells, device)
