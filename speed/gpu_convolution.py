"""Res16UNet34 on a GPU, forward and backward, kernel maps included, on 1, 4 and 8 real scans at 5 cm.

    python speed/gpu_convolution.py SEMANTICKITTI_DIRECTORY

The same network runs on the package's kernels, on the candidate in `gpu_engine` and, if it is installed, on spconv's
layers in float16. All start from coordinates on the device. Outputs are compared with the package's in float32.
"""

import copy
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from gpu_engine.engine import make_triton_grid
from measuring import get_kitti_directory, time_on_gpu

from pixpoint.geometry.kernel_maps import concatenate_samples
from pixpoint.models.sparse.convolution import SparseConv
from pixpoint.models.sparse.grid import Grid
from pixpoint.models.sparse.layouts import LAYOUTS
from pixpoint.models.sparse.torch_engine import TorchGrid
from pixpoint.models.sparse.unet import SparseUNet
from pixpoint.runners.devices import choose_device

DEPTH = 4


def read_cells(count):
    """Return each scan's voxels, with a minimum of at least 0 and the same parents."""
    scans = []
    for path in sorted(get_kitti_directory().glob("dataset/sequences/*/velodyne/000000.bin"))[:count]:
        cells = np.unique(np.floor(np.fromfile(path, "<f4").reshape(-1, 4)[:, :3] / 0.05).astype(np.int64), axis=0)
        scans.append(concatenate_samples([cells], DEPTH))
    return scans


def make_spconv_layers(unet):
    """Return spconv's layer for each of the network's convolution weights, with the same values."""
    import spconv.pytorch as spconv

    layers = {}
    for module in unet.modules():
        if isinstance(module, SparseConv):
            _, inputs, outputs = module.weight.shape
            layer = {
                "within": spconv.SubMConv3d(inputs, outputs, 3, bias=False),
                "down": spconv.SparseConv3d(inputs, outputs, 2, stride=2, bias=False),
                "up": spconv.SparseInverseConv3d(inputs, outputs, 2, indice_key=None, bias=False),
            }[module.kind].cuda()
            layer.weight.data.copy_(module.weight.permute(2, 0, 1).reshape(layer.weight.shape))
            layers[module.weight] = layer
    return layers


class SpconvGrid(Grid):
    """Layers of one level share their kernel map through `indice_key`, as in any spconv network."""

    def __init__(self, layers, indices, shape, batch_size):
        from spconv.pytorch import SparseConvTensor

        self.layers = layers
        self.tensor = SparseConvTensor(indices.new_empty(len(indices), 0, dtype=torch.half), indices, shape, batch_size)

    def convolve(self, kind, features, weight, level):
        layer = self.layers[weight]
        layer.indice_key = f"within{level}" if kind == "within" else f"down{level - (kind == 'up')}"
        with torch.autocast("cuda", torch.float16):  # the first layer too, which pixpoint computes in float32
            self.tensor = layer(self.tensor.replace_feature(features))
        return self.tensor.features

    def to(self, device, **options):
        return self


def run_step(unet, parameters, features, make_grid, dtype):
    for parameter in parameters:
        parameter.grad = None
    with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
        output = unet(features, make_grid())
    output.backward(output.detach())
    return output.detach()


def make_spconv_run(unet, scans):
    """Return the parameters and the grid's constructor."""
    layers = make_spconv_layers(unet)
    indices = np.concatenate([np.insert(scan[:, ::-1], 0, number, axis=1) for number, scan in enumerate(scans)])
    shape = ((indices[:, 1:].max(axis=0) // 2**DEPTH + 1) * 2**DEPTH).tolist()
    make_grid = partial(SpconvGrid, layers, torch.from_numpy(indices).int().contiguous().cuda(), shape, len(scans))
    return [*unet.parameters(), *(layer.weight for layer in layers.values())], make_grid


def compare_engines(unet, scans):
    cells = torch.from_numpy(concatenate_samples(scans, DEPTH)).cuda()
    features = torch.randn(len(cells), 4, device="cuda")
    print(f"{len(scans)} scans, {len(cells):,} voxels")
    runs = [
        (name, list(unet.parameters()), partial(make_grid, cells, DEPTH), dtype)
        for name, make_grid in (("ours", TorchGrid), ("candidate", make_triton_grid))
        for dtype in (torch.float32, torch.bfloat16)
    ]
    if find_spec("spconv"):
        runs.append(("spconv", *make_spconv_run(unet, scans), torch.float16))
    expected = None
    for name, parameters, make_grid, dtype in runs:
        seconds, output = time_on_gpu(run_step, unet, parameters, features, make_grid, dtype)
        expected = output if expected is None else expected
        difference = float((output - expected).norm() / expected.norm())
        print(f"  {name}, {dtype}: {seconds * 1e3:.1f} ms; the output differs by {difference:.2%}")


def main():
    device = choose_device("cuda")
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    unet = SparseUNet(4, LAYOUTS["res16unet34"]).to(device)
    for count in (1, 4, 8):
        compare_engines(copy.deepcopy(unet), read_cells(count))


if __name__ == "__main__":
    main()
