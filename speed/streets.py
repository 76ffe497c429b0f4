"""A street of any length with exact geometry: facades, two rows of parked cars, trees, and 4 cm poles and wires."""

import numpy as np
from scipy.spatial.transform import Rotation

from pixpoint.datasets.demo.rendering import look_at
from pixpoint.datasets.demo.solids import BALL, BOX, ROD, Solid, Solids
from pixpoint.scene import Camera

BLOCK = 40.0  # metres
SPACING = 0.05
CARS = 7  # on each side of a block
CAR_CAMERA = Camera(1408, 376, 552.6, 552.6, 682.0, 238.8)  # KITTI-360's
DRONE_CAMERA = Camera(5280, 3956, 3714.6, 3714.6, 2640.0, 1978.0)  # GridNet-HD's
GROUND, BUILDING, CAR, TREE, POLE, WIRE = range(6)


def build_block(block_index):
    """The solids of one block, and the class of each."""
    rng = np.random.default_rng(block_index)
    x0 = block_index * BLOCK
    labelled_solids = []
    labelled_solids.append((Solid(BOX, (x0 + BLOCK / 2, 0, -0.1), (BLOCK / 2, 12, 0.1)), GROUND))
    along_x = Rotation.from_euler("y", np.pi / 2).as_matrix()
    for side in (-1, 1):
        for x in x0 + np.array([10, 30]):
            height = rng.uniform(5, 9)
            half = rng.uniform(6, 9), 1.5, height / 2 + 0.05
            labelled_solids.append((Solid(BOX, (x, side * rng.uniform(9, 10.4), height / 2 - 0.05), half), BUILDING))
            labelled_solids.append((Solid(ROD, (x + 8, side * 5, 3), (0.02, 0.02, 3.1)), POLE))
        for x in x0 + (np.arange(CARS) + 0.5) * BLOCK / CARS:
            height = rng.uniform(1.4, 1.9)  # the camera is at 1.55
            centre = x + rng.uniform(-0.4, 0.4), side * rng.uniform(3.3, 3.7), height / 2 - 0.025
            rotation = Rotation.from_euler("z", rng.uniform(-0.05, 0.05)).as_matrix()
            labelled_solids.append((Solid(BOX, centre, (2.1, 0.9, height / 2 + 0.025), rotation), CAR))
        x = x0 + rng.uniform(5, 35)
        labelled_solids.append((Solid(ROD, (x, side * 6.2, 1.2), (0.15, 0.15, 1.4)), TREE))
        labelled_solids.append((Solid(BALL, (x, side * 6.2, 3.5), (1.1, 1.1, 1.3)), TREE))
        labelled_solids.append((Solid(ROD, (x0 + BLOCK / 2, side * 5, 5.8), (0.02, 0.02, BLOCK / 2), along_x), WIRE))
    return labelled_solids


def build_solids(blocks):
    labelled_solids = [item for block_index in blocks for item in build_block(block_index)]
    return Solids([solid for solid, _ in labelled_solids]), np.array([label for _, label in labelled_solids], np.uint8)


def sample_points(blocks, spacing=SPACING):
    """Every surface above the ground, backs and roofs included."""
    chunks = []
    for block_index in blocks:
        shapes, labels = build_solids([block_index])
        xyz, solid_index = shapes.sample(spacing, np.random.default_rng(block_index))
        chunks.append((xyz[xyz[:, 2] > -1e-9], labels[solid_index[xyz[:, 2] > -1e-9]]))
    return np.concatenate([xyz for xyz, _ in chunks]), np.concatenate([labels for _, labels in chunks])


def build_car_views(length, step=5):
    positions = np.arange(0, length, step)
    return [
        look_at(f"{n}.png", CAR_CAMERA, np.array([x, -1.0, 1.55]), 0.05 * np.sin(x), 0) for n, x in enumerate(positions)
    ]


def build_drone_views(length, step=20):
    positions = np.arange(0, length, step)
    return [
        look_at(f"{n}.png", DRONE_CAMERA, np.array([x, 12.0 * (-1) ** n, 40]), -0.7 * (-1) ** n, -1.1)
        for n, x in enumerate(positions)
    ]
