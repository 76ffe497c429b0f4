"""Voxels, neighbours, point features, projection and visibility, as numba kernels. It does not import torch."""
