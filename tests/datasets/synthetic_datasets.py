"""Tiny copies of the four published datasets, in their true layouts and formats.

Poses are written with the formulas of each dataset's documentation, not with the readers under test. Where a dataset
fixes the image size, images are stored scaled down.
"""

import json

import laspy
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from tests.formats.clouds.ply_files import write_ply
from tests.support import SyntheticSite

FLIP = np.diag([1.0, -1.0, -1.0])


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    elif isinstance(content, bytes):
        path.write_bytes(content)
    else:
        Image.fromarray(content).save(path, **({"quality": 95} if path.suffix == ".JPG" else {}))
    return path


def format_numbers(values, separator=" "):
    return separator.join(f"{value:.12f}" for value in np.ravel(values))


def convert_to_raw_ids(ids, labels, unlabelled_id):
    """Map `labels`, the 11 synthetic class indices, to the dataset's raw `ids`."""
    return np.append(ids, np.full(256 - len(ids), unlabelled_id))[labels].astype(np.uint8)


def make_pose(rotation, translation):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotation, translation
    return matrix


def compute_camera_to_world(view, origin=0):
    return make_pose(view.rotation.T, view.centre + origin)


def compute_opk_row(rotation, centre):
    matrix = FLIP @ rotation
    return [*centre, *Rotation.from_matrix(matrix.T).as_euler("XYZ", degrees=True), *matrix.ravel()]


def make_random_colours(site):
    return site.rng.integers(0, 256, (len(site.xyz), 3))


KITTI360_IDS = [7, 8, 22, 21, 21, 34, 12, 27, 9, 37, 20]


