"""The fast paths against the portable one. Triton's kernels run on a GPU if there is one, else in its interpreter."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from pixpoint.geometry.kernel_maps import build_pyramid
from pixpoint.models.sparse import blocked_path
from pixpoint.models.sparse.blocked_path import Blocked
from pixpoint.models.sparse.fused_path import HAS_TRITON, Fused, check_fused_kernels
from pixpoint.models.sparse.pair_products import Pairs, Portable

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
needs_triton = pytest.mark.skipif(
    not HAS_TRITON or (DEVICE.type == "cpu" and not os.environ.get("TRITON_INTERPRET")), reason="no Triton"
)
COMPILE_SCRIPT = """
import sys, triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from pixpoint.models.sparse import triton_kernels as kernels

for kernel in (kernels.spread_kernel, kernels.correlate_kernel):
    for dtype, inputs, outputs in (("bf16", 4, 96), ("bf16", 256, 128), ("fp32", 96, 64)):
        depth, width = map(kernels.choose_tile_size, (inputs, outputs))
        sizes = dict(PAIRS=kernels.PAIRS, STEPS=kernels.STEPS, DEPTH=depth, WIDTH=width)
        types = [f"*{dtype}"] * 2 + ["*fp32"] + ["*i64"] * 3 + ["i32"] * 2 + ["constexpr"] * 4
        constants = {name: size for name, size in sizes.items() if name in kernel.arg_names}
        source = ASTSource(kernel, dict(zip(kernel.arg_names, types)), constants)
        code = triton.compile(source, target=GPUTarget("cuda", int(sys.argv[1]), 32)).asm
        assert code["cubin"] and f".target sm_{sys.argv[1]}" in code["ptx"]
        assert ("mma." in code["ptx"] or "wgmma" in code["ptx"]) == (dtype == "bf16") and ".tf32" not in code["ptx"]
"""


def compare_with_portable(path, device, kind, count, inputs, outputs, dtype, **tolerance):
    torch.manual_seed(0)
    pyramid = build_pyramid(np.random.default_rng(0).permutation(np.indices((8, 8, 8)).reshape(3, -1).T)[:count], 1)
    pairs = Pairs.from_kernel_map((pyramid.within if kind == "within" else pyramid.down)[0]).to(device)
    pairs = pairs.swap_direction() if kind == "up" else pairs
    shapes = (
        (pairs.source.count, inputs),
        (27 if kind == "within" else 8, inputs, outputs),
        (pairs.target.count, outputs),
    )
    operands = [torch.randn(shape, device=device).to(dtype) for shape in shapes]
    float_operands = [tensor.float() for tensor in operands]
    actual = path.convolve_pairs(pairs, *operands[:2]), *path.compute_gradients(pairs, *operands)
    expected = Portable.convolve_pairs(pairs, *float_operands[:2]), *Portable.compute_gradients(pairs, *float_operands)
    torch.testing.assert_close([tensor.float() for tensor in actual], list(expected), **tolerance)


@pytest.mark.parametrize(("kind", "count"), [("within", 400), ("within", 1), ("down", 500), ("up", 13)])
def test_blocks_of_a_few_sizes_match_the_portable_path(kind, count, monkeypatch):
    monkeypatch.setattr(blocked_path, "_MAX_GROUP_PAIRS", 1024)  # so that there are several
    compare_with_portable(Blocked, torch.device("cpu"), kind, count, 96, 64, torch.float32, atol=1e-3, rtol=1e-5)
    compare_with_portable(Blocked, torch.device("cpu"), kind, count, 96, 64, torch.bfloat16, atol=0.6, rtol=0.01)


@needs_triton
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(
    ("kind", "count", "inputs", "outputs"),
    [("within", 150, 5, 40), ("within", 1, 4, 4), ("down", 500, 33, 7), ("up", 300, 64, 16), ("down", 99, 1, 1)],
)
def test_the_gpu_kernels_match_the_portable_path(kind, count, inputs, outputs, dtype):
    tolerance = {"atol": 2e-4, "rtol": 1e-5} if dtype == torch.float32 else {"atol": 0.05, "rtol": 2e-3}
    compare_with_portable(Fused, DEVICE, kind, count, inputs, outputs, dtype, **tolerance)


@pytest.mark.skipif(not HAS_TRITON, reason="no Triton")
@pytest.mark.parametrize("capability", [80, pytest.param(90, marks=pytest.mark.slow)])
def test_the_gpu_kernels_compile_and_never_round_to_tf32(capability, tmp_path):
    """Compilation needs no GPU, but a process with TRITON_INTERPRET=0."""
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", COMPILE_SCRIPT, str(capability)], env=environment, check=True)


@needs_triton
def test_a_wrong_kernel_is_rejected_and_the_reason_is_logged(monkeypatch, capsys):
    assert check_fused_kernels.__wrapped__(DEVICE, torch.float32, 4, 8) is None
    monkeypatch.setattr(Fused, "convolve_pairs", lambda *operands: 1.1 * Portable.convolve_pairs(*operands))
    monkeypatch.setattr(Fused, "compute_gradients", Portable.compute_gradients)
    assert "off by 1.0e-01" in check_fused_kernels.__wrapped__(DEVICE, torch.float32, 4, 8)
    assert "portable" in capsys.readouterr().err

    def raise_compiler_error(*_):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(Fused, "convolve_pairs", raise_compiler_error)
    assert check_fused_kernels.__wrapped__(DEVICE, torch.float32, 4, 8) and "C compiler" in capsys.readouterr().err
