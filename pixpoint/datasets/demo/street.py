"""A random street.

Only geometry separates grass, hedge and tree, and building from wall: they share their materials. Only appearance
separates road, paving and grass, and container from kiosk: they share their shapes. Poles and wires are thin and rare.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial.transform import Rotation

from pixpoint.datasets.demo.solids import BALL, BOX, ROD, Solid, Solids

MATERIALS = {
    "road": "asphalt",
    "paving": "tiles",
    "grass": "leaves",
    "hedge": "leaves",
    "tree": "leaves",
    "building": "bricks",
    "wall": "bricks",
    "container": "ribs",
    "kiosk": "panels",
    "pole": "steel",
    "wire": "steel",
}
CLASS_NAMES = tuple(MATERIALS)
HALF_WIDTH = 13.0


@dataclass(frozen=True)
class StreetObject:
    solid: Solid
    name: str
    tint: np.ndarray


class Street:
    """It runs along x, centred on the origin."""

    def __init__(self, rng: np.random.Generator, length: float) -> None:
        self.length = length
        self.objects: list[StreetObject] = []
        self._rng = rng
        self._footprints: list[tuple[float, float, float]] = []
        self.road_y = rng.uniform(-1.5, 1.5)
        self._road_half = rng.uniform(1.8, 2.8)
        self._add_ground()
        self._add_wires()
        builders: list[Callable[[], None]] = [self._add_building] * 3
        builders += [partial(self._add_cabin, name) for name in ("container", "kiosk")] * 3
        builders += [partial(self._add_barrier, "wall"), partial(self._add_barrier, "hedge"), self._add_tree] * 4
        for build in builders * max(1, round(length / 36)):
            build()
        self.solids = Solids([item.solid for item in self.objects])
        self.labels = np.array([CLASS_NAMES.index(item.name) for item in self.objects], np.uint8)

    def cloud(self, spacing: float, noise: float) -> tuple[np.ndarray, np.ndarray]:
        xyz, owner = self.solids.sample(spacing, self._rng)
        above = xyz[:, 2] >= -1e-9
        return xyz[above] + self._rng.normal(0, noise, xyz[above].shape), self.labels[owner[above]]

    def _add_upright(
        self, name: str, kind: int, centre: Sequence[float], half: Sequence[float], yaw: float = 0
    ) -> None:
        self._add_solid(name, Solid(kind, centre, half, Rotation.from_euler("z", yaw).as_matrix()))

    def _add_solid(self, name: str, solid: Solid) -> None:
        self.objects.append(StreetObject(solid, name, self._rng.uniform(0.85, 1.15) * self._rng.uniform(0.92, 1.08, 3)))

    def _add_ground(self) -> None:
        """Each layer is up to 1 mm above the previous one, which removes the covered points."""
        rng = self._rng
        half = self.length / 2
        self._add_upright("grass", BOX, (0, 0, -0.1), (half, HALF_WIDTH, 0.1))
        patches = max(1, round(self.length / 7))
        for layer in range(patches):
            size = rng.uniform(2, 4.5), rng.uniform(1.5, 3)
            y = self.road_y + rng.choice([-1, 1]) * rng.uniform(3, 8)
            x = rng.uniform(-1, 1) * max(half - size[0], 0)
            self._add_upright("paving", BOX, (x, y, -0.1 + 1e-3 * (layer + 1) / patches), (*size, 0.1))
        self._add_upright("road", BOX, (0, self.road_y, -0.098), (half, self._road_half, 0.1))
        self._add_upright(
            "road", BOX, (rng.uniform(-0.7, 0.7) * half, 0, -0.097), (rng.uniform(1.2, 2), HALF_WIDTH, 0.1)
        )

    def _add_wires(self) -> None:
        rng = self._rng
        y = self.road_y + rng.choice([-1, 1]) * (self._road_half + 0.5)
        posts = np.linspace(-0.45, 0.45, max(2, round(self.length / 9))) * self.length
        tops = [np.array([x + rng.uniform(-1, 1), y, rng.uniform(4.5, 5.5)]) for x in posts]
        for x, _, height in tops:
            self._add_upright("pole", ROD, (x, y, height / 2 - 0.1), (0.1, 0.1, height / 2 + 0.1))
            self._footprints.append((x, y, 0.4))
        for start, end in zip(tops, tops[1:], strict=False):
            rotation = Rotation.align_vectors([end - start], [(0, 0, 1)])[0].as_matrix()
            for drop in (0.2, 0.9):
                half = 0.03, 0.03, float(np.linalg.norm(end - start)) / 2
                self._add_solid("wire", Solid(ROD, (start + end) / 2 - (0, 0, drop), half, rotation))

    def _find_free_position(self, radius: float, nearest: float, farthest: float) -> tuple[float, float] | None:
        for _ in range(40):
            x = self._rng.uniform(-1, 1) * max(self.length / 2 - radius, 0)
            y = self.road_y + self._rng.choice([-1, 1]) * (self._road_half + self._rng.uniform(nearest, farthest))
            if all(np.hypot(x - a, y - b) > 0.8 * (radius + r) for a, b, r in self._footprints):
                self._footprints.append((x, y, radius))
                return x, y
        return None

    def _add_box_on_ground(
        self, name: str, half: tuple[float, float], height: float, distance_range: tuple[float, float], yaw: float
    ) -> None:
        position = self._find_free_position(float(np.hypot(*half)), *distance_range)
        if position:
            self._add_upright(
                name, BOX, (*position, height / 2 - 0.05), (*half, height / 2 + 0.05), self._rng.uniform(-yaw, yaw)
            )

    def _add_building(self) -> None:
        uniform = self._rng.uniform
        self._add_box_on_ground("building", (uniform(2.2, 3.6), uniform(1.5, 2.2)), uniform(3.8, 6), (5.5, 6.5), 0.15)

    def _add_cabin(self, name: str) -> None:
        uniform = self._rng.uniform
        self._add_box_on_ground(name, (uniform(0.9, 1.5), uniform(0.7, 1)), uniform(1.8, 2.5), (1.6, 5), 0.6)

    def _add_barrier(self, name: str) -> None:
        uniform = self._rng.uniform
        thickness = uniform(0.14, 0.2) if name == "wall" else uniform(0.35, 0.55)
        self._add_box_on_ground(name, (uniform(1.3, 2.4), thickness), uniform(0.9, 1.5), (1.4, 6), 0.4)

    def _add_tree(self) -> None:
        radius = self._rng.uniform(1, 1.6)
        stem = self._rng.uniform(1.2, 2.4)
        position = self._find_free_position(radius, 2.4, 7)
        if position:
            self._add_upright("tree", ROD, (*position, stem / 2), (0.16, 0.16, stem / 2 + 0.2))
            self._add_upright(
                "tree", BALL, (*position, stem + radius), (radius, radius, radius * self._rng.uniform(1, 1.2))
            )
