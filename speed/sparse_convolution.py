"""Res16UNet34, forward and backward, on a real scan at 5 cm, in each precision.

On the CPU, kernel maps included: beside MinkowskiEngine's own modules, and the same multiply-adds as dense products.
"""

from importlib.util import find_spec

import numpy as np
import torch
from measuring import get_kitti_directory, measure_wall_time

from pixpoint.geometry.kernel_maps import build_pyramid
from pixpoint.models.precision import FLOAT32, MIXED, resolve_precision, set_forward_precision
from pixpoint.models.sparse.convolution import SparseConv, make_grid
from pixpoint.models.sparse.grid import Grid
from pixpoint.models.sparse.layouts import LAYOUTS
from pixpoint.models.sparse.minkowski import import_minkowski_engine
from pixpoint.models.sparse.unet import SparseUNet
from pixpoint.runners.devices import choose_device


def list_matrix_products(unet, cells):
    """(rows, inputs, outputs) of every layer."""
    pyramid, shapes, hooks = build_pyramid(cells, 4), [], []

    def record_shape(module, inputs, _):
        if isinstance(module, torch.nn.Linear):
            shapes.append((len(inputs[0]), module.in_features, module.out_features))
        elif module.kind == "within":
            shapes.append((len(pyramid.within[inputs[2]].source) + len(inputs[0]), *module.weight.shape[1:]))
        else:
            shapes.append((len(pyramid.cells[inputs[2] - (module.kind == "up")]), *module.weight.shape[1:]))

    hooks = [
        m.register_forward_hook(record_shape) for m in unet.modules() if isinstance(m, SparseConv | torch.nn.Linear)
    ]
    with torch.no_grad():
        unet(torch.ones(len(cells), 4), make_grid(cells, 4))
    for hook in hooks:
        hook.remove()
    return shapes


def time_matrix_products(shapes):
    seconds = 0
    for rows, inputs, outputs in shapes:
        x, w, g = torch.rand(rows, inputs), torch.rand(inputs, outputs), torch.rand(rows, outputs)
        seconds += measure_wall_time(lambda x=x, w=w, g=g: (x @ w, g @ w.T, x.T @ g), 2)[0]
    return seconds


class NativeMinkowskiGrid(Grid):
    """Its layers with no reordering of rows, so that our adapter costs it nothing."""

    def __init__(self, cells):
        self.engine = import_minkowski_engine()
        anchor = self.engine.SparseTensor(
            torch.zeros(len(cells), 1), torch.from_numpy(np.insert(cells, 0, 0, axis=1)).int()
        )
        self.manager, self.keys = anchor.coordinate_manager, {0: anchor.coordinate_map_key}

    def convolve(self, kind, features, weight, level):
        layer = self.engine.MinkowskiConvolutionTranspose if kind == "up" else self.engine.MinkowskiConvolution
        module = layer(1, 1, kernel_size=3 if kind == "within" else 2, stride=1 if kind == "within" else 2, dimension=3)
        module.kernel = weight
        output = module(
            self.engine.SparseTensor(features, coordinate_map_key=self.keys[level], coordinate_manager=self.manager)
        )
        self.keys[level + {"within": 0, "down": 1, "up": -1}[kind]] = output.coordinate_map_key
        return output.F

    def to(self, device, **options):
        return self


def run_step(unet, features, grid, precision):
    unet.zero_grad()
    with set_forward_precision(precision, features.device):
        loss = unet(features, grid).float().square().mean()
    loss.backward()


def compare_engines(unet, features, cells):
    dense_seconds = time_matrix_products(list_matrix_products(unet, cells))
    print(f"{len(cells):,} voxels. The same multiply-adds as dense float32 products: {dense_seconds:.2f} s")
    reference_seconds = None
    if find_spec("MinkowskiEngine"):
        reference_seconds = measure_wall_time(lambda: run_step(unet, features, NativeMinkowskiGrid(cells), FLOAT32), 2)[
            0
        ]
        print(f"MinkowskiEngine: {reference_seconds:.2f} s")
    for precision in dict.fromkeys([FLOAT32, resolve_precision("auto", features.device), MIXED]):
        seconds = measure_wall_time(
            lambda precision=precision: run_step(unet, features, make_grid(cells, 4), precision), 2
        )[0]
        speedup_text = (
            f", {reference_seconds / seconds:.1f} times as fast as MinkowskiEngine" if reference_seconds else ""
        )
        print(
            f"Ours, {precision}: {seconds:.2f} s, {seconds / dense_seconds:.2f} times the dense products{speedup_text}"
        )


def main():
    scan = np.fromfile(get_kitti_directory() / "dataset/sequences/08/velodyne/000003.bin", "<f4").reshape(-1, 4)
    cells = np.unique(np.floor(scan[:, :3] / 0.05).astype(np.int64), axis=0)
    choose_device("cpu")
    compare_engines(SparseUNet(4, LAYOUTS["res16unet34"]), torch.randn(len(cells), 4), cells)


if __name__ == "__main__":
    main()
