"""Places cameras in a street, and renders their images and masks."""

import numpy as np
from scipy.ndimage import gaussian_filter

from pixpoint.datasets.demo.street import CLASS_NAMES, MATERIALS, Street
from pixpoint.scene import NO_LABEL, Camera, View

_COLOURS = {
    "asphalt": (0.34, 0.34, 0.37),
    "tiles": (0.62, 0.56, 0.47),
    "leaves": (0.27, 0.45, 0.2),
    "bricks": (0.62, 0.36, 0.28),
    "ribs": (0.25, 0.42, 0.62),
    "panels": (0.75, 0.62, 0.28),
    "steel": (0.3, 0.3, 0.32),
}
_SKY = (0.68, 0.78, 0.9)
_RAYS_PER_AXIS = 3  # rays per pixel and axis; odd, so that one passes through the pixel's centre


def look_at(name: str, camera: Camera, centre: np.ndarray, yaw: float, pitch: float) -> View:
    forward = np.array([np.cos(yaw) * np.cos(pitch), np.sin(yaw) * np.cos(pitch), np.sin(pitch)])
    right = np.array([np.sin(yaw), -np.cos(yaw), 0])
    return View(name, camera, np.stack([right, np.cross(forward, right), forward]), centre)


def make_camera_path(street: Street, camera: Camera, count: int, rng: np.random.Generator) -> list[View]:
    """Return views from the road, which miss roofs and rear faces. Every fourth camera is elevated."""
    views = []
    for index, x in enumerate(np.linspace(-0.45, 0.45, count) * street.length):
        is_elevated = index % 4 == 3
        centre = np.array([x, street.road_y + rng.uniform(-1.2, 1.2), rng.uniform(5, 7) if is_elevated else 1.9])
        side_angle = rng.uniform(0.2, 1.5) * (1 if index % 3 == 0 or index % 6 == 1 else -1)
        yaw = side_angle if x < rng.uniform(-0.3, 0.3) * street.length else np.pi - side_angle
        views.append(
            look_at(f"{index:03d}.png", camera, centre, yaw, -0.45 if is_elevated else rng.uniform(-0.12, 0.05))
        )
    return views


def compute_pixel_rays(view: View, samples: int = 1) -> np.ndarray:
    """Return the unit directions (rows, columns, 3) of a pinhole view."""
    camera = view.camera
    v, u = (np.indices((camera.height * samples, camera.width * samples)) + 0.5) / samples
    rays = np.stack([(u - camera.cx) / camera.fx, (v - camera.cy) / camera.fy, np.ones_like(u)], axis=-1)
    return rays @ view.rotation / np.linalg.norm(rays, axis=-1, keepdims=True)


def render_view(street: Street, view: View, sun: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return colours in [0, 1], and the exact mask."""
    rays = compute_pixel_rays(view, _RAYS_PER_AXIS).reshape(-1, 3)
    hit, distance, normal = street.solids.cast(view.centre, rays)
    labels = np.append(street.labels, np.uint8(NO_LABEL))[hit]
    tints = np.array([item.tint for item in street.objects], np.float32)
    colours = np.tile(np.array(_SKY, np.float32), (len(rays), 1))
    for label, name in enumerate(CLASS_NAMES):
        rows = np.flatnonzero(labels == label)
        shade = _compute_texture(MATERIALS[name], view.centre + rays[rows] * distance[rows, None] - 1e-3 * normal[rows])
        shade *= 0.8 + 0.25 * normal[rows] @ sun
        haze = 1 - np.exp(-distance[rows, None] / 90)
        colours[rows] = (1 - haze) * shade[:, None] * tints[hit[rows]] * _COLOURS[MATERIALS[name]] + haze * _SKY
    height = view.camera.height
    width = view.camera.width
    middle = _RAYS_PER_AXIS // 2
    image = (
        colours.reshape(height, _RAYS_PER_AXIS, width, _RAYS_PER_AXIS, 3).sum(axis=1).sum(axis=2) / _RAYS_PER_AXIS**2
    )
    return image, labels.reshape(height, _RAYS_PER_AXIS, width, _RAYS_PER_AXIS)[:, middle, :, middle]


def simulate_exposure(image: np.ndarray, index: int, rng: np.random.Generator) -> np.ndarray:
    """Return 8-bit pixels. One image in five is blurred, and another is overexposed."""
    if index % 5 == 1:
        image = gaussian_filter(image, (*rng.uniform(1.5, 4, 2), 0))
    gain = rng.uniform(2.4, 3.6) if index % 5 == 3 else rng.uniform(0.85, 1.2)
    return np.uint8(255 * np.clip(image * gain + rng.normal(0, 0.015, image.shape), 0, 1))  # type: ignore[return-value]


def _hash_noise(xyz: np.ndarray, cell_size: float) -> np.ndarray:
    hashed = np.floor(xyz / cell_size).astype(np.int64) @ (73856093, 19349663, 83492791) * 2654435761
    return (hashed >> 16) % 256 / 128 - 1


def _compute_texture(material: str, xyz: np.ndarray) -> np.ndarray:
    x, y, z = xyz.T
    if material == "leaves":
        return 1 + 0.25 * _hash_noise(xyz, 0.12) + 0.12 * _hash_noise(xyz, 0.5)
    if material == "bricks":
        return 1 + 0.12 * _hash_noise(xyz, 0.25) + 0.3 * (z % 0.25 < 0.04)
    if material == "tiles":
        return 1 + 0.08 * _hash_noise(xyz, 0.6) - 0.25 * ((x % 0.6 < 0.05) | (y % 0.6 < 0.05))
    if material == "ribs":
        return 1 + 0.18 * np.sin((x + y) * 18)
    if material == "panels":
        return 1 - 0.3 * (z % 0.8 < 0.12)
    return 1 + 0.1 * _hash_noise(xyz, 0.08)
