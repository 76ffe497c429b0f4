"""Generated stand-ins for the large datasets, in their own layouts, with their densities and images of their size.

    python speed/stand_ins.py gridnet-hd|kitti360|wildscenes DIRECTORY [SHARE]

SHARE, 1 by default, is the fraction of the true extent: of a zone's or window's length, or of the number of frames.
A street of blocks repeats, and so do its images, as hard links.
"""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import laspy
import numpy as np
import streets
from PIL import Image
from scipy.spatial.transform import Rotation

from pixpoint.datasets.demo.dataset import ORIGIN
from pixpoint.datasets.demo.rendering import compute_pixel_rays, look_at
from pixpoint.formats.images import resize_mask, write_mask
from pixpoint.scene import Camera

ZONE_BLOCKS = 72  # 66 million points and 216 images
WINDOW_BLOCKS = 4  # 3.7 million points and 40 images
FRAMES = 7517
FRAME_POINTS = 300_000
WILD_CAMERA = Camera(2016, 1512, 1322.0, 1322.0, 1008.0, 756.0)
CAST_WIDTH = 330  # rays are cast this coarsely; noise is added, so that files are as large as real ones
SKY = 6
COLOURS = np.random.default_rng(0).integers(40, 200, (SKY + 1, 3), np.uint8)


