"""Two images of a small site, as each program exports them, and their true pixels."""

import io
import json

import numpy as np
import pycolmap
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

WIDTH, HEIGHT = 60, 80  # portrait, since several formats normalise by the longer side
FOCAL, CX, CY, K1, K2, P1, P2 = 70.0, 31.5, 38.25, -0.08, 0.03, 0.004, -0.003
Y_UP = np.diag([1, -1, -1])
POINTS = np.random.default_rng(0).uniform((-4, -4, 0), (4, 4, 2), (50, 3))
POSES = {
    name: (Y_UP @ Rotation.from_euler("xyz", angles, degrees=True).as_matrix(), np.array(centre))
    for name, angles, centre in [("a 1.jpg", (5, -8, 40), (1.0, 2, 20)), ("b.jpg", (-9, 4, -120), (-2.0, 0.5, 21))]
}


def compute_true_pixels(name):
    rotation, centre = POSES[name]
    intrinsics = pycolmap.Camera(
        model="OPENCV", width=WIDTH, height=HEIGHT, params=[FOCAL, FOCAL, CX, CY, K1, K2, P1, P2]
    )
    return intrinsics.img_from_cam((POINTS - centre) @ rotation.T)


def format_numbers(*values, separator=" "):
    return separator.join(f"{value:.12f}" for value in np.hstack([np.ravel(value) for value in values]))


def make_camera_to_world(rotation, centre):
    return np.vstack([np.column_stack([rotation.T, centre]), (0, 0, 0, 1)])


def make_opensfm_export():
    intrinsics = {"projection_type": "brown", "width": WIDTH, "height": HEIGHT, "k1": K1, "k2": K2, "p1": P1, "p2": P2}
    intrinsics |= {"focal_x": FOCAL / HEIGHT, "focal_y": FOCAL / HEIGHT}
    intrinsics |= {"c_x": (CX - WIDTH / 2) / HEIGHT, "c_y": (CY - HEIGHT / 2) / HEIGHT}
    shots = {
        name: {"camera": "c", "rotation": list(Rotation.from_matrix(r).as_rotvec()), "translation": list(-r @ c)}
        for name, (r, c) in POSES.items()
    }
    reference = {"latitude": 48.1, "longitude": 11.5, "altitude": 0}
    document = [{"cameras": {"c": intrinsics}, "shots": shots, "reference_lla": reference}]
    return {"opensfm/reconstruction.json": json.dumps(document)}


def make_nerfstudio_export(applied=None):
    matrix = np.eye(4) if applied is None else applied
    frames = [
        {
            "file_path": f"./images/{name}",
            "fl_x": FOCAL,
            "transform_matrix": (matrix @ make_camera_to_world(Y_UP @ r, c)).tolist(),
        }
        for name, (r, c) in POSES.items()
    ]
    document = {"w": WIDTH, "h": HEIGHT, "fl_x": 1, "fl_y": FOCAL, "cx": CX, "cy": CY, "frames": frames}
    document |= {"k1": K1, "k2": K2, "p1": P1, "p2": P2, "applied_transform": matrix[:3].tolist()}
    return {"transforms.json": json.dumps(document)}


def make_pix4d_export():
    lines = ["fileName imageWidth imageHeight", "camera matrix K [3x3]", "camera model m = K [R|-Rt] X", ""]
    for name, (rotation, centre) in POSES.items():
        rows = (FOCAL, 0, CX), (0, FOCAL, CY), (0, 0, 1), (K1, K2, 0), (P1, P2), centre - (5, 6, 7), *rotation
        lines += [f"{name} {WIDTH} {HEIGHT}", *map(format_numbers, rows)]
    directory = "1_initial/params"
    return {f"{directory}/y_calibrated_camera_parameters.txt": "\n".join(lines), f"{directory}/y_offset.xyz": "5 6 7"}


def make_realitycapture_xmp():
    return {
        f"images/{name[:-4]}.xmp": (
            '<x:xmpmeta xmlns:x="adobe:ns:meta/" xmlns:xcr="http://www.capturingreality.com/ns/xcr/1.1#">'
            f'<Description xcr:DistortionModel="brown3t2" xcr:FocalLength35mm="{36 * FOCAL / HEIGHT}" '
            f'xcr:PrincipalPointU="{(CX - WIDTH / 2) / HEIGHT}" xcr:PrincipalPointV="{(CY - HEIGHT / 2) / HEIGHT}" '
            f'xcr:Position="{format_numbers(centre)}"><xcr:Rotation>{format_numbers(rotation)}</xcr:Rotation>'
            f"<xcr:DistortionCoeficients>{format_numbers(K1, K2, 0, 0, P2, P1)}</xcr:DistortionCoeficients>"
            "</Description></x:xmpmeta>"
        )
        for name, (rotation, centre) in POSES.items()
    }


