"""Boxes, ellipsoids and cylinders: exact ray casting, and surface sampling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pixpoint.geometry.threads import kernel, run_chunks_in_threads

BOX, BALL, ROD = range(3)


@dataclass(frozen=True)
class Solid:
    """A unit cube, sphere or cylinder (along z), scaled by `half_size` and then rotated."""

    kind: int
    centre: Sequence[float]
    half_size: Sequence[float]
    rotation: np.ndarray = field(default_factory=lambda: np.eye(3))


class Solids:
    def __init__(self, solids: Sequence[Solid]) -> None:
        self._solids = solids
        self._arrays = (
            np.array([solid.kind for solid in solids]),
            np.array([solid.centre for solid in solids], float),
            np.array([(solid.rotation / solid.half_size).T for solid in solids]),
            np.array([np.dot(solid.half_size, solid.half_size) for solid in solids], float),
        )

    def cast(self, origin: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return for each unit ray the first solid hit (-1 for none), the distance to it, and its normal there."""
        hit = np.empty(len(directions), np.int64)
        distance = np.empty(len(directions))
        normal = np.zeros_like(directions)
        run_chunks_in_threads(
            lambda chunk: _cast_rays(
                *self._arrays, origin, directions[chunk], hit[chunk], distance[chunk], normal[chunk]
            ),
            len(directions),
        )
        return hit, distance, normal

    def sample(self, spacing: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return points on every surface outside all other solids, and the index of the solid of each."""
        samples = [
            (_sample_unit_surface(s, spacing, rng) * s.half_size) @ s.rotation.T + s.centre for s in self._solids
        ]
        xyz = np.concatenate(samples)
        solid_indices = np.repeat(np.arange(len(samples)), [len(chunk) for chunk in samples])
        outside = ~_find_enclosed_points(*self._arrays[:3], xyz, solid_indices)
        return xyz[outside], solid_indices[outside]


def _sample_jittered_grid(lengths: Sequence[float], spacing: float, rng: np.random.Generator) -> np.ndarray:
    """Return one random point in each cell of a grid over [-1, 1]²."""
    counts = np.maximum(np.round(np.divide(lengths, spacing)).astype(int), 1)
    cells = np.indices(counts).reshape(2, -1).T
    return 2 * (cells + rng.uniform(0.15, 0.85, cells.shape)) / counts - 1


def _sample_unit_surface(solid: Solid, spacing: float, rng: np.random.Generator) -> np.ndarray:
    half_size = np.array(solid.half_size)
    if solid.kind == BOX:
        return np.concatenate(
            [
                np.insert(_sample_jittered_grid(2 * np.delete(half_size, axis), spacing, rng), axis, side, axis=1)
                for axis in range(3)
                for side in (-1, 1)
            ]
        )
    circumference = max(2 * np.pi * half_size[0], spacing)
    count = max(4, round(circumference * 2 * (half_size[2] if solid.kind == ROD else half_size.mean()) / spacing**2))
    z = 2 * (np.arange(count) + 0.5) / count - 1
    angle = np.arange(count) * np.pi * (3 - math.sqrt(5)) + rng.uniform(0, 2 * np.pi)
    ring = np.ones(count) if solid.kind == ROD else np.sqrt(1 - z * z)
    return np.stack([ring * np.cos(angle), ring * np.sin(angle), z], axis=1)


@kernel
def _multiply(matrix: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z,
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z,
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z,
    )


@kernel
def _find_enclosed_points(
    kinds: np.ndarray, centres: np.ndarray, to_unit: np.ndarray, xyz: np.ndarray, solid_indices: np.ndarray
) -> np.ndarray:
    inside = np.zeros(len(xyz), np.bool_)
    for s in range(len(kinds)):
        matrix = to_unit[s]
        for i in range(len(xyz)):
            x, y, z = _multiply(matrix, xyz[i, 0] - centres[s, 0], xyz[i, 1] - centres[s, 1], xyz[i, 2] - centres[s, 2])
            radial_norm = max(x * x, y * y) if kinds[s] == BOX else x * x + y * y
            if (radial_norm + z * z if kinds[s] == BALL else max(radial_norm, z * z)) < 1 and solid_indices[i] != s:
                inside[i] = True
    return inside


@kernel
def _cast_rays(
    kinds: np.ndarray,
    centres: np.ndarray,
    to_unit: np.ndarray,
    squared_radii: np.ndarray,
    origin: np.ndarray,
    directions: np.ndarray,
    hit: np.ndarray,
    distance: np.ndarray,
    normal: np.ndarray,
) -> None:
    for i in range(len(directions)):
        hit[i] = -1
        distance[i] = np.inf
    for s in range(len(kinds)):
        matrix = to_unit[s]
        x, y, z = origin[0] - centres[s, 0], origin[1] - centres[s, 1], origin[2] - centres[s, 2]
        start = _multiply(matrix, x, y, z)
        round_axes = 0 if kinds[s] == BOX else 3 if kinds[s] == BALL else 2
        for i in range(len(directions)):
            along = x * directions[i, 0] + y * directions[i, 1] + z * directions[i, 2]
            if x * x + y * y + z * z - along * along > squared_radii[s]:
                continue
            ray = _multiply(matrix, directions[i, 0], directions[i, 1], directions[i, 2])
            enter = -np.inf
            leave = np.inf
            face = -1
            if round_axes:
                a = 1e-300
                b = 0.0
                c = -1.0
                for k in range(round_axes):
                    a, b, c = a + ray[k] ** 2, b + ray[k] * start[k], c + start[k] ** 2
                if b * b < a * c:
                    continue
                enter = (-b - math.sqrt(b * b - a * c)) / a
                leave = (-b + math.sqrt(b * b - a * c)) / a
            for k in range(round_axes, 3):
                first = (-1 - start[k]) / ray[k]
                second = (1 - start[k]) / ray[k]
                if min(first, second) > enter:
                    enter = min(first, second)
                    face = k
                leave = min(leave, max(first, second))
            if 0 < enter <= leave and enter < distance[i]:
                hit[i] = s
                distance[i] = enter
                for axis in range(3):
                    normal[i, axis] = 0.0
                    for k in range(3):
                        if k == face or (face < 0 and k < round_axes):
                            normal[i, axis] += matrix[k, axis] * (start[k] + enter * ray[k])
    for i in range(len(directions)):
        length = max(math.sqrt(normal[i, 0] ** 2 + normal[i, 1] ** 2 + normal[i, 2] ** 2), 1e-12)
        for axis in range(3):
            normal[i, axis] /= length