def write_kitti360(root):
    rectify = Rotation.from_euler("xyz", [0.4, -0.7, 0.3], degrees=True).as_matrix()
    mount = make_pose(Rotation.from_euler("zx", [90, 95], degrees=True).as_matrix(), [1.6, 0.3, 1.3])
    projection = [844.8, 0, 704 + 12 - 0.5, 0, 0, 844.8, 188 - 6 - 0.5, 0, 0, 0, 1, 0]
    lines = ["calib_time: 01-Jan-2020 00:00:00"]
    for k in (0, 1):
        lines += [
            f"S_rect_0{k}: 1408.0 376.0",
            f"R_rect_0{k}: {format_numbers(rectify)} ",
            f"P_rect_0{k}: {format_numbers(projection)} ",
        ]
    write_file(root / "calibration/perspective.txt", "\n".join(lines))
    write_file(
        root / "calibration/calib_cam_to_pose.txt",
        "".join(f"image_0{k}: {format_numbers(mount[:3])}\n" for k in range(4)),
    )
    windows, frames = {"train": [], "val": []}, {"train": [], "val": []}
    for seed, (drive, split) in enumerate([(0, "train"), (2, "train"), (3, "val"), (8, "test")]):
        name, site, origin = (
            f"2013_05_28_drive_{drive:04d}_sync",
            SyntheticSite(seed, (176, 47), views=3),
            np.array([1100.0, 3700 + 200 * seed, 113]),
        )
        poses = []
        for frame in range(2, 14):  # frame 2 has no pose, and frame 4 no image
            view = site.views[max(frame - 3, 0) // 5]
            imu_to_world = compute_camera_to_world(view, origin) @ make_pose(rectify, 0) @ np.linalg.inv(mount)
            poses += [f"{frame} {format_numbers(imu_to_world[:3])} \n"] * (frame != 2)
            if frame == 4:
                continue
            pixels, mask = site.render_image_and_mask(view)
            image = f"data_2d_raw/{name}/image_00/data_rect/{frame:010d}.png"
            write_file(root / image, pixels)
            if split == "test" and frame < 4:
                write_file(root / image.replace("data_2d_raw", "data_2d_test"), pixels)
            elif split != "test" and frame in (2, 3, 9):
                label = f"data_2d_semantics/train/{name}/image_00/semantic/{frame:010d}.png"
                write_file(root / label, convert_to_raw_ids(KITTI360_IDS, mask, 23))
                write_file(
                    root / label.replace("/semantic/", "/confidence/"),
                    site.rng.integers(20000, 65536, mask.shape).astype(np.uint16),
                )
                frames[split].append(f"{image} {label}\n")
        write_file(root / f"data_poses/{name}/poses.txt", "".join(poses))
        fields = dict(zip("xyz", (site.xyz + origin).astype("<f4").T, strict=True))
        fields |= dict(zip(("red", "green", "blue"), make_random_colours(site).astype("u1").T, strict=True))
        ids, visible_flags = (
            convert_to_raw_ids(KITTI360_IDS, site.labels, 0).astype("<i4"),
            np.ones(len(site.xyz), "u1"),
        )
        confidence = site.rng.uniform(0.3, 1, len(ids)).astype("<f4")
        fields |= (
            {"visible": visible_flags}
            if split == "test"
            else {"semantic": ids, "instance": ids * 1000, "visible": visible_flags, "confidence": confidence}
        )
        window = f"data_3d_semantics/{'test' if split == 'test' else 'train'}/{name}/static/{2:010d}_{13:010d}.ply"
        write_ply(write_file(root / window, b""), fields)
        windows.get(split, []).append(window + "\n")
    for split in windows:
        write_file(root / f"data_3d_semantics/train/2013_05_28_drive_{split}.txt", "".join(windows[split]))
        write_file(root / f"data_2d_semantics/train/2013_05_28_drive_{split}_frames.txt", "".join(frames[split]))


def write_wildscenes(download):
    root = download / "61541v003/data/WildScenes"
    point_ids, pixel_ids = [1, 4, 3, 0, 12, 11, 2, 7, 14, 13, 5], [2, 5, 18, 9, 8, 11, 10, 12, 4, 7, 15]
    mount = make_pose(Rotation.from_euler("xz", [-80, -90], degrees=True).as_matrix(), [0.07, -0.01, 0.02])
    rows = {(kind, split): [] for kind in ("opt2d", "opt3d") for split in ("train", "val", "test")}
    for seed, (sequence, split) in enumerate([("V-01", "train"), ("K-01", "train"), ("K-03", "val"), ("V-02", "test")]):
        site, image_directory, cloud_directory = (
            SyntheticSite(seed, (96, 72), views=3),
            root / "WildScenes2d" / sequence,
            root / "WildScenes3d" / sequence,
        )
        intrinsics = [21 * site.camera.fx, 21 * site.camera.fy, 21 * site.camera.cx - 0.5, 21 * site.camera.cy - 0.5]
        write_file(
            image_directory / "camera_calibration.yaml",
            f"centre-camera:\n  intrinsics:\n    K: {intrinsics}\n    D: [-0.3,0.1,2e-05,0.0001,-0.04]\n  extrinsics:\n"
            f"    translation: {mount[:3, 3].tolist()}\n    rotation: {Rotation.from_matrix(mount[:3, :3]).as_quat().tolist()}\n",
        )
        poses = {"poses2d.csv": [], "poses3d.csv": []}
        for index, view in enumerate(site.views):  # the second timestamp has no image, and the third no cloud
            seconds, fraction = 1623377790 + 100 * seed + index, f"{18434554 + index:09d}"
            to_world = compute_camera_to_world(view)
            base = make_pose(np.eye(3), view.centre) if index == 1 else to_world @ np.linalg.inv(mount)
            if index != 1:
                image, mask = site.render_image_and_mask(view)
                stamp = f"{seconds}-{fraction}"
                files = (
                    write_file(image_directory / f"image/{stamp}.png", image),
                    write_file(image_directory / f"indexLabel/{stamp}.png", convert_to_raw_ids(pixel_ids, mask, 17)),
                )
                rows["opt2d", split].append(",".join([stamp, *(file.relative_to(root).as_posix() for file in files)]))
                poses["poses2d.csv"].append((f"{seconds}.{fraction}", to_world))
            if index != 2:
                local, stamp = (site.xyz - base[:3, 3]) @ base[:3, :3], f"{seconds}.{fraction}"
                files = (
                    write_file(cloud_directory / f"Clouds/{stamp}.bin", local.astype("<f4").tobytes()),
                    write_file(
                        cloud_directory / f"Labels/{stamp}.label",
                        convert_to_raw_ids(point_ids, site.labels, 255).astype("<i4").tobytes(),
                    ),
                    cloud_directory / f"Hist_Labels/{stamp}.hist",
                )
                rows["opt3d", split].append(
                    ",".join([stamp.replace(".", "-"), *(file.relative_to(root).as_posix() for file in files)])
                )
                poses["poses3d.csv"].append((stamp, base))
        for directory, name in ((image_directory, "poses2d.csv"), (cloud_directory, "poses3d.csv")):
            lines = [
                f'"2021-06-11 02:16:30.818434477" {stamp} {format_numbers(pose[:3, 3])} '
                f"{format_numbers(np.roll(Rotation.from_matrix(pose[:3, :3]).as_quat(), 1))}\n"
                for stamp, pose in poses[name]
            ]
            write_file(directory / name, " timestamp x y z qw qx qy qz\n" + "".join(lines))
    for (kind, split), lines in rows.items():
        header = "id,im_path,label_path" if kind == "opt2d" else "id,lidar_path,label_path,hist_path"
        write_file(download / f"splits/{kind}/{split}.csv", "\n".join([header, *lines, ""]))


GRIDNET_IDS = [19, 18, 16, 15, 14, 21, 17, 13, 22, 2, 5]


def format_calibration_xml(camera):
    values = {"projection": "frame", "width": camera.width, "height": camera.height, "f": camera.fy}
    values |= {"cx": camera.cx - camera.width / 2, "cy": camera.cy - camera.height / 2}
    return "<calibration>" + "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items()) + "</calibration>"


def format_metashape_xml(views, scale=2.5, rotation=None, shift=(10, 20, 30), reference="LOCAL_CS[]"):
    rotation = Rotation.from_euler("xyz", (0.3, 0.5, 1)).as_matrix() if rotation is None else rotation
    camera = views[0].camera
    size = f'<resolution width="{camera.width}" height="{camera.height}"/>'
    intrinsics = (
        f"{size}<f>{camera.fy}</f><cx>{camera.cx - camera.width / 2}</cx><cy>{camera.cy - camera.height / 2}</cy>"
    )
    calibrations = f'<calibration class="initial">{size}<f>1</f></calibration><calibration class="adjusted">{intrinsics}</calibration>'
    sensors = (
        "".join(f'<sensor id="{index}" type="frame">{size}{calibrations}</sensor>' for index in (0, 1))
        + '<sensor id="2"/>'
    )
    cameras = []
    for index, view in enumerate(views):
        pose = np.vstack(
            [np.column_stack([rotation.T @ view.rotation.T, rotation.T @ (view.centre - shift) / scale]), (0, 0, 0, 1)]
        )
        cameras.append(
            f'<camera id="{index}" sensor_id="{index % 2}" component_id="0" label="{view.name[:-4]}"><transform>{format_numbers(pose)}</transform></camera>'
        )
    ignored_cameras = '<camera id="90" sensor_id="2" label="unaligned"/>' + cameras[0].replace(
        'component_id="0"', 'component_id="1"'
    )
    transform = f"<transform><rotation>{format_numbers(rotation)}</rotation><translation>{format_numbers(shift)}</translation><scale>{scale}</scale></transform>"
    return (
        f'<document><chunk><sensors>{sensors}</sensors><components active_id="0"><component id="0">{transform}</component></components>'
        f"<cameras>{cameras[0]}<group>{''.join(cameras[1:])}</group>{ignored_cameras}</cameras>{transform}<reference>{reference}</reference></chunk></document>"
    )


def write_gridnet(root):
    zones = {"train": ["t1z6a", "t2z5"], "val": ["t1z5b"], "test": ["t1z4"]}
    write_file(root / "split.json", json.dumps(zones))
    for seed, (split, zone) in enumerate([(key, name) for key, names in zones.items() for name in names]):
        site, origin = SyntheticSite(seed), np.array([383_000.0 + 300 * seed, 5_099_600, 1860])
        cloud = laspy.create(point_format=3, file_version="1.2")
        cloud.header.offsets, cloud.header.scales = origin, np.full(3, 1e-4)
        cloud.x, cloud.y, cloud.z = (site.xyz + origin).T
        cloud.red, cloud.green, cloud.blue = make_random_colours(site).T * 256
        cloud.intensity = site.rng.integers(0, 255, len(site.xyz))
        cloud.classification = np.full(len(site.xyz), 5)  # not the label
        if split != "test":
            cloud.add_extra_dim(laspy.ExtraBytesParams("ground_truth", np.int32))
            cloud.ground_truth = convert_to_raw_ids(GRIDNET_IDS, site.labels, 255)
        cloud.write(write_file(root / zone / "lidar" / f"{zone}.las", b""))
        write_file(root / zone / "pose/camera_calibration.xml", format_calibration_xml(site.camera))
        lines = ["# Cameras (9)\n# PhotoID, X, Y, Z, Omega, Phi, Kappa, r11, r12, r13, r21, r22, r23, r31, r32, r33\n"]
        for index, view in enumerate([*site.views, site.views[0]]):  # the last has no image, and the first no mask
            name = f"DJI_20241106090100_{index:04d}_D"
            lines.append(
                name + "\t" + format_numbers(compute_opk_row(view.rotation, view.centre + origin), "\t") + "\n"
            )
            image, mask = site.render_image_and_mask(view)
            if index < len(site.views):
                write_file(root / zone / "images" / f"{name}.JPG", image)
                if split != "test" and index:
                    write_file(root / zone / "masks" / f"{name}.png", convert_to_raw_ids(GRIDNET_IDS, mask, 255))
        write_file(root / zone / "pose/cameras_pose.txt", "".join(lines))


def write_heritage(root):
    ids = [3, 6, 9, 2, 7, 5, 0, 4, 10, 1, 8]
    for seed, name in enumerate(["1_SC", "2_OSA", "3_SS"]):
        site, origin, directory = SyntheticSite(seed), np.array([100.0, 100, 5]), root / name
        scale, rotation, shift = (
            0.6 + 0.3 * seed,
            Rotation.random(random_state=seed).as_matrix(),
            np.array([88.9, 99.9, 7.3]),
        )
        matrix = "\n".join(
            " ".join(f"{v:.4f}".replace("0.", ".", int(abs(v) < 1)) for v in row)
            for row in np.column_stack([scale * rotation, shift])
        )
        write_file(directory / "2_PointCloud/2_transformation_matrix.txt", f"[ {matrix}];")
        info, camera = directory / "1_Images/3_camera_info", site.camera
        write_file(
            info / "1_interior_parameters.txt",
            f"K = [{camera.fx} 0 96/2+1.5; 0 {camera.fy} 72/2-0.75; 0 0 1];\nks = [-0.08 -0.001 0.02];\nps = [-5e-05 0.0005];\n",
        )
        lines = ["PhotoID,X,Y,K,OMEGA,PHI,KAPPA,R11,R12,R13,R21,R22,R23,R31,R32,R33,Orientation"]
        for index, view in enumerate(site.views, 1):
            opk_row = compute_opk_row(view.rotation @ rotation, rotation.T @ (view.centre + origin - shift) / scale)
            lines.append(f"{name}_{index:03d},{format_numbers(opk_row, ',')},{index % 2}")
            image, mask = site.render_image_and_mask(view)
            write_file(directory / f"1_Images/1_RGB/{name}_{index:03d}.png", image)
            write_file(directory / f"1_Images/2_labels/{name}_{index:03d}.png", convert_to_raw_ids(ids, mask, 10))
        write_file(info / "2_exterior_parameters.txt", "\n".join(lines))
        labels, rgb = convert_to_raw_ids(ids, site.labels, 10), make_random_colours(site)
        rgb[labels == 6] = 126, 255, 0  # as in the real files, colour leaks this label
        table = np.column_stack([site.xyz + origin, rgb, labels, np.tile([0, 0, 1], (len(labels), 1))])
        header = ["//X Y Z R G B label Nx Ny Nz", "//X Y Z R G B Scalar_field", ""][seed]
        np.savetxt(
            write_file(directory / "2_PointCloud/1_point_cloud.txt", ""),
            table[:, : 7 if seed else 10],
            "%.6f",
            header=header,
            comments="",
        )


WRITERS = {
    "kitti360": write_kitti360,
    "wildscenes": write_wildscenes,
    "gridnet-hd": write_gridnet,
    "heritage": write_heritage,
}