def make_realitycapture_csv():
    intrinsics = 36 * FOCAL / HEIGHT, (CX - WIDTH / 2) / HEIGHT, (CY - HEIGHT / 2) / HEIGHT, K1, K2, 0, 0, P2, P1
    lines = ["#name,x,y,alt,heading,pitch,roll,f,px,py,k1,k2,k3,k4,t1,t2"]
    for name, (rotation, centre) in POSES.items():
        angles = Rotation.from_matrix((Y_UP @ rotation).T).as_euler("ZXY", degrees=True) * (-1, 1, 1)
        lines.append(f"{name},{format_numbers(centre, angles, intrinsics, separator=',')}")
    return {"cameras.csv": "\n".join(lines)}


def make_metashape_rig():
    """The second camera is mounted on the first, in a chunk of half the size. A keyframe follows them."""
    master, second = (make_camera_to_world(rotation, centre / 2) for rotation, centre in POSES.values())
    offset = np.linalg.inv(master) @ second
    terms = {"f": FOCAL, "cx": CX - WIDTH / 2, "cy": CY - HEIGHT / 2, "k1": K1, "k2": K2, "p1": P2, "p2": P1}
    intrinsics = f'<resolution width="{WIDTH}" height="{HEIGHT}"/><calibration class="adjusted">'
    intrinsics += "".join(f"<{tag}>{value}</{tag}>" for tag, value in terms.items()) + "</calibration>"
    text = (
        f'<document><chunk><sensors><sensor id="0" type="frame">{intrinsics}</sensor>'
        f'<sensor id="1" type="frame" master_id="0">{intrinsics}<rotation>{format_numbers(offset[:3, :3])}</rotation>'
        f"<location>{format_numbers(offset[:3, 3])}</location></sensor></sensors><cameras>"
        f'<camera id="0" sensor_id="0" label="a 1"><transform>{format_numbers(master)}</transform></camera>'
        '<camera id="1" sensor_id="1" master_id="0" label="b"/>'
        f'<camera id="2"><transform>{format_numbers(master)}</transform></camera>'
        "</cameras><transform><scale>2</scale></transform></chunk></document>"
    )
    return {"cameras.xml": text}


EXPORTS = [
    make_opensfm_export,
    make_nerfstudio_export,
    make_pix4d_export,
    make_realitycapture_xmp,
    make_realitycapture_csv,
    make_metashape_rig,
]


def write_project(directory, files):
    """Write `files`, the cloud and the images to `directory`, and return the path of the first file."""
    np.savetxt(directory / "cloud.txt", POINTS)
    (directory / "images").mkdir(exist_ok=True)
    for name in POSES:
        Image.new("RGB", (WIDTH, HEIGHT)).save(directory / "images" / name)
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8")
    return directory / next(iter(files))


def write_e57(path, rotation, shift, distortion=None, image_mask=None):
    """A red panorama and a green pinhole image with one pose and one name, and a preview with none."""
    pye57 = pytest.importorskip("pye57")
    nodes = pye57.libe57
    with pye57.E57(str(path), "w") as file:
        file.image_file.extensionsAdd("dist", "http://www.libe57.org/E57_LEICA_Camera_Distortion.txt")

        def attach_png(node, name, image):
            image.save(encoded := io.BytesIO(), "PNG")
            content = np.frombuffer(bytearray(encoded.getvalue()), np.uint8)
            node.set(name, blob := nodes.BlobNode(file.image_file, len(content)))
            blob.write(content, 0, len(content))

        def make_node(children):
            node = nodes.StructureNode(file.image_file)
            for key, child in children.items():
                kind = {int: nodes.IntegerNode, float: nodes.FloatNode, str: nodes.StringNode}.get(type(child))
                node.set(key, kind(file.image_file, child) if kind else make_node(child))
            return node

        pose = {"rotation": dict(zip("xyzw", rotation.as_quat().tolist(), strict=True))}
        pose["translation"] = dict(zip("xyz", shift, strict=True))
        pinhole = {"focalLength": 0.004, "pixelWidth": 1e-4, "pixelHeight": 2e-4}
        pinhole |= {"principalPointX": 41.0, "principalPointY": 19.0}
        for kind, intrinsics, colour in [
            ("sphericalRepresentation", {"pixelWidth": np.pi / 40, "pixelHeight": np.pi / 48}, "red"),
            ("visualReferenceRepresentation", {}, "blue"),
            ("pinholeRepresentation", pinhole, "lime"),
        ]:
            image = make_node({"name": "setup", "pose": pose, kind: intrinsics | {"imageWidth": 80, "imageHeight": 40}})
            file.root["images2D"].append(image)
            attach_png(image[kind], "pngImage", Image.new("RGB", (80, 40), colour))
            if image_mask is not None:
                attach_png(image[kind], "imageMask", Image.fromarray(image_mask))
        if distortion:
            image.set("dist:distortion", make_node({f"dist:{name}": value for name, value in distortion.items()}))