def create_parent(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def format_numbers(values):
    return " ".join(f"{value:.9f}" for value in np.ravel(values))


def write_image(view, image, mask=None, ids=None):
    """Writes what the view sees of the blocks around the first. `ids` are the mask's values for the classes and sky."""
    camera = view.camera
    step = camera.width / CAST_WIDTH
    coarse = Camera(
        CAST_WIDTH, round(camera.height / step), *np.divide((camera.fx, camera.fy, camera.cx, camera.cy), step)
    )
    rays = compute_pixel_rays(replace(view, camera=coarse))
    solids, classes = streets.build_solids([0])
    pixel_classes = np.append(classes, np.uint8(SKY))[solids.cast(view.centre, rays.reshape(-1, 3))[0]].reshape(
        rays.shape[:2]
    )
    size = camera.width, camera.height
    rng = np.random.default_rng(int(view.centre[0] * 100))
    noise = rng.integers(0, 16, (camera.height, camera.width, 1), np.uint8)
    Image.fromarray(COLOURS[resize_mask(pixel_classes, size)] + noise).save(
        create_parent(image), quality=95, compress_level=1
    )
    if mask:
        write_mask(create_parent(mask), resize_mask(np.uint8(ids)[pixel_classes], size))


def repeat_views(views, blocks):
    """The views of the first block, in every block, each with the view that it repeats."""
    for block in range(blocks):
        for view in views:
            yield replace(view, centre=view.centre + (block * streets.BLOCK, 0, 0)), view


def iterate_point_blocks(blocks, seed):
    xyz, labels = streets.sample_points([0])
    xyz += np.random.default_rng(seed).normal(0, 0.004, xyz.shape)
    return ((xyz + (block * streets.BLOCK, 0, 0), labels) for block in range(blocks))


def make_scan(points, seed):
    """Points around the middle of a block, ever fewer with range."""
    xyz, labels = streets.sample_points([0], spacing=0.06)
    rng = np.random.default_rng(seed)
    ranges = np.linalg.norm(xyz - (streets.BLOCK / 2, 0, 2), axis=1)
    rows = np.sort(np.argsort(rng.exponential(size=len(xyz)) * ranges**2)[:points])
    return xyz[rows] + rng.normal(0, 0.01, (len(rows), 3)), labels[rows]


def write_gridnet(root, fraction):
    blocks = max(1, round(ZONE_BLOCKS * fraction))
    ids = np.array([19, 21, 17, 14, 2, 5, 255])
    camera = streets.DRONE_CAMERA
    views = streets.build_drone_views(streets.BLOCK, step=streets.BLOCK / 3)
    for view in views:
        write_image(view, root / "originals" / f"{view.name}.JPG", root / "originals" / view.name, ids)
    (root / "split.json").write_text(json.dumps({"train": ["z1"], "val": ["z2"]}))
    for seed, name in enumerate(["z1", "z2"]):
        zone = root / name
        origin = ORIGIN + (0, 1000 * seed, 0)
        header = laspy.LasHeader(point_format=3, version="1.2")
        header.offsets = origin
        header.scales = np.full(3, 1e-3)
        header.add_extra_dim(laspy.ExtraBytesParams("ground_truth", np.int32))
        rng = np.random.default_rng(seed)
        with laspy.open(create_parent(zone / "lidar" / f"{name}.las"), "w", header=header) as writer:
            for xyz, labels in iterate_point_blocks(blocks, seed):
                points = laspy.ScaleAwarePointRecord.zeros(len(xyz), header=header)
                points.x, points.y, points.z = (xyz + origin).T
                points.red, points.green, points.blue = rng.integers(0, 65536, (3, len(xyz)))
                points.intensity = rng.integers(0, 255, len(xyz))
                points.ground_truth = ids[labels]
                writer.write_points(points)
        lens = {"projection": "frame", "width": camera.width, "height": camera.height, "f": camera.fx, "cx": 0, "cy": 0}
        tags = "".join(f"<{tag}>{value}</{tag}>" for tag, value in lens.items())
        create_parent(zone / "pose/camera_calibration.xml").write_text(f"<calibration>{tags}</calibration>")
        lines = ["# PhotoID, X, Y, Z, Omega, Phi, Kappa, r11, r12, r13, r21, r22, r23, r31, r32, r33"]
        for number, (view, original) in enumerate(repeat_views(views, blocks)):
            stem = f"DJI_{number:04d}"
            matrix = np.diag([1, -1, -1]) @ view.rotation
            angles = Rotation.from_matrix(matrix.T).as_euler("XYZ", degrees=True)
            lines.append(
                f"{stem} {format_numbers([*(view.centre + origin), *angles, *matrix.ravel()])}".replace(" ", "\t")
            )
            os.link(root / "originals" / f"{original.name}.JPG", create_parent(zone / "images" / f"{stem}.JPG"))
            os.link(root / "originals" / original.name, create_parent(zone / "masks" / f"{stem}.png"))
        (zone / "pose/cameras_pose.txt").write_text("\n".join(lines))


def write_kitti360(root, fraction):
    """Only the frames that the recipe maps exist, so it needs frame_step=1."""
    blocks = max(1, round(WINDOW_BLOCKS * fraction))
    camera = streets.CAR_CAMERA
    views = streets.build_car_views(streets.BLOCK, step=4)
    for view in views:
        write_image(view, root / "originals" / view.name)
    projection = format_numbers([camera.fx, 0, camera.cx - 0.5, 0, 0, camera.fy, camera.cy - 0.5, 0, 0, 0, 1, 0])
    lens = "S_rect_0{0}: 1408 376\nR_rect_0{0}: " + format_numbers(np.eye(3)) + "\nP_rect_0{0}: " + projection + "\n"
    create_parent(root / "calibration/perspective.txt").write_text(lens.format(0) + lens.format(1))
    mounts = (f"image_0{k}: {format_numbers(np.eye(4)[:3])}\n" for k in range(4))
    (root / "calibration/calib_cam_to_pose.txt").write_text("".join(mounts))
    columns = [(name, "<f4") for name in "xyz"] + [(name, "u1") for name in ("red", "green", "blue")]
    columns += [("semantic", "<i4"), ("confidence", "<f4")]
    types = {"<f4": "float", "u1": "uchar", "<i4": "int"}
    for seed, split in enumerate(["train", "val"]):
        drive = f"2013_05_28_drive_{2 * seed:04d}_sync"
        poses = []
        for frame, (view, original) in enumerate(repeat_views(views, blocks)):
            poses.append(f"{frame} {format_numbers(np.column_stack([view.rotation.T, view.centre]))}\n")
            image = root / f"data_2d_raw/{drive}/image_00/data_rect/{frame:010d}.png"
            os.link(root / "originals" / original.name, create_parent(image))
        create_parent(root / f"data_poses/{drive}/poses.txt").write_text("".join(poses))
        xyz, labels = map(np.concatenate, zip(*iterate_point_blocks(blocks, seed), strict=True))
        table = np.ones(len(xyz), columns)
        table["x"], table["y"], table["z"] = xyz.T
        table["red"], table["green"], table["blue"] = COLOURS[labels].T
        table["semantic"] = np.array([7, 11, 26, 21, 17, 13])[labels]
        window = f"data_3d_semantics/train/{drive}/static/{0:010d}_{len(poses):010d}.ply"
        properties = "".join(f"property {types[kind]} {name}\n" for name, kind in columns)
        header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(xyz)}\n{properties}end_header\n"
        create_parent(root / window).write_bytes(header.encode() + table.tobytes())
        (root / f"data_3d_semantics/train/2013_05_28_drive_{split}.txt").write_text(window)


def write_wildscenes(root, fraction):
    view = look_at("", WILD_CAMERA, np.array([streets.BLOCK / 2, 0, 2]), 0, 0)
    write_image(view, root / "originals/image.png", root / "originals/mask.png", [2, 11, 16, 8, 7, 10, 17])
    mount = f"translation: {view.centre.tolist()}, rotation: {Rotation.from_matrix(view.rotation.T).as_quat().tolist()}"
    lens = f"K: {[WILD_CAMERA.fx, WILD_CAMERA.fy, WILD_CAMERA.cx, WILD_CAMERA.cy]}, D: [0, 0, 0, 0, 0]"
    sequences = [("train", "V-01", FRAMES), ("train", "K-01", 0), ("val", "K-03", 356), ("test", "V-02", 2705)]
    listed = {(kind, split): [] for kind in ("opt2d", "opt3d") for split, _, _ in sequences}
    for seed, (split, sequence, count) in enumerate(sequences):
        directory_2d = root / "WildScenes2d" / sequence
        directory_3d = root / "WildScenes3d" / sequence
        calibration = f"centre-camera: {{intrinsics: {{{lens}}}, extrinsics: {{{mount}}}}}"
        create_parent(directory_2d / "camera_calibration.yaml").write_text(calibration)
        xyz, labels = make_scan(FRAME_POINTS, seed)
        xyz.astype("<f4").tofile(root / f"originals/{seed}.bin")
        np.array([1, 11, 7, 12, 13, 2], "<i4")[labels].tofile(root / f"originals/{seed}.label")
        quaternion = format_numbers(np.roll(Rotation.from_matrix(view.rotation.T).as_quat(), 1))
        camera_poses, cloud_poses = [], []
        for frame in range(max(1, round(count * fraction))):
            stamp = f"{1623377790 + frame}.100000000"
            files = {
                "image.png": directory_2d / f"image/{stamp.replace('.', '-')}.png",
                "mask.png": directory_2d / f"indexLabel/{stamp.replace('.', '-')}.png",
                f"{seed}.bin": directory_3d / f"Clouds/{stamp}.bin",
                f"{seed}.label": directory_3d / f"Labels/{stamp}.label",
            }
            for original, path in files.items():
                os.link(root / "originals" / original, create_parent(path))
            listed["opt2d", split].append(files["image.png"].relative_to(root).as_posix())
            listed["opt3d", split].append(files[f"{seed}.bin"].relative_to(root).as_posix())
            translation = np.array([2.0 * frame, 0, 0])
            camera_poses.append(f"{stamp} {format_numbers(view.centre + translation)} {quaternion}")
            cloud_poses.append(f"{stamp} {format_numbers(translation)} 1 0 0 0")
        (directory_2d / "poses2d.csv").write_text("\n".join(camera_poses))
        (directory_3d / "poses3d.csv").write_text("\n".join(cloud_poses))
    for (kind, split), paths in listed.items():
        create_parent(root / f"splits/{kind}/{split}.csv").write_text("\n".join(paths))


WRITERS = {"gridnet-hd": write_gridnet, "kitti360": write_kitti360, "wildscenes": write_wildscenes}

if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in WRITERS:
        sys.exit(__doc__)
    WRITERS[sys.argv[1]](Path(sys.argv[2]), float(sys.argv[3]) if sys.argv[3:] else 1.0)
